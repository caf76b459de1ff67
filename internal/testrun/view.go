package testrun

import (
	"sync/atomic"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/ui/term"
)

// view decides which of the run's calls are shown as they come. A case's are in its result.
type view struct {
	console   *term.Console
	isVerbose bool
	// showsFaults is set while the script runs, and hasShownFault once there was one.
	showsFaults, hasShownFault atomic.Bool
}

// isFaulty is true of a call that fails a case, whatever was expected.
func isFaulty(call *records.Summary) bool {
	return call.Verdict == analyze.Failed || findings.HasError(call.Findings)
}

func (v *view) shows(isFault bool) bool {
	if isFault && v.showsFaults.Load() {
		v.hasShownFault.Store(true)
		return true
	}
	return v.isVerbose
}

// Call is pipeline.Sink's.
func (v *view) Call(call *records.Call) {
	if v.shows(isFaulty(&call.Summary)) {
		v.console.Call(call)
	}
}

// Update is pipeline.Sink's.
func (v *view) Update(u *records.Update) {
	if v.shows(findings.HasError(u.Findings)) {
		v.console.Update(u)
	}
}
