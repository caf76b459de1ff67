package proxy

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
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

	// While nothing listens, a call is tried every retryEvery, until less than lastTry is left.
	retryEvery = 20 * time.Millisecond
	lastTry    = 50 * time.Millisecond
	// maxMargin is the most that a call's deadline lies before the API server's, besides the link's time.
	maxMargin = 200 * time.Millisecond
	// timeoutSlack is how much before its timeout a tapped call that ends counts as too slow.
	timeoutSlack = 500 * time.Millisecond

	// longAgo is a value of Proxy.awaySince that is outside any restartWindow.
	longAgo = 1
)

// Stages are the steps around forwarding. Each may be called concurrently.
type Stages struct {
	// Arrived sees a request before the webhook does.
	Arrived func(wire.Request)
	// Routine, if it is set, picks the calls that nobody needs to see. They skip
	// Intervene, and unless they fail they get no ID and skip Reply.
	Routine func(wire.Request) bool
	// Intervene may change a call, by the deadline. It calls forward at most once.
	Intervene func(ex *Exchange, deadline time.Time, forward func())
	// Reply gives the API server's response to a finished call, and takes the
	// call over. It must not wait for any view.
	Reply func(*Exchange) wire.Response
	// Unobserved, if it is set, is told of calls to shadowed webhooks that never got here.
	// Unless isExact, there may be more.
	Unobserved func(calls int, isExact bool)
}

// Proxy forwards calls to one Target.
type Proxy struct {
	Gate   Gate
	Target *Target

	life      context.Context //nolint:containedctx // calls outlive the requests that bring them
	stages    Stages
	hooks     atomic.Pointer[map[string]Hook]
	lastID    atomic.Int64
	lateCalls atomic.Int64
	awaySince atomic.Int64 // Unix nanoseconds; 0 while the webhook is there
}

// New returns a proxy with no hooks. Calls in progress are dropped when life ends.
func New(life context.Context, target *Target, stages Stages) *Proxy {
	p := &Proxy{Target: target, life: life, stages: stages}
	p.SetHooks(nil)
	p.awaySince.Store(longAgo) // nobody restarts a webhook that has never run
	return p
}

// SetHooks replaces the webhooks, by the paths that the API server calls.
func (p *Proxy) SetHooks(hooks map[string]Hook) { p.hooks.Store(&hooks) }

// Hooks are the webhooks, in the order of their names.
func (p *Proxy) Hooks() []Hook {
	byName := func(a, b Hook) int { return strings.Compare(a.Name, b.Name) }
	return slices.SortedFunc(maps.Values(*p.hooks.Load()), byName)
}

// Check reports whether the webhook listens, and if it does, expects it back
// should it go away.
func (p *Proxy) Check(ctx context.Context) bool {
	listening := p.Target.Listening(ctx)
	if listening {
		p.awaySince.Store(0)
	}
	return listening
}

// Handle answers one call before its deadline. Link is the time that the
// request and its answer spend on the way.
func (p *Proxy) Handle(request wire.Request, link time.Duration) wire.Response {
	ex, ok := p.begin(request, link)
	if !ok {
		return wire.Response{
			Status:      http.StatusNotFound,
			ContentType: "text/plain",
			Body:        []byte("whdev: this run has no such webhook"),
		}
	}
	deadline := ex.Start.Add(timeAllowed(request, link))
	forward := func() { p.forward(ex, deadline, func() time.Time { return deadline }) }
	if !p.isRoutine(request) {
		p.stages.Intervene(ex, deadline, forward)
		return p.finish(ex)
	}
	forward()
	if ex.isAnswered() {
		return ex.Response
	}
	return p.finish(ex)
}

func (p *Proxy) isRoutine(request wire.Request) bool {
	return p.stages.Routine != nil && p.stages.Routine(request)
}

func (ex *Exchange) isAnswered() bool {
	return ex.Failure == nil && ex.Response.Status == http.StatusOK
}

