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

	"github.com/whdev/whdev/internal/base/timeouts"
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
	idleTimeout       = 2 * time.Minute
	readTimeout       = timeouts.MaxWebhookCall + 5*time.Second
	readHeaderTimeout = 10 * time.Second
	maxHeaderBytes    = 16 << 10
)

// Server is the HTTPS server that the API server calls: in the relay, or on
// the laptop for the direct route.
type Server struct {
	// Lost, if it is set before Configure, is told why the run cannot go on as it is.
	Lost func(error)

	handle   handler
	server   *http.Server
	settings atomic.Pointer[settings]
	// calls and callBytes count what is in progress.
	calls, callBytes atomic.Int64
}

type handler = func(context.Context, wire.Request) wire.Response

// settings are a wire.Config, made ready for use.
type settings struct {
	certificate tls.Certificate
	prefix      []byte
	splits      map[string]*split
}

// NewServer returns a server that refuses every connection until Configure.
func NewServer(handle func(context.Context, wire.Request) wire.Response) *Server {
	s := &Server{Lost: func(error) {}, handle: handle}
	s.server = &http.Server{
		Handler:           http.HandlerFunc(s.serve),
		ReadHeaderTimeout: readHeaderTimeout,
		ReadTimeout:       readTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          log.New(io.Discard, "", 0),
	}
	return s
}

// Configure sets the certificate for new connections, and the paths for new calls.
func (s *Server) Configure(config wire.Config) error {
	certificate, err := tls.X509KeyPair(config.CertPEM, config.KeyPEM)
	if err != nil {
		return fmt.Errorf("loading the serving certificate: %w", err)
	}
	splits := map[string]*split{}
	for path, spec := range config.Splits {
		splits[path], err = s.splitFor(path, spec)
		if err != nil {
			return err
		}
	}
	s.settings.Store(&settings{certificate: certificate, prefix: []byte(config.Prefix), splits: splits})
	return nil
}

// splitFor keeps an unchanged split, with the objects that it has just seen.
func (s *Server) splitFor(path string, spec wire.Split) (*split, error) {
	if kept := s.splitAt(path); kept != nil && reflect.DeepEqual(kept.Split, spec) {
		return kept, nil
	}
	return newSplit(spec, s.Lost)
}

func (s *Server) splitAt(path string) *split {
	if current := s.settings.Load(); current != nil {
		return current.splits[path]
	}
	return nil
}

// Serve accepts connections until Close.
func (s *Server) Serve(listener net.Listener) error {
	return s.server.Serve(tls.NewListener(listener, &tls.Config{
		MinVersion:                  tls.VersionTLS12,
		DynamicRecordSizingDisabled: true,
		GetCertificate:              s.certificate,
	}))
}

func (s *Server) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if current := s.settings.Load(); current != nil {
		return &current.certificate, nil
	}
	return nil, errors.New("no certificate yet")
}

// Close lets the calls in progress finish until ctx ends, and then stops.
func (s *Server) Close(ctx context.Context) {
	_ = s.server.Shutdown(ctx) // Close deals with whatever is left
	_ = s.server.Close()
}

// hasSecretPrefix takes the same time however much of the prefix a stranger has right.
func (s *Server) hasSecretPrefix(path string) bool {
	prefix := s.settings.Load().prefix
	return len(path) > len(prefix) && subtle.ConstantTimeCompare([]byte(path[:len(prefix)]), prefix) == 1
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost || !s.hasSecretPrefix(r.URL.Path) {
		http.NotFound(w, r)
		return
	}

	response := s.call(r)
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

func (s *Server) call(r *http.Request) wire.Response {
	size := r.ContentLength
	if size < 0 || size > wire.MaxBody {
		size = wire.MaxBody
	}
	calls := s.calls.Add(1)
	defer s.calls.Add(-1)
	callBytes := s.callBytes.Add(size)
	defer s.callBytes.Add(-size)
	if calls > MaxCalls || callBytes > MaxCallBytes {
		const overloaded = "more than %d calls or %d MiB are waiting for the webhook; try again with less load"
		return wire.Failure(fmt.Sprintf(overloaded, MaxCalls, MaxCallBytes>>20))
	}

	body, err := wire.ReadBody(r.Body, r.ContentLength)
	if err != nil {
		return wire.Failure("reading the request: " + err.Error())
	}
	request := wire.Request{
		Path:        r.URL.Path,
		Query:       r.URL.RawQuery,
		ContentType: r.Header.Get("Content-Type"),
		Accept:      r.Header.Get("Accept"),
		UserAgent:   r.UserAgent(),
		Body:        body,
	}
	if split := s.splitAt(request.Path); split != nil {
		return split.serve(r.Context(), request, s.handle)
	}
	return s.handle(r.Context(), request)
}
