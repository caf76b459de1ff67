// Package pipeline takes each finished call from the proxy through findings
// and records to the views. Only the reply is on the call's path.
package pipeline

import (
	"context"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/whdev/whdev/internal/backlog"
	"github.com/whdev/whdev/internal/findings"
	"github.com/whdev/whdev/internal/followup"
	"github.com/whdev/whdev/internal/jsondoc"
	"github.com/whdev/whdev/internal/records"
	"github.com/whdev/whdev/internal/redact"
	"github.com/whdev/whdev/internal/replay"
	"github.com/whdev/whdev/internal/words"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// maxWaiting bounds the calls that wait to be explained.
	maxWaiting = 64 << 20
	// batchGap lets a stream of calls be explained and written a batch at a
	// time, and not while the next call needs the processor.
	batchGap = 20 * time.Millisecond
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
	Run    string
	Hide   *redact.Redactor
	Target *proxy.Target
	Sinks  []Sink
	// Cluster is asked about calls after they are answered.
	Cluster   followup.Cluster
	Say, Warn func(format string, args ...any)
}

// Pipeline explains and records calls.
type Pipeline struct {
	Options
	// Process, if there is one, is set before the first call.
	Process Process

	life      context.Context //nolint:containedctx // calls are explained after their requests have ended
	analyzer  *findings.Analyzer
	queue     *backlog.Queue[*proxy.Exchange]
	followups *followup.Checker
	troubled  troubled
	paths     map[string]string // the working path for each that gave a 404
}

// New starts a pipeline. Its follow-ups end with life.
func New(life context.Context, options Options) *Pipeline {
	p := &Pipeline{Options: options, life: life, analyzer: findings.NewAnalyzer(), paths: map[string]string{}}
	p.followups = followup.New(life, options.Cluster, options.Target, p.update)
	p.queue = backlog.New(maxWaiting, func(batch []*proxy.Exchange, dropped int) {
		for i, ex := range batch {
			p.explain(ex)
			batch[i] = nil
		}
		if dropped > 0 {
			p.Warn("%s answered but not recorded: they came faster than whdev explains them", words.Count(dropped, "call"))
		}
		time.Sleep(batchGap)
	})
	return p
}

// Close explains the calls that wait.
func (p *Pipeline) Close() { p.queue.Close(2 * time.Second) }

// Arrived is the proxy's stage of that name.
func (p *Pipeline) Arrived(request wire.Request) { p.Hide.Learn(request.Body) }

// Reply is the proxy's stage of that name.
func (p *Pipeline) Reply(ex *proxy.Exchange) wire.Response {
	defer func() { p.queue.Add(ex, len(ex.Request.Body)+len(ex.Response.Body)) }()
	var warnings []string
	if p.Process != nil && !ex.Hook.Tapped {
		warnings = p.consultProcess(ex)
	}
	if ex.Failure != nil {
		f := findings.Explain(ex)
		// kubectl quotes this, so it has no quotes or line breaks of its own.
		return wire.Failure(p.oneLine(strings.ReplaceAll(f.Message, `"`, "'") + "; " + f.Fix + " [" + string(f.Code) + "]"))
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
	if trace, ok := findings.ParseTrace(ex.Output); ok && findings.IsRecoveredPanic(ex.Response.Body) {
		warnings = append(warnings, trace.String())
	}
	return warnings
}

// oneLine makes text fit for a warning, which one control character would drop.
func (p *Pipeline) oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(p.Hide.Text(text), unicode.IsControl), " ")
}

func (p *Pipeline) withWarnings(response wire.Response, warnings []string) wire.Response {
	review := jsondoc.Parse(response.Body)
	answer := jsondoc.Get[jsondoc.Object](review, "response")
	all, isList := answer["warnings"].(jsondoc.List)
	if answer == nil || answer["warnings"] != nil && !isList { // a faulty answer stays as faulty
		return response
	}
	for _, warning := range warnings {
		all = append(all, "whdev: "+p.oneLine(warning))
	}
	answer["warnings"] = all
	response.Body = jsondoc.Encode(review)
	return response
}

func (p *Pipeline) explain(ex *proxy.Exchange) {
	if ex.Response.Status == http.StatusNotFound && !ex.Hook.Tapped {
		if _, known := p.paths[ex.Hook.Path]; !known {
			p.paths[ex.Hook.Path] = replay.FindPath(p.life, p.Target, ex)
		}
		ex.WorkingPath = p.paths[ex.Hook.Path]
	}
	report := p.analyzer.Analyze(ex)
	call := records.New(p.Run, ex, report, p.Hide)
	for _, sink := range p.Sinks {
		sink.Call(call)
	}
	p.followups.Consider(ex, report)
	p.troubled.note(ex, report, call)
	if id, late := ex.ID, ex.Late; late != nil {
		go func() {
			if ended := <-late; p.life.Err() == nil {
				p.update(id, &records.Update{Findings: []findings.Finding{findings.ExplainLate(ended)}})
			}
		}()
	}
}

func (p *Pipeline) update(id int, u *records.Update) {
	u.Redact(p.Run, id, p.Hide)
	for _, sink := range p.Sinks {
		sink.Update(u)
	}
}
