package relay

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"reflect"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// MaxCalls limits the calls in progress, held ones included. An API server
	// runs 200 writes at once by default.
	MaxCalls = 1024
	// MaxCallBytes limits the sum of their bodies.
	MaxCallBytes = 128 << 20

	// idleTimeout is above the API server's 90 s: it does not retry a call that
	// meets a connection which this side has just closed.
	idleTimeout = 2 * time.Minute
)

// Server is the HTTPS server that the API server calls: in the relay, or on
// the laptop for the direct route.
type Server struct {
	// Lost, if it is set before Configure, is told why the run cannot go on as it is.
	Lost func(error)

	handle   handler
	server   *http.Server
	identity atomic.Pointer[identity]
	calls    atomic.Int64
	bytes    atomic.Int64
}

type handler = func(context.Context, wire.Request) wire.Response

type identity struct {
	certificate tls.Certificate
	prefix      []byte
	splits      map[string]*split
}

// NewServer returns a server that refuses every connection until Configure.
func NewServer(handle func(context.Context, wire.Request) wire.Response) *Server {
	f := &Server{Lost: func(error) {}, handle: handle}
	f.server = &http.Server{
		Handler:           http.HandlerFunc(f.serve),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       wire.MaxTimeout + 5*time.Second,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    16 << 10,
		ErrorLog:          log.New(io.Discard, "", 0),
	}
	return f
}

// Configure sets the certificate for new connections, and the paths for new calls.
func (f *Server) Configure(config wire.Config) error {
	certificate, err := tls.X509KeyPair(config.CertPEM, config.KeyPEM)
	if err != nil {
		return fmt.Errorf("loading the serving certificate: %w", err)
	}
	splits := map[string]*split{}
	for path, spec := range config.Splits {
		if kept := f.splitAt(path); kept != nil && reflect.DeepEqual(kept.Split, spec) {
			splits[path] = kept
		} else if splits[path], err = newSplit(spec, f.Lost); err != nil {
			return err
		}
	}
	f.identity.Store(&identity{certificate, []byte(config.Prefix), splits})
	return nil
}

func (f *Server) splitAt(path string) *split {
	if id := f.identity.Load(); id != nil {
		return id.splits[path]
	}
	return nil
}

// Serve accepts connections until Close.
func (f *Server) Serve(listener net.Listener) error {
	return f.server.Serve(tls.NewListener(listener, &tls.Config{
		MinVersion:                  tls.VersionTLS12,
		DynamicRecordSizingDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if id := f.identity.Load(); id != nil {
				return &id.certificate, nil
			}
			return nil, errors.New("no certificate yet")
		},
	}))
}

// Close lets the calls in progress finish until ctx ends, and then stops.
func (f *Server) Close(ctx context.Context) {
	_ = f.server.Shutdown(ctx) // Close deals with whatever is left
	_ = f.server.Close()
}

func (f *Server) serve(w http.ResponseWriter, r *http.Request) {
	prefix, path := f.identity.Load().prefix, r.URL.Path
	if r.Method != http.MethodPost || len(path) <= len(prefix) ||
		subtle.ConstantTimeCompare([]byte(path[:len(prefix)]), prefix) != 1 {
		http.NotFound(w, r)
		return
	}
	response := f.call(r)
	w.Header()["Content-Type"] = nil // an absent type stays absent
	if response.ContentType != "" {
		w.Header().Set("Content-Type", response.ContentType)
	}
	if response.RetryAfter != "" {
		w.Header().Set("Retry-After", response.RetryAfter)
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(response.Body)))
	w.WriteHeader(response.Status)
	_, _ = w.Write(response.Body) // the caller has gone if this fails
}

func (f *Server) call(r *http.Request) wire.Response {
	size := r.ContentLength
	if size < 0 || size > wire.MaxBody {
		size = wire.MaxBody
	}
	calls, bytes := f.calls.Add(1), f.bytes.Add(size)
	defer f.calls.Add(-1)
	defer f.bytes.Add(-size)
	if calls > MaxCalls || bytes > MaxCallBytes {
		return wire.Failure(fmt.Sprintf("more than %d calls or %d MiB are waiting for the webhook; try again with less load",
			MaxCalls, MaxCallBytes>>20))
	}
	body, err := wire.ReadBody(r.Body, r.ContentLength)
	if err != nil {
		return wire.Failure("reading the request: " + err.Error())
	}
	request := wire.Request{
		Path: r.URL.Path, Query: r.URL.RawQuery, Body: body,
		ContentType: r.Header.Get("Content-Type"), Accept: r.Header.Get("Accept"), UserAgent: r.UserAgent(),
	}
	if split := f.splitAt(request.Path); split != nil {
		return split.serve(r.Context(), request, f.handle)
	}
	return f.handle(r.Context(), request)
}
