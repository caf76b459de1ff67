package relay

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
	"reflect"
	"sync/atomic"
	"time"

	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// maxBacklog limits the observations that wait for a slow laptop.
	maxBacklog = 16 << 20

	upstreamDialLimit = 3 * time.Second
	// The API server keeps as many idle connections to a webhook.
	upstreamIdleConns = 25
)

// upstreams are the paths that are passed on within the cluster.
type upstreams struct {
	byPath atomic.Pointer[map[string]*upstream]
}

// upstream is an installed webhook.
type upstream struct {
	wire.Upstream
	dial   func(context.Context) (net.Conn, error)
	client *http.Client
}

// unreachableError is a failure to connect, as opposed to a failure to answer.
type unreachableError struct{ error }

func (e unreachableError) Unwrap() error { return e.error }

func (u *upstreams) find(path string) *upstream {
	if byPath := u.byPath.Load(); byPath != nil {
		return (*byPath)[path]
	}
	return nil
}

func (u *upstreams) exist() bool {
	byPath := u.byPath.Load()
	return byPath != nil && len(*byPath) > 0
}

// trustPublicRoots gives them to each upstream that has no CA of its own.
func trustPublicRoots(config wire.Config) {
	for path, spec := range config.Upstreams {
		if len(spec.CAPEM) == 0 {
			spec.CAPEM = config.PublicRoots
			config.Upstreams[path] = spec
		}
	}
	for _, split := range config.Splits {
		if split.Installed != nil && len(split.Installed.CAPEM) == 0 {
			split.Installed.CAPEM = config.PublicRoots
		}
	}
}

// set replaces the upstreams, if they pass the checks.
func (u *upstreams) set(specs map[string]wire.Upstream, checks map[string]wire.Check) error {
	byPath := map[string]*upstream{}
	for path, spec := range specs {
		one, err := u.upstreamFor(path, spec)
		if err != nil {
			return err
		}
		if check, isAsked := checks[path]; isAsked {
			if err := one.check(check); err != nil {
				return err
			}
		}
		byPath[path] = one
	}
	u.byPath.Store(&byPath)
	return nil
}

// upstreamFor keeps an unchanged upstream, with its connections.
func (u *upstreams) upstreamFor(path string, spec wire.Upstream) (*upstream, error) {
	if kept := u.find(path); kept != nil && reflect.DeepEqual(kept.Upstream, spec) {
		return kept, nil
	}
	return newUpstream(spec)
}

func newUpstream(spec wire.Upstream) (*upstream, error) {
	dial, err := dialerFor(spec)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DialTLSContext:      func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		MaxIdleConnsPerHost: upstreamIdleConns,
		IdleConnTimeout:     time.Minute,
	}
	return &upstream{Upstream: spec, dial: dial, client: &http.Client{Transport: transport}}, nil
}

func (u *upstream) check(check wire.Check) error {
	conn, err := u.dial(context.Background())
	if err == nil {
		_ = conn.Close()
		return nil
	}
	isConnected := errors.As(err, new(*tls.CertificateVerificationError))
	if check == wire.Connect && isConnected {
		return nil
	}
	return err
}

func dialerFor(spec wire.Upstream) (func(context.Context) (net.Conn, error), error) {
	target, err := url.Parse(spec.URL)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{ServerName: target.Hostname(), MinVersion: tls.VersionTLS12}
	if len(spec.CAPEM) > 0 {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(spec.CAPEM) // an empty pool fails the handshake
	}
	address := spec.Address
	if address == "" {
		address = net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), "443"))
	}

	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: upstreamDialLimit}, Config: config}
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if err != nil {
			return nil, unreachableError{fmt.Errorf("the relay cannot reach %s: %w", spec.URL, err)}
		}
		return conn, nil
	}, nil
}

func (u *upstream) post(ctx context.Context, request wire.Request) (wire.Response, error) {
	address := u.URL + "?" + request.Query
	outgoing, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(request.Body))
	if err != nil {
		return wire.Response{}, err
	}
	outgoing.Header = request.Header()
	response, err := u.client.Do(outgoing)
	if err != nil {
		return wire.Response{}, errors.Unwrap(err) // without the method and the URL
	}
	defer func() { _ = response.Body.Close() }()
	body, err := wire.ReadBody(response.Body, response.ContentLength)
	return wire.NewResponse(response, body), err
}

// passOn answers from the upstream, and never waits for the laptop.
func (r *Relay) passOn(ctx context.Context, to *upstream, request wire.Request) wire.Response {
	start := time.Now()
	response, err := to.post(ctx, request)
	seen := wire.Observation{Request: request, Response: response, Took: time.Since(start)}
	if err != nil {
		seen.Error = err.Error()
		seen.Unreachable = errors.As(err, new(unreachableError))
		seen.Response = wire.Failure("the installed webhook at " + to.URL + " gave no answer: " + seen.Error)
	}
	go r.report(seen)
	return seen.Response
}

// report sends an observation to the laptop, or counts it if the link is down or far behind.
func (r *Relay) report(seen wire.Observation) {
	r.mu.Lock()
	r.passedOn[seen.Request.Path]++
	link := r.link
	if link == nil || link.Queued() > maxBacklog {
		r.dropped++
		r.mu.Unlock()
		return
	}
	r.lastID++
	id := r.lastID
	seen.Dropped = r.dropped
	r.dropped = 0
	r.mu.Unlock()
	link.Send(wire.Message{Type: wire.TypeObserved, ID: id, Payload: seen.Encode()})
}
