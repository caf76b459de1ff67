package cases

import (
	"fmt"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
)

// Status is how a case has ended.
type Status string

// The statuses.
const (
	Passed Status = "passed"
	Failed Status = "failed"
	// Updated is a case whose expected file was written.
	Updated Status = "updated"
)

// Result is what came of one case.
type Result struct {
	File   string  `json:"file"`
	Status Status  `json:"status"`
	Took   float64 `json:"tookMs"`
	// Problem is why the case failed, if no difference and no call says so.
	Problem     string       `json:"problem,omitempty"`
	Differences []Difference `json:"differences,omitempty"`
	// Calls are those that failed, and then others with a finding.
	Calls []records.Summary `json:"calls,omitempty"`
	// Note says that no webhook was called, which fails nothing.
	Note string `json:"note,omitempty"`
}

// HasFailed is false of a case that was updated.
func (r Result) HasFailed() bool { return r.Status == Failed }

// Reason says in one sentence why a case has failed.
func (r Result) Reason() string {
	for _, call := range r.Calls {
		for _, f := range call.Findings {
			if f.IsError() {
				return fmt.Sprintf("%s: %s", f.Code, f.Message)
			}
		}
	}
	if r.Problem == "" && len(r.Differences) > 0 {
		return fmt.Sprintf("step %d, %s, is not as expected", r.Differences[0].Step, r.Differences[0].Request)
	}
	return r.Problem
}

// Difference is a step that did not go as expected.
type Difference struct {
	// Step counts the entries of the expected file from 1.
	Step    int    `json:"step"`
	Request string `json:"request"`
	// Diff leads from what was expected to what happened.
	Diff []jsondoc.Line `json:"diff"`
}

// Tally counts results.
type Tally struct {
	Passed  int `json:"passed"`
	Failed  int `json:"failed"`
	Updated int `json:"updated"`
	// Unmet counts those of all three that have met no webhook.
	Unmet int     `json:"unmet,omitempty"`
	Took  float64 `json:"tookMs"`
}

// TallyOf counts them by their status.
func TallyOf(results []Result, took time.Duration) Tally {
	counts := map[Status]int{}
	unmet := 0
	for _, result := range results {
		counts[result.Status]++
		if result.Note != "" {
			unmet++
		}
	}
	return Tally{
		Passed:  counts[Passed],
		Failed:  counts[Failed],
		Updated: counts[Updated],
		Unmet:   unmet,
		Took:    records.Milliseconds(took),
	}
}
