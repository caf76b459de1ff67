package tunnel

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/tunnel/relay"
	"github.com/whdev/whdev/tunnel/wire"
)

// pipeListener is a port in memory.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newPipeListener() *pipeListener {
	return &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

// connect lays a cable to the listener.
func (l *pipeListener) connect() (net.Conn, *cable, error) {
	near, nearEnd := net.Pipe()
	far, farEnd := net.Pipe()
	select {
	case l.conns <- far:
	case <-l.closed:
		return nil, nil, net.ErrClosed
	}
	c := &cable{ends: [2]net.Conn{nearEnd, farEnd}}
	go c.carry(farEnd, nearEnd)
	go c.carry(nearEnd, farEnd)
	return near, c, nil
}

// cable joins two pipes. Unlike one pipe, it lets both ends write before either reads, and it can fail.
type cable struct {
	ends [2]net.Conn
	// stalled loses everything, closes included, as a network does that has gone away.
	stalled atomic.Bool
}

func (c *cable) carry(to, from net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if !c.stalled.Load() {
			_, _ = to.Write(buffer[:n]) // the other direction notices a close
		}
		if err != nil {
			break
		}
	}
	if !c.stalled.Load() {
		c.cut()
	}
}

func (c *cable) cut() {
	for _, end := range c.ends {
		_ = end.Close()
	}
}

// testRelay is a relay whose two ports are in memory.
type testRelay struct {
	*relay.Relay
	calls, streams *pipeListener
	// ended gets the result of Wait.
	ended chan relay.Ending
}

// rig joins a Client to a relay. Its fields may be changed until connect.
type rig struct {
	*testing.T
	// answer is the laptop's webhook. By default it echoes the body.
	answer func(wire.Request) wire.Response
	token  []byte
	config wire.Config

	relay  atomic.Pointer[testRelay]
	client *Client
	// offline makes every dial fail.
	offline atomic.Bool
	hangUp  context.CancelFunc

	// What the client has done.
	handled, dials atomic.Int64
	dropped        chan error
	restored       chan time.Duration
	observed       chan wire.Observation
	result         chan error
	logged         *observer.ObservedLogs

	mu     sync.Mutex
	cables []*cable
	roots  *x509.CertPool
}

func rightToken() []byte { return bytes.Repeat([]byte("t"), wire.TokenSize) }

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{
		T:        t,
		token:    rightToken(),
		dropped:  make(chan error, 1000),
		restored: make(chan time.Duration, 1000),
		observed: make(chan wire.Observation, 10),
		result:   make(chan error, 1),
		roots:    x509.NewCertPool(),
	}
	r.answer = func(request wire.Request) wire.Response {
		return wire.Response{Status: http.StatusOK, Body: request.Body}
	}

	ca, err := certs.LoadCA(t.TempDir(), time.Now())
	r.must(err)
	pair, err := ca.Issue(time.Now(), "relay.svc")
	r.must(err)
	r.roots.AppendCertsFromPEM(ca.PEM)
	r.config = wire.Config{CertPEM: pair.CertPEM, KeyPEM: pair.KeyPEM, Prefix: "/secret/"}

	t.Cleanup(r.cut)
	r.startRelay(nil)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// startRelay replaces the relay that dials and calls go to. CheckError is the result of its Check.
func (r *rig) startRelay(checkError error) {
	hash := sha256.Sum256(rightToken())
	started := &testRelay{calls: newPipeListener(), streams: newPipeListener(), ended: make(chan relay.Ending, 1)}
	started.Relay = relay.New(relay.Options{
		TokenHash: hash[:],
		Timeouts:  relay.DefaultTimeouts(),
		Check:     func() error { return checkError },
	})
	go func() { _ = started.Server.Serve(started.calls) }()
	go func() { _ = started.ServeTunnel(started.streams) }()
	go func() { started.ended <- started.Wait(r.Context()) }()
	r.Cleanup(func() {
		started.Server.Close(r.Context())
		_ = started.streams.Close()
	})
	r.relay.Store(started)
}

var errOffline = errors.New("the network is down")

func (r *rig) dial(context.Context) (*wire.Link, error) {
	r.dials.Add(1)
	if r.offline.Load() {
		return nil, errOffline
	}
	conn, laid, err := r.relay.Load().streams.connect()
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	r.cables = append(r.cables, laid)
	r.mu.Unlock()
	return Handshake(conn, r.token)
}

// run starts the client.
func (r *rig) run() {
	r.client = NewClient(r.dial, Handlers{
		Call: func(request wire.Request, _ time.Duration) wire.Response {
			r.handled.Add(1)
			return r.answer(request)
		},
		Observed: func(seen wire.Observation) { r.observed <- seen },
		Dropped:  func(cause error) { r.dropped <- cause },
		Restored: func(after time.Duration) { r.restored <- after },
	})
	core, logged := observer.New(zap.InfoLevel)
	r.client.Log = zap.New(core)
	r.logged = logged

	ctx, hangUp := context.WithCancel(r.Context())
	r.hangUp = hangUp
	go func() { r.result <- r.client.Run(ctx) }()
}

// connect starts the client and configures the relay.
func (r *rig) connect() {
	r.Helper()
	r.run()
	r.must(r.client.Configure(r.Context(), r.config))
}

// cut closes the laptop's streams, and stall makes them silent.
func (r *rig) cut()   { r.eachCable((*cable).cut) }
func (r *rig) stall() { r.eachCable(func(c *cable) { c.stalled.Store(true) }) }

func (r *rig) eachCable(do func(*cable)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.cables {
		do(c)
	}
}

// post calls the relay as an API server does.
func (r *rig) post(path, body string) wire.Response {
	transport := &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{RootCAs: r.roots, MinVersion: tls.VersionTLS12},
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			conn, _, err := r.relay.Load().calls.connect()
			return conn, err
		},
	}
	request, _ := http.NewRequestWithContext(r.Context(), http.MethodPost, "https://relay.svc"+path,
		bytes.NewReader([]byte(body)))
	request.Header.Set("Content-Type", "application/json")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return wire.Response{Body: []byte(err.Error())}
	}
	defer func() { _ = response.Body.Close() }()
	answer, _ := io.ReadAll(response.Body) // a short one fails its test
	return wire.NewResponse(response, answer)
}

// postInBackground is post for a call that will be held.
func (r *rig) postInBackground(path, body string) <-chan wire.Response {
	answered := make(chan wire.Response, 1)
	go func() { answered <- r.post(path, body) }()
	return answered
}

func (r *rig) expect(got wire.Response, status int, part string) {
	r.Helper()
	if got.Status != status || !bytes.Contains(got.Body, []byte(part)) {
		r.Errorf("got %d %.200s, want %d with %.200q", got.Status, got.Body, status, part)
	}
}

// expectElapsed allows for the ticks at which both ends look at their clocks.
func (r *rig) expectElapsed(since time.Time, want time.Duration) {
	r.Helper()
	if got := time.Since(since); got < want || got > want+300*time.Millisecond {
		r.Errorf("it took %s, want %s", got, want)
	}
}
