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
	running int
}

// Hold makes new calls wait. The reason completes "the webhook ...".
func (g *Gate) Hold(reason string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reason = reason
	if g.opened == nil {
		g.opened = make(chan struct{})
	}
}

// Release lets the waiting calls go on.
func (g *Gate) Release() {
	g.mu.Lock()
	defer g.mu.Unlock()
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

// enter returns "" once the call may go, and then leave must follow. At the
// deadline it returns the reason for the hold.
func (g *Gate) enter(deadline time.Time) (heldBy string) {
	for {
		g.mu.Lock()
		opened := g.opened
		if opened == nil {
			g.running++
		} else if !time.Now().Before(deadline) {
			heldBy = g.reason
		}
		g.mu.Unlock()
		if opened == nil || heldBy != "" {
			return heldBy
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
