package term

import (
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
)

const (
	indent = "      "
	// maxDiffLines is how much of a diff, or of a pod's log, a stream of calls shows.
	maxDiffLines = 30
	// A call that was held for less than notableHold does not say so.
	notableHold = 50 * time.Millisecond
)

// The widths of a call's columns, and of the texts under it.
const (
	maxWebhookWidth = 40
	minObjectWidth  = 30
	maxObjectWidth  = 56
	minUserWidth    = 13
	maxUserWidth    = 28

	maxMessage  = 2000
	maxWarning  = 500
	maxDiffLine = 400
)

// Printer writes calls and findings. Write errors are left to the writer,
// which should be buffered.
type Printer struct {
	Out   io.Writer
	Style Style
	// JSON prints one object a line, and Verbose adds the bodies to text.
	JSON, Verbose bool

	// The columns grow to what has been shown, up to a limit.
	webhookWidth, objectWidth, userWidth int
}

// Printf writes text that the caller has cleaned.
func (p *Printer) Printf(format string, args ...any) { _, _ = fmt.Fprintf(p.Out, format, args...) }

// Expect makes room for a webhook's name before its first call.
func (p *Printer) Expect(webhook string) { column(&p.webhookWidth, webhook, maxWebhookWidth) }

// column cuts text to limit, widens the column to hold it, and pads it to that width.
func column(width *int, text string, limit int) string {
	text = words.Cut(Clean(text), limit)
	length := utf8.RuneCountInString(text)
	*width = max(*width, length)
	return text + strings.Repeat(" ", *width-length)
}

// milliseconds formats a field of records.Timing.
func milliseconds(ms float64) string { return words.Duration(records.Duration(ms)) }

func verdictColour(verdict analyze.Verdict) colour {
	switch verdict {
	case analyze.Allowed:
		return green
	case analyze.Patched, analyze.Converted:
		return cyan
	case analyze.Denied:
		return yellow
	case analyze.Failed:
		return red
	}
	return plain
}

// Line writes a call's one aligned line.
func (p *Printer) Line(c *records.Summary) {
	p.objectWidth = max(p.objectWidth, minObjectWidth)
	p.userWidth = max(p.userWidth, minUserWidth)
	clock := p.Style.paint(dim, c.Time.Local().Format(time.TimeOnly))
	webhook := column(&p.webhookWidth, c.Hook.Name, maxWebhookWidth)
	object := p.Style.paint(bold, column(&p.objectWidth, c.Object(), maxObjectWidth))
	user := column(&p.userWidth, userOrVersions(c), maxUserWidth)
	verdict := p.Style.paint(verdictColour(c.Verdict), fmt.Sprintf("%-9s", Clean(string(c.Verdict))))
	took := milliseconds(c.Timing.Webhook)
	notes := p.Style.paint(dim, notesOn(c))
	hookType := p.Style.paint(dim, fmt.Sprintf("%-10s", Clean(string(c.Type))))
	p.Printf("%4d  %s  %s  %s  %-7s  %s  %s  %s  %6s%s\n",
		c.ID, clock, hookType, webhook, Clean(c.Operation), object, user, verdict, took, notes)
}

func userOrVersions(c *records.Summary) string {
	if c.Type == proxy.Conversion {
		return c.From + " -> " + c.To
	}
	return strings.Replace(c.User, "system:serviceaccount:", "sa:", 1)
}

func notesOn(c *records.Summary) (notes string) {
	if c.DryRun {
		notes += "  dry run"
	}
	if records.Duration(c.Timing.Held) > notableHold {
		notes += "  held " + milliseconds(c.Timing.Held)
	}
	return notes
}

// Call writes a call as a stream of them shows it.
func (p *Printer) Call(c *records.Call) {
	if p.JSON {
		_, _ = p.Out.Write(c.Line())
		return
	}
	p.Line(&c.Summary)
	p.briefDiff(c.Diff(), c.ID)
	p.Remarks(&c.Summary)
	p.shadowDiff(c.Shadow, c.ID)
	p.replay(c)
	if p.Verbose {
		p.bodies(c, indent)
		p.localAnswer(c, indent)
	}
}

