package proxy

import (
	"context"
	"sync"
	"time"
)

// Gate holds calls while the webhook restarts. The zero Gate is open.
type Gate struct {
	mu      sync.Mutex
	reason  string
	opened  chan struct{} // nil while the gate is open
	refused bool
	running int
}

// Hold makes new calls wait. The reason completes "the webhook ...".
func (g *Gate) Hold(reason string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reason, g.refused = reason, false
	if g.opened == nil {
		g.opened = make(chan struct{})
	}
}

// Refuse fails the waiting calls and new ones, until Hold or Release.
func (g *Gate) Refuse(reason string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reason, g.refused = reason, true
	g.open()
}

// Release lets the waiting calls go on.
func (g *Gate) Release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.refused = false
	g.open()
}

func (g *Gate) open() {
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

// Drain waits until the calls that passed the gate have ended, or ctx has.
func (g *Gate) Drain(ctx context.Context) {
	for ctx.Err() == nil {
		g.mu.Lock()
		running := g.running
		g.mu.Unlock()
		if running == 0 {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// enter returns nil once the call may go, and then leave must follow.
func (g *Gate) enter(deadline time.Time) (failure *Failure) {
	for {
		g.mu.Lock()
		opened := g.opened
		switch {
		case g.refused:
			failure = &Failure{Down, g.reason}
		case opened == nil:
			g.running++
		case !time.Now().Before(deadline):
			failure = &Failure{StillHeld, g.reason}
		}
		g.mu.Unlock()
		if opened == nil || failure != nil {
			return failure
		}
		select {
		case <-opened:
		case <-time.After(time.Until(deadline)):
		}
	}
}

func (g *Gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
}
