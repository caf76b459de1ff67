package term

import (
	"cmp"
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
	// maxDiffLines is how much of a diff a stream of calls shows.
	maxDiffLines = 30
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
func (p *Printer) Expect(webhook string) { column(&p.webhookWidth, webhook, 40) }

func column(width *int, text string, limit int) string {
	text = words.Cut(Clean(text), limit)
	length := utf8.RuneCountInString(text)
	*width = max(*width, length)
	return text + strings.Repeat(" ", *width-length)
}

func verdictColour(v analyze.Verdict) colour {
	return map[analyze.Verdict]colour{analyze.Allowed: green, analyze.Patched: cyan, analyze.Converted: cyan, analyze.Denied: yellow, analyze.Failed: red}[v]
}

// Line writes a call's one aligned line.
func (p *Printer) Line(c *records.Summary) {
	who := strings.Replace(c.User, "system:serviceaccount:", "sa:", 1)
	if c.Type == proxy.Conversion {
		who = c.From + " -> " + c.To
	}
	notes := ""
	if c.DryRun {
		notes += "  dry run"
	}
	if held := records.Duration(c.Timing.Held); held > 50*time.Millisecond {
		notes += "  held " + words.Duration(held)
	}
	p.objectWidth, p.userWidth = max(p.objectWidth, 30), max(p.userWidth, 13)
	p.Printf("%4d  %s  %s  %-7s  %s  %s  %s  %6s%s\n", c.ID, p.Style.paint(dim, c.Time.Local().Format(time.TimeOnly)),
		column(&p.webhookWidth, c.Hook.Name, 40), Clean(c.Operation), p.Style.paint(bold, column(&p.objectWidth, c.Object(), 56)),
		column(&p.userWidth, who, 28), p.Style.paint(verdictColour(c.Verdict), fmt.Sprintf("%-9s", Clean(string(c.Verdict)))),
		words.Duration(records.Duration(c.Timing.Webhook)), p.Style.paint(dim, notes))
}

// Call writes a call as a stream of them shows it.
func (p *Printer) Call(c *records.Call) {
	if p.JSON {
		_, _ = p.Out.Write(c.Line())
		return
	}
	p.Line(&c.Summary)
	if p.Verbose {
		p.Diff(c.Diff())
	} else if diff := c.Diff(); len(diff) > maxDiffLines {
		p.Diff(diff[:maxDiffLines])
		p.Note(fmt.Sprintf("… %d more lines: whdev show %d", len(diff)-maxDiffLines, c.ID))
	} else {
		p.Diff(diff)
	}
	p.Remarks(&c.Summary)
	p.replay(c)
	if p.Verbose {
		p.bodies(c, indent)
	}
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
		p.Printf("%s%s\n", indent, p.Style.paint(bold, Clean(fmt.Sprintf("%s: %s -> %s", r.Of, r.Was, c.Verdict))))
	case len(r.Diff) > 0:
		p.Printf("%s%s\n", indent, p.Style.paint(bold, Clean(r.Of+": the result differs from the recorded one")))
		p.Diff(r.Diff)
	default:
		p.Printf("%s%s\n", indent, p.Style.paint(bold, Clean(r.Of+": the message differs from the recorded one")))
	}
	if r.Note != "" {
		p.Note(r.Note)
	}
}

// Remarks writes what the webhook said and what whdev found.
func (p *Printer) Remarks(c *records.Summary) {
	if c.Message != "" && c.Verdict == analyze.Denied {
		p.Printf("%s%s\n", indent, p.Style.paint(yellow, CleanLines(words.Cut(c.Message, 2000), indent)))
	}
	for _, warning := range c.Warnings {
		p.Note("Warning: " + words.Cut(warning, 500))
	}
	for _, f := range c.Findings {
		p.Finding(f, indent)
	}
}

// Note writes a quiet line under a call.
func (p *Printer) Note(text string) { p.Printf("%s%s\n", indent, p.Style.paint(dim, Clean(text))) }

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
}

