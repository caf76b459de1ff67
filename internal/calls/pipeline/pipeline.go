// Package pipeline takes each finished call from the proxy through findings
// and records to the views. Only Arrived and Reply are on the call's path; Reply
// queues the call for explain.
package pipeline

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/whdev/whdev/internal/base/backlog"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/panics"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/followup"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/calls/shadow"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// maxWaiting bounds the calls that wait to be explained.
	maxWaiting = 64 << 20
	// batchGap lets a stream of calls be explained and written a batch at a
	// time, and not while the next call needs the processor.
	batchGap = 20 * time.Millisecond
	// closeLimit is how long the calls that wait at the end get. A full queue takes less.
	closeLimit = 10 * time.Second
)

// Sink takes records, and never waits.
type Sink interface {
	Call(*records.Call)
	Update(*records.Update)
}

// Process is the webhook's, where whdev runs it.
type Process interface {
	Consult(*proxy.Exchange)
	Stale() string
}

// Options connect a pipeline.
type Options struct {
	Run      string
	Redactor *redact.Redactor
	Target   *proxy.Target
	Sinks    []Sink
	// Copy sends the local webhook a copy of a shadowed call.
	Copy func(proxy.Hook, wire.Request) *proxy.Exchange
	// Cluster is asked about calls after they are answered.
	Cluster   followup.Cluster
	Say, Warn func(format string, args ...any)
}

// Pipeline explains and records calls.
type Pipeline struct {
	Options
	// Process, if there is one, is set before the first call.
	Process Process
	// Shadow gets each call to a shadowed webhook.
	Shadow *shadow.Comparer

	life      context.Context //nolint:containedctx // calls are explained after their requests have ended
	analyzer  *analyze.Analyzer
	queue     *backlog.Queue[*proxy.Exchange]
	followups *followup.Checker
	reruns    rerunList
	paths     map[string]string // the working path for each that gave a 404
	// waiting counts the calls that are neither recorded nor reported as lost.
	waiting atomic.Int64
	closing atomic.Bool
	// collector is nil while calls are followed up in the background.
	collector atomic.Pointer[Collector]
}

// New starts a pipeline. Its follow-ups end with life.
func New(life context.Context, options Options) *Pipeline {
	p := &Pipeline{Options: options, life: life, analyzer: analyze.NewAnalyzer(), paths: map[string]string{}}
	p.followups = followup.New(life, options.Cluster, options.Target, p.update, p.safely)
	p.Shadow = shadow.New(life, shadow.Options{
		Send:     p.sendCopy,
		Stale:    p.stale,
		Redactor: options.Redactor,
		Update:   p.update,
		Say:      options.Say,
		Safely:   p.safely,
	})
	p.queue = backlog.New(maxWaiting, p.explainBatch)
	return p
}

func (p *Pipeline) explainBatch(batch []*proxy.Exchange, dropped int) {
	for i, ex := range batch {
		if err := panics.Catch(func() { p.explain(ex) }); err != nil {
			p.Warn("call %d was answered, and may not be recorded: %v", ex.ID, err)
			p.loseToCollector(1)
		}
		batch[i] = nil // its bodies need not wait for the rest of the batch
		p.waiting.Add(-1)
	}
	p.loseToCollector(dropped)
	p.waiting.Add(int64(-dropped))
	p.reportLoss(dropped, "they came faster than whdev explains them")

	if p.collector.Load() != nil { // which waits for each call
		return
	}
	select {
	case <-time.After(batchGap):
	case <-p.life.Done():
	}
}

// Close explains the calls that wait, and says how many it had no time for.
func (p *Pipeline) Close() { p.closeWithin(closeLimit) }

func (p *Pipeline) closeWithin(limit time.Duration) {
	p.closing.Store(true)
	if !p.queue.Close(limit) {
		p.reportLoss(int(p.waiting.Load()), "whdev ended before it had explained them")
	}
}

func (p *Pipeline) reportLoss(calls int, why string) {
	if calls > 0 {
		p.Warn("%s answered but not recorded: %s", words.Count(calls, "call"), why)
	}
}

// Arrived sees each request before the webhook can echo it. It is one of the proxy's Stages.
func (p *Pipeline) Arrived(request wire.Request) { p.Redactor.Learn(request.Body) }

// Reply returns what the API server gets, and queues the call. It is one of the proxy's Stages.
func (p *Pipeline) Reply(ex *proxy.Exchange) wire.Response {
	response := ex.Response
	if ex.Failure != nil {
		response = wire.Failure("the webhook gave no answer")
	}
	if err := panics.Catch(func() { response = p.annotate(ex) }); err != nil {
		p.Warn("call %d is answered without an explanation: %v", ex.ID, err)
	}

	if ex.Hook.Shadowed {
		p.Shadow.Expect()
	}
	p.waiting.Add(1)
	open := p.queue.Add(ex, len(ex.Request.Body)+len(ex.Response.Body))
	if !open {
		p.waiting.Add(-1)
		p.reportLoss(1, "it ended after the run")
	}
	return response
}

