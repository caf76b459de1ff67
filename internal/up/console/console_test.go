package console

import (
	"io"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/ui/term"
)

func TestARemarkIsShownOnce(t *testing.T) {
	var stderr strings.Builder
	c := &Console{Console: term.NewConsole(io.Discard, &stderr, false, false)}
	finding := findings.New(findings.Warning, findings.RunsOverlap, "they overlap")
	for range 3 {
		c.WarnOnce("no namespace %s", "a")
		c.WarnOnce("no namespace %s", "b")
		c.FindingOnce(finding.About("one"))
		c.FindingOnce(finding.About("another"))
	}
	c.Close()
	for text, want := range map[string]int{"no namespace a": 1, "no namespace b": 1, "they overlap": 2} {
		if got := strings.Count(stderr.String(), text); got != want {
			t.Errorf("%q is there %d times in:\n%s", text, got, &stderr)
		}
	}
}
