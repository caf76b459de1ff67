package term

import (
	"encoding/base64"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

func TestATraceIsFoldedOnlyForItsFinding(t *testing.T) {
	trace := []string{
		"Traceback (most recent call last):", `  File "/app/app.py", line 9, in mutate`, `    pod["labels"]`,
		"KeyError: 'labels'",
	}
	for name, test := range map[string]struct {
		after             time.Duration
		hasTrace, verbose bool
		folded            bool
	}{
		"its call":     {after: 50 * time.Millisecond, hasTrace: true, folded: true},
		"another call": {after: 50 * time.Millisecond},
		"a late call":  {after: time.Second, hasTrace: true},
		"verbose":      {after: 50 * time.Millisecond, hasTrace: true, verbose: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			c := NewConsole(&out, &out, false, test.verbose)
			for _, line := range trace {
				c.Output("webhook", line)
			}
			c.Say("news")
			time.Sleep(test.after)
			call := sampleCall(7, analyze.Failed)
			call.Findings = []findings.Finding{sampleFinding()}
			if test.hasTrace {
				call.Output = trace
			}
			c.Call(call)
			c.Close()

			want := "webhook | " + strings.Join(trace, "\nwebhook | ")
			if test.folded {
				want = "webhook | … 3 lines of stack trace: whdev show 7\nwebhook | KeyError: 'labels'"
			}
			if !strings.HasPrefix(out.String(), want+"\n• news\n   7  ") {
				t.Errorf("%s: got\n%s", name, &out)
			}
		})
	}
}

func TestOnlyCallsWithTheSamePatchAreFolded(t *testing.T) {
	const a, b = `{"op":"add","path":"/a","value":1}`, `{"op":"add","path":"/b","value":2}`
	var out strings.Builder
	c := NewConsole(&out, io.Discard, false, false)
	for id, patch := range []string{a + "," + b, a + "," + b, a + "," + b, b + "," + a, a, b} {
		call := sampleCall(id+1, analyze.Patched)
		call.Response = []byte(`{"patch":"` + base64.StdEncoding.EncodeToString([]byte("["+patch+"]")) + `"}`)
		c.Call(call)
	}
	c.Close()
	expectParts(t, out.String(), "1 more like it (4)", "   5  15:04:05", "   6  15:04:05")
}

func TestCrashesOnDifferentLinesAreNotAlike(t *testing.T) {
	crashAt := func(line string) burstKey {
		var call records.Call
		frame := `  File "app.py", line ` + line + ", in f"
		call.Output = []string{"Traceback (most recent call last):", frame, "KeyError: 1"}
		return keyOf(&call)
	}
	if first := crashAt("3"); first == crashAt("9") || first != crashAt("3") {
		t.Errorf("got %+v", first)
	}
}
