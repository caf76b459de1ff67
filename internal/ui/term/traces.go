package term

import (
	"fmt"
	"slices"
	"time"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

const (
	// traceWait is how long a stack trace waits for the call that it belongs to.
	traceWait = 400 * time.Millisecond
	// maxWaitingEntries bounds what waits with it.
	maxWaitingEntries = 2000
)

// entry is one thing to show: a line of a process's output, or else whatever write writes.
type entry struct {
	from, line string
	write      func()
	// call is the one that write shows, if it shows one.
	call *records.Call
	// coveredBy is the id of the call whose finding has the gist of this line's stack, or 0.
	coveredBy int
}

// traces folds a stack trace into one line if a call's finding names its error and its place. The
// trace comes before the call, so it waits for a moment, and so does all that follows it.
type traces struct {
	waiting []entry
	since   time.Time
}

// add returns the entries that can be shown now.
func (t *traces) add(e entry, now time.Time) []entry {
	if len(t.waiting) == 0 {
		if e.write != nil || !analyze.OpensStack(e.line) {
			return []entry{e}
		}
		t.since = now
	}
	t.waiting = append(t.waiting, e)
	isSettled := e.call != nil && t.cover(e.call)
	if isSettled || len(t.waiting) >= maxWaitingEntries {
		return t.take()
	}
	return nil
}

// due returns the entries that have waited long enough.
func (t *traces) due(now time.Time) []entry {
	if now.Sub(t.since) < traceWait {
		return nil
	}
	return t.take()
}

// cover marks the stack that a call has explained, and reports whether no other waits.
func (t *traces) cover(call *records.Call) bool {
	if !explainsTrace(call) {
		return false
	}
	stack := map[string]bool{}
	for at, inStack := range analyze.StackLines(call.Output) {
		stack[call.Output[at]] = inStack
	}
	isSettled := true
	for at, e := range t.waiting {
		switch {
		case e.write != nil || e.coveredBy != 0:
		case stack[e.line]:
			t.waiting[at].coveredBy = call.ID
		case analyze.OpensStack(e.line) && !slices.Contains(call.Output, e.line):
			isSettled = false
		}
	}
	return isSettled
}

// explainsTrace reports whether a call has a finding of a kind that quotes the trace in its output.
func explainsTrace(call *records.Call) bool {
	quoting := []findings.Code{findings.HandlerPanic, findings.ProcessDied, findings.HTTPErrorNotReview}
	trace, _ := analyze.ParseTrace(call.Output)
	quotesIt := func(f findings.Finding) bool { return slices.Contains(quoting, f.Code) }
	return trace.Location != "" && slices.ContainsFunc(call.Findings, quotesIt)
}

// take returns all that waits, with one line in place of each covered stack.
func (t *traces) take() (ready []entry) {
	counts := map[int]int{}
	for _, e := range t.waiting {
		counts[e.coveredBy]++
	}
	for _, e := range t.waiting {
		if id := e.coveredBy; id != 0 {
			if counts[id] == 0 {
				continue
			}
			e.line = fmt.Sprintf("… %s of stack trace: whdev show %d", words.Count(counts[id], "line"), id)
			counts[id] = 0
		}
		ready = append(ready, e)
	}
	t.waiting = nil
	return ready
}
