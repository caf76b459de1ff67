package term

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

func showEverything(c *Console) {
	c.Step("cluster", "one\ntwo", time.Second)
	c.Banner("ready", [][2]string{{"scope", "dev"}})
	denied := sampleCall(1, analyze.Denied)
	denied.Message = "not today"
	c.Call(denied)
	c.Say("news")
	c.Output("webhook", "\aprinted")
	c.Update(&records.Update{Event: "update", ID: 1, Stored: "only for JSON"})
	c.Update(&records.Update{Event: "update", ID: 1, Findings: []findings.Finding{sampleFinding()}})
	c.Warn("careful")
	c.Finding(sampleFinding())
	Event(c, map[string]string{"event": "ready"})
	c.Close()
}

func TestDataAndProgressKeepOneOrder(t *testing.T) {
	var both strings.Builder
	showEverything(NewConsole(&both, &both, false, false))
	rest := both.String()
	for _, part := range []string{
		"✓ cluster      one (1.0s)\n               two\n",
		"\nready\n  scope        dev\n\n",
		"denied",
		indent + "not today\n",
		"• news\nwebhook | \\aprinted\n" + indent + "error handler-panic: call 1: it crashed\n",
		"! careful\nerror handler-panic: it crashed\n",
	} {
		_, after, found := strings.Cut(rest, part)
		if !found {
			t.Fatalf("no %q in the rest:\n%s", part, rest)
		}
		rest = after
	}
}

func TestStdoutHasOnlyEventsWithJSON(t *testing.T) {
	var stdout, stderr strings.Builder
	showEverything(NewConsole(&stdout, &stderr, true, false))
	var events []string
	for line := range strings.Lines(stdout.String()) {
		event, _, _ := strings.Cut(strings.TrimPrefix(line, `{"event":"`), `"`)
		events = append(events, event)
	}
	if want := strings.Fields("call notice output update update notice finding ready"); !slices.Equal(events, want) {
		t.Errorf("got %q", events)
	}
	expectParts(t, stdout.String(), `{"event":"notice","level":"warning","message":"careful"}`)
	expectParts(t, stderr.String(), "• news\n", "! careful\n", "it crashed")
}

func TestBurstsAreFolded(t *testing.T) {
	const fast = 100 * time.Millisecond
	for name, test := range map[string]struct {
		calls   int
		gap     time.Duration
		verdict analyze.Verdict
		verbose bool
		shown   int
		folds   []string
	}{
		"a few":     {calls: 3, gap: fast, verdict: analyze.Allowed, shown: 3},
		"one more":  {calls: 4, gap: fast, verdict: analyze.Allowed, shown: 3, folds: []string{"1 more like it (4)"}},
		"far apart": {calls: 6, gap: 2 * time.Second, verdict: analyze.Allowed, shown: 6},
		"verbose":   {calls: 6, gap: fast, verdict: analyze.Allowed, verbose: true, shown: 6},
		"conversions": {
			calls: 3, gap: fast, verdict: analyze.Converted, shown: 1,
			folds: []string{"2 more like it (2-3)"},
		},
		// Call 4 comes at 2.1 s, so a line is due at 12.1 s, between calls 18 and 19.
		"a long flood": {
			calls: 25, gap: 700 * time.Millisecond, verdict: analyze.Denied, shown: 3,
			folds: []string{
				"15 more like it (4-18): a.example.com CREATE Pod denied, slowest 12",
				"7 more like it (19-25)",
			},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			c := NewConsole(&out, io.Discard, false, test.verbose)
			for id := 1; id <= test.calls; id++ {
				c.Call(sampleCall(id, test.verdict))
				time.Sleep(test.gap)
			}
			c.Close()
			expectParts(t, out.String(), test.folds...)
			shown, folds := strings.Count(out.String(), "15:04:05"), strings.Count(out.String(), "more like it")
			if shown != test.shown || folds != len(test.folds) {
				t.Errorf("%s: got\n%s", name, &out)
			}
		})
	}
}

func TestABlockedTerminalLosesLinesAndNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, blocked := io.Pipe()
		var stderr strings.Builder
		c := NewConsole(blocked, &stderr, false, false)
		start := time.Now()
		line := strings.Repeat("x", 3<<20)
		for range 14 { // ten fit in 32 MiB
			c.Output("webhook", line)
		}
		synctest.Wait()
		if time.Since(start) > 0 {
			t.Error("it waited for the terminal")
		}
		go func() { _, _ = io.Copy(io.Discard, reader) }()
		c.Close()
		_ = reader.Close()
		expectParts(t, stderr.String(), "! 4 lines not shown")
	})
}

func TestAClosedPipeIsNoticed(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = writer.Close() }()
	c := NewConsole(writer, io.Discard, false, false)
	defer c.Close()
	if readerGone(writer) {
		t.Error("an open pipe counts as closed")
	}
	_ = reader.Close()
	c.Output("webhook", "a line")
	select {
	case <-c.Broken():
	case <-time.After(10 * time.Second):
		t.Error("it was not")
	}
	if err := c.Err(); err != nil {
		t.Errorf("it counts as a failure: %v", err)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestAFailedWriteIsAnError(t *testing.T) {
	c := NewConsole(fullDisk{}, io.Discard, true, false)
	c.Say("the last words")
	c.Close()
	if err := c.Err(); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
}
