package expected

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/calls/redact"
)

const (
	givenUID = "11111111-2222-3333-4444-555555555555"
	otherUID = "9b2c7a50-1d0e-4f6a-8c3b-7e5d4a1f0c92"
)

func object(text string) jsondoc.Object {
	return jsondoc.Get[jsondoc.Object](jsondoc.Parse([]byte(text)))
}

func newMasker(redactor *redact.Redactor) Masker {
	given := object(`{"owner":"` + givenUID + `","until":"2031-01-01T00:00:00Z"}`)
	step := cases.Step{GenerateName: "web-", Object: given}
	secrets := Secrets{Redactor: redactor, AreShown: redactor == nil}
	return NewMasker([]cases.Step{step}, secrets, time.Date(2030, 6, 1, 12, 0, 0, 0, time.UTC))
}

func mustParse(t *testing.T, text string) []Step {
	t.Helper()
	steps, err := parse([]byte(text))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return steps
}

func TestTextMasksWhatVaries(t *testing.T) {
	for text, want := range map[string]string{
		"uid " + otherUID + " and " + givenUID:             "uid <uid> and " + givenUID,
		"at 2030-06-01T11:59:59.123+02:00.":                "at <time>.",
		"2030-06-01 12:00:00.5 +0000 UTC m=+0.01 and then": "<time> and then",
		"expires 2035-01-01T12:00:00Z":                     "expires <time>",
		"today is 2030-06-01":                              "today is <time>",
		"1906545600 1906545600123 1906545600.25":           "<time> <time> <time>",
		"web-x7k2p mounts kube-api-access-b4n9z":           "web-<any> mounts kube-api-access-<any>",

		"2031-01-01T00:00:00Z is the case's":        "",
		"API 2031-05-05 of 2020-01-01T00:00:00Z":    "",
		"2099-12-31T00:00:00Z 9999-12-31T23:59:59Z": "",
		"1073741824 bytes, 19065456001 more":        "",
		"web-proxy and web-x7k2pq":                  "",
	} {
		if want == "" {
			want = text
		}
		if got := newMasker(nil).Text(text); got != want || !matchesText(got, text) {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestMasksFitOnlyWhatTheyStandFor(t *testing.T) {
	for _, test := range []struct {
		expected, change string
		fits             bool
	}{
		{`a: <any>`, `{"a":{"b":[1]}}`, true},
		{`a: <any>`, `{"a.b":1,"a[0]":2}`, true},
		{`a: <any>`, `{"ab":1}`, false},
		{`a: <any>`, `{}`, false},
		{`a: <any>`, `{"a":"<removed>"}`, false},
		{`a: <any>`, `{"a.b":"<removed>"}`, false},
		{`a: <removed>`, `{"a":"<removed>"}`, true},
		{`a: "(x.<any>"`, `{"a":"(x.\ny"}`, true},
		{`a: "x.<any>"`, `{"a":"xy"}`, false},
		{`a: <uid>`, `{"a":"nonsense"}`, false},
		{`a: <time>`, `{"a":1906545600}`, true},
		{`a: <time>`, `{"a":"soon"}`, false},
		{`a: ` + otherUID, `{"a":"` + otherUID + `"}`, true},
		{`a: ` + givenUID, `{"a":"` + otherUID + `"}`, false},
		{`a: 1906545600`, `{"a":1906545600}`, true},
		{`a: 1`, `{"a":1.0}`, true},
		{`a: 1`, `{"a":"1"}`, false},
		{`a: 9007199254740993`, `{"a":9007199254740992}`, false},
		{`a: [{b: <any>}, 2]`, `{"a":[{"b":1},2]}`, true},
		{`a: [{b: <any>}]`, `{"a":[{"b":1,"c":1}]}`, false},
		{`a-<any>: 1`, `{"a-x":1,"a-y":1}`, true},
		{`a-<any>: 1`, `{"a-x":1,"a-y":2}`, false},
		{`<uid>: 1`, `{"` + otherUID + `":1,"` + strings.ToUpper(otherUID) + `":2}`, false},
	} {
		want := mustParse(t, "steps: [{request: r, outcome: accept, change: {"+test.expected+"}}]")
		happened := newMasker(nil).Mask([]Step{{Request: "r", Outcome: Accept, Change: object(test.change)}}, want)
		if differences := Compare(want, happened); (len(differences) == 0) != test.fits {
			t.Errorf("%s against %s: %v", test.expected, test.change, differences)
		}
	}
}

func TestWarningsComeInAnyOrder(t *testing.T) {
	want := []Step{{Outcome: Accept, Warnings: []string{"a<any>", "z", "ab"}}}
	for warnings, fits := range map[string]bool{"ab,z,ac": true, "z,ac,ab": true, "ab,z": false, "ab,ac,ad,z": false} {
		happened := newMasker(nil).Mask([]Step{{Outcome: Accept, Warnings: strings.Split(warnings, ",")}}, want)
		if differences := Compare(want, happened); (len(differences) == 0) != fits {
			t.Errorf("%s: %v", warnings, differences)
		}
	}
}

func TestAMaskStaysWithItsStepWhenAnotherIsPutBefore(t *testing.T) {
	want := []Step{{Request: "b", Message: "try <any>"}, {Request: "b", Message: "<any> again"}}
	happened := []Step{{Request: "a"}, {Request: "b", Message: "try 1"}, {Request: "b", Message: "2 again"}}
	masked := newMasker(nil).Mask(happened, want)
	if got := masked[1].Message + "," + masked[2].Message; got != "try <any>,<any> again" {
		t.Error(got)
	}
}

func TestSecretsAreMaskedUnlessTheyArePinned(t *testing.T) {
	redactor := redact.New()
	redactor.Keep("correct-horse-battery")
	happened := []Step{{
		IsSecret: true,
		Message:  "correct-horse-battery is weak",
		Change:   object(`{"data.a":"eA==","data.pinned":"eQ==","metadata.labels.a":"b"}`),
		Read:     object(`{"v1":{"data":{"a":"eA=="},"type":"Opaque"}}`),
	}}
	pinned := []Step{{Change: object(`{"data.pinned":"eQ=="}`)}}
	got := string(jsondoc.Encode(newMasker(redactor).Mask(happened, pinned)))
	const want = `[{"request":"","outcome":"","message":"<secret> is weak",` +
		`"change":{"data.a":"<any>","data.pinned":"eQ==","metadata.labels.a":"b"},` +
		`"read":{"v1":{"data":{"a":"<any>"},"type":"Opaque"}}}]`
	if got != want {
		t.Error(got)
	}
}

func TestTheMaskOfASecretFitsOnlyThatSecret(t *testing.T) {
	redactor := redact.New()
	redactor.Keep("production")
	want := []Step{{Message: "<secret> for <any> s"}}
	for message, fits := range map[string]bool{"production for 3 s": true, "staging for 3 s": false} {
		for _, areShown := range []bool{false, true} {
			masker := NewMasker(nil, Secrets{Redactor: redactor, AreShown: areShown}, time.Now())
			differences := Compare(want, masker.Mask([]Step{{Message: message}}, want))
			if (differences == nil) != fits {
				t.Errorf("%s, shown %v: %v", message, areShown, differences)
			}
		}
	}
}

func TestCommentsStayWithTheirStepAndKey(t *testing.T) {
	const old = "# Top.\r\nversion: 1\r\nsteps:\r\n# Why b.\r\n- request: b\r\n  outcome: accept # for now\r\n" +
		"  change:\r\n    # Random.\r\n    x: <any> # a nonce\r\n    gone: 1 # goes too\r\n# End.\r\n"
	steps := []Step{{Request: "a", Outcome: Accept}, {Request: "b", Outcome: Deny, Change: object(`{"x":"<any>"}`)}}
	got, err := format(steps, []byte(old))
	const want = "# Top.\nversion: 1\nsteps:\n- request: a\n  outcome: accept\n# Why b.\n- request: b\n" +
		"  outcome: deny # for now\n  change:\n    # Random.\n    x: <any> # a nonce\n# End.\n"
	if err != nil || string(got) != want {
		t.Errorf("%v:\n%s", err, got)
	}
}

// TestWhatIsWrittenFitsWhatHappened uses texts that YAML, or the reader of manifests, could take for something else.
func TestWhatIsWrittenFitsWhatHappened(t *testing.T) {
	parts := []string{
		"", " ", "\n", "\r\n", "\t", "yes", "n", "~", "null", "0o7", "010", "1_000", "1e3", "12:30", "=", "<<", "---",
		"# a", ": ", "- ", "{{ .a }}", "${A}", "$(A)", "'", `"`, `\`, "&a", "*a", "!a", "ä", "\u2028", "\u0085", "\x1b",
		"\x7f", "\ufeff", "2001-02-03", "<any>", otherUID, "2030-06-01T12:00:00Z", strings.Repeat("long ", 40),
	}
	random := rand.New(rand.NewPCG(1, 2))
	text := func() (made string) {
		for range 1 + random.IntN(3) {
			made += parts[random.IntN(len(parts))]
		}
		return made
	}
	for range 2000 {
		value := jsondoc.List{text(), jsondoc.Object{text(): text()}, object(`{"n":1e21}`)}
		happened := []Step{{
			Request: text(), Outcome: Deny, Message: text(), Warnings: []string{text(), text()},
			Change: jsondoc.Object{"a" + text(): value},
		}}
		written, err := format(newMasker(nil).Mask(happened, nil), nil)
		if err != nil {
			t.Fatal(err)
		}
		want := mustParse(t, string(written))
		if differences := Compare(want, newMasker(nil).Mask(happened, want)); differences != nil {
			t.Fatalf("%+v from:\n%s", differences, written)
		}
	}
}

func TestAFileThatIsWrongSaysHow(t *testing.T) {
	for text, want := range map[string]string{
		"version: 2\nwhatever: a":                "it has version 2",
		"steps: [{outcome: deny, mesage: a}]":    "did you mean message?",
		"steps: [{outcome: fail}]":               "write accept, deny or refuse",
		"- outcome: accept":                      "one mapping",
		"steps: []\n---\nsteps: []":              "one mapping",
		"steps: [{outcome: deny, warnings: no}]": "warnings",
	} {
		if _, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}