// Diff writes a diff under a call.
func (p *Printer) Diff(lines []jsondoc.Line) {
	colours := map[string]colour{"+": green, "-": red, " ": dim}
	for _, line := range lines {
		p.Printf("%s%s\n", indent, p.Style.paint(colours[line.Op], Clean(line.Op+" "+words.Cut(line.Text, 400))))
	}
}

// Finding writes a claim, its cause and its fix.
func (p *Printer) Finding(f findings.Finding, margin string) {
	if p.JSON {
		_, _ = p.Out.Write(records.Line(struct {
			Event string `json:"event"`
			findings.Finding
		}{"finding", f}))
		return
	}
	colours := map[findings.Severity]colour{findings.Error: red, findings.Warning: yellow, findings.Advice: cyan}
	message, inner := f.Message, margin+"  "
	if f.Subject != "" {
		message = f.Subject + ": " + message
	}
	p.Printf("%s%s %s\n", margin, p.Style.paint(colours[f.Severity], Clean(fmt.Sprintf("%s %s:", f.Severity, f.Code))), CleanLines(message, inner))
	if f.Cause != "" {
		p.Printf("%s%s %s\n", inner, p.Style.paint(dim, "cause:"), CleanLines(f.Cause, inner+"       "))
	}
	if f.Fix != "" {
		p.Printf("%s%s %s\n", inner, p.Style.paint(dim, "fix:"), CleanLines(f.Fix, inner+"     "))
	}
}

// Full writes all there is of one call.
func (p *Printer) Full(c *records.Call) {
	if p.JSON {
		p.Call(c)
		return
	}
	p.Line(&c.Summary)
	outcomes := map[analyze.Outcome]string{
		analyze.Accept: "the API server takes the answer", analyze.Deny: "the API server denies the request",
		analyze.Fail: "the API server fails the request", analyze.Ignore: "the API server ignores the failure and goes on",
	}
	t := c.Timing
	timing := fmt.Sprintf("webhook %s, held %s, link %s, of a timeout of %s", words.Duration(records.Duration(t.Webhook)),
		words.Duration(records.Duration(t.Held)), words.Duration(records.Duration(t.Link)), records.Duration(t.Timeout))
	redacted := ""
	if c.Redacted {
		redacted = "Secret values are replaced by placeholders"
	}
	p.Printf("\n")
	for _, row := range [][2]string{
		{"call", fmt.Sprintf("%s/%d at %s", c.Run, c.ID, c.Time.Local().Format(time.DateTime))},
		{"webhook", fmt.Sprintf("%s (%s, in %s) at %s", c.Hook.Name, c.Type, c.Configuration, c.Path)},
		{"user", c.User}, {"outcome", outcomes[c.Outcome]}, {"stored", c.Stored}, {"timing", timing}, {"redacted", redacted},
	} {
		if row[1] != "" {
			p.Printf("%s %s\n", p.Style.paint(dim, fmt.Sprintf("%-9s", row[0])), Clean(row[1]))
		}
	}
	if len(c.Findings)+len(c.Warnings)+len(c.Message) > 0 {
		p.heading("", "findings")
		p.Remarks(&c.Summary)
	}
	if diff := c.Diff(); len(diff) > 0 {
		p.heading("", "diff")
		p.Diff(diff)
	}
	p.bodies(c, "")
}

func (p *Printer) heading(margin, title string) {
	if margin == "" {
		p.Printf("\n")
	}
	p.Printf("%s%s\n", margin, p.Style.paint(bold, title+":"))
}

func (p *Printer) bodies(c *records.Call, margin string) {
	response := c.ReadableResponse()
	answer, title := "", "response"
	if !jsondoc.IsZero(response) {
		answer = jsondoc.YAML(response)
	}
	if c.Status != 0 && c.Verdict == analyze.Failed {
		title = fmt.Sprintf("response (HTTP %d)", c.Status)
	}
	for _, part := range [][2]string{
		{"request", jsondoc.YAML(jsondoc.Parse(c.Request))}, {title, cmp.Or(answer, c.Body, "(none)")}, {"output", strings.Join(c.Output, "\n")},
	} {
		if part[1] != "" {
			p.heading(margin, part[0])
			p.Printf("%s  %s\n", margin, CleanLines(part[1], margin+"  "))
		}
	}
}
