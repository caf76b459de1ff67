package redact

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func secretWith(value string) []byte {
	return fmt.Appendf(nil, `{"object":{"kind":"Secret","data":{"key":%q}}}`, b64(value))
}

func knowing(values ...string) *Redactor {
	r := New()
	for _, value := range values {
		r.Learn(secretWith(value))
	}
	return r
}

func TestText(t *testing.T) {
	const document = "apiVersion: v1\nkind: Config\nusers:\n- name: administrator\n  token: q8Zr4Lw0pXv7Tn2K\n"
	r := knowing("hunter2", `it's "ä"`, "ab", "correct-horse-battery", document)
	for text, want := range map[string]string{
		"saw hunter2.":                      "saw [redacted].",
		"saw " + b64("hunter2") + " too":    "saw [redacted] too",
		`b'it\'s "\xc3\xa4"'`:               "b'[redacted]'",
		`'it\'s "\xe4"'`:                    "'[redacted]'",
		`<it's \"\u00e4\">`:                 "<[redacted]>",
		`'it''s "ä"'`:                       "'[redacted]'",
		"ab is short, but not " + b64("ab"): "ab is short, but not [redacted]",
		"from its middle: t-horse-b":        "from its middle: [redacted]",
		"cut early: corre…":                 "cut early: [redacted]…",
		"token=q8Zr4Lw0pXv7Tn2K":            "token=[redacted]",
		"the apiVersion is correct, hunter": "the apiVersion is correct, hunter",
	} {
		if got := r.Text(text); got != want {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

func TestOtherObjectsLoseOnlyLongRuns(t *testing.T) {
	const pod = `{"object":{"kind":"Pod","spec":{"containers":[{"env":[{"value":%q}],"image":"postgres"}]}}}`
	r := knowing("postgres", "correct-horse-battery")
	if got, hidden := r.Request(fmt.Appendf(nil, pod, "correct-horse-battery")); !hidden ||
		string(got) != fmt.Sprintf(pod, Withheld) {
		t.Errorf("got %s", got)
	}
	if got, hidden := r.Request(fmt.Appendf(nil, pod, "postgres")); hidden {
		t.Errorf("got %s", got)
	}
}

func TestAnImageIsNoEchoOfAPullSecret(t *testing.T) {
	const entry = `{"https://registry.example.com/v1/":{"auth":"q8Zr4Lw0pXv7Tn2K"}}`
	for _, config := range []string{`{"auths":` + entry + `}`, entry} {
		r := knowing(config)
		if got, hidden := r.Request([]byte(`{"object":{"kind":"Pod","image":"registry.example.com/app:1"}}`)); hidden {
			t.Errorf("got %s", got)
		}
		if got := r.Text("saw " + config); got != "saw "+Withheld {
			t.Errorf("got %s", got)
		}
	}
}

func TestKeysOfOtherObjects(t *testing.T) {
	r := knowing("correct-horse-battery", "spec:\n  imagePullPolicy: Always\n")
	got, _ := r.Request([]byte(`{"object":{"kind":"Pod",` +
		`"labels":{"correct-horse-battery":{"a":"correct-horse-battery"}},"imagePullPolicy":"Never"}}`))
	if strings.Contains(string(got), "horse") || !strings.Contains(string(got), `"imagePullPolicy":"Never"`) {
		t.Errorf("got %s", got)
	}
}

func TestAShortDocumentIsFound(t *testing.T) {
	for _, value := range []string{"root\nhunt3r", `{"a":"b3x"}`} {
		if got := knowing(value).Text("saw " + value); got != "saw "+Withheld {
			t.Errorf("got %q", got)
		}
	}
}

func TestAPatchThatIsNotReturnedWhole(t *testing.T) {
	const value = "correct-horse-battery"
	patch := `[{"op":"add","path":"/data/a","value":"` + b64(value) + `"}]`
	body := `{"response":{"patch":"` + b64(patch) + `"}}`
	for name, test := range map[string]struct{ logged, answer string }{
		"after a stray line": {"made " + value, "starting\n" + body},
		"cut short":          {"made " + value, body[:len(body)-5]},
		"never, as JSON":     {patch, ""},
		"never, in a log":    {fmt.Sprintf(`{"msg":%q}`, patch), ""},
		"never, in base64":   {b64(patch), ""},
		"never, from Python": {`[{'op': 'add', 'path': '/stringData', 'value': {'a': b'` + value + `'}}]`, "<html>"},
		"never, from Go":     {"[{Op:add Path:/data/a Value:" + b64(value) + "}]", ""},
	} {
		r := New()
		r.Witness([]byte(`{"object":{"kind":"Secret","metadata":{}}}`))([]byte(test.answer))
		if got := r.Printed([]string{test.logged}); !strings.Contains(got[0], Withheld) || r.Text(value) != Withheld {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestACopyOfTheOutputDoesNotOvertakeAnAnswer(t *testing.T) {
	r := New()
	answered := r.Witness(secretWith("old"))
	if got := r.Printed([]string{"made new-password"}); strings.Contains(got[0], "new-password") {
		t.Errorf("got %q", got)
	}
	answered(nil)
	if got := r.Printed([]string{"a trace"}); got[0] != "a trace" {
		t.Errorf("got %q", got)
	}
}

func TestKeysOfAMutatedSecret(t *testing.T) {
	const value = "correct-horse-battery"
	request := fmt.Sprintf(`{"object":{"kind":"Secret","data":{"password":%q,"%[2]s":""},`+
		`"metadata":{"labels":{"%[2]s":"%[2]s"},`+
		`"managedFields":[{"fieldsV1":{"f:data":{"f:%[2]s":{}}}}]}}}`, b64(value), value)
	got, _ := knowing("password").Request([]byte(request))
	if strings.Contains(string(got), "horse") || !strings.Contains(string(got), `"password":"[redacted`) {
		t.Errorf("got %s", got)
	}
}

func TestOldValuesMakeWay(t *testing.T) {
	r := knowing("the-first-value")
	for turn := range 2 {
		r.knowsAny()
		for i := range maxWindows {
			r.indexes[0].windows[[window]byte{0, byte(i), byte(i >> 8), byte(i >> 16)}] = false
		}
		r.Learn(secretWith(fmt.Sprint("turn ", turn)))
		if remembered := r.Text("the-first-value") == Withheld; remembered != (turn == 0) || len(r.indexes) != 2 {
			t.Errorf("turn %d: remembered is %v, in %d indexes", turn, remembered, len(r.indexes))
		}
	}
}

func TestOutputWaitsForTheAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New()
		lines := make(chan string, 8)
		show := func(line string) { lines <- line }
		expect := func(want ...string) {
			t.Helper()
			synctest.Wait()
			var got []string
			for len(lines) > 0 {
				got = append(got, <-lines)
			}
			if !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		r.Output("before", show)
		first := r.Witness(secretWith("old"))
		r.Output("made new-password", show)
		r.Witness(secretWith("old")) // this one is never answered
		r.Output("later", show)
		expect("before")
		first(fmt.Appendf(nil,
			`{"response":{"patch":%q}}`, b64(`[{"op":"add","path":"/data/a","value":"`+b64("new-password")+`"}]`)))
		expect("made [redacted]")
		time.Sleep(maxHold)
		expect("later")
	})
}

func TestAKeptValueOutlastsThoseThatAreSeen(t *testing.T) {
	r := New()
	r.Keep("from-the-pods-env")
	r.indexes = []*index{newIndex(), newIndex()} // as after two turns
	if got := r.Text("dsn=from-the-pods-env;"); got != "dsn="+Withheld+";" {
		t.Errorf("got %q", got)
	}
}
