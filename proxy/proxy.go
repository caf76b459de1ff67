package proxy

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// restartWindow is how long after a webhook has gone its calls are held, in
	// the hope that the user is restarting it.
	restartWindow = 30 * time.Second
	// lateLimit and maxLate bound the calls that go on past their deadline, as
	// one at a breakpoint does.
	lateLimit = 30 * time.Minute
	maxLate   = 256
)

// Stages are the steps around forwarding. Each may be called concurrently.
type Stages struct {
	// Arrived sees a request before the webhook does.
	Arrived func(wire.Request)
	// Intervene may change a call, by the deadline. It calls forward at most once.
	Intervene func(ex *Exchange, deadline time.Time, forward func())
	// Reply gives the API server's response to a finished call, and takes the
	// call over. It must not wait for any view.
	Reply func(*Exchange) wire.Response
}

// Proxy forwards calls to one Target.
type Proxy struct {
	Gate   Gate
	Target *Target

	life     context.Context //nolint:containedctx // calls outlive the requests that bring them
	stages   Stages
	hooks    atomic.Pointer[map[string]Hook]
	lastID   atomic.Int64
	late     atomic.Int64
	awayFrom atomic.Int64 // Unix nanoseconds; 0 while the webhook is there
}

// New returns a proxy with no hooks. Calls in progress are dropped when life ends.
func New(life context.Context, target *Target, stages Stages) *Proxy {
	p := &Proxy{Target: target, life: life, stages: stages}
	p.SetHooks(nil)
	p.awayFrom.Store(1) // nobody restarts a webhook that has never run
	return p
}

// SetHooks replaces the webhooks, by the paths that the API server calls.
func (p *Proxy) SetHooks(hooks map[string]Hook) { p.hooks.Store(&hooks) }

// Check reports whether the webhook listens, and if it does, expects it back
// should it go away.
func (p *Proxy) Check(ctx context.Context) bool {
	listening := p.Target.Listening(ctx)
	if listening {
		p.awayFrom.Store(0)
	}
	return listening
}

// Handle answers one call before its deadline. Link is the time that the
// request and its answer spend on the way.
func (p *Proxy) Handle(request wire.Request, link time.Duration) wire.Response {
	ex, ok := p.begin(request, link)
	if !ok {
		return wire.Response{Status: http.StatusNotFound, ContentType: "text/plain", Body: []byte("whdev: this run has no such webhook")}
	}
	// An explanation must be on its way before the API server stops listening.
	timeout := request.Timeout()
	deadline := ex.Start.Add(timeout - request.Waited - link*3/2 - min(timeout/10, 200*time.Millisecond))
	p.stages.Intervene(ex, deadline, func() { p.forward(ex, deadline) })
	return p.finish(ex)
}

// Observe takes a call that an installed webhook has answered.
func (p *Proxy) Observe(seen wire.Observation) {
	ex, ok := p.begin(seen.Request, 0)
	if !ok {
		return
	}
	ex.Start, ex.Took, ex.Address = ex.Start.Add(-seen.Took), seen.Took, "the installed webhook"
	switch {
	case seen.Error == "":
		ex.Response = seen.Response
	case seen.Unreachable:
		ex.Failure = &Failure{NotListening, seen.Error}
	case seen.Took > seen.Request.Timeout()-time.Second/2:
		ex.Failure = &Failure{TooSlow, seen.Error}
	default:
		ex.Failure = &Failure{Closed, seen.Error}
	}
	p.finish(ex)
}

func (p *Proxy) begin(request wire.Request, link time.Duration) (*Exchange, bool) {
	hook, ok := (*p.hooks.Load())[request.Path]
	if !ok {
		return nil, false
	}
	p.stages.Arrived(request)
	return &Exchange{Hook: hook, Request: request, Start: time.Now(), Link: link}, true
}

func (p *Proxy) finish(ex *Exchange) wire.Response {
	ex.ID = int(p.lastID.Add(1))
	return p.stages.Reply(ex)
}

// forward tries again only while nothing listens, so no call runs twice.
func (p *Proxy) forward(ex *Exchange, deadline time.Time) {
	ex.Address = p.Target.Address()
	for {
		ex.Failure = p.Gate.enter(deadline)
		ex.Held = time.Since(ex.Start)
		if ex.Failure != nil {
			return
		}
		p.attempt(ex, deadline)
		p.Gate.leave()
		if ex.Failure == nil || ex.Failure.Kind != NotListening {
			p.awayFrom.Store(0)
			return
		}
		now := time.Now()
		p.awayFrom.CompareAndSwap(0, now.UnixNano())
		if now.Sub(time.Unix(0, p.awayFrom.Load())) > restartWindow || deadline.Sub(now) < 50*time.Millisecond {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// attempt leaves a call that misses its deadline running, to see how it ends.
func (p *Proxy) attempt(ex *Exchange, deadline time.Time) {
	start, running, done := time.Now(), *ex, make(chan *Exchange, 1)
	ctx, cancel := context.WithCancel(p.life)
	go func() {
		defer cancel()
		p.Target.Post(ctx, &running)
		done <- &running
	}()
	expired := time.NewTimer(time.Until(deadline))
	defer expired.Stop()
	select {
	case <-done:
		*ex = running
		return
	case <-expired.C:
	}
	ex.Took, ex.Failure = time.Since(start), &Failure{Kind: TooSlow}
	if p.late.Add(1) > maxLate {
		cancel()
	} else {
		ex.Late = done
	}
	giveUp := time.AfterFunc(lateLimit, cancel)
	context.AfterFunc(ctx, func() {
		giveUp.Stop()
		p.late.Add(-1)
	})
}
