package redact

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
)

const (
	// maxHold is as long as an API server waits for an answer.
	maxHold = timeouts.MaxWebhookCall
	// maxHeldBytes bounds the lines that wait.
	maxHeldBytes = 8 << 20
)

// heldOutput keeps the lines that a webhook prints during a call about a Secret
// until its answer is known: it may log a new value before it returns that.
type heldOutput struct {
	// showing keeps the lines in order, and is held while they are searched.
	showing sync.Mutex

	mu sync.Mutex
	// open numbers the calls in progress, oldest first, and last is the latest number given.
	open []int
	last int

	lines   []heldLine
	bytes   int
	dropped int
}

type heldLine struct {
	text string
	show func(string)
	// after is the latest call that had begun when the line was printed.
	after int
}

// Witness sees each request before the webhook does, and returns what must see its answer.
func (r *Redactor) Witness(request []byte) (answered func(body []byte)) {
	if r == nil || !HoldsSecret(request) {
		return func([]byte) {}
	}
	r.Learn(request)

	call := r.output.begin()
	release := time.AfterFunc(maxHold, func() {
		r.output.end(call)
		r.Flush()
	})
	return func(body []byte) {
		r.LearnAnswer(body)
		r.output.end(call)
		release.Reset(0) // the lines are searched off the call's path
	}
}

// Output passes a line that the webhook has printed to show, with its echoes hidden, and in order.
func (r *Redactor) Output(line string, show func(string)) {
	if r == nil {
		show(line)
		return
	}
	r.output.add(line, show)
	r.Flush()
}

// begin holds the lines from now on, until end is called with its result.
func (o *heldOutput) begin() (call int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.last++
	o.open = append(o.open, o.last)
	return o.last
}

// Flush shows the lines that wait for no call any more.
func (r *Redactor) Flush() {
	if r == nil {
		return
	}
	r.output.showing.Lock()
	defer r.output.showing.Unlock()
	ready := r.output.take()
	texts := make([]string, len(ready))
	for i, line := range ready {
		texts[i] = line.text
	}
	for i, text := range r.hideOutput(texts) {
		ready[i].show(text)
	}
}

// Printed is for a copy of what a webhook has printed, which cannot wait for an answer.
func (r *Redactor) Printed(lines []string) []string {
	if r != nil && len(lines) > 0 && r.output.isHolding() {
		return []string{"(not kept here: it was printed during an unanswered call about a Secret)"}
	}
	return r.hideOutput(lines)
}

// hideOutput first learns from the patches in the lines, which a webhook may fail to return.
func (r *Redactor) hideOutput(lines []string) []string {
	if r != nil && len(lines) > 0 && r.sawSecret.Load() {
		text := []byte(strings.Join(lines, "\n"))
		r.learnLater(len(text), func() []string { return valuesInText(text) })
	}
	return r.Lines(lines)
}

func (o *heldOutput) isHolding() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.open) > 0
}

func (o *heldOutput) end(call int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.open = slices.DeleteFunc(o.open, func(other int) bool { return other == call })
}

func (o *heldOutput) add(line string, show func(string)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	mustWait := len(o.open) > 0 || len(o.lines) > 0
	if mustWait && o.bytes+len(line) > maxHeldBytes {
		o.dropped++
		return
	}
	o.lines = append(o.lines, heldLine{text: line, show: show, after: o.last})
	o.bytes += len(line) + 1
}

// take removes the lines that were printed before the oldest call in progress began.
func (o *heldOutput) take() (ready []heldLine) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, line := range o.lines {
		if len(o.open) > 0 && line.after >= o.open[0] {
			break
		}
		ready = append(ready, line)
		o.bytes -= len(line.text) + 1
	}
	o.lines = o.lines[len(ready):]

	if len(ready) > 0 && o.dropped > 0 {
		note := fmt.Sprintf("(%d lines are not shown: too many came during a call about a Secret)", o.dropped)
		ready = append(ready, heldLine{text: note, show: ready[0].show})
		o.dropped = 0
	}
	return ready
}
