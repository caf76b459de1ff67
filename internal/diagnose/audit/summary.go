package audit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// Outcome is what the webhooks make of an object.
type Outcome string

// The outcomes.
const (
	Failed  Outcome = "failed"
	Denied  Outcome = "denied"
	Changed Outcome = "changed"
	// Warned is allowed as it is, with a warning.
	Warned    Outcome = "warned"
	Unchanged Outcome = "unchanged"
)

// Outcomes has the worst first.
func Outcomes() []Outcome { return []Outcome{Failed, Denied, Changed, Warned, Unchanged} }

// Summary is the result of an audit, and its last event.
type Summary struct {
	Event   string `json:"event"`
	Passed  bool   `json:"passed"`
	Context string `json:"context"`
	Scope   string `json:"scope"`
	// User and UserGroups are whom the requests claimed to be from.
	User       string   `json:"user"`
	UserGroups []string `json:"userGroups"`

	// Objects are those that were looked at. Each is counted once more below, under the worst that became of it.
	Objects int `json:"objects"`
	Failed  int `json:"failed"`
	Denied  int `json:"denied"`
	Changed int `json:"changed"`
	// Unchanged includes those with a warning.
	Unchanged int `json:"unchanged"`
	// Unmatched met no webhook, because of a selector or a matchCondition.
	Unmatched int `json:"unmatched"`

	Groups []Group `json:"groups"`
	// Gaps fail the audit, and Notes do not.
	Gaps  []Gap    `json:"gaps"`
	Notes []string `json:"notes"`
	// Stopped says why the audit has ended early.
	Stopped string  `json:"stopped,omitempty"`
	Seconds float64 `json:"seconds"`
}

// Gap is something that an audit should have covered or explained, and could not.
type Gap struct {
	Subject string `json:"subject"`
	Reason  string `json:"reason"`
}

func (g Gap) String() string { return g.Subject + ": " + g.Reason }

// withGap keeps the first reason for each subject.
func withGap(gaps []Gap, subject, reason string) []Gap {
	if slices.ContainsFunc(gaps, func(g Gap) bool { return g.Subject == subject }) {
		return gaps
	}
	return append(gaps, Gap{Subject: subject, Reason: reason})
}

// tally is a summary in the making. It may be used concurrently.
type tally struct {
	mu      sync.Mutex
	watcher Watcher
	summary Summary
	groups  groups
	// calls numbers those that the watcher gets.
	calls int
	// fetched objects are in the pages so far, and remaining ones in the rest of the present list.
	fetched, remaining int
}

func (t *tally) gap(subject, reason string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.summary.Gaps = withGap(t.summary.Gaps, subject, reason)
}

func (t *tally) note(text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Contains(t.summary.Notes, text) {
		t.summary.Notes = append(t.summary.Notes, text)
	}
}

// listed takes a page's size, and what the server says is left, if it says.
func (t *tally) listed(count int, remaining *int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fetched += count
	t.remaining = 0
	if remaining != nil {
		t.remaining = int(*remaining)
	}
}

func (t *tally) count(o object, results []result) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.summary.Objects++
	*t.counterFor(results)++
	t.watcher.Progress(t.summary.Objects, t.fetched+t.remaining, o.kind.name())

	for _, r := range results {
		if r.outcome == Unchanged {
			continue
		}
		isNew := t.groups.add(r, t.summary.Objects)
		if !isNew || r.outcome == Warned || t.watcher.Call == nil {
			continue
		}
		t.calls++
		r.call.ID = t.calls
		if err := t.watcher.Call(r.call); err != nil {
			return err
		}
	}
	return nil
}

func (t *tally) counterFor(results []result) *int {
	has := func(outcome Outcome) bool {
		return slices.ContainsFunc(results, func(r result) bool { return r.outcome == outcome })
	}
	switch {
	case len(results) == 0:
		return &t.summary.Unmatched
	case has(Failed):
		return &t.summary.Failed
	case has(Denied):
		return &t.summary.Denied
	case has(Changed):
		return &t.summary.Changed
	}
	return &t.summary.Unchanged
}

// doubtEmptyScope is for a scope that the user has not chosen, and that is most likely wrong if nothing in it is sent.
func (t *tally) doubtEmptyScope() {
	if s := t.summary; s.Objects == s.Unmatched && len(s.Gaps) == 0 {
		t.gap(s.Scope, "it has no objects for these webhooks; name the namespaces with -n, or pass -A")
	}
}

// finish comes when no goroutine counts any more. Stopped is why the audit has ended early, or nil.
func (t *tally) finish(stopped error, took time.Duration) Summary {
	s := t.summary
	s.Groups = t.groups.sorted()
	s.Seconds = took.Round(time.Millisecond).Seconds()
	if errors.Is(stopped, context.Canceled) {
		s.Stopped = "it was interrupted"
	} else if stopped != nil {
		s.Stopped = stopped.Error()
	}
	s.Passed = s.Failed+s.Denied+len(s.Gaps) == 0 && stopped == nil
	return s
}
