package pipeline

import (
	"slices"
	"sync"
	"time"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/proxy"
)

// maxTroubled is how many calls are run again after a reload.
const maxTroubled = 5

// troubled are the latest failed or denied calls, one for each webhook and object.
type troubled struct {
	mu    sync.Mutex
	calls []*trouble
	// running lets one re-run finish before the next.
	running sync.Mutex
}

type trouble struct {
	id      int
	key     string
	verdict analyze.Verdict
	request replay.Request
}

func isTrouble(verdict analyze.Verdict) bool {
	return verdict == analyze.Failed || verdict == analyze.Denied
}

func (t *troubled) note(ex *proxy.Exchange, report analyze.Report, call *records.Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.calls) == 0 && !isTrouble(report.Verdict) || ex.Hook.Tapped || ex.Altered != "" || report.Review.Raw == nil {
		return
	}
	key := ex.Hook.Name + " " + call.Operation + " " + call.Object()
	t.calls = slices.DeleteFunc(t.calls, func(old *trouble) bool { return old.key == key })
	if isTrouble(report.Verdict) {
		t.calls = append(t.calls, &trouble{ex.ID, key, report.Verdict, replay.Again(ex.Hook, report.Review)})
		t.calls = slices.Delete(t.calls, 0, max(0, len(t.calls)-maxTroubled))
	}
}

// Rerun sends the latest failed and denied calls again, as dry runs, and says
// how each went.
func (p *Pipeline) Rerun() { p.safely(p.rerun) }

func (p *Pipeline) rerun() {
	t := &p.troubled
	t.running.Lock()
	defer t.running.Unlock()
	t.mu.Lock()
	calls := slices.Clone(t.calls)
	t.mu.Unlock()
	for _, call := range calls {
		ex := call.request.DryRun().SendWithin(p.life, p.Target, 30*time.Second)
		if ex.Failure != nil && ex.Failure.Kind == proxy.NotListening || p.life.Err() != nil {
			return
		}
		verdict := analyze.NewAnalyzer().Analyze(ex).Verdict
		if verdict == call.verdict {
			p.Say("call %d: still %s", call.id, verdict)
		} else {
			p.Say("call %d: %s -> %s", call.id, call.verdict, verdict)
		}
		// One that still kills the process would fail other calls after every save.
		if call.verdict = verdict; !isTrouble(verdict) || ex.Failure != nil && ex.Failure.Kind == proxy.Died {
			t.mu.Lock()
			t.calls = slices.DeleteFunc(t.calls, func(other *trouble) bool { return other == call })
			t.mu.Unlock()
		}
	}
}
