// Package shadow sends the local webhook a dry-run copy of each call that an installed webhook has
// answered, and compares the two answers. It starts after the API server has its answer, so
// nothing here can delay or change that.
//
// Comparer.Add queues a call, and the result goes out as an update to its record. compare.go says
// what counts as a difference, and varying.go what does not.
package shadow

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// workers is how many copies the local webhook has at once.
	workers = 8
	// maxWaiting and maxWaitingBytes bound the copies that wait or are under way.
	maxWaiting      = 2048
	maxWaitingBytes = 64 << 20

	// maxMentioned is how many varying values are named.
	maxMentioned = 20

	// endLimit is how long the last copies get at the end of a run.
	endLimit = 2 * time.Second
	endPoll  = 10 * time.Millisecond
)

// Options connect a Comparer.
type Options struct {
	// Send makes one call to the local webhook, and returns within a bounded time.
	Send func(proxy.Hook, wire.Request) *proxy.Exchange
	// Stale says why the local webhook does not have the saved code, or is empty.
	Stale    func() string
	Redactor *redact.Redactor
	// Update takes each result, and never waits.
	Update func(id int, u *records.Update)
	Say    func(format string, args ...any)
	// Safely runs a function, and reports its panic.
	Safely func(func())
}

// Comparer has a run's copies. It may be used concurrently.
type Comparer struct {
	Options
	life     context.Context //nolint:containedctx // copies are sent after their calls have ended
	analyzer *analyze.Analyzer
	start    sync.Once
	queue    chan *job
	// rechecking lets one Recheck finish before the next.
	rechecking sync.Mutex

	mu sync.Mutex
	// open has the jobs without a result, by their call's id, and openBytes their size.
	open      map[int]*job
	openBytes int
	// unqueued counts the calls that are expected and not yet added.
	unqueued  int
	hasEnded  bool
	tally     Tally
	differing []*job
	// mentioned are the values that the user has been told are left out.
	mentioned []string
}

// job is a call that the installed webhook has answered.
type job struct {
	exchange *proxy.Exchange
	report   analyze.Report
	call     *records.Call
}

func (j *job) size() int {
	return len(j.exchange.Request.Body) + len(j.exchange.Response.Body) + len(j.report.Patched) + j.call.Size()
}

// New returns a Comparer that works until life ends.
func New(life context.Context, options Options) *Comparer {
	return &Comparer{
		Options:  options,
		life:     life,
		analyzer: analyze.NewAnalyzer(),
		queue:    make(chan *job, maxWaiting),
		open:     map[int]*job{},
		tally:    Tally{Complete: true},
	}
}

// Expect counts a call as soon as it has come. Unless a result follows, it stays one that was not compared.
func (c *Comparer) Expect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tally.Calls++
	c.unqueued++
}

// Unobserved counts calls that never got to this machine. Unless isExact, there may be more.
func (c *Comparer) Unobserved(calls int, isExact bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tally.Calls += calls
	c.tally.Complete = c.tally.Complete && isExact
}

// Add queues the copy of an expected call, which has been recorded. It never waits.
func (c *Comparer) Add(ex *proxy.Exchange, report analyze.Report, call *records.Call) {
	c.start.Do(func() {
		for range workers {
			go c.work()
		}
	})
	j := &job{exchange: ex, report: report, call: call}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unqueued--
	isFull := len(c.open) >= maxWaiting || c.openBytes >= maxWaitingBytes
	switch {
	case c.hasEnded:
		c.publish(j, runHasEnded())
	case isFull:
		c.publish(j, notCompared("too many copies wait for the local webhook", "make it faster, or narrow the scope"))
	default:
		c.open[call.ID] = j
		c.openBytes += j.size()
		c.queue <- j // which has room for all that are open
	}
}

func (c *Comparer) work() {
	for {
		select {
		case <-c.life.Done():
			return
		case j := <-c.queue:
			if !c.isOpen(j) {
				continue
			}
			result := notCompared("whdev failed to compare the answers", "report the warning that came with this")
			c.Safely(func() { result = c.judge(j) })
			c.settle(j, result)
		}
	}
}

func (c *Comparer) isOpen(j *job) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open[j.call.ID] == j
}

// settle gives a job its result, unless End has done so.
func (c *Comparer) settle(j *job, result *records.Update) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open[j.call.ID] != j {
		return
	}
	delete(c.open, j.call.ID)
	c.openBytes -= j.size()
	c.tally.count(result.Shadow)
	c.remember(j, result.Shadow.Result)
	c.mentionVarying(j, result.Shadow.Varying)
	c.publish(j, result)
}

// mentionVarying names each such value once, since only the user knows whether it should vary. Its caller holds mu.
func (c *Comparer) mentionVarying(j *job, names []string) {
	for _, name := range names {
		subject := name + " of " + j.call.Hook.Name
		if len(c.mentioned) < maxMentioned && !slices.Contains(c.mentioned, subject) {
			c.mentioned = append(c.mentioned, subject)
			c.Say("call %d: %s varies from call to call, and is left out wherever it does", j.call.ID, subject)
		}
	}
}

func (c *Comparer) publish(j *job, result *records.Update) {
	result.Call = j.call
	c.Update(j.call.ID, result)
}

// End waits a moment for the last copies, gives up on the rest, and returns the tally.
func (c *Comparer) End() Tally {
	_ = wait.PollUntilContextTimeout(c.life, endPoll, endLimit, true, c.isIdle) // the limit is an end too

	c.mu.Lock()
	defer c.mu.Unlock()
	c.hasEnded = true
	for _, id := range slices.Sorted(maps.Keys(c.open)) {
		c.publish(c.open[id], runHasEnded())
	}
	clear(c.open)
	c.tally.NotCompared = c.tally.Calls - c.tally.Same - c.tally.Differs
	return c.tally
}

func (c *Comparer) isIdle(context.Context) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.open) == 0 && c.unqueued == 0, nil
}

func runHasEnded() *records.Update {
	return notCompared("the run ended before the local webhook had answered", "send the call with whdev replay")
}

func notCompared(why, fix string) *records.Update {
	f := findings.New(findings.Warning, findings.NotChecked, "the answers were not compared: %s", why).Try("%s", fix)
	return &records.Update{Findings: []findings.Finding{f}, Shadow: &records.Shadow{Result: records.ShadowNotCompared}}
}
