package redact

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// maxHold is as long as an API server waits for an answer.
	maxHold = 30 * time.Second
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
	o := &r.output
	o.mu.Lock()
	defer o.mu.Unlock()
	o.last++
	call := o.last
	o.open = append(o.open, call)
	release := time.AfterFunc(maxHold, func() {
		o.end(call)
		r.Flush()
	})
	return func(body []byte) {
		r.LearnAnswer(body)
		o.end(call)
		release.Reset(0) // the lines are searched off the call's path
	}
}

// Output passes a line that the webhook has printed to show, with its echoes hidden, and in order.
func (r *Redactor) Output(line string, show func(string)) {
	if r == nil {
		show(line)
		return
	}
	o := &r.output
	o.mu.Lock()
	held := len(o.open) > 0 || len(o.lines) > 0
	if held && o.bytes+len(line) > maxHeldBytes {
		o.dropped++
	} else {
		o.lines, o.bytes = append(o.lines, heldLine{line, show, o.last}), o.bytes+len(line)+1
	}
	o.mu.Unlock()
	r.Flush()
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

func (o *heldOutput) take() (ready []heldLine) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.lines) > 0 && (len(o.open) == 0 || o.lines[0].after < o.open[0]) {
		line := o.lines[0]
		ready, o.lines, o.bytes = append(ready, line), o.lines[1:], o.bytes-len(line.text)-1
	}
	if len(ready) > 0 && o.dropped > 0 {
		note := fmt.Sprintf("(%d lines are not shown: too many came during a call about a Secret)", o.dropped)
		ready, o.dropped = append(ready, heldLine{text: note, show: ready[0].show}), 0
	}
	return ready
}
