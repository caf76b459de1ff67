package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/proxy"
)

// RedactedNote goes with every use of a redacted call.
const RedactedNote = "this call was redacted: the webhook gets placeholders, not the Secret's values; record with --show-secrets for the real ones"

// Item is something to replay.
type Item struct {
	// Name is the call's id, or the file.
	Name    string
	Request Request
	// Recorded is the call that it repeats, if there is one.
	Recorded *records.Call
	// Fixture says that a changed outcome is a failure.
	Fixture  bool
	Redacted bool
}

// FromCall repeats a recorded call.
func FromCall(name string, call *records.Call) Item {
	item := Item{Name: name, Request: Request{call.Hook, call.Review, call.Request}}
	item.Request.Hook.Tapped = false
	if item.Redacted = call.Redacted && bytes.Contains(call.Request, []byte(redact.Marker)); item.Redacted {
		item.Request.Body = redact.StandIns(call.Request)
	}
	if call.Verdict != "" { // without one it is only an input
		item.Recorded = call
	}
	return item
}

// Text is the request as the user edits it.
func (i Item) Text() string { return jsondoc.YAML(jsondoc.Parse(i.Request.Body)) }

// Edited returns the item with the request that the user wrote.
func (i Item) Edited(text []byte) (Item, error) {
	documents, err := manifests.Documents(text)
	if err == nil && (len(documents) != 1 || documents[0][0] != '{') {
		err = errors.New("it must be one YAML mapping")
	}
	if err == nil {
		i.Request.Body = redact.StandIns(documents[0])
		_, err = webhook.ParseReview(i.Request.Envelope())
	}
	if err != nil {
		return i, fmt.Errorf("the edited request: %w", err)
	}
	return i, nil
}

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
	for deadline := time.Now().Add(10 * time.Second); ctx.Err() == nil && time.Now().Before(deadline) && !p.Target.Listening(ctx); {
		time.Sleep(10 * time.Millisecond)
	}
}

// Call sends a request and explains the answer.
func (p Player) Call(ctx context.Context, request Request) (*records.Call, analyze.Report, *proxy.Exchange) {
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
	report := analyze.NewAnalyzer().Analyze(ex)
	call := records.New("", ex, report, p.Redactor)
	call.Stored = ""
	return call, report, ex
}

// Play sends an item, and compares the answer with its recording.
func (p Player) Play(ctx context.Context, item Item) *records.Call {
	call, _, _ := p.Call(ctx, item.Request)
	call.Replay = &records.Replay{Of: item.Name}
	if item.Redacted {
		call.Replay.Note = RedactedNote
	}
	was := item.Recorded
	if was == nil {
		return call
	}
	call.ID, call.Replay.Was = was.ID, was.Verdict
	hidden := *was // it may have been recorded with its Secrets
	hidden.Request, _ = p.Redactor.Request(was.Request)
	hidden.Response, _ = p.Redactor.Response(was.Response, was.Kind == "Secret")
	if was.Verdict != analyze.Failed && call.Verdict != analyze.Failed {
		_, then := hidden.BeforeAndAfter()
		_, now := call.BeforeAndAfter()
		call.Replay.Diff = jsondoc.Diff(then, likeWherePlaceholder(now, then))
	}
	otherMessage := call.Verdict == analyze.Denied && likeWherePlaceholder(call.Message, was.Message) != was.Message
	call.Replay.Changed = was.Verdict != call.Verdict || len(call.Replay.Diff) > 0 || otherMessage
	return call
}

// likeWherePlaceholder gives now the text of then wherever either has a
// placeholder, which says nothing of the webhook.
func likeWherePlaceholder(now, then jsondoc.Value) jsondoc.Value {
	switch typed := now.(type) {
	case string:
		if old, ok := then.(string); ok && strings.Contains(typed+old, redact.Marker) {
			return old
		}
	case jsondoc.Object:
		for key, value := range typed {
			old, _ := jsondoc.Lookup(then, key)
			typed[key] = likeWherePlaceholder(value, old)
		}
	case jsondoc.List:
		for i, value := range typed {
			old, _ := jsondoc.Lookup(then, strconv.Itoa(i))
			typed[i] = likeWherePlaceholder(value, old)
		}
	}
	return now
}

// Export writes a call as a fixture for replay, a curl command, or a bare review.
func Export(ctx context.Context, call *records.Call, format string, target *proxy.Target) ([]byte, error) {
	request := FromCall("", call).Request
	switch format {
	case "fixture":
		fixture := *call
		fixture.Replay, fixture.Output = nil, nil
		return records.Indent(fixture.Line()), nil
	case "review":
		return records.Indent(records.Line(jsondoc.Parse(request.Envelope()))), nil
	case "curl":
		command := []string{"curl", "-sS", "-H", "Content-Type: application/json", "--data-binary", "@-", target.Speaks(ctx) + "://" + target.Address() + target.Prefix + call.Path}
		if target.Loopback() {
			command = slices.Insert(command, 2, "-k")
		}
		note := ""
		if call.Redacted {
			note = "# " + RedactedNote + "\n"
		}
		// One line of JSON cannot end a quoted here-document, or be expanded in it.
		quoted := strings.Map(func(r rune) rune { return map[bool]rune{true: -1, false: r}[records.IsControl(r)] }, shellquote.Join(command...))
		return fmt.Appendf(nil, "%s%s <<'EOF'\n%sEOF\n", note, quoted, records.Line(jsondoc.Parse(request.DryRun().Envelope()))), nil
	}
	return nil, fmt.Errorf("--export %q: write fixture, curl or review", format)
}
