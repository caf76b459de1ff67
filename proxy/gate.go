package proxy

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// drainPoll is how often Drain looks. Polling keeps any signalling off the calls' path.
const drainPoll = time.Millisecond

// Gate holds calls while the webhook restarts. The zero Gate is open.
type Gate struct {
	mu      sync.Mutex
	reason  string
	opened  chan struct{} // nil unless calls are held; closed to wake them
	refused bool
	running int // the calls that have entered and not left
}

// Hold makes new calls wait. The reason completes "the webhook ...".
func (g *Gate) Hold(reason string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reason = reason
	g.refused = false
	if g.opened == nil {
		g.opened = make(chan struct{})
	}
}

// Refuse fails the waiting calls and new ones, until Hold or Release.
func (g *Gate) Refuse(reason string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reason = reason
	g.refused = true
	g.wakeCalls()
}

// Release lets the waiting calls go on.
func (g *Gate) Release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.refused = false
	g.wakeCalls()
}

func (g *Gate) wakeCalls() {
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

// Drain waits until the calls that passed the gate have ended, or ctx has.
func (g *Gate) Drain(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, drainPoll, true, func(context.Context) (bool, error) {
		g.mu.Lock()
		defer g.mu.Unlock()
		return g.running == 0, nil
	})
}

// enter returns nil once the call may go, and then leave must follow.
func (g *Gate) enter(deadline time.Time) *Failure {
	for {
		opened, failure := g.tryToEnter(deadline)
		if opened == nil {
			return failure
		}
		select {
		case <-opened:
		case <-time.After(time.Until(deadline)):
		}
	}
}

// tryToEnter lets a call in, fails it, or returns what it must wait for.
func (g *Gate) tryToEnter(deadline time.Time) (opened <-chan struct{}, failure *Failure) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.refused:
		return nil, &Failure{Kind: Down, Detail: g.reason}
	case g.opened == nil:
		g.running++
		return nil, nil
	case time.Now().Before(deadline):
		return g.opened, nil
	}
	return nil, &Failure{Kind: StillHeld, Detail: g.reason}
}

func (g *Gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
}
