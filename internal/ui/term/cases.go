package term

import (
	"fmt"
	"math"
	"time"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/calls/records"
)

// printLimit is how long Print waits for a blocked terminal. What it has queued still follows.
const printLimit = 10 * time.Minute

// Print writes on stdout after all that is queued, and waits for that. It is for a report, of which
// no line may be dropped.
func (c *Console) Print(write func(*Printer)) {
	written := make(chan struct{})
	c.add(func() {
		defer close(written)
		write(&c.data)
		c.flush()
	}, 0)
	select {
	case <-written:
	case <-c.broken:
	case <-time.After(printLimit):
	}
}

type caseEvent struct {
	Event string `json:"event"`
	cases.Result
}

// Case writes the line for a result of "whdev test", and under it all that bears on it.
func (p *Printer) Case(result cases.Result) {
	if p.JSON {
		_, _ = p.Out.Write(records.Line(caseEvent{Event: "case", Result: result}))
		return
	}
	labels := map[cases.Status]string{
		cases.Passed:  p.Style.paint(green, "ok   "),
		cases.Failed:  p.Style.paint(red, "FAIL "),
		cases.Updated: p.Style.paint(cyan, "wrote"),
	}
	file := result.File
	if result.Status == cases.Updated {
		file = cases.ExpectedFile(file)
	}
	p.Printf("%s %s %s\n", labels[result.Status], Clean(file), p.Style.paint(dim, "("+milliseconds(result.Took)+")"))

	for _, difference := range result.Differences {
		p.underCall(bold, fmt.Sprintf("step %d, %s", difference.Step, difference.Request))
		p.diffCutAt(math.MaxInt, difference.Diff) // two lines may differ only at their ends
	}
	for _, call := range result.Calls {
		p.underCall(bold, fmt.Sprintf("call %s/%d, %s %s, to %s: %s",
			call.Run, call.ID, call.Operation, call.Object(), call.Hook.Name, call.Verdict))
		for _, f := range call.Findings {
			p.Finding(f, indent)
		}
	}
	if result.Problem != "" {
		p.Printf("%s%s\n", indent, CleanLines(result.Problem, indent))
	}
	if result.Note != "" {
		p.Note(result.Note)
	}
}

type tallyEvent struct {
	Event string `json:"event"`
	Run   string `json:"run"`
	cases.Tally
}

// Tally ends the results of a run.
func (p *Printer) Tally(tally cases.Tally, run string) {
	if p.JSON {
		_, _ = p.Out.Write(records.Line(tallyEvent{Event: "summary", Run: run, Tally: tally}))
		return
	}
	text := fmt.Sprintf("%d passed, %d failed", tally.Passed, tally.Failed)
	if tally.Updated > 0 {
		text += fmt.Sprintf(", %d updated", tally.Updated)
	}
	total := words.Count(tally.Passed+tally.Failed+tally.Updated, "case")
	p.Printf("\n%s\n", p.Style.paint(bold, total+": "+text+", in "+milliseconds(tally.Took)+"."))
	if tally.Unmet > 0 {
		p.Printf("%s\n", p.Style.paint(yellow, words.Count(tally.Unmet, "case")+" met no webhook."))
	}
	if tally.Failed > 0 {
		hint := "In a diff, - is expected and + has happened. For the calls: whdev logs --run " + run
		p.Printf("%s\n", p.Style.paint(dim, hint))
	}
}
