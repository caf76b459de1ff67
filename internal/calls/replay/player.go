package replay

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/proxy"
)

const (
	awaitTimeout = 10 * time.Second
	awaitPoll    = 10 * time.Millisecond
)

// Player replays against one webhook.
type Player struct {
	Target   *proxy.Target
	Redactor *redact.Redactor
	// ForReal leaves dryRun as it was recorded.
	ForReal bool
	// Consult, if it is set, adds the output of the webhook's process to a call.
	Consult func(*proxy.Exchange)
}

// Await gives a webhook that is being restarted a few seconds to listen.
func (p Player) Await(ctx context.Context) {
	listening := func(ctx context.Context) (bool, error) { return p.Target.Listening(ctx), nil }
	_ = wait.PollUntilContextTimeout(ctx, awaitPoll, awaitTimeout, true, listening) // the next call explains a failure
}

// Send makes the call, and gathers what could explain its failure.
func (p Player) Send(ctx context.Context, request Request) *proxy.Exchange {
	if !p.ForReal {
		request = request.DryRun()
	}
	p.Redactor.Learn(request.Envelope())

	ex := request.Send(ctx, p.Target)
	if p.Consult != nil {
		p.Consult(ex)
	}
	if ex.Response.Status == http.StatusNotFound {
		ex.WorkingPath = FindPath(ctx, p.Target, ex)
	}
	return ex
}

// Record is the redacted form of a call that was sent.
func (p Player) Record(ex *proxy.Exchange, report analyze.Report) *records.Call {
	call := records.New("", ex, report, p.Redactor)
	call.Stored = "" // nothing stores a replayed object
	return call
}

// Call sends a request and explains the answer.
func (p Player) Call(ctx context.Context, request Request) (*records.Call, analyze.Report, *proxy.Exchange) {
	ex := p.Send(ctx, request)
	report := analyze.NewAnalyzer().Analyze(ex)
	return p.Record(ex, report), report, ex
}

// Play sends an item, and compares the answer with its recording.
func (p Player) Play(ctx context.Context, item Item) *records.Call {
	call, _, _ := p.Call(ctx, item.Request)
	call.Replay = &records.Replay{Of: item.Name}
	if item.wasBeforeEdit != "" {
		call.Replay.Of += ", edited; it was " + string(item.wasBeforeEdit) + " before"
	}
	if item.Redacted {
		call.Replay.Note = RedactedNote
	}
	if item.Recorded != nil {
		call.ID = item.Recorded.ID
		p.compare(call, *item.Recorded)
	}
	return call
}

// compare says in call.Replay how the call differs from the recorded one.
func (p Player) compare(call *records.Call, recorded records.Call) {
	// One that was recorded with its Secrets gets the placeholders that the same values have now.
	toCompare := ignorePlaceholders
	if !recorded.Redacted {
		toCompare = func(now, _ jsondoc.Value) jsondoc.Value { return now }
		recorded.Message = p.Redactor.Text(recorded.Message)
	}
	recorded.Request, _ = p.Redactor.Request(recorded.Request)
	recorded.Response, _ = p.Redactor.Response(recorded.Response, recorded.Kind == "Secret")

	result := call.Replay
	result.Was = recorded.Verdict
	if recorded.Verdict != analyze.Failed && call.Verdict != analyze.Failed {
		_, then := recorded.BeforeAndAfter()
		_, now := call.BeforeAndAfter()
		result.Diff = jsondoc.Diff(then, toCompare(now, then))
	}
	otherDenial := call.Verdict == analyze.Denied && toCompare(call.Message, recorded.Message) != recorded.Message
	result.Changed = recorded.Verdict != call.Verdict || len(result.Diff) > 0 || otherDenial
}

// ignorePlaceholders gives now the text of then wherever either has a
// placeholder, since a difference there says nothing of the webhook.
func ignorePlaceholders(now, then jsondoc.Value) jsondoc.Value {
	switch typed := now.(type) {
	case string:
		if old, ok := then.(string); ok && strings.Contains(typed+old, redact.Marker) {
			return old
		}
	case jsondoc.Object:
		for key, value := range typed {
			old, _ := jsondoc.Lookup(then, key)
			typed[key] = ignorePlaceholders(value, old)
		}
	case jsondoc.List:
		for i, value := range typed {
			old, _ := jsondoc.Lookup(then, strconv.Itoa(i))
			typed[i] = ignorePlaceholders(value, old)
		}
	}
	return now
}
