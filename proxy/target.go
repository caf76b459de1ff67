package proxy

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/whdev/whdev/tunnel/wire"
)

// DefaultAddress is where controller-runtime listens.
const DefaultAddress = "127.0.0.1:9443"

// idleTimeout is below every common server's keep-alive, the shortest being
// gunicorn's 2 s, so that no call meets a connection that is being closed.
const idleTimeout = 1500 * time.Millisecond

// Target is the local webhook's server.
type Target struct {
	// Scheme is "http", "https", or empty to use what the server speaks.
	Scheme     string
	Host, Port string
	// Prefix goes before each webhook's path.
	Prefix string
	// Witness, if it is set, sees each request's body before the server does.
	// What it returns sees the answer's, which is empty after a failure.
	Witness func(request []byte) (answered func(body []byte))

	tls         *tls.Config
	transport   *http.Transport
	certificate atomic.Pointer[x509.Certificate]

	mu     sync.Mutex
	server *server // the last that listened
	gone   bool    // it has stopped since
}

// ParseTarget reads a port, host:port or URL. A server on another machine must
// have a certificate from the system's roots or from extraCA.
func ParseTarget(address string, extraCA []byte) (*Target, error) {
	text := cmp.Or(address, DefaultAddress)
	if _, err := strconv.Atoi(text); err == nil {
		text = ":" + text
	}
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	parsed, err := url.Parse(text)
	if err != nil {
		parsed = &url.URL{}
	}
	t := &Target{Scheme: parsed.Scheme, Host: cmp.Or(parsed.Hostname(), "127.0.0.1"), Prefix: strings.TrimSuffix(parsed.EscapedPath(), "/")}
	defaultPort, known := map[string]string{"": "", "http": "80", "https": "443"}[t.Scheme]
	t.Port = cmp.Or(parsed.Port(), defaultPort)
	if port, err := strconv.ParseUint(t.Port, 10, 16); err != nil || port == 0 || !known || parsed.User != nil || parsed.RawQuery != "" {
		return nil, fmt.Errorf("--to %q: write a port, host:port or URL, as in 9443, localhost:8080 or http://localhost:8080", address)
	}
	if net.ParseIP(t.Host).IsUnspecified() {
		t.Host = "127.0.0.1"
	}
	// On loopback nobody can be in the middle, and the certificate is usually
	// one for a Service's name.
	t.tls = &tls.Config{ServerName: t.Host, MinVersion: tls.VersionTLS12, InsecureSkipVerify: t.Loopback(), DynamicRecordSizingDisabled: true} //nolint:gosec // see above
	if !t.Loopback() {
		t.Scheme = cmp.Or(t.Scheme, "https") // requests cross a network in the clear only if the user says so
		if t.tls.RootCAs, err = x509.SystemCertPool(); err != nil {
			return nil, fmt.Errorf("loading the system's root certificates: %w", err)
		}
		t.tls.RootCAs.AppendCertsFromPEM(extraCA)
	}
	t.transport = &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return t.dial(ctx) },
		MaxIdleConnsPerHost: 64, IdleConnTimeout: idleTimeout, WriteBufferSize: 16 << 10,
	}
	return t, nil
}

// Address is host:port.
func (t *Target) Address() string { return net.JoinHostPort(t.Host, t.Port) }

// Loopback reports whether the server is on this machine.
func (t *Target) Loopback() bool { return t.Host == "localhost" || net.ParseIP(t.Host).IsLoopback() }

// Identity is the same for two spellings of one address.
func (t *Target) Identity() string {
	if t.Host == "localhost" || t.Host == "::1" {
		return net.JoinHostPort("127.0.0.1", t.Port)
	}
	return t.Address()
}

// String is the target as --to takes it.
func (t *Target) String() string {
	if t.Scheme == "" {
		return t.Address() + t.Prefix
	}
	return t.Scheme + "://" + t.Address() + t.Prefix
}

