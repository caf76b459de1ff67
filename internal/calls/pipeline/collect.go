package pipeline

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/proxy"
)

const (
	// explainPoll is how often Take looks whether the calls that wait have been explained.
	explainPoll = 200 * time.Microsecond
	// maxCollected bounds the calls between two Takes, of which a controller in a loop makes any number.
	maxCollected = 10_000
)

// Explained is a call with all that is known of it.
type Explained struct {
	// Call is redacted, and Report is not.
	Call     records.Call
	Report   analyze.Report
	exchange *proxy.Exchange
}

// Collector is for a caller that makes one request at a time, and needs the same findings at each
// run. While it collects, a call is followed up only by FollowUp, at no limited rate.
type Collector struct {
	pipeline *Pipeline

	mu    sync.Mutex
	calls []*Explained
	// lost counts the calls since the last Take that are not in calls.
	lost int
}

// Collect keeps each call for the collector, until its Stop.
func (p *Pipeline) Collect() *Collector {
	c := &Collector{pipeline: p}
	p.collector.Store(c)
	return c
}

// Stop has calls followed up in the background again.
func (c *Collector) Stop() { c.pipeline.collector.CompareAndSwap(c, nil) }

func (c *Collector) add(call *Explained) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.calls) == maxCollected {
		c.lost++
		return
	}
	c.calls = append(c.calls, call)
}

func (p *Pipeline) loseToCollector(calls int) {
	c := p.collector.Load()
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lost += calls
}

// AwaitExplained reports whether there was a moment, within a limit, at which no answered call was waiting.
func (p *Pipeline) AwaitExplained(ctx context.Context) bool {
	areExplained := func(context.Context) (bool, error) { return p.waiting.Load() == 0, nil }
	return wait.PollUntilContextTimeout(ctx, explainPoll, closeLimit, true, areExplained) == nil
}

// Take returns the calls that were answered since the last Take. It fails unless it has them all.
func (c *Collector) Take(ctx context.Context) ([]*Explained, error) {
	if !c.pipeline.AwaitExplained(ctx) {
		return nil, errors.New("the webhook is called without a pause, as by a controller in a loop")
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	calls, lost := c.calls, c.lost
	c.calls, c.lost = nil, 0
	if lost > 0 {
		return calls, fmt.Errorf("%d calls were not explained, so their findings are not known", lost)
	}
	return calls, nil
}

// FollowUp adds to a call what only later requests can show. Stored names the object that the
// call's write has stored, if nothing has been written to it since. Otherwise it is empty.
func (c *Collector) FollowUp(ctx context.Context, call *Explained, stored string) {
	p := c.pipeline
	for _, u := range p.followups.Examine(ctx, call.exchange, call.Report, stored) {
		p.update(call.Call.ID, u)
		call.Call.Apply(u)
	}
}
