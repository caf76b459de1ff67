package proxy

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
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

	tls         *tls.Config
	transport   *http.Transport
	plain       atomic.Bool // what the server spoke last, when Scheme is empty
	certificate atomic.Pointer[x509.Certificate]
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

// Speaks is the scheme in use, as far as it is known.
func (t *Target) Speaks() string {
	if t.Scheme == "" && t.plain.Load() {
		return "http"
	}
	return cmp.Or(t.Scheme, "https")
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
func (t *Target) Forget() { t.transport.CloseIdleConnections() }

// dialError is a failure before any of the request was sent.
type dialError struct {
	kind FailureKind
	error
}

func (t *Target) connect(ctx context.Context) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "tcp", t.Address())
	if err != nil {
		return nil, dialError{NotListening, err}
	}
	return conn, nil
}

// dial does the TLS handshake itself, so that each connection can turn out plain.
func (t *Target) dial(ctx context.Context) (net.Conn, error) {
	conn, err := t.connect(ctx)
	if err != nil || t.Speaks() == "http" {
		return conn, err
	}
	secure := tls.Client(conn, t.tls)
	if err = secure.HandshakeContext(ctx); err == nil {
		t.certificate.Store(secure.ConnectionState().PeerCertificates[0])
		return secure, nil
	}
	_ = conn.Close()
	kind := BadHandshake
	if errors.As(err, new(tls.RecordHeaderError)) {
		kind = NotTLS
	} else if isHangUp(err) {
		kind = map[protocol]FailureKind{gone: NotListening, plainHTTP: NotTLS, other: BadHandshake}[t.sniff(ctx)]
	}
	if kind != NotTLS || t.Scheme != "" {
		return nil, dialError{kind, err}
	}
	t.plain.Store(true)
	t.certificate.Store(nil)
	return t.connect(ctx)
}

func isHangUp(err error) bool {
	var op *net.OpError
	return errors.Is(err, io.EOF) || errors.As(err, &op) && (op.Op == "read" || op.Op == "write") ||
		strings.Contains(err.Error(), "server closed idle connection")
}

type protocol int

const (
	gone protocol = iota
	plainHTTP
	other
)

// tlsOnlyReply is how Go's HTTPS servers answer plain HTTP.
const tlsOnlyReply = "Client sent an HTTP request to an HTTPS server"

// sniff asks the server a question that reaches no handler.
func (t *Target) sniff(ctx context.Context) protocol {
	conn, err := t.connect(ctx)
	if err != nil {
		return gone
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(200 * time.Millisecond))
	_, _ = io.WriteString(conn, "OPTIONS * HTTP/1.1\r\nHost: whdev\r\nConnection: close\r\n\r\n") // the read tells
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return other
	}
	defer func() { _ = reply.Body.Close() }()
	if body, _ := io.ReadAll(io.LimitReader(reply.Body, 100)); bytes.Contains(body, []byte(tlsOnlyReply)) {
		return other
	}
	return plainHTTP
}

func (t *Target) speaksTLS(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	conn, err := (&tls.Dialer{Config: t.tls}).DialContext(ctx, "tcp", t.Address())
	if err == nil {
		_ = conn.Close()
	}
	return err == nil || errors.As(err, new(*tls.CertificateVerificationError))
}

// Post sends ex.Request once, and fills in the response or the failure.
func (t *Target) Post(ctx context.Context, ex *Exchange) {
	start := time.Now()
	ex.Address, ex.Failure = t.Address(), nil
	err := t.post(ctx, ex)
	ex.Took = time.Since(start)
	if err != nil {
		ex.Response, ex.Failure = wire.Response{}, &Failure{t.classify(ctx, err), err.Error()}
	}
	if err != nil && ex.Failure.Kind == OnlyTLS && t.Scheme == "" && t.plain.Swap(false) {
		t.Post(ctx, ex) // the server has changed to TLS, and no handler saw the request
	}
	ex.Certificate = t.certificate.Load()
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
	if response.StatusCode == http.StatusBadRequest && bytes.HasPrefix(body, []byte(tlsOnlyReply)) {
		return errOnlyTLS
	}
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
	if t.Speaks() == "https" && !t.Listening(ctx) {
		return Died
	}
	if t.Speaks() == "http" {
		switch found := t.sniff(ctx); {
		case found == gone:
			return Died
		case found == other && t.speaksTLS(ctx):
			return OnlyTLS
		}
	}
	if isHangUp(err) && !errors.Is(err, errBody) {
		return Closed
	}
	return NotHTTP
}