// annotate adds what kubectl's user should know to a call's answer.
func (p *Pipeline) annotate(ex *proxy.Exchange) wire.Response {
	var warnings []string
	if p.Process != nil && !ex.Hook.Tapped {
		warnings = p.consultProcess(ex)
	}

	if ex.Failure != nil {
		f := analyze.Explain(ex)
		// kubectl quotes this, so it has no quotes or line breaks of its own.
		message := strings.ReplaceAll(f.Message, `"`, "'")
		return wire.Failure(p.oneLine(message + "; " + f.Fix + " [" + string(f.Code) + "]"))
	}
	if len(warnings) == 0 || ex.Hook.Type == proxy.Conversion {
		return ex.Response
	}
	return p.withWarnings(ex.Response, warnings)
}

// consultProcess adds the process's output to a call that went wrong, and
// returns what kubectl should be told.
func (p *Pipeline) consultProcess(ex *proxy.Exchange) (warnings []string) {
	if stale := p.Process.Stale(); stale != "" {
		warnings = append(warnings, "this answer is from stale code, because the build fails: "+stale)
	}
	p.Process.Consult(ex)
	if trace, ok := analyze.ParseTrace(ex.Output); ok && analyze.IsRecoveredPanic(ex.Response.Body) {
		warnings = append(warnings, trace.String())
	}
	return warnings
}

// oneLine makes text fit for a warning, which one control character would drop.
func (p *Pipeline) oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(p.Redactor.Text(text), unicode.IsControl), " ")
}

func (p *Pipeline) withWarnings(response wire.Response, warnings []string) wire.Response {
	review := jsondoc.Parse(response.Body)
	answer := jsondoc.Get[jsondoc.Object](review, "response")
	all, isList := answer["warnings"].(jsondoc.List)
	malformed := answer["warnings"] != nil && !isList
	if answer == nil || malformed { // a faulty answer stays as faulty
		return response
	}

	for _, warning := range warnings {
		all = append(all, "whdev: "+p.oneLine(warning))
	}
	answer["warnings"] = all
	response.Body = jsondoc.Encode(review)
	return response
}

// explain takes one call to the sinks, and starts what follows from it.
func (p *Pipeline) explain(ex *proxy.Exchange) {
	if ex.Response.Status == http.StatusNotFound && !ex.Hook.Tapped && !p.closing.Load() {
		ex.WorkingPath = p.workingPath(ex)
	}
	report := p.analyzer.Analyze(ex)
	call := records.New(p.Run, ex, report, p.Redactor)
	if ex.Hook.Shadowed {
		call.Shadow = &records.Shadow{Result: records.ShadowPending}
	}
	for _, sink := range p.Sinks {
		sink.Call(call)
	}

	if ex.Hook.Shadowed {
		p.Shadow.Add(ex, report, call)
	}
	if collector := p.collector.Load(); collector != nil {
		collector.add(&Explained{Call: *call, Report: report, exchange: ex})
		return
	}
	p.followups.Consider(ex, report)
	p.reruns.note(ex, report, call)
	if ex.Late != nil {
		go p.explainLate(ex.ID, ex.Late)
	}
}

// sendCopy adds the output of the webhook's process to a copy that went wrong.
func (p *Pipeline) sendCopy(hook proxy.Hook, request wire.Request) *proxy.Exchange {
	ex := p.Copy(hook, request)
	if p.Process != nil {
		p.Process.Consult(ex)
	}
	return ex
}

// stale is why the webhook's process does not have the saved code, or "".
func (p *Pipeline) stale() string {
	if p.Process == nil {
		return ""
	}
	return p.Process.Stale()
}

// workingPath looks for the handler once for each path that has none.
func (p *Pipeline) workingPath(ex *proxy.Exchange) string {
	if _, known := p.paths[ex.Hook.Path]; !known {
		p.paths[ex.Hook.Path] = replay.FindPath(p.life, p.Target, ex)
	}
	return p.paths[ex.Hook.Path]
}

// explainLate waits for the end of a call that has missed its deadline.
func (p *Pipeline) explainLate(id int, late <-chan *proxy.Exchange) {
	ended := <-late
	if p.life.Err() != nil {
		return
	}
	p.safely(func() {
		p.update(id, &records.Update{Findings: []findings.Finding{analyze.ExplainLate(ended)}})
	})
}

// safely runs a diagnostic that has a goroutine of its own.
func (p *Pipeline) safely(diagnose func()) {
	if err := panics.Catch(diagnose); err != nil {
		p.Warn("a check is left out: %v", err)
	}
}

func (p *Pipeline) update(id int, u *records.Update) {
	u.Redact(p.Run, id, p.Redactor)
	for _, sink := range p.Sinks {
		sink.Update(u)
	}
}
