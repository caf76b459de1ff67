package records

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"math/rand/v2"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func quoted(text string) string {
	encoded, _ := json.Marshal(text)
	return string(encoded)
}

func numbers(text string) string {
	return strings.ReplaceAll(fmt.Sprintf("%d", []byte(text)), " ", ",")
}

func review(fields string) string {
	return `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"1",` + fields + `}}`
}

func patched(operations string) string {
	return review(`"allowed":true,"patchType":"JSONPatch","patch":"` + b64(operations) + `"`)
}

// record is what whdev keeps and shows of a call about a Secret with that value.
func record(redactor *redact.Redactor, value, answer string, status int, output ...string) (*Call, string) {
	object := `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"a","labels":{}},` +
		`"data":{"key":"` + b64(value) + `"}}`
	request := `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1",` +
		`"operation":"CREATE","name":"a","kind":{"version":"v1","kind":"Secret"},"object":` + object + `}}`
	ex := &proxy.Exchange{
		Hook: proxy.Hook{Type: proxy.Mutating}, Output: output,
		Request: wire.Request{Body: []byte(request)}, Response: wire.Response{Status: status, Body: []byte(answer)},
	}
	call := New("", ex, analyze.NewAnalyzer().Analyze(ex), redactor)
	return call, string(call.Line()) + jsondoc.YAML(call.ReadableResponse()) + fmt.Sprint(call.Diff())
}

// answers put a piece of text in each place that a webhook can.
func answers(text string) []string {
	q := quoted(text)
	return []string{
		text, "a: *" + text, "a: !!int " + q, `{"error":` + q + `}`, `{` + q + `:1}`, `[` + q + `]`,
		review(`"allowed":false,"status":{"message":` + q + `}`), review(`"allowed":false,` + q + `:true`),
		review(`"allowed":true,"warnings":[` + q + `]`), review(`"allowed":true,"auditAnnotations":{` + q + `:"seen"}`),
		review(`"allowed":true,"Extra":{"a":[` + q + `]}`), review(`"allowed":` + q),
		review(`"allowed":true,"patchType":` + q + `,"patch":"W10="`),
		review(`"allowed":true,"patchType":"JSONPatch","patch":` + q),
		strings.Replace(review(`"allowed":true`), `"1"`, q, 1),
		patched(text), patched(`[` + q + `]`), patched(`[{"op":` + q + `,"path":"/a"}]`),
		patched(`[{"op":"add","path":` + q + `,"value":1}]`),
		patched(`[{"op":"add","path":` + quoted("/metadata/labels/"+text) + `,"value":"a"}]`),
		patched(`[{"op":"add","path":` + quoted(jsondoc.Path{"data", text}.Pointer()) + `,"value":""}]`),
		patched(`[{"op":"move","from":` + quoted("/data/"+text) + `,"path":"/a"}]`),
		patched(`[{"op":"add","path":"/metadata/labels/a","value":` + q + `}]`),
		patched(`[{"op":"add","path":"/metadata/annotations","value":{` + q + `:` + q + `}}]`),
		patched(`[{"op":"replace","path":"/metadata/name","value":` + q + `}]`),
		patched(`[{"op":"replace","path":"/kind","value":` + q + `}]`),
	}
}

// encodings are written apart from the code under test, with the standard library's encoders.
func encodings() []func(string) string {
	python := func(text string) string {
		var out strings.Builder
		for _, b := range []byte(text) {
			if b < ' ' || b > '~' || b == '\'' || b == '\\' {
				fmt.Fprintf(&out, `\x%02x`, b)
			} else {
				out.WriteByte(b)
			}
		}
		return "b'" + out.String() + "'"
	}
	return []func(string) string{
		func(s string) string { return s }, quoted, strconv.Quote, strconv.QuoteToASCII, python, b64,
		func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte("x" + s)) },
		func(s string) string { return b64(`["` + b64(s) + `"]`) },
		func(s string) string { return quoted(quoted(s)) },
		func(s string) string { return hex.EncodeToString([]byte(s)) },
		numbers, url.QueryEscape, html.EscapeString,
	}
}

