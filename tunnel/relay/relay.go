// Package relay is the cluster's end of the tunnel. It takes HTTPS calls,
// sends them to the laptop, holds them while the laptop reconnects, and undoes
// the run when the laptop is gone for good.
//
// RunInPod is the relay's whole life. It joins a Server, which the API server calls, to the
// laptop's streams by way of a Relay. The direct route uses a Server alone.
//
// It imports only the standard library and the packages in whdev.RelaySource,
// because whdev compiles it on the user's machine.
package relay

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"sync"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// checkEvery is how often the relay looks whether the laptop has been away for too long.
	checkEvery = 50 * time.Millisecond
	// explainMargin is how long before the caller's timeout an explanation still reaches it.
	explainMargin = 30 * time.Millisecond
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

// DefaultTimeouts leaves time to clean up within timeouts.HealAfterKill of a killed whdev, and
// within timeouts.HealAfterSilence of a link that went silent.
func DefaultTimeouts() Timeouts {
	return Timeouts{
		First:  timeouts.RelayFirstConnect,
		Closed: timeouts.RelayAfterClose,
		Silent: timeouts.RelayAfterSilence,
	}
}

// Options configure a Relay.
type Options struct {
	// TokenHash is the SHA-256 of the token that the laptop must present.
	TokenHash []byte
	Timeouts  Timeouts
	// Check must pass before the relay accepts a Config.
	Check func() error
}

// Relay joins a Server to the laptop.
type Relay struct {
	Server    *Server
	options   Options
	boot      string // tells this start of the relay from others
	upstreams upstreams

	mu       sync.Mutex
	link     *wire.Link // nil while the laptop is away
	deadline time.Time  // until when it may stay away
	pending  map[uint64]*call
	lastID   uint64
	dropped  uint64 // observations since the last that was sent
	passedOn wire.PassedOn
	ending   *Ending

	ended    chan struct{}
	released chan struct{}
}

// Ending says why a relay's work is over.
type Ending struct {
	Reason string
	// Orderly is true when the laptop said goodbye, having cleaned up itself.
	Orderly bool
}

// call is one that waits for the laptop's answer.
type call struct {
	request wire.Request
	arrived time.Time
	answer  chan wire.Response
}

// New returns a relay that waits for its laptop.
func New(options Options) *Relay {
	r := &Relay{
		options:  options,
		boot:     rand.Text(),
		pending:  map[uint64]*call{},
		passedOn: wire.PassedOn{},
		deadline: time.Now().Add(options.Timeouts.First),
		ended:    make(chan struct{}),
		released: make(chan struct{}),
	}
	r.Server = NewServer(r.handle)
	r.Server.Lost = func(cause error) { r.endBecause(cause.Error()) }
	return r
}

// Wait blocks until the laptop is gone or ctx ends. No stream is accepted afterwards.
func (r *Relay) Wait(ctx context.Context) Ending {
	tick := time.NewTicker(checkEvery)
	defer tick.Stop()
	for {
		select {
		case <-r.ended:
			return *r.ending
		case <-ctx.Done():
			r.endBecause("the relay pod was deleted or evicted")
		case <-tick.C:
			if r.abandoned() {
				r.endBecause("the relay lost contact with whdev")
			}
		}
	}
}

// Message tells the laptop.
func (e Ending) Message() wire.Message {
	return wire.Message{Type: wire.TypeBye, Payload: []byte(e.Reason)}
}

func (r *Relay) endBecause(reason string) { r.end(Ending{Reason: reason}) }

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
		r.sayGoodbye(r.link)
	}
}

// sayGoodbye tells the laptop of the ending. Its caller holds mu.
func (r *Relay) sayGoodbye(link *wire.Link) {
	if r.upstreams.exist() {
		counts, _ := json.Marshal(r.passedOn) // plain data
		link.SendLater(wire.Message{Type: wire.TypePassedOn, Payload: counts})
	}
	link.Send(r.ending.Message())
}

// handle answers one of the API server's calls. It holds the call for as long as the laptop is away.
func (r *Relay) handle(ctx context.Context, request wire.Request) wire.Response {
	if upstream := r.upstreams.find(request.Path); upstream != nil {
		return r.passOn(ctx, upstream, request)
	}

	held := &call{request: request, arrived: time.Now(), answer: make(chan wire.Response, 1)}
	id, link := r.remember(held)
	defer r.forget(id)
	if link != nil {
		held.send(link, id)
	}

	expired := time.NewTimer(request.Timeout() - explainMargin)
	defer expired.Stop()
	select {
	case response := <-held.answer:
		return response
	case <-r.released:
		return wire.Failure("the run has ended and its webhooks are removed; try again")
	case <-expired.C:
	case <-ctx.Done():
	}
	return wire.Failure("the developer's machine did not answer; " +
		"if it stays away, the relay removes this webhook within 20 s")
}

// remember gives a call its id, and returns the link to send it on, if there is one.
func (r *Relay) remember(c *call) (id uint64, link *wire.Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastID++
	r.pending[r.lastID] = c
	return r.lastID, r.link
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
