// Package tunnel is the laptop's end of the link to the relay, and gets the
// relay running. It carries HTTP requests and knows nothing of admission.
package tunnel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// silenceLimit is how many missed heartbeats make the client dial again.
	silenceLimit = 4 * wire.PingEvery
	// giveUpAfter is when the relay has surely cleaned up, if it was able to.
	giveUpAfter = 20 * time.Second
)

// ErrRelayGone marks a dial error after which another try is pointless.
var ErrRelayGone = errors.New("the relay pod is gone")

// Handlers are told what comes through a Client.
type Handlers struct {
	// Call answers a request. It is called once for each, however often the
	// link drops. RoundTrip is the time that the link adds.
	Call func(request wire.Request, roundTrip time.Duration) wire.Response
	// Observed gets the calls that the relay passed on within the cluster.
	Observed func(wire.Observation)
	// Dropped and Restored report the state of the link.
	Dropped  func(cause error)
	Restored func(after time.Duration)
}

// Client keeps a link to one relay.
type Client struct {
	// Log, if it is set before Run, gets each link that is opened or lost.
	Log *zap.Logger

	dial     func(context.Context) (*wire.Link, error)
	handlers Handlers

	mu      sync.Mutex
	link    *wire.Link
	boot    string
	answers map[uint64]*answer // by call id, until the relay acknowledges
	config  wire.Message
	applied chan error // set while the relay has yet to confirm config
	done    chan struct{}
}

// answer is nil inside while its call is still running.
type answer struct{ payload []byte }

// NewClient returns a client that does nothing until Run.
func NewClient(dial func(context.Context) (*wire.Link, error), handlers Handlers) *Client {
	return &Client{dial: dial, handlers: handlers, answers: map[uint64]*answer{}, done: make(chan struct{})}
}

// EndedError is the relay's own word that it has ended the run.
type EndedError struct {
	Reason string
	// UpstreamUnreachable means that the relay could not connect to a webhook that it taps.
	UpstreamUnreachable bool
}

func (e *EndedError) Error() string { return e.Reason }

// Run dials, and dials again whenever the link drops. It returns when ctx ends
// or the relay is lost, with the cause.
func (c *Client) Run(ctx context.Context) error {
	defer close(c.done)
	lost, dropped := time.Now(), false
	for attempt := 0; ctx.Err() == nil; attempt++ {
		link, err := c.dial(ctx)
		if err == nil {
			if dropped {
				c.handlers.Restored(time.Since(lost))
			}
			up := time.Now()
			if err = c.serve(ctx, link); errors.As(err, new(*EndedError)) || ctx.Err() != nil {
				return err
			}
			c.handlers.Dropped(err)
			lost, dropped = time.Now(), true
			if time.Since(up) > 50*time.Millisecond {
				attempt = -1
				continue
			}
		} else if errors.Is(err, ErrRelayGone) || time.Since(lost) > giveUpAfter {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(10*time.Millisecond<<min(attempt, 5), 250*time.Millisecond)):
		}
	}
	return context.Cause(ctx)
}

// Configure gives the relay its settings and waits until it has applied them.
// A relay that restarts is given them again.
func (c *Client) Configure(ctx context.Context, config wire.Config) error {
	payload, err := json.Marshal(config)
	if err != nil {
		return err
	}
	applied := make(chan error, 1)
	c.mu.Lock()
	c.config, c.applied = wire.Message{Type: wire.TypeConfigure, ID: c.config.ID + 1, Payload: payload}, applied
	if c.link != nil {
		c.link.Send(c.config)
	}
	c.mu.Unlock()
	select {
	case err := <-applied:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(2 * giveUpAfter):
		return errors.New("the relay did not confirm its settings")
	}
}

// Bye tells the relay that the run is cleaned up, and waits briefly for Run to
// return on its reply.
func (c *Client) Bye() {
	c.mu.Lock()
	link := c.link
	c.mu.Unlock()
	if link == nil {
		return
	}
	link.Send(wire.Message{Type: wire.TypeBye})
	select {
	case <-c.done:
	case <-time.After(500 * time.Millisecond):
	}
}

func (c *Client) serve(parent context.Context, link *wire.Link) error {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	go func() {
		defer link.Close()
		tick := time.NewTicker(wire.PingEvery / 4)
		defer tick.Stop()
		for link.Silence() < silenceLimit {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
			}
		}
		cancel(fmt.Errorf("nothing came from the relay for %s", silenceLimit))
	}()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.link = nil
	}()
	for {
		m, err := link.Receive()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			return fmt.Errorf("the stream closed: %w", err)
		}
		if err := c.dispatch(link, m); err != nil {
			return err
		}
	}
}

func (c *Client) dispatch(link *wire.Link, m wire.Message) error {
	if m.Type == wire.TypeObserved {
		seen, err := wire.DecodeObservation(m.Payload)
		if err == nil {
			c.handlers.Observed(seen)
		}
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch m.Type {
	case wire.TypeWelcome:
		return c.welcome(link, m.Payload)
	case wire.TypeCall:
		return c.call(link, m)
	case wire.TypeAck:
		delete(c.answers, m.ID)
	case wire.TypeConfigured:
		if c.applied != nil && m.ID == c.config.ID {
			if len(m.Payload) > 0 {
				c.applied <- errors.New(string(m.Payload))
			}
			close(c.applied)
			c.applied = nil
		}
	case wire.TypeBye:
		bye := wire.DecodeBye(m)
		return &EndedError{Reason: bye.Reason, UpstreamUnreachable: bye.UpstreamUnreachable}
	default:
		return fmt.Errorf("the relay sent a message of type %d, which is the laptop's to send", m.Type)
	}
	return nil
}

func (c *Client) welcome(link *wire.Link, payload []byte) error {
	var welcome wire.Welcome
	if err := json.Unmarshal(payload, &welcome); err != nil {
		return err
	}
	restarted := welcome.Boot != c.boot
	for id := range c.answers {
		if _, pending := slices.BinarySearch(welcome.Pending, id); restarted || !pending {
			delete(c.answers, id)
		}
	}
	c.link, c.boot = link, welcome.Boot
	if c.config.ID != 0 && (restarted || c.applied != nil) {
		link.Send(c.config)
	}
	return nil
}

func (c *Client) call(link *wire.Link, m wire.Message) error {
	reply := wire.Message{Type: wire.TypeAnswer, ID: m.ID}
	if known := c.answers[m.ID]; known != nil {
		if reply.Payload = known.payload; reply.Payload != nil {
			link.Send(reply)
		}
		return nil
	}
	request, err := wire.DecodeRequest(m.Payload)
	if err != nil {
		return err
	}
	entry := &answer{}
	c.answers[m.ID] = entry
	go func() {
		reply.Payload = c.handlers.Call(request, link.RoundTrip()).Encode()
		c.mu.Lock()
		entry.payload = reply.Payload
		current, wanted := c.link, c.answers[m.ID] == entry
		c.mu.Unlock()
		if current != nil && wanted {
			current.Send(reply)
		}
	}()
	return nil
}
