// Package records is the one form of a call that every view shows, and the
// files that keep it. New makes a Call, a Writer appends it to its run's files,
// and a Reader, Find or Resolve reads it back.
package records

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path"
	"slices"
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
	// Shadow is set on a call of which the local webhook gets a copy.
	Shadow *Shadow `json:"shadow,omitempty"`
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

// Milliseconds is a duration as records and events have it.
func Milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Update is what was learnt about a call after it was recorded.
type Update struct {
	Event    string             `json:"event"`
	ID       int                `json:"id"`
	Version  int                `json:"version"`
	Run      string             `json:"run"`
	Findings []findings.Finding `json:"findings,omitempty"`
	Stored   string             `json:"stored,omitempty"`
	Output   []string           `json:"output,omitempty"`
	// Shadow is redacted already. With it comes the Call that it is about, for a live view.
	Shadow *Shadow `json:"shadow,omitempty"`
	Call   *Call   `json:"-"`
}

// Apply adds an update to the call. A later finding replaces one of its code.
func (s *Summary) Apply(u *Update) {
	s.Stored = cmp.Or(u.Stored, s.Stored)
	s.Output = slices.Concat(s.Output, u.Output)
	s.Shadow = cmp.Or(u.Shadow, s.Shadow)

	// The list is a new one, since copies of the summary share the old, and is not nil, which JSON would show.
	merged := append([]findings.Finding{}, s.Findings...)
	merged = slices.DeleteFunc(merged, func(f findings.Finding) bool { return findings.Has(u.Findings, f.Code) })
	merged = append(merged, u.Findings...)
	s.Findings = merged
}

// Redact hides Secrets in an update, and gives it its header.
func (u *Update) Redact(run string, id int, redactor *redact.Redactor) {
	u.Event = "update"
	u.ID = id
	u.Version = Version
	u.Run = run

	u.Findings = redactFindings(u.Findings, redactor)
	u.Output = redactor.Printed(u.Output)
	u.Stored = redactor.Text(u.Stored)
}

func redactFindings(all []findings.Finding, redactor *redact.Redactor) []findings.Finding {
	hidden := make([]findings.Finding, len(all))
	for i, f := range all {
		f.Message = redactor.Text(f.Message)
		f.Cause = redactor.Text(f.Cause)
		f.Fix = redactor.Text(f.Fix)
		hidden[i] = f
	}
	return hidden
}

// New records an analysed call.
func New(run string, ex *proxy.Exchange, report analyze.Report, redactor *redact.Redactor) *Call {
	c := &Call{Summary: Summary{
		Event:   "call",
		ID:      ex.ID,
		Version: Version,
		Run:     run,
		Time:    ex.Start,
		Hook:    ex.Hook,
		Review:  report.Review.APIVersion,
		Verdict: report.Verdict,
		Outcome: report.Outcome,
		Status:  ex.Response.Status,
		Timing:  timingOf(ex),
	}}
	if c.Type == proxy.Conversion {
		c.describeConversion(report.Review)
	} else {
		c.describeAdmission(report.Review)
	}
	if c.Verdict == analyze.Patched {
		c.Stored = NotChecked
	}

	// The bodies go first: from them the redactor learns the values to look for in the texts.
	c.Request, c.Redacted = redactor.Request(report.Review.Raw)
	c.setResponse(ex.Response.Body, report.Review.IsSecret(), redactor)
	c.Message = redactor.Text(report.Message)
	c.Warnings = redactor.Lines(report.Warnings)
	c.Output = redactor.Printed(ex.Output)
	c.Findings = redactFindings(report.Findings, redactor)
	return c
}

func timingOf(ex *proxy.Exchange) Timing {
	timing := Timing{
		Link: Milliseconds(ex.Link), Held: Milliseconds(ex.Request.Waited + ex.Held), Webhook: Milliseconds(ex.Took),
	}
	if ex.Request.Query != "" { // a replay has no timeout
		timing.Timeout = Milliseconds(ex.Request.Timeout())
	}
	return timing
}

func (c *Call) describeConversion(r *webhook.Review) {
	c.Operation = "CONVERT"
	c.To = path.Base(r.DesiredAPIVersion)
	c.Objects = len(r.Objects)
	if len(r.Objects) == 0 {
		return
	}

	first := webhook.HeadOf(r.Objects[0])
	c.Kind = first.Kind
	c.From = path.Base(first.APIVersion)
	c.Namespace = first.Metadata.Namespace
	c.Name = first.Metadata.Name
}

func (c *Call) describeAdmission(r *webhook.Review) {
	c.Operation = r.Operation
	c.Kind = r.ObjectKind.Kind
	c.Subresource = r.SubResource
	c.Namespace = r.Namespace
	c.Name = r.Name
	c.User = r.UserInfo.Username
	c.DryRun = r.DryRun
	if c.Name == "" && c.Operation == "CREATE" {
		c.Name = webhook.HeadOf(r.Object).Metadata.GenerateName + "*"
	}
}

func (c *Call) setResponse(body []byte, secret bool, redactor *redact.Redactor) {
	var envelope map[string]json.RawMessage
	if jsondoc.Decode(body, &envelope) != nil && c.Verdict != analyze.Failed {
		_ = yaml.Unmarshal(body, &envelope) // the API server took it, so it is YAML
	}
	if secret {
		redactor.LearnAnswer(body)
	}

	if response := envelope["response"]; bytes.HasPrefix(response, []byte("{")) {
		var hidden bool
		c.Response, hidden = redactor.Response(response, secret)
		c.Redacted = c.Redacted || hidden
	}
	if c.Verdict == analyze.Failed {
		c.Body = words.Cut(redactor.Body(body, c.Response, secret), maxBody)
	}
}

// Size is about how much memory the call holds.
func (c *Call) Size() int { return len(c.Request) + len(c.Response) + len(c.Body) }