// Speaks returns the server's scheme, and https for one that does not run.
func (t *Target) Speaks(ctx context.Context) string {
	if t.Scheme != "" || !t.Listening(ctx) {
		return cmp.Or(t.Scheme, "https")
	}
	if s := t.current(); s.tls.Load() || t.misunderstanding(ctx, s) == OnlyTLS {
		return "https"
	}
	return "http"
}

// Listening reports whether the server takes connections.
func (t *Target) Listening(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := t.dial(ctx)
	if err == nil {
		_ = conn.Close()
	}
	var failed dialError
	return !errors.As(err, &failed) || failed.kind != NotListening
}

// Forget drops the idle connections, whose server is about to stop.
func (t *Target) Forget() {
	t.transport.CloseIdleConnections()
	t.noteGone()
}

// Post sends ex.Request to a handler once, and fills in the response or the failure.
func (t *Target) Post(ctx context.Context, ex *Exchange) {
	if t.Witness != nil {
		answered := t.Witness(ex.Request.Body)
		defer func() { answered(ex.Response.Body) }()
	}
	t.try(ctx, ex)
	if ex.Failure != nil && ex.Failure.Kind == OnlyTLS && t.Scheme == "" {
		t.use(true, false)
		t.try(ctx, ex) // no handler saw the first
	}
	ex.Certificate = t.certificate.Load()
}

func (t *Target) try(ctx context.Context, ex *Exchange) {
	start := time.Now()
	ex.Address, ex.Failure = t.Address(), nil
	err := t.post(ctx, ex)
	ex.Took = time.Since(start)
	if err != nil {
		ex.Response, ex.Failure = wire.Response{}, &Failure{t.classify(ctx, err), err.Error()}
	}
}

var errOnlyTLS = errors.New("the server takes only TLS")

func (t *Target) post(ctx context.Context, ex *Exchange) error {
	address := "http://" + t.Address() + t.Prefix + ex.Hook.Path
	if ex.Request.Query != "" {
		address += "?" + ex.Request.Query
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(ex.Request.Body))
	if err != nil {
		return err
	}
	request.Header = ex.Request.Header()
	// The API server follows redirects too. whdev does so on this server only.
	client := http.Client{Transport: t.transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		ex.RedirectedTo = next.URL.Path
		if next.URL.Host != t.Address() || len(via) >= 10 {
			ex.RedirectedTo = next.URL.String()
			return http.ErrUseLastResponse
		}
		next.URL.Scheme = "http"
		return nil
	}}
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := wire.ReadBody(response.Body, response.ContentLength)
	if err != nil {
		return fmt.Errorf("reading the answer: %w", errors.Join(errBody, err))
	}
	s := t.current()
	if !s.tls.Load() && refusesPlainHTTP(response.StatusCode, body) && !t.isVerified(s) && t.takesTLS(ctx) {
		return errOnlyTLS
	}
	s.verified.Store(true)
	ex.Response = wire.NewResponse(response, body)
	return nil
}

var errBody = errors.New("it was cut short")

func (t *Target) classify(ctx context.Context, err error) FailureKind {
	var failed dialError
	switch {
	case ctx.Err() != nil:
		return TooSlow
	case errors.As(err, &failed):
		return failed.kind
	case errors.Is(err, wire.ErrBodyTooLarge):
		return TooLarge
	case errors.Is(err, errOnlyTLS):
		return OnlyTLS
	case errors.As(err, new(*net.OpError)) && strings.Contains(err.Error(), "remote error: tls"):
		return BadHandshake
	}
	// A dying process closes its connections a moment before its listener.
	time.Sleep(20 * time.Millisecond)
	if kind := t.misunderstanding(ctx, t.current()); kind != 0 {
		return kind
	}
	if !t.Listening(ctx) {
		return Died
	}
	if isHangUp(err) && !errors.Is(err, errBody) {
		return Closed
	}
	return NotHTTP
}
