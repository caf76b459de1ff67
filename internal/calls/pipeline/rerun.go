package pipeline

import (
	"slices"
	"sync"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/proxy"
)

// maxReruns is how many calls are run again after a reload.
const maxReruns = 5

// rerunList has the latest failed or denied calls, one for each webhook and object.
type rerunList struct {
	mu    sync.Mutex
	calls []*refusedCall
	// running lets one re-run finish before the next.
	running sync.Mutex
}

type refusedCall struct {
	id      int
	key     string
	verdict analyze.Verdict
	request replay.Request
}

func isRefusal(verdict analyze.Verdict) bool {
	return verdict == analyze.Failed || verdict == analyze.Denied
}

// note adds a refused call, and removes one that a later call has superseded.
func (l *rerunList) note(ex *proxy.Exchange, report analyze.Report, call *records.Call) {
	answeredByOthers := ex.Hook.Tapped || ex.Altered != ""
	if answeredByOthers || report.Review.Raw == nil {
		return
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	refused := isRefusal(report.Verdict)
	if len(l.calls) == 0 && !refused {
		return
	}

	key := ex.Hook.Name + " " + call.Operation + " " + call.Object()
	l.calls = slices.DeleteFunc(l.calls, func(old *refusedCall) bool { return old.key == key })
	if refused {
		request := replay.Again(ex.Hook, report.Review)
		l.calls = append(l.calls, &refusedCall{id: ex.ID, key: key, verdict: report.Verdict, request: request})
		l.calls = slices.Delete(l.calls, 0, max(0, len(l.calls)-maxReruns))
	}
}

func (l *rerunList) all() []*refusedCall {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.calls)
}

func (l *rerunList) remove(call *refusedCall) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = slices.DeleteFunc(l.calls, func(other *refusedCall) bool { return other == call })
}

// Rerun sends the latest failed and denied calls again, as dry runs, and says
// how each went. It does the same for those whose shadow differed. It follows a reload, so
// round trips are checked anew too.
func (p *Pipeline) Rerun() {
	p.followups.ForgetRoundTrips()
	p.safely(p.rerun)
	p.safely(p.Shadow.Recheck)
}

func (p *Pipeline) rerun() {
	p.reruns.running.Lock()
	defer p.reruns.running.Unlock()

	for _, call := range p.reruns.all() {
		ex := call.request.DryRun().SendWithin(p.life, p.Target, timeouts.MaxWebhookCall)
		if failedWith(ex, proxy.NotListening) || p.life.Err() != nil {
			return
		}

		verdict := analyze.NewAnalyzer().Analyze(ex).Verdict
		if verdict == call.verdict {
			p.Say("call %d: still %s", call.id, verdict)
		} else {
			p.Say("call %d: %s -> %s", call.id, call.verdict, verdict)
		}
		call.verdict = verdict

		// One that still kills the process would fail other calls after every save.
		if !isRefusal(verdict) || failedWith(ex, proxy.Died) {
			p.reruns.remove(call)
		}
	}
}

func failedWith(ex *proxy.Exchange, kind proxy.FailureKind) bool {
	return ex.Failure != nil && ex.Failure.Kind == kind
}
