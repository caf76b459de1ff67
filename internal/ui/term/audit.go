package term

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/audit"
)

// maxAuditGroups is how many groups of one outcome are shown without -v.
const maxAuditGroups = 15

// Audit writes an audit's groups, what it has left out, and its counts.
func (p *Printer) Audit(s audit.Summary) {
	if p.JSON {
		_, _ = p.Out.Write(records.Line(s))
		return
	}
	for _, outcome := range audit.Outcomes() {
		isOther := func(g audit.Group) bool { return g.Outcome != outcome }
		p.auditGroups(outcome, slices.DeleteFunc(slices.Clone(s.Groups), isOther))
	}
	for _, note := range s.Notes {
		p.Printf("%s %s\n", p.Style.paint(cyan, "note:"), CleanLines(note, indent))
	}
	for _, gap := range s.Gaps {
		p.Printf("%s %s\n", p.Style.paint(red, "error:"), CleanLines(gap.String(), indent))
	}
	if s.Stopped != "" {
		p.Printf("%s %s\n", p.Style.paint(red, "stopped early:"), CleanLines(s.Stopped, indent))
	}
	p.Printf("%s\n", p.Style.paint(bold, Clean(AuditCounts(s))))
}

// AuditCounts is the last line of an audit.
func AuditCounts(s audit.Summary) string {
	objects := words.Count(s.Objects, "object")
	took := words.Duration(time.Duration(s.Seconds * float64(time.Second)))
	text := fmt.Sprintf("%s in %s: %d denied, %d failed, %d changed, %d unchanged", objects, took,
		s.Denied, s.Failed, s.Changed, s.Unchanged)
	isComplete := len(s.Gaps) == 0 && s.Stopped == ""
	switch {
	case s.Objects == 0 && isComplete:
		text = "Nothing was audited: there are no such objects in " + s.Scope
	case s.Objects == 0:
		text = "Nothing was audited"
	case s.Unmatched == s.Objects:
		text = "Nothing was sent: selectors and matchConditions leave out the " + objects + " in " + s.Scope
	case s.Unmatched > 0:
		text += fmt.Sprintf(", %d left out by selectors and matchConditions", s.Unmatched)
	}
	if !isComplete {
		return text + ". The audit is incomplete, and does not pass."
	}
	return text + "."
}

func (p *Printer) auditGroups(outcome audit.Outcome, groups []audit.Group) {
	colours := map[audit.Outcome]colour{audit.Failed: red, audit.Denied: yellow, audit.Changed: cyan}
	label := p.Style.paint(colours[outcome], fmt.Sprintf("%-7s", outcome))
	others := 0
	for i, g := range groups {
		isShown := i < maxAuditGroups || p.Verbose
		if !isShown || g.Webhook == "" {
			others += g.Count
			continue
		}
		count := p.Style.paint(bold, words.Count(g.Count, "object"))
		p.Printf("%s  %s  %s, on %s\n", label, count, Clean(g.Webhook), Clean(g.Operation))
		p.auditGroup(g)
	}
	if others > 0 {
		p.Printf("%s  %d more, in other ways; -o json prints each\n\n", label, others)
	}
}

func (p *Printer) auditGroup(g audit.Group) {
	shown := len(g.Diff)
	if !p.Verbose {
		shown = min(shown, maxDiffLines)
	}
	p.Diff(g.Diff[:shown])
	if shown < len(g.Diff) {
		p.Note("… -v shows more")
	}
	said := records.Summary{Message: g.Message, Warnings: g.Warnings, Findings: g.Findings}
	if g.Outcome == audit.Denied {
		said.Verdict = analyze.Denied
	}
	p.Remarks(&said)

	examples := strings.Join(g.Examples, ", ")
	if more := g.Count - len(g.Examples); more > 0 {
		examples += fmt.Sprintf(" and %d more", more)
	}
	p.Note(examples)
	p.Printf("\n")
}
