// Package records is the one form of a call that every view shows, and the
// files that keep it.
package records

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

// Version is the version of the record format.
const Version = 1

// maxBody limits how much is kept of an answer that is no review.
const maxBody = 64 << 10

// NotChecked starts Call.Stored unless the stored object was compared.
const NotChecked = "not checked"

// Call is one request with its response, redacted.
type Call struct {
	Summary
	// Request and Response are the fields of those names in the reviews.
	Request  json.RawMessage `json:"request"`
	Response json.RawMessage `json:"response"`
}

// Summary is a call without its two large parts.
type Summary struct {
	Event   string    `json:"event"`
	ID      int       `json:"id"`
	Version int       `json:"version"`
	Run     string    `json:"run,omitempty"`
	Time    time.Time `json:"time"`
	proxy.Hook
	// Review is the apiVersion of the review.
	Review string `json:"review"`

	Operation   string `json:"operation"`
	Kind        string `json:"kind"`
	Subresource string `json:"subresource,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	// Name ends in * where the object has only a generateName.
	Name   string `json:"name,omitempty"`
	User   string `json:"user,omitempty"`
	DryRun bool   `json:"dryRun,omitempty"`
	// From, To and Objects describe a conversion.
	From    string `json:"from,omitempty"`
	To      string `json:"to,omitempty"`
	Objects int    `json:"objects,omitempty"`

	Verdict  analyze.Verdict    `json:"verdict"`
	Outcome  analyze.Outcome    `json:"outcome"`
	Message  string             `json:"message,omitempty"`
	Warnings []string           `json:"warnings,omitempty"`
	Findings []findings.Finding `json:"findings"`
	// Stored says whether the stored object has the patch.
	Stored string `json:"stored,omitempty"`
	Timing Timing `json:"timing"`

	// Status is the HTTP status, and Body the whole answer of a failed call.
	Status int    `json:"status,omitempty"`
	Body   string `json:"body,omitempty"`
	// Output is what the webhook's process printed during a call that went wrong.
	Output []string `json:"output,omitempty"`
	// Redacted says that the request or the response has placeholders in it.
	Redacted bool `json:"redacted,omitempty"`
	// Replay is set on a call that whdev sent by itself.
	Replay *Replay `json:"replay,omitempty"`
}

// Replay compares a call with the recording that it repeats.
type Replay struct {
	// Of is the call's id or the file.
	Of  string          `json:"of"`
	Was analyze.Verdict `json:"was,omitempty"`
	// Changed says that the verdict, the message or the resulting object differs.
	Changed bool `json:"changed"`
	// Diff leads from the recorded result to this one.
	Diff []jsondoc.Line `json:"diff,omitempty"`
	Note string         `json:"note,omitempty"`
	// Saved is the file in which "whdev check" kept the input.
	Saved string `json:"saved,omitempty"`
}

// Timing is where a call's time went, in milliseconds.
type Timing struct {
	Timeout float64 `json:"timeoutMs,omitempty"`
	Link    float64 `json:"linkMs,omitempty"`
	Held    float64 `json:"heldMs,omitempty"`
	Webhook float64 `json:"webhookMs"`
}

// Duration turns a field of Timing back.
func Duration(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Update is what was learnt about a call after it was recorded.
type Update struct {
	Event    string             `json:"event"`
	ID       int                `json:"id"`
	Version  int                `json:"version"`
	Run      string             `json:"run"`
	Findings []findings.Finding `json:"findings,omitempty"`
	Stored   string             `json:"stored,omitempty"`
	Output   []string           `json:"output,omitempty"`
}

// Apply adds an update to the call. A later finding replaces one of its code.
func (s *Summary) Apply(u *Update) {
	s.Stored = cmp.Or(u.Stored, s.Stored)
	s.Output = slices.Concat(s.Output, u.Output)
	superseded := func(f findings.Finding) bool { return findings.Has(u.Findings, f.Code) }
	s.Findings = append(slices.DeleteFunc(append([]findings.Finding{}, s.Findings...), superseded), u.Findings...)
}

// Redact hides Secrets in an update, and gives it its header.
func (u *Update) Redact(run string, id int, hide *redact.Redactor) {
	u.Event, u.ID, u.Version, u.Run = "update", id, Version, run
	u.Findings, u.Output = redactFindings(u.Findings, hide), hide.Printed(u.Output)
	u.Stored = hide.Text(u.Stored)
}

func redactFindings(all []findings.Finding, hide *redact.Redactor) []findings.Finding {
	hidden := make([]findings.Finding, len(all))
	for i, f := range all {
		f.Message, f.Cause, f.Fix = hide.Text(f.Message), hide.Text(f.Cause), hide.Text(f.Fix)
		hidden[i] = f
	}
	return hidden
}

// New records an analysed call.
func New(run string, ex *proxy.Exchange, report analyze.Report, hide *redact.Redactor) *Call {
	c := &Call{Summary: Summary{
		Event: "call", ID: ex.ID, Version: Version, Run: run, Time: ex.Start, Hook: ex.Hook,
		Verdict: report.Verdict, Outcome: report.Outcome, Status: ex.Response.Status,
		Timing: Timing{Link: milliseconds(ex.Link), Held: milliseconds(ex.Request.Waited + ex.Held), Webhook: milliseconds(ex.Took)},
	}}
	if ex.Request.Query != "" {
		c.Timing.Timeout = milliseconds(ex.Request.Timeout())
	}
	c.describe(report.Review)
	// The bodies go first: hiding their values is also how the text's are learnt.
	c.Request, c.Redacted = hide.Request(report.Review.Raw)
	c.setResponse(ex.Response.Body, report.Review.IsSecret(), hide)
	c.Message, c.Warnings, c.Output = hide.Text(report.Message), hide.Lines(report.Warnings), hide.Printed(ex.Output)
	c.Findings = redactFindings(report.Findings, hide)
	if c.Verdict == analyze.Patched {
		c.Stored = NotChecked
	}
	return c
}

func (c *Call) describe(r *webhook.Review) {
	c.Review = r.APIVersion
	if c.Type == proxy.Conversion {
		c.Operation, c.To, c.Objects = "CONVERT", path.Base(r.DesiredAPIVersion), len(r.Objects)
		if len(r.Objects) > 0 {
			first := webhook.HeadOf(r.Objects[0])
			c.Kind, c.From, c.Namespace, c.Name = first.Kind, path.Base(first.APIVersion), first.Metadata.Namespace, first.Metadata.Name
		}
		return
	}
	c.Operation, c.Kind, c.Subresource = r.Operation, r.ObjectKind.Kind, r.SubResource
	c.Namespace, c.Name, c.User, c.DryRun = r.Namespace, r.Name, r.UserInfo.Username, r.DryRun
	if c.Name == "" && c.Operation == "CREATE" {
		c.Name = webhook.HeadOf(r.Object).Metadata.GenerateName + "*"
	}
}

func (c *Call) setResponse(body []byte, secret bool, hide *redact.Redactor) {
	var envelope map[string]json.RawMessage
	if jsondoc.Decode(body, &envelope) != nil && c.Verdict != analyze.Failed {
		_ = yaml.Unmarshal(body, &envelope) // the API server took it, so it is YAML
	}
	if secret {
		hide.LearnAnswer(body)
	}
	if response := envelope["response"]; bytes.HasPrefix(response, []byte("{")) {
		var hidden bool
		c.Response, hidden = hide.Response(response, secret)
		c.Redacted = c.Redacted || hidden
	}
	if c.Verdict == analyze.Failed {
		c.Body = words.Cut(hide.Body(body, c.Response, secret), maxBody)
	}
}

// Object names what the call is about, as in "Pod default/web".
func (s *Summary) Object() string {
	name := s.Name
	if s.Namespace != "" && s.Kind != "Namespace" {
		name = s.Namespace + "/" + name
	}
	if s.Objects > 1 {
		name = fmt.Sprintf("%s +%d", name, s.Objects-1)
	}
	kind := s.Kind
	if s.Subresource != "" && !strings.Contains(strings.ToLower(kind), s.Subresource) {
		kind += "/" + s.Subresource
	}
	return kind + " " + name
}

// ReadableResponse is the response with its patch decoded.
func (c *Call) ReadableResponse() jsondoc.Value {
	response := jsondoc.Parse(c.Response)
	var patch []byte
	if json.Unmarshal(jsondoc.FieldsOf(c.Response)["patch"], &patch) == nil && jsondoc.Parse(patch) != nil {
		jsondoc.Get[jsondoc.Object](response)["patch"] = jsondoc.Parse(patch)
	}
	return response
}

// Size is about how much memory the call holds.
func (c *Call) Size() int { return len(c.Request) + len(c.Response) + len(c.Body) }

// BeforeAndAfter returns the object as it was sent and as the answer leaves it,
// without managedFields. For a conversion of several they are lists.
func (c *Call) BeforeAndAfter() (before, after jsondoc.Value) {
	return c.beforeAndAfter(func(object, _ []byte) []byte { return object })
}

func (c *Call) beforeAndAfter(part func(object, patch []byte) []byte) (before, after jsondoc.Value) {
	if c.Type == proxy.Conversion {
		sent, converted := objectsAt(c.Request, "objects"), objectsAt(c.Response, "convertedObjects")
		if len(sent) == 1 && len(converted) == 1 {
			return sent[0], converted[0]
		}
		return jsondoc.Object{"items": sent}, jsondoc.Object{"items": converted}
	}
	var response struct{ Patch []byte }
	_ = json.Unmarshal(c.Response, &response) // what is unreadable stays empty
	object := part(jsondoc.FieldsOf(c.Request)["object"], response.Patch)
	before = jsondoc.WithoutNoise(jsondoc.Parse(object))
	if c.Verdict != analyze.Patched {
		return before, before
	}
	patched, err := analyze.ApplyPatch(object, response.Patch)
	if err != nil { // a "test" of a redacted value
		return before, before
	}
	return before, jsondoc.WithoutNoise(jsondoc.Parse(patched))
}

func objectsAt(doc json.RawMessage, key string) jsondoc.List {
	objects := jsondoc.Get[jsondoc.List](jsondoc.Parse(doc), key)
	for _, object := range objects {
		jsondoc.WithoutNoise(object)
	}
	return objects
}

// Diff is what a patch or a conversion changed.
func (c *Call) Diff() []jsondoc.Line {
	if c.Verdict != analyze.Patched && c.Verdict != analyze.Converted {
		return nil
	}
	return jsondoc.Diff(c.beforeAndAfter(analyze.Touched))
}