// briefDiff writes the start of a call's diff, or with -v all of it.
func (p *Printer) briefDiff(diff []jsondoc.Line, id int) {
	if p.Verbose || len(diff) <= maxDiffLines {
		p.Diff(diff)
		return
	}
	p.Diff(diff[:maxDiffLines])
	p.Note(fmt.Sprintf("… %d more lines: whdev show %d", len(diff)-maxDiffLines, id))
}

// replay says how a call that whdev made compares with its recording.
func (p *Printer) replay(c *records.Call) {
	r := c.Replay
	switch {
	case r == nil:
		return
	case r.Was == "":
		p.Note("from " + r.Of)
	case !r.Changed:
		p.Note(r.Of + ": the same as recorded")
	case r.Was != c.Verdict:
		p.underCall(bold, fmt.Sprintf("%s: %s -> %s", r.Of, r.Was, c.Verdict))
	case len(r.Diff) > 0:
		p.underCall(bold, r.Of+": the result differs from the recorded one")
		p.Diff(r.Diff)
	default:
		p.underCall(bold, r.Of+": the message differs from the recorded one")
	}
	if r.Note != "" {
		p.Note(r.Note)
	}
}

// Remarks writes what the webhook said and what whdev found.
func (p *Printer) Remarks(c *records.Summary) {
	if c.Message != "" && c.Verdict == analyze.Denied {
		p.Printf("%s%s\n", indent, p.Style.paint(yellow, CleanLines(words.Cut(c.Message, maxMessage), indent)))
	}
	for _, warning := range c.Warnings {
		p.Note("Warning: " + words.Cut(warning, maxWarning))
	}
	for _, f := range c.Findings {
		p.Finding(f, indent)
	}
}

// Note writes a quiet line under a call.
func (p *Printer) Note(text string) { p.underCall(dim, text) }

func (p *Printer) underCall(c colour, text string) {
	p.Printf("%s%s\n", indent, p.Style.paint(c, Clean(text)))
}

// Update writes what was learnt about an earlier call.
func (p *Printer) Update(u *records.Update) {
	if p.JSON {
		_, _ = p.Out.Write(records.Line(u))
		return
	}
	for _, line := range u.Output[:min(len(u.Output), maxDiffLines)] {
		p.Note("| " + line)
	}
	for _, f := range u.Findings {
		p.Finding(f.About(fmt.Sprint("call ", u.ID)), indent)
	}
	p.shadowUpdate(u)
}

// Diff writes a diff under a call.
func (p *Printer) Diff(lines []jsondoc.Line) { p.diffCutAt(maxDiffLine, lines) }

func (p *Printer) diffCutAt(limit int, lines []jsondoc.Line) {
	colours := map[string]colour{"+": green, "-": red, " ": dim}
	for _, line := range lines {
		p.underCall(colours[line.Op], line.Op+" "+words.Cut(line.Text, limit))
	}
}

// Finding writes a claim, its cause and its fix.
func (p *Printer) Finding(f findings.Finding, margin string) {
	if p.JSON {
		_, _ = p.Out.Write(records.Line(findingEvent{Event: "finding", Finding: f}))
		return
	}
	colours := map[findings.Severity]colour{findings.Error: red, findings.Warning: yellow, findings.Advice: cyan}
	label := p.Style.paint(colours[f.Severity], Clean(fmt.Sprintf("%s %s:", f.Severity, f.Code)))
	message := f.Message
	if f.Subject != "" {
		message = f.Subject + ": " + message
	}

	inner := margin + "  "
	p.Printf("%s%s %s\n", margin, label, CleanLines(message, inner))
	p.labelled(inner, "cause:", f.Cause)
	p.labelled(inner, "fix:", f.Fix)
}

type findingEvent struct {
	Event string `json:"event"`
	findings.Finding
}

// labelled writes a text, if there is one, with its further lines under its first.
func (p *Printer) labelled(margin, label, text string) {
	if text == "" {
		return
	}
	hanging := margin + strings.Repeat(" ", len(label)+1)
	p.Printf("%s%s %s\n", margin, p.Style.paint(dim, label), CleanLines(text, hanging))
}
