package proxy

import (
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
)

// DefaultAddress is where controller-runtime listens.
const DefaultAddress = "127.0.0.1:9443"

const (
	// idleTimeout is below every common server's keep-alive, the shortest being
	// gunicorn's 2 s, so that no call meets a connection that is being closed.
	idleTimeout     = 1500 * time.Millisecond
	maxIdleConns    = 64
	writeBufferSize = 16 << 10

	// listeningLimit bounds the dial that tells whether the server is there.
	listeningLimit = time.Second
)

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
	t, ok := parseAddress(cmp.Or(address, DefaultAddress))
	if !ok {
		return nil, fmt.Errorf("--to %q: write a port, host:port or URL, "+
			"as in 9443, localhost:8080 or http://localhost:8080", address)
	}

	t.tls = &tls.Config{ServerName: t.Host, MinVersion: tls.VersionTLS12, DynamicRecordSizingDisabled: true}
	if t.Loopback() {
		// Nobody can be in the middle, and the certificate is usually one for a Service's name.
		t.tls.InsecureSkipVerify = true
	} else {
		t.Scheme = cmp.Or(t.Scheme, "https") // requests cross a network in the clear only if the user says so
		roots, err := x509.SystemCertPool()
		if err != nil {
			return nil, fmt.Errorf("loading the system's root certificates: %w", err)
		}
		roots.AppendCertsFromPEM(extraCA)
		t.tls.RootCAs = roots
	}

	t.transport = &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return t.dial(ctx) },
		MaxIdleConnsPerHost: maxIdleConns,
		IdleConnTimeout:     idleTimeout,
		WriteBufferSize:     writeBufferSize,
	}
	return t, nil
}

// parseAddress fills in a target's exported fields.
func parseAddress(text string) (_ *Target, ok bool) {
	if _, err := strconv.Atoi(text); err == nil {
		text = ":" + text
	}
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.User != nil || parsed.RawQuery != "" {
		return nil, false
	}

	defaultPorts := map[string]string{"": "", "http": "80", "https": "443"}
	defaultPort, isKnownScheme := defaultPorts[parsed.Scheme]
	port := cmp.Or(parsed.Port(), defaultPort)
	number, err := strconv.ParseUint(port, 10, 16)
	if !isKnownScheme || err != nil || number == 0 {
		return nil, false
	}

	host := parsed.Hostname()
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	prefix := strings.TrimSuffix(parsed.EscapedPath(), "/")
	return &Target{Scheme: parsed.Scheme, Host: host, Port: port, Prefix: prefix}, true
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
	if s := t.current(); s.tls.Load() || t.protocolMismatch(ctx, s) == OnlyTLS {
		return "https"
	}
	return "http"
}

// Listening reports whether the server takes connections.
func (t *Target) Listening(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, listeningLimit)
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
