// Package tunnel is the laptop's end of the link to the relay, and gets the
// relay running. It carries HTTP requests and knows nothing of admission.
//
// NewRelay names a relay pod, and its Deploy, WaitRunning and Upload start it. A Client then
// keeps a link open with the relay's Dial, and hands each call to its Handlers.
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

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// configureLimit leaves room for a reconnect while the relay checks its settings.
	configureLimit = 2 * timeouts.Reconnect
	// byeLimit is the wait for the relay to answer a goodbye.
	byeLimit = 500 * time.Millisecond

	// A link that lasted stableAfter is dialled again at once. Otherwise the pause between dials
	// doubles from firstPause to maxPause.
	stableAfter = 50 * time.Millisecond
	firstPause  = 10 * time.Millisecond
	maxPause    = 250 * time.Millisecond
)

// ErrRelayGone marks a dial error after which another try is pointless.
var ErrRelayGone = errors.New("the relay pod is gone")

// EndedError is the relay's own word that it has ended the run.
type EndedError struct{ Reason string }

func (e *EndedError) Error() string { return e.Reason }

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
	done     chan struct{} // closed when Run returns

	mu      sync.Mutex
	link    *wire.Link         // nil until the relay's welcome, and after a drop
	boot    string             // from the last welcome
	answers map[uint64]*answer // by call id, until the relay acknowledges
	config  wire.Message
	applied chan error // set while the relay has yet to confirm config
	taps    observations
}

// answer has no payload while its call is still running.
type answer struct{ payload []byte }

// NewClient returns a client that does nothing until Run.
func NewClient(dial func(context.Context) (*wire.Link, error), handlers Handlers) *Client {
	return &Client{dial: dial, handlers: handlers, answers: map[uint64]*answer{}, done: make(chan struct{})}
}

func logOrSilence(log *zap.Logger) *zap.Logger {
	if log == nil {
		return zap.NewNop()
	}
	return log
}

// Run dials, and dials again whenever the link drops. It returns when ctx ends
// or the relay is lost, with the cause.
func (c *Client) Run(ctx context.Context) error {
	defer close(c.done)
	err := c.keepLinked(ctx)
	logOrSilence(c.Log).Info("tunnel: ended", zap.Error(err))
	return err
}

func (c *Client) keepLinked(ctx context.Context) error {
	log := logOrSilence(c.Log)
	downSince := time.Now()
	hasDropped := false
	pause := firstPause
	for ctx.Err() == nil {
		link, err := c.dial(ctx)
		if err != nil {
			// By now the relay has surely cleaned up, if it was able to.
			tooLate := time.Since(downSince) > timeouts.Reconnect
			if tooLate || errors.Is(err, ErrRelayGone) {
				return err
			}
			pause = backOff(ctx, pause)
			continue
		}

		log.Info("tunnel: link is up", zap.Duration("after", time.Since(downSince)))
		if hasDropped {
			c.handlers.Restored(time.Since(downSince))
		}
		upSince := time.Now()
		err = c.serve(ctx, link)
		if errors.As(err, new(*EndedError)) || ctx.Err() != nil {
			return err
		}

		log.Info("tunnel: link is lost", zap.Duration("lasted", time.Since(upSince)), zap.Error(err))
		c.handlers.Dropped(err)
		downSince = time.Now()
		hasDropped = true
		if time.Since(upSince) > stableAfter {
			pause = firstPause
		} else {
			pause = backOff(ctx, pause)
		}
	}
	return context.Cause(ctx)
}

// backOff waits for pause or the end of ctx, and returns the next pause.
func backOff(ctx context.Context, pause time.Duration) time.Duration {
	_ = timeouts.Sleep(ctx, pause) // the caller sees ctx end
	return min(2*pause, maxPause)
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
	c.config = wire.Message{Type: wire.TypeConfigure, ID: c.config.ID + 1, Payload: payload}
	c.applied = applied
	if c.link != nil {
		c.link.Send(c.config)
	}
	c.mu.Unlock()

	select {
	case err := <-applied:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(configureLimit):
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
	case <-time.After(byeLimit):
	}
}

