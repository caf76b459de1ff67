package term

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
)

// Full writes all there is of one call.
func (p *Printer) Full(c *records.Call) {
	if p.JSON {
		p.Call(c)
		return
	}
	p.Line(&c.Summary)
	p.Printf("\n")

	p.fact("call", fmt.Sprintf("%s/%d at %s", c.Run, c.ID, c.Time.Local().Format(time.DateTime)))
	p.fact("webhook", fmt.Sprintf("%s (%s, in %s) at %s", c.Hook.Name, c.Type, c.Configuration, c.Path))
	p.fact("user", c.User)
	p.fact("outcome", describeOutcome(c.Outcome))
	p.fact("stored", c.Stored)
	p.fact("shadow", describeShadow(c.Shadow))
	p.fact("timing", describeTiming(c.Timing))
	if c.Redacted {
		p.fact("redacted", "Secret values are replaced by placeholders")
	}

	if len(c.Findings) > 0 || len(c.Warnings) > 0 || c.Message != "" {
		p.heading("", "findings")
		p.Remarks(&c.Summary)
	}
	if diff := c.Diff(); len(diff) > 0 {
		p.heading("", "diff")
		p.Diff(diff)
	}
	if c.Shadow != nil && len(c.Shadow.Diff) > 0 {
		p.heading("", "from the installed webhook's object to the local one's")
		p.Diff(c.Shadow.Diff)
	}
	p.bodies(c, "")
	p.localAnswer(c, "")
}

func (p *Printer) fact(label, text string) {
	if text != "" {
		p.Printf("%s %s\n", p.Style.paint(dim, fmt.Sprintf("%-9s", label)), Clean(text))
	}
}

func describeOutcome(outcome analyze.Outcome) string {
	return map[analyze.Outcome]string{
		analyze.Accept: "the API server takes the answer",
		analyze.Deny:   "the API server denies the request",
		analyze.Fail:   "the API server fails the request",
		analyze.Ignore: "the API server ignores the failure and goes on",
	}[outcome]
}

func describeTiming(t records.Timing) string {
	return fmt.Sprintf("webhook %s, held %s, link %s, of a timeout of %s",
		milliseconds(t.Webhook), milliseconds(t.Held), milliseconds(t.Link), records.Duration(t.Timeout))
}

func (p *Printer) heading(margin, title string) {
	if margin == "" {
		p.Printf("\n")
	}
	p.Printf("%s%s\n", margin, p.Style.paint(bold, title+":"))
}

// bodies writes the request, the response, and what the webhook printed.
func (p *Printer) bodies(c *records.Call, margin string) {
	p.section(margin, "request", jsondoc.YAML(jsondoc.Parse(c.Request)))
	p.answer(c, margin, "")
}

// answer writes the response and the output, with whose they are before their titles.
func (p *Printer) answer(c *records.Call, margin, whose string) {
	title := whose + "response"
	if c.Status != 0 && c.Verdict == analyze.Failed {
		title += fmt.Sprintf(" (HTTP %d)", c.Status)
	}
	answer := cmp.Or(c.Body, "(none)")
	if response := c.ReadableResponse(); !jsondoc.IsZero(response) {
		answer = jsondoc.YAML(response)
	}
	p.section(margin, title, answer)

	p.section(margin, whose+"output", strings.Join(c.Output, "\n"))
}

func (p *Printer) section(margin, title, text string) {
	if text != "" {
		p.heading(margin, title)
		p.Printf("%s  %s\n", margin, CleanLines(text, margin+"  "))
	}
}