// timeAllowed leaves room for an explanation to arrive before the API server stops listening.
func timeAllowed(request wire.Request, link time.Duration) time.Duration {
	timeout := request.Timeout()
	travel := link * 3 / 2 // link is the fastest round trip, and this one may be slower
	margin := min(timeout/10, maxMargin)
	return timeout - request.Waited - travel - margin
}

// Observe takes a call that an installed webhook has answered.
func (p *Proxy) Observe(seen wire.Observation) {
	ex, ok := p.begin(seen.Request, 0)
	if !ok {
		return
	}
	ex.Start = ex.Start.Add(-seen.Took)
	ex.Took = seen.Took
	ex.Address = "the installed webhook"
	switch {
	case seen.Error == "":
		ex.Response = seen.Response
	case seen.Unreachable:
		ex.Failure = &Failure{Kind: NotListening, Detail: seen.Error}
	case seen.Took > seen.Request.Timeout()-timeoutSlack:
		ex.Failure = &Failure{Kind: TooSlow, Detail: seen.Error}
	default:
		ex.Failure = &Failure{Kind: Closed, Detail: seen.Error}
	}
	// A copy of a routine call could make the local webhook cause the next.
	ex.Hook.Shadowed = ex.Hook.Shadowed && !p.isRoutine(seen.Request)
	if !ex.isAnswered() || !p.isRoutine(seen.Request) {
		p.finish(ex)
	}
}

// Unobserved takes the counts, by path, of calls to installed webhooks that Observe has not got.
func (p *Proxy) Unobserved(byPath map[string]int, isExact bool) {
	shadowed := 0
	for path, hook := range *p.hooks.Load() {
		if hook.Shadowed {
			shadowed += byPath[path]
		}
	}
	if p.stages.Unobserved != nil {
		p.stages.Unobserved(shadowed, isExact)
	}
}

// Copy sends the local webhook a request that no API server waits for. So it is held through
// a whole restart, and then has its full timeout. It passes no stage.
func (p *Proxy) Copy(hook Hook, request wire.Request) *Exchange {
	ex := &Exchange{Hook: hook, Request: request, Start: time.Now()}
	timeout := cmp.Or(hook.CopyTimeout, request.Timeout())
	p.forward(ex, ex.Start.Add(restartWindow), func() time.Time { return time.Now().Add(timeout) })
	return ex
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

// forward tries again only while nothing listens, so no call runs twice. It holds the call until
// the deadline at most, and then asks answerBy how long the webhook may take.
func (p *Proxy) forward(ex *Exchange, deadline time.Time, answerBy func() time.Time) {
	ex.Address = p.Target.Address()
	for {
		ex.Failure = p.Gate.enter(deadline)
		ex.Held = time.Since(ex.Start)
		if ex.Failure != nil {
			return
		}
		p.attempt(ex, answerBy())
		p.Gate.leave()

		if ex.Failure == nil || ex.Failure.Kind != NotListening {
			p.awaySince.Store(0)
			return
		}
		mayReturnInTime := p.noteAway() <= restartWindow && time.Until(deadline) >= lastTry
		if !mayReturnInTime || timeouts.Sleep(p.life, retryEvery) != nil {
			return
		}
	}
}

// noteAway notes that nothing listens, and returns for how long that has been so.
func (p *Proxy) noteAway() time.Duration {
	now := time.Now()
	p.awaySince.CompareAndSwap(0, now.UnixNano())
	return now.Sub(time.Unix(0, p.awaySince.Load()))
}

// attempt leaves a call that misses its deadline running, to see how it ends.
func (p *Proxy) attempt(ex *Exchange, deadline time.Time) {
	start := time.Now()
	running := *ex // a copy, which a late call goes on writing to
	done := make(chan *Exchange, 1)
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

	ex.Took = time.Since(start)
	ex.Failure = &Failure{Kind: TooSlow}
	if p.lateCalls.Add(1) > maxLate {
		cancel()
	} else {
		ex.Late = done
	}
	giveUp := time.AfterFunc(lateLimit, cancel)
	context.AfterFunc(ctx, func() {
		giveUp.Stop()
		p.lateCalls.Add(-1)
	})
}