// serve handles one link's messages, and returns why it ended.
func (c *Client) serve(parent context.Context, link *wire.Link) error {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	defer c.forgetLink()
	go func() {
		defer link.Close() // which ends Receive
		if awaitSilence(ctx, link) {
			cancel(fmt.Errorf("nothing came from the relay for %s", timeouts.Redial))
		}
	}()

	for {
		message, err := link.Receive()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			return fmt.Errorf("the stream closed: %w", err)
		}
		if err := c.dispatch(link, message); err != nil {
			return err
		}
	}
}

// awaitSilence returns true once the link has been silent for too long, and false if ctx ends first.
func awaitSilence(ctx context.Context, link *wire.Link) bool {
	tick := time.NewTicker(timeouts.Ping / 4)
	defer tick.Stop()
	for link.Silence() < timeouts.Redial {
		select {
		case <-ctx.Done():
			return false
		case <-tick.C:
		}
	}
	return true
}

func (c *Client) forgetLink() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.link = nil
}

func (c *Client) dispatch(link *wire.Link, message wire.Message) error {
	if message.Type == wire.TypeObserved { // its handler runs without the lock
		seen, err := wire.DecodeObservation(message.Payload)
		if err == nil {
			c.taps.note(seen.Request.Path)
			c.handlers.Observed(seen)
		}
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch message.Type {
	case wire.TypeWelcome:
		return c.onWelcome(link, message.Payload)
	case wire.TypeCall:
		return c.onCall(link, message)
	case wire.TypeAck:
		delete(c.answers, message.ID)
	case wire.TypeConfigured:
		c.onConfigured(message)
	case wire.TypePassedOn:
		return c.taps.settle(message.Payload)
	case wire.TypeBye:
		return &EndedError{Reason: string(message.Payload)}
	default:
		return fmt.Errorf("the relay sent a message of type %d, which is the laptop's to send", message.Type)
	}
	return nil
}

// onWelcome forgets the answers that the relay will not ask for, and sends settings that it lacks.
func (c *Client) onWelcome(link *wire.Link, payload []byte) error {
	var welcome wire.Welcome
	if err := json.Unmarshal(payload, &welcome); err != nil {
		return err
	}
	restarted := welcome.Boot != c.boot
	for id := range c.answers {
		_, pending := slices.BinarySearch(welcome.Pending, id)
		if restarted || !pending {
			delete(c.answers, id)
		}
	}
	if restarted && c.boot != "" {
		c.taps.restart()
	}
	c.link = link
	c.boot = welcome.Boot

	hasConfig := c.config.ID != 0
	relayLacksIt := restarted || c.applied != nil
	if hasConfig && relayLacksIt {
		link.Send(c.config)
	}
	return nil
}

func (c *Client) onConfigured(message wire.Message) {
	if c.applied == nil || message.ID != c.config.ID {
		return
	}
	if len(message.Payload) > 0 {
		c.applied <- errors.New(string(message.Payload))
	}
	close(c.applied)
	c.applied = nil
}

// onCall starts a new call. A repeated one gets the answer that it already has, now or when that is ready.
func (c *Client) onCall(link *wire.Link, message wire.Message) error {
	if known := c.answers[message.ID]; known != nil {
		if known.payload != nil {
			link.Send(wire.Message{Type: wire.TypeAnswer, ID: message.ID, Payload: known.payload})
		}
		return nil
	}

	request, err := wire.DecodeRequest(message.Payload)
	if err != nil {
		return err
	}
	entry := &answer{}
	c.answers[message.ID] = entry
	go func() {
		response := c.handlers.Call(request, link.RoundTrip())
		c.reply(message.ID, entry, response.Encode())
	}()
	return nil
}

// reply keeps an answer for a repeat of its call, and sends it on whichever link is up by now.
func (c *Client) reply(id uint64, entry *answer, payload []byte) {
	c.mu.Lock()
	entry.payload = payload
	link := c.link
	stillAwaited := c.answers[id] == entry
	c.mu.Unlock()
	if link != nil && stillAwaited {
		link.Send(wire.Message{Type: wire.TypeAnswer, ID: id, Payload: payload})
	}
}
