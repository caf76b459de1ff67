package cli

import (
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/ui/term"
)

// quietReport shows a build's output, and the webhook's own only on request or when
// it dies, since a check makes it print a trace for each variant.
type quietReport struct {
	*app
	verbose bool
	// endings are those that were shown.
	endings []string
}

func (q *quietReport) Say(format string, args ...any) { q.say(format, args...) }
func (q *quietReport) Warn(string, ...any)            {}

func (q *quietReport) Finding(finding findings.Finding) {
	(&term.Printer{Out: q.stderr}).Finding(finding, "")
}

func (q *quietReport) Output(from, line string) {
	if q.verbose || from == "build" {
		q.say("%s | %s", from, line)
	}
}

// ended shows the last lines once for each way of ending, up to a few ways.
func (q *quietReport) ended(how string, lines []string) {
	const shown, maxEndings = 20, 5
	if q.verbose || len(lines) == 0 || len(q.endings) == maxEndings || slices.Contains(q.endings, how) {
		return
	}
	q.endings = append(q.endings, how)
	last := lines[max(0, len(lines)-shown):]
	q.say("The webhook ended (%s). Its last lines:\n%s", how, strings.Join(last, "\n"))
}
