package analyze

import (
	"encoding/base64"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

func matches(t *testing.T, file, pattern string) (found []string) {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for _, parts := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		found = append(found, parts[1])
	}
	slices.Sort(found)
	return found
}

func TestEachCodeHasOneEntryInTheManual(t *testing.T) {
	codes, entries := matches(t, "../findings/codes.go", `Code = "(.*)"`), matches(t, "../../../docs/findings.md", "(?m)^\\| `([a-z0-9-]+)` \\|")
	if len(codes) == 0 || !slices.Equal(codes, entries) {
		t.Fatalf("codes:   %v\nentries: %v", codes, entries)
	}
}

func TestTraceNamesTheUsersOwnLine(t *testing.T) {
	for want, output := range map[string]string{
		"panic: boom, at /app/internal/webhook/pod.go:31": `2027-01-02T05:00:00Z	ERROR	admission	Observed a panic	{"panic": "boom", "stacktrace": "goroutine 1 [running]:\nk8s.io/apimachinery/pkg/util/runtime.logPanic()\n\t/go/pkg/mod/k8s.io/apimachinery@v0.37.2/pkg/util/runtime/runtime.go:132 +0xbc\npanic({0x1, 0x2})\n\t/usr/local/go/src/runtime/panic.go:783 +0x132\nexample.com/shop/internal/webhook.(*D).Default(0x1)\n\t/app/internal/webhook/pod.go:31 +0x1d\n"}`,
		"KeyError: 'labels', at /app/app.py:9": `Traceback (most recent call last):
  File "/venv/lib/python3.11/site-packages/flask/app.py", line 1511, in wsgi_app
  File "/app/app.py", line 9, in mutate
    pod["labels"]
  File "/usr/lib/python3.11/json/decoder.py", line 337, in decode
KeyError: 'labels'`,
		"TypeError: x is undefined, at /app/app.js:4": `TypeError: x is undefined
    at parse (/app/node_modules/lib/index.js:1:2)
    at mutate (/app/app.js:4:17)
    at Server.emit (node:events:518:28)`,
		"java.lang.NullPointerException: no spec, at Mutator.java:22": `java.lang.NullPointerException: no spec
	at java.base/java.util.Objects.requireNonNull(Objects.java:233)
	at com.example.Mutator.mutate(Mutator.java:22)`,
	} {
		if got, _ := ParseTrace(strings.Split("listening\n"+output, "\n")); got.String() != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got, ok := ParseTrace([]string{"INFO no panic here", "at noon"}); ok {
		t.Errorf("found %q in ordinary output", got)
	}
}

func FuzzAnalyze(f *testing.F) {
	const head = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",`
	f.Add(head+`"request":{"uid":"1","operation":"CREATE","kind":{"version":"v1","kind":"Pod"},"object":{"apiVersion":"v1","kind":"Pod","spec":{"containers":[{"name":"a"}]}}}}`,
		head+`"response":{"uid":"1","allowed":true,"patchType":"JSONPatch","patch":"PATCH"}}`, `[{"op":"add","path":"/spec/containers/-","value":{"name":"a"}}]`, false)
	f.Add(`{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","request":{"uid":"1","desiredAPIVersion":"a/v2","objects":[{"kind":"A"}]}}`,
		`{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":{"uid":"1","result":{"status":"Success"},"convertedObjects":[null]}}`, "", true)
	f.Add(head+`"request":{"uid":"1","object":{"a":[null]}}}`, head+`"response":{"uid":"1","allowed":true,"patchType":"JSONPatch","patch":"PATCH"}}`, `[{"op":"test","path":"/a/0/b"},{"op":"move","from":"","path":"/a/-9"}]`, false)
	f.Fuzz(func(t *testing.T, request, response, patch string, conversion bool) {
		ex := &proxy.Exchange{Hook: proxy.Hook{Type: proxy.Mutating}, Request: wire.Request{Body: []byte(request)}, Response: wire.Response{Status: 200}}
		ex.Response.Body = []byte(strings.Replace(response, "PATCH", base64.StdEncoding.EncodeToString([]byte(patch)), 1))
		if conversion {
			ex.Hook.Type = proxy.Conversion
		}
		report := NewAnalyzer().Analyze(ex)
		if report.Verdict == "" || report.Outcome == "" || report.Verdict == Failed && !findings.HasError(report.Findings) {
			t.Fatalf("an unexplained call: %+v", report)
		}
	})
}

func TestARefusedReviewIsNoReasonToDeny(t *testing.T) {
	for status, want := range map[int]string{413: "limit on request bodies", 415: "application/json", 422: "model", 401: "authentication", 429: "rate limit", 500: "log"} {
		ex := &proxy.Exchange{Hook: proxy.Hook{Type: proxy.Validating}, Response: wire.Response{Status: status}}
		if fix := NewAnalyzer().Analyze(ex).Findings[0].Fix; !strings.Contains(fix, want) || strings.Contains(fix, "allowed") {
			t.Errorf("HTTP %d: %s", status, fix)
		}
	}
}