func randomValue(random *rand.Rand) string {
	alphabet := []rune("ABCDEFGHJKLMNPQRSTUVWXYZ23456789" + []string{"", `'"\/ä€😀<&%+ ~`, "\n\t "}[random.IntN(3)])
	value := make([]rune, []int{16, 24, 60, 400, 5000}[random.IntN(5)])
	for i := range value {
		value[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(value)
}

var base64Run = regexp.MustCompile(`[A-Za-z0-9+/]{16,}`)

// survivor returns 16 bytes in a row of a value that are in shown, as they are or in base64.
func survivor(shown, value string) string {
	const run = 16
	runs := map[string]bool{}
	for at := 0; at+run <= len(value); at++ {
		runs[value[at:at+run]] = true
	}
	texts := []string{shown}
	for i := 0; i < len(texts) && i < 1000; i++ {
		for at := 0; at+run <= len(texts[i]); at++ {
			if runs[texts[i][at:at+run]] {
				return texts[i][at : at+run]
			}
		}
		for _, encoded := range base64Run.FindAllString(texts[i], -1) {
			for offset := range 4 {
				decoded, _ := base64.RawStdEncoding.DecodeString(encoded[offset:])
				texts = append(texts, string(decoded))
			}
		}
	}
	return ""
}

func TestNoLongRunOfAValueIsShown(t *testing.T) {
	random := rand.New(rand.NewPCG(13, 16))
	for i := range len(encodings()) * len(answers("")) {
		value := randomValue(random)
		part := value
		if runes := []rune(value); len(runes) > 24 && random.IntN(2) == 0 { // a cut echo
			start := random.IntN(len(runes) - 20)
			part = string(runes[start : start+20+random.IntN(len(runes)-start-20)])
		}
		echo := encodings()[i%len(encodings())](part)
		answer := answers(echo)[i/len(encodings())]
		status := []int{200, 200, 200, 500}[random.IntN(4)]
		call, shown := record(redact.New(), value, answer, status, strings.Split("ValueError: "+echo, "\n")...)
		shown += call.Message + call.Body + strings.Join(call.Output, "\n") + fmt.Sprint(call.Findings, call.Warnings)
		if left := survivor(shown, value) + survivor(shown, echo); left != "" {
			t.Errorf("case %d: %q is left of the answer %.300s in:\n%.1500s", i, left, answer, shown)
		}
	}
}

func TestValuesThatOnlyTheAnswerHasAreWithheld(t *testing.T) {
	const fresh = "made-by-the-webhook-JUST-NOW"
	operation := `{"op":"add","path":"/data/new","value":"` + b64(fresh) + `"}`
	patch := "[" + operation + "]"
	for _, answer := range []string{
		patched(patch), patched(b64(patch)), patched(operation), patched(patch + "]"),
		patched(`{"data":{"new":"` + b64(fresh) + `"}}`),
		patched(strings.NewReplacer("op", "Op", "path", "Path", "value", "Value").Replace(patch)),
		patched(strings.Replace(patch, "/data/new", "data.new", 1)),
		patched(strings.Replace(patch, "/data/", "/Data/", 1)),
		patched(`[{"op":"replace","path":"","value":{"stringData":{"new":"` + fresh + `"}}}]`),
		review(`"Allowed":true,"Patch":"` + b64(patch) + `"`), review(`"allowed":true,"patch":` + patch),
		review(`"allowed":true,"patch":` + quoted(patch)),
		review(`"allowed":true,"patchType":"JSONPatch","patch":` + numbers(patch)),
		`{"Response":{"Patch":"` + b64(patch) + `"}}`,
		"response:\n  patch: " + b64(patch),
	} {
		// The webhook has logged it all, too.
		_, shown := record(redact.New(), "old", answer, 200, answer, patch, b64(patch), fresh)
		if left := survivor(shown, fresh); left != "" {
			t.Errorf("%q is left of the answer %s in:\n%s", left, answer, shown)
		}
	}
	for _, answer := range []string{
		"oops " + fresh, "a: *" + fresh, "log line\n" + patched(patch), review(`"allowed":true,"copy":"` + fresh + `"`),
	} {
		if _, shown := record(redact.New(), "old", answer, 200); survivor(shown, fresh) != "" {
			t.Errorf("the answer %s is shown:\n%s", answer, shown)
		}
	}
}

func TestTheDiffOfASecretStaysReadable(t *testing.T) {
	patch := `[{"op":"add","path":"/data/copy","value":"` + b64("hunter2-swordfish") +
		`"},{"op":"add","path":"/metadata/labels/team","value":"shop"}]`
	want := regexp.MustCompile(`(?s)copy: .{0,2}\[redacted [0-9a-f]{6}\].*team: shop`)
	for _, answer := range []string{
		patched(patch), review(`"allowed":true,"patchType":"JSONPatch","patch":` + numbers(patch)),
	} {
		call, _ := record(redact.New(), "hunter2-swordfish", answer, 200)
		if !want.MatchString(fmt.Sprint(call.Diff())) {
			t.Errorf("the diff is %v", call.Diff())
		}
	}
}
