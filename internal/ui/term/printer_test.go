package term

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
)

func sampleCall(id int, verdict analyze.Verdict) *records.Call {
	call := &records.Call{Request: []byte(`{"object":{"data":{"a":"b"}}}`), Response: []byte(`{"allowed":true}`)}
	call.Summary = records.Summary{
		Event:     "call",
		ID:        id,
		Run:       "abc",
		Time:      time.Date(2030, 1, 2, 15, 4, 5, 0, time.Local),
		Hook:      proxy.Hook{Type: proxy.Mutating, Configuration: "shop", Name: "a.example.com", Path: "/mutate"},
		Operation: "CREATE",
		Kind:      "Pod",
		Namespace: "dev",
		Name:      "web",
		User:      "system:serviceaccount:dev:ci",
		Verdict:   verdict,
		Timing:    records.Timing{Webhook: 12, Timeout: 10_000},
	}
	return call
}

func patchedCall(patch string) *records.Call {
	call := sampleCall(1, analyze.Patched)
	encoded := base64.StdEncoding.EncodeToString([]byte(patch))
	call.Response = fmt.Appendf(nil, `{"allowed":true,"patchType":"JSONPatch","patch":%q}`, encoded)
	return call
}

func printed(p Printer, write func(*Printer)) string {
	var out strings.Builder
	p.Out = &out
	write(&p)
	return out.String()
}

func expectParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestCleanSpellsOutWhatATerminalWouldActOn(t *testing.T) {
	for text, want := range map[string]string{
		"plain,\tand ä": "plain,\tand ä",
		"\x1b[2J":       `\x1b[2J`,
		"one\r\ntwo":    `one\r\ntwo`,
		"\u202ereverse": `\u202ereverse`,
		"\xff":          `\ufffd`,
	} {
		if got := Clean(text); got != want {
			t.Errorf("%q gives %q", text, got)
		}
	}
	if got := CleanLines("one\r\n\atwo\n\n", "> "); got != "one\n> \\atwo" {
		t.Errorf("got %q", got)
	}
}

func TestColumnsGrowAndStayAligned(t *testing.T) {
	conversion := sampleCall(10, analyze.Converted)
	conversion.Hook = proxy.Hook{Type: proxy.Conversion, Name: "b"}
	conversion.From, conversion.To = "v1", "v2"
	held := sampleCall(11, analyze.Allowed)
	held.DryRun = true
	held.Timing.Held = 51

	lines := strings.Split(printed(Printer{}, func(p *Printer) {
		p.Expect("a.example.com")
		p.Line(&conversion.Summary)
		p.Line(&held.Summary)
	}), "\n")
	expectParts(t, lines[0], "  10  15:04:05  conversion  b              CREATE   Pod", "  v1 -> v2       converted")
	expectParts(t, lines[1],
		"  11  15:04:05  mutating    a.example.com  CREATE   Pod dev/web", "  sa:dev:ci      allowed  ")
	expectParts(t, lines[1], "  dry run  held 51")
	isAligned := strings.Index(lines[0], "converted") == strings.Index(lines[1], "allowed")
	if !isAligned || strings.Contains(lines[0], "held") {
		t.Errorf("got %q", lines)
	}
}

func TestALongDiffIsCutUnlessVerbose(t *testing.T) {
	call := patchedCall(`[{"op":"add","path":"/list","value":[` + strings.Repeat("1,", 99) + `2]}]`)
	short := printed(Printer{}, func(p *Printer) { p.Call(call) })
	expectParts(t, short, "more lines: whdev show 1")
	if lines := strings.Count(short, "\n"); lines != 1+30+1 {
		t.Errorf("it has %d lines", lines)
	}
	verbose := printed(Printer{Verbose: true}, func(p *Printer) { p.Call(call) })
	expectParts(t, verbose, "- 2\n", indent+"request:\n", indent+"response:\n")
}

func TestAReplaySaysHowItCompares(t *testing.T) {
	diff := []jsondoc.Line{{Op: "+", Text: "a: b"}}
	for want, replay := range map[string]records.Replay{
		"from x\n" + indent + "a note":                 {Note: "a note"},
		"x: the same as recorded":                      {Was: analyze.Allowed},
		"x: denied -> allowed":                         {Was: analyze.Denied, Changed: true},
		"x: the message differs from the recorded one": {Was: analyze.Allowed, Changed: true},
		"x: the result differs from the recorded one\n" + indent + "+ a: b": {
			Was: analyze.Allowed, Changed: true, Diff: diff,
		},
	} {
		call := sampleCall(1, analyze.Allowed)
		replay.Of = "x"
		call.Replay = &replay
		_, got, _ := strings.Cut(printed(Printer{}, func(p *Printer) { p.Call(call) }), "\n")
		if got != indent+want+"\n" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func sampleFinding() findings.Finding {
	return findings.New(findings.Error, findings.HandlerPanic, "it crashed").Because("one\ntwo").Try("mend\nit")
}

func TestExactOutput(t *testing.T) {
	const coloured = Style(true)
	for name, test := range map[string]struct {
		printer Printer
		write   func(*Printer)
		want    string
	}{
		"a finding": {
			write: func(p *Printer) { p.Findings([]findings.Finding{sampleFinding().About("shop")}) },
			want:  "error handler-panic: shop: it crashed\n  cause: one\n         two\n  fix: mend\n       it\n\n",
		},
		"a table": {
			write: func(p *Printer) { p.Table([][]string{{"RUN", "TO"}, {"a\tb\x1b", "c"}}) },
			want:  "RUN       TO\na b\\x1b   c\n",
		},
		"a table as JSON": {Printer{JSON: true}, func(p *Printer) { p.Table([][]string{{"a"}}) }, ""},
		"a webhook that is called": {
			write: func(p *Printer) { p.Decision(true, false, "a", "why") },
			want:  "  called   a\n           why\n",
		},
		"a miss": {
			Printer{Style: coloured},
			func(p *Printer) { p.Decision(false, false, "a", "why") },
			"  \x1b[2mskipped\x1b[0m  a\n           \x1b[2mwhy\x1b[0m\n",
		},
		"a near miss": {
			Printer{Style: coloured},
			func(p *Printer) { p.Decision(false, true, "a", "why") },
			"  \x1b[33mskipped\x1b[0m  a\n           why\n",
		},
	} {
		if got := printed(test.printer, test.write); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestFullShowsEveryPart(t *testing.T) {
	failed := sampleCall(7, analyze.Failed)
	failed.Response = nil
	failed.Outcome = analyze.Ignore
	failed.Status = 500
	failed.Body = "oops\x1b"
	failed.Output = []string{"a", "b"}
	failed.Warnings = []string{"careful"}
	failed.Redacted = true
	expectParts(t, printed(Printer{}, func(p *Printer) { p.Full(failed) }),
		"\ncall      abc/7 at 2030-01-02 15:04:05\nwebhook   a.example.com (mutating, in shop) at /mutate\n",
		"outcome   the API server ignores the failure and goes on\ntiming    webhook 12",
		"of a timeout of 10s\nredacted  Secret values",
		"\nfindings:\n      Warning: careful\n",
		"\nrequest:\n  object:\n",
		"\nresponse (HTTP 500):\n  oops\\x1b\n",
		"\noutput:\n  a\n  b\n")

	patched := patchedCall(`[{"op":"add","path":"/data/c","value":"d"}]`)
	expectParts(t, printed(Printer{}, func(p *Printer) { p.Full(patched) }), "\ndiff:\n", "+   c: d\n", "op: add")
}
