// Package relay is the cluster's end of the tunnel. It takes HTTPS calls,
// sends them to the laptop, holds them while the laptop reconnects, and says
// when the laptop is gone for good. It imports only the standard library,
// because whdev compiles it on the user's machine.
package relay

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/tunnel/wire"
)

// Timeouts says how long the relay waits for the laptop.
type Timeouts struct {
	// First is the wait for the first stream.
	First time.Duration
	// Closed is the wait for a new stream after one was closed.
	Closed time.Duration
	// Silent is the wait on a stream that is open and carries nothing.
	Silent time.Duration
}

// DefaultTimeouts leaves time to clean up within 5 s of a killed whdev, and
// within 20 s of a link that went silent.
func DefaultTimeouts() Timeouts {
	return Timeouts{First: timeouts.RelayFirstConnect, Closed: timeouts.RelayAfterClose, Silent: timeouts.RelayAfterSilence}
}

// Options configure a Relay.
type Options struct {
	// TokenHash is the SHA-256 of the token that the laptop must present.
	TokenHash []byte
	Timeouts  Timeouts
	// Check must pass before the relay accepts a Config.
	Check func() error
}

// Relay joins a Front to the laptop.
type Relay struct {
	Server    *Server
	options   Options
	boot      string
	upstreams upstreams

	mu       sync.Mutex
	link     *wire.Link // nil while the laptop is away
	deadline time.Time  // until when it may stay away
	pending  map[uint64]*call
	lastID   uint64
	dropped  uint64
	ending   *Ending

	ended    chan struct{}
	released chan struct{}
}

// Ending says why a relay's work is over.
type Ending struct {
	wire.Bye
	// Orderly is true when the laptop said goodbye, having cleaned up itself.
	Orderly bool
}

type call struct {
	request wire.Request
	arrived time.Time
	answer  chan wire.Response
}

// New returns a relay that waits for its laptop.
func New(options Options) *Relay {
	r := &Relay{
		options: options, boot: rand.Text(), pending: map[uint64]*call{},
		deadline: time.Now().Add(options.Timeouts.First),
		ended:    make(chan struct{}), released: make(chan struct{}),
	}
	r.Server = NewServer(r.handle)
	r.Server.Lost = func(cause error) { r.end(Ending{Bye: wire.Bye{Reason: cause.Error()}}) }
	return r
}

// Wait blocks until the laptop is gone or ctx ends. No stream is accepted afterwards.
func (r *Relay) Wait(ctx context.Context) Ending {
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case <-r.ended:
			return *r.ending
		case <-ctx.Done():
			r.end(Ending{Bye: wire.Bye{Reason: "the relay pod was deleted or evicted"}})
		case <-tick.C:
			if r.abandoned() {
				r.end(Ending{Bye: wire.Bye{Reason: "the relay lost contact with whdev"}})
			}
		}
	}
}

// Release fails the calls that are still held. Call it once, after the
// clean-up, so that a caller who tries again succeeds.
func (r *Relay) Release() { close(r.released) }

func (r *Relay) abandoned() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.link != nil {
		return r.link.Silence() > r.options.Timeouts.Silent
	}
	return time.Now().After(r.deadline)
}

func (r *Relay) end(ending Ending) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending != nil {
		return
	}
	r.ending = &ending
	close(r.ended)
	if r.link != nil {
		r.link.Send(ending.Message())
	}
}

func (r *Relay) handle(ctx context.Context, request wire.Request) wire.Response {
	if upstream := r.upstreams.find(request.Path); upstream != nil {
		return r.passOn(ctx, upstream, request)
	}
	c := &call{request, time.Now(), make(chan wire.Response, 1)}
	r.mu.Lock()
	r.lastID++
	id, link := r.lastID, r.link
	r.pending[id] = c
	r.mu.Unlock()
	defer r.forget(id)
	if link != nil {
		c.send(link, id)
	}
	// The last moment at which an explanation still reaches the caller.
	expired := time.NewTimer(request.Timeout() - 30*time.Millisecond)
	defer expired.Stop()
	select {
	case response := <-c.answer:
		return response
	case <-r.released:
		return wire.Failure("the run has ended and its webhooks are removed; try again")
	case <-expired.C:
	case <-ctx.Done():
	}
	return wire.Failure("the developer's machine did not answer; if it stays away, the relay removes this webhook within 20 s")
}

