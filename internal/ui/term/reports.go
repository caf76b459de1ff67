package term

import (
	"strings"
	"text/tabwriter"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// Table writes aligned rows, and nothing with -o json.
func (p *Printer) Table(rows [][]string) {
	if p.JSON {
		return
	}
	aligned := tabwriter.NewWriter(p.Out, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = strings.ReplaceAll(Clean(row[i]), "\t", " ")
		}
		_, _ = aligned.Write([]byte(strings.Join(row, "\t") + "\n")) // errors are left to Out
	}
	_ = aligned.Flush()
}

// Findings writes a list of them with room in between.
func (p *Printer) Findings(all []findings.Finding) {
	for _, f := range all {
		p.Finding(f, "")
		if !p.JSON {
			p.Printf("\n")
		}
	}
}

// Decision writes whether a webhook is called, and why. Near makes a miss stand out.
func (p *Printer) Decision(called, near bool, webhook, reason string) {
	verdict := p.Style.paint(dim, "skipped")
	switch {
	case called:
		verdict = p.Style.paint(green, "called ")
	case near:
		verdict = p.Style.paint(yellow, "skipped")
	}
	reason = Clean(reason)
	if !near {
		reason = p.Style.paint(dim, reason)
	}
	p.Printf("  %s  %s\n           %s\n", verdict, Clean(webhook), reason)
}

// Entry is Call for a recorded call, whose bodies it reads only if it shows them.
func (p *Printer) Entry(e records.Entry) error {
	if p.JSON {
		_, err := p.Out.Write(e.Line())
		return err
	}
	hasDiff := e.Verdict == analyze.Patched || e.Verdict == analyze.Converted
	if !p.Verbose && !hasDiff {
		p.Call(&records.Call{Summary: *e.Summary})
		return nil
	}
	call, err := e.Load()
	if err != nil {
		return err
	}
	p.Call(call)
	return nil
}