func (c *call) send(link *wire.Link, id uint64) {
	request := c.request
	request.Waited = time.Since(c.arrived)
	link.Send(wire.Message{Type: wire.TypeCall, ID: id, Payload: request.Encode()})
}

func (r *Relay) forget(id uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.pending, id)
	if r.link != nil {
		r.link.SendLater(wire.Message{Type: wire.TypeAck, ID: id})
	}
}

// ServeTunnel accepts streams from the laptop until the listener is closed.
func (r *Relay) ServeTunnel(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			if !r.admit(conn) {
				_ = conn.Close()
				return
			}
			link := wire.NewLink(conn)
			r.attach(link)
			r.receive(link)
			r.detach(link)
		}()
	}
}

func (r *Relay) admit(conn net.Conn) bool {
	opening := make([]byte, len(wire.Magic)+wire.TokenSize)
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	if _, err := io.WriteString(conn, wire.Magic); err != nil {
		return false
	}
	if _, err := io.ReadFull(conn, opening); err != nil || string(opening[:len(wire.Magic)]) != wire.Magic {
		return false
	}
	hash := sha256.Sum256(opening[len(wire.Magic):])
	return subtle.ConstantTimeCompare(hash[:], r.options.TokenHash) == 1 && conn.SetDeadline(time.Time{}) == nil
}

// attach makes link the current one and sends it every unanswered call. It
// does so under the lock, so that no acknowledgement overtakes its call.
func (r *Relay) attach(link *wire.Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending != nil {
		link.Send(r.ending.Message())
		return
	}
	if r.link != nil {
		r.link.Close()
	}
	r.link = link
	ids := slices.Sorted(maps.Keys(r.pending))
	welcome, _ := json.Marshal(wire.Welcome{Boot: r.boot, Pending: ids}) // plain data
	link.Send(wire.Message{Type: wire.TypeWelcome, Payload: welcome})
	for _, id := range ids {
		r.pending[id].send(link, id)
	}
}

func (r *Relay) detach(link *wire.Link) {
	link.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.link == link {
		r.link = nil
		r.deadline = time.Now().Add(min(r.options.Timeouts.Closed, r.options.Timeouts.Silent-link.Silence()))
	}
}

func (r *Relay) receive(link *wire.Link) {
	for {
		m, err := link.Receive()
		if err != nil {
			return
		}
		switch m.Type {
		case wire.TypeAnswer:
			response, err := wire.DecodeResponse(m.Payload)
			if err != nil {
				return
			}
			r.deliver(link, m.ID, response)
		case wire.TypeConfigure:
			go func() { // checks take time, and heartbeats must go on
				reply := wire.Message{Type: wire.TypeConfigured, ID: m.ID}
				if err := r.configure(m.Payload); err != nil {
					reply.Payload = []byte(err.Error())
				}
				link.Send(reply)
			}()
		case wire.TypeBye:
			r.end(Ending{Bye: wire.Bye{Reason: "whdev ended the run"}, Orderly: true})
		default:
			return
		}
	}
}

func (r *Relay) deliver(link *wire.Link, id uint64, response wire.Response) {
	r.mu.Lock()
	c := r.pending[id]
	r.mu.Unlock()
	if c == nil { // the caller gave up, perhaps before the call had crossed
		link.SendLater(wire.Message{Type: wire.TypeAck, ID: id})
		return
	}
	select {
	case c.answer <- response:
	default: // answered on an earlier stream too
	}
}

func (r *Relay) configure(payload []byte) error {
	var config wire.Config
	if err := json.Unmarshal(payload, &config); err != nil {
		return err
	}
	if err := r.options.Check(); err != nil {
		return err
	}
	if err := r.upstreams.set(config.Upstreams); err != nil {
		return err
	}
	return r.Server.Configure(config)
}
