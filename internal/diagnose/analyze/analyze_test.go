package analyze

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

// Requests and responses are written as the inside of a YAML mapping.
const (
	admission  = "apiVersion: admission.k8s.io/v1, kind: AdmissionReview"
	conversion = "apiVersion: apiextensions.k8s.io/v1, kind: ConversionReview"

	pod = "{apiVersion: v1, kind: Pod, metadata: {namespace: shop, labels: {app: web}}, " +
		"spec: {hostUsers: false, containers: [{name: a, image: a}]}}"
	aboutPod = "kind: {version: v1, kind: Pod}, resource: {resource: pods}, "
	create   = aboutPod + "operation: CREATE, name: web, object: " + pod
	generate = aboutPod + "operation: CREATE, object: " + pod
	update   = aboutPod + "operation: UPDATE, name: web, object: " + pod + ", oldObject: " + pod
	remove   = aboutPod + "operation: DELETE, name: web, oldObject: " + pod
)

func toJSON(text string) string {
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		panic(err)
	}
	return string(data)
}

func review(typeMeta, key, fields string) string {
	return toJSON(fmt.Sprintf("{%s, %s: {uid: u, %s}}", typeMeta, key, fields))
}

func answer(fields string) string { return review(admission, "response", fields) }

func denial(message string) string {
	return answer(fmt.Sprintf("allowed: false, status: {message: %q}", message))
}

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func encodedPatch(text string) string {
	return answer(fmt.Sprintf("allowed: true, patchType: JSONPatch, patch: %q", text))
}

func patch(operations string) string { return encodedPatch(b64(toJSON("[" + operations + "]"))) }

func add(path, value string) string {
	return patch("{op: add, path: " + path + ", value: " + value + "}")
}

func exchange(request, body string) *proxy.Exchange {
	return &proxy.Exchange{
		Hook:     proxy.Hook{Type: proxy.Mutating, Path: "/m"},
		Request:  wire.Request{Body: []byte(review(admission, "request", request))},
		Response: wire.Response{Status: 200, Body: []byte(body)},
	}
}

// expect compares a report with "VERDICT OUTCOME CODE...", and looks for a text in its findings.
func expect(t *testing.T, report Report, want, says string) {
	t.Helper()
	got := fmt.Sprint(report.Verdict, " ", report.Outcome)
	for _, f := range report.Findings {
		got += " " + string(f.Code)
	}
	if got != want || !strings.Contains(fmt.Sprint(report.Findings), says) {
		t.Errorf("got %q, want %q with %q; the findings are %v", got, want, says, report.Findings)
	}
}

func TestAnswers(t *testing.T) {
	const (
		terminating = "operation: UPDATE, object: {metadata: {deletionTimestamp: t}}, " +
			"oldObject: {metadata: {deletionTimestamp: t, finalizers: [a]}}"
		otherVersion = create + ", requestKind: {version: v2, kind: Pod}"
		badPatch     = "failed fail patch-bad-encoding"
		noReview     = "failed fail http-error-not-review"
	)
	for _, test := range []struct{ name, request, body, want, says string }{
		{"allowed", create, answer("allowed: true"), "allowed accept", ""},
		{"denied", create, denial("no"), "denied deny", ""},
		{"no message", create, answer("allowed: false"), "denied deny denied-no-reason", "without a message"},
		{"wrong case", create, answer("Allowed: true"), "denied deny denied-no-reason", "response's Allowed"},
		{"two lines", create, answer(`allowed: true, warnings: ["a\nb"]`), "allowed accept warning-dropped", ""},
		{"panic", create, denial("panic: boom [recovered]"), "denied deny handler-panic", ""},
		{"null object", remove, denial("no content to decode"), "denied deny nil-object-on-delete", ""},
		{"denied DELETE", remove, denial("it is protected"), "denied deny", ""},
		{"no name", generate, denial("name is required"), "denied deny empty-name-or-namespace", ""},
		{"strict", create, denial(`unknown field "uid"`), "denied deny strict-decode-unknown-field", "server sets"},
		{"dry run", create + ", dryRun: true", denial("no dry runs"), "denied deny dry-run-rejected", ""},
		{"finalizer", terminating, denial("no"), "denied deny finalizer-removal-denied", ""},
		{"other version", otherVersion, denial("no"), "denied deny matchpolicy-wrong-version", "v2 Pod"},
		{"empty body", create, "", noReview, "empty body"},
		{"HTML", create, "<html>", noReview, "<html>"},
		{"no response", create, toJSON("{" + admission + ", Response: {}}"), noReview, "case matters"},
		{"no type", create, `{"response":{"uid":"u"}}`, "failed fail missing-typemeta", "has no apiVersion"},
		{"wrong uid", create, strings.Replace(denial("why"), `"u"`, `""`, 1), "failed fail uid-mismatch", "is: why"},
		{"no patchType", create, answer("allowed: true, patch: W10="), "failed fail patch-fields-invalid", "together"},
		{"plain text", create, encodedPatch("[]"), badPatch, "plain text"},
		{"no padding", create, encodedPatch("W10"), badPatch, "padding is missing"},
		{"Python", create, encodedPatch("b'W10='"), badPatch, ".decode()"},
		{"twice", create, encodedPatch(b64(b64("[]"))), badPatch, "twice"},
		{"merge patch", create, encodedPatch(b64("{}")), badPatch, "merge patch"},
		{"no string", create, answer("allowed: true, patch: [{}]"), badPatch, "must be a string"},
	} {
		t.Run(test.name, func(t *testing.T) {
			expect(t, NewAnalyzer().Analyze(exchange(test.request, test.body)), test.want, test.says)
		})
	}
}

func TestPatches(t *testing.T) {
	const (
		label = "/metadata/labels/a"
		good  = "{op: add, path: " + label + ", value: b}, "
	)
	for _, test := range []struct{ request, body, want, says string }{
		{create, patch(""), "allowed accept", ""},
		{create, add(label, "b"), "patched accept", ""},
		{update, add("/spec/containers/0/image", "b"), "patched accept", ""},
		{create, patch("{op: remove, path: /metadata/labels/app}"), "patched accept", ""},
		{remove, add(label, "b"), "failed fail nil-object-on-delete", ""},
		{create, add("/spec/volumes/-", "{}"), "failed fail patch-missing-parent", `"/spec/volumes","value":[{}]`},
		{create, add("/metadata/labels/a.io/b", "c"), "failed fail patch-unescaped-key", "/labels/a.io~1b"},
		{create, add("spec.a", "b"), "failed fail patch-does-not-apply", `"path":"/spec/a"`},
		{create, patch(good + good + "{op: remove, path: /x}, " + good), "failed fail patch-does-not-apply", "3 of 4"},
		{create, add(label, "1"), "failed fail patch-invalid-result", "not a valid Pod"},
		{create, add(label, "a b"), "patched fail patch-invalid-result", "a=a b"},
		{create, add("/metadata/namespace", "mail"), "patched fail patch-invalid-result", `"shop" to "mail"`},
		{create, add("/metadata/labels", "{a: b}"), "patched accept patch-replaces-map", "loses app"},
		{create, patch("{op: remove, path: /spec/hostUsers}"), "patched accept drops-unknown-fields", "warning"},
		{create, add("/spec/containers/-", "{name: a}"), "patched fail not-idempotent", ""},
		{update, add("/spec/containers/-", "{name: b}"), "patched fail immutable-on-update", "containers[1]"},
		{generate, add("/spec/serviceAccountName", "-sa"), "patched accept empty-name-or-namespace", ""},
		{generate, add("/spec/containers/0/args", "[-v]"), "patched accept", ""},
	} {
		expect(t, NewAnalyzer().Analyze(exchange(test.request, test.body)), test.want, test.says)
	}
}

func TestIgnoreCoversFailedCallsButNoBadPatch(t *testing.T) {
	for body, want := range map[string]string{
		"<html>":         "failed ignore http-error-not-review ignore-hides-failure",
		add("/a/b", "c"): "failed fail patch-missing-parent",
	} {
		ex := exchange(create, body)
		ex.Hook.FailurePolicy = "Ignore"
		expect(t, NewAnalyzer().Analyze(ex), want, "")
	}
}

func TestAValidatingWebhookMayNotPatch(t *testing.T) {
	ex := exchange(create, add("/a", "b"))
	ex.Hook.Type = proxy.Validating
	expect(t, NewAnalyzer().Analyze(ex), "failed fail patch-fields-invalid", "register the webhook as mutating")
}

func TestADryRunIsComparedWithTheRealRequest(t *testing.T) {
	analyzer := NewAnalyzer()
	expect(t, analyzer.Analyze(exchange(create+", dryRun: true", denial("no"))), "denied deny", "")
	expect(t, analyzer.Analyze(exchange(update, answer("allowed: true"))), "allowed accept", "")
	expect(t, analyzer.Analyze(exchange(create, answer("allowed: true"))), "allowed accept dry-run-rejected", "")
}

func TestCallsWithoutAnAnswer(t *testing.T) {
	for _, test := range []struct {
		failure proxy.Failure
		want    findings.Code
	}{
		{proxy.Failure{Kind: proxy.NotListening}, findings.BackendNotReady},
		{proxy.Failure{Kind: proxy.StillHeld}, findings.BackendNotReady},
		{proxy.Failure{Kind: proxy.NotTLS}, findings.HTTPToHTTPS},
		{proxy.Failure{Kind: proxy.OnlyHTTP2}, findings.HTTP2Only},
		{proxy.Failure{Kind: proxy.BadHandshake, Detail: "x509: unknown authority"}, findings.CACertMismatch},
		{proxy.Failure{Kind: proxy.BadHandshake, Detail: "certificate has expired"}, findings.CertExpired},
		{proxy.Failure{Kind: proxy.BadHandshake, Detail: "certificate is valid for a"}, findings.CertWrongName},
		{proxy.Failure{Kind: proxy.Closed}, findings.HandlerPanic},
		{proxy.Failure{Kind: proxy.Died}, findings.ProcessDied},
		{proxy.Failure{Kind: proxy.Stopped}, findings.ShutdownRace},
		{proxy.Failure{Kind: proxy.TooSlow}, findings.SlowHandler},
		{proxy.Failure{Kind: proxy.InjectedFault}, findings.AnswerAltered},
	} {
		ex := exchange(create, "")
		ex.Failure = &test.failure
		expect(t, NewAnalyzer().Analyze(ex), "failed fail "+string(test.want), "")
	}
}

func TestLateAnswers(t *testing.T) {
	for took, want := range map[time.Duration]string{
		9990 * time.Millisecond: "the answer came after 10.0s, too near the deadline to get back in time",
		12 * time.Second:        "the answer came after 12.0s, 2.0s too late",
		40 * time.Second:        "the answer came after 40.0s, 30.0s too late, as after a stop at a breakpoint",
	} {
		late := &proxy.Exchange{Took: took, Request: wire.Request{Query: "timeout=10s"}}
		if got := ExplainLate(late).Message; got != want {
			t.Errorf("got %q", got)
		}
	}
}

func TestNotFoundSuggestsAPath(t *testing.T) {
	for working, want := range map[string]string{"": "/mutate--v1-pod", "/m/": "trailing slash", "/a": "at /a"} {
		ex := exchange(create, "")
		ex.Response.Status = 404
		ex.WorkingPath = working
		expect(t, NewAnalyzer().Analyze(ex), "failed fail wrong-path-404", want)
	}
}

func TestARefusedReviewIsNoReasonToDeny(t *testing.T) {
	for status, want := range map[int]string{
		413: "limit on request bodies",
		415: "application/json",
		422: "model",
		401: "authentication",
		429: "rate limit",
		500: "log",
	} {
		ex := &proxy.Exchange{Hook: proxy.Hook{Type: proxy.Validating}, Response: wire.Response{Status: status}}
		fix := NewAnalyzer().Analyze(ex).Findings[0].Fix
		if !strings.Contains(fix, want) || strings.Contains(fix, "allowed") {
			t.Errorf("HTTP %d: %s", status, fix)
		}
	}
}

func TestACertificateIsJudgedOnce(t *testing.T) {
	analyzer := NewAnalyzer()
	ex := exchange(create, answer("allowed: true"))
	ex.Certificate = &x509.Certificate{Signature: []byte("a")}
	expect(t, analyzer.Analyze(ex), "allowed accept cert-legacy-format", "only a Common Name")
	expect(t, analyzer.Analyze(ex), "allowed accept", "")
}

func TestConversions(t *testing.T) {
	const (
		metadata = "{name: a, labels: {b: c}}"
		bad      = "failed fail conversion-bad-response"
	)
	success := func(version, metadata string) string {
		const format = "result: {status: Success}, convertedObjects: [{apiVersion: a/%s, kind: A, metadata: %s}]"
		return fmt.Sprintf(format, version, metadata)
	}
	for _, test := range []struct{ sent, response, want, says string }{
		{metadata, success("v2", metadata), "converted accept", ""},
		{metadata, success("v2", "{name: a}"), "converted accept conversion-lossy", "without its labels"},
		{metadata, success("v1", metadata), bad, `A a came back with apiVersion "a/v1", not "a/v2"`},
		{metadata, success("v2", "{name: b}"), bad, `with metadata.name "b", not "a"`},
		{metadata, success("v2", "{name: a, labels: {b: 1}}"), bad, "not a map of strings"},
		{metadata, "result: {status: Success}", bad, "0 objects came back for 1 sent"},
		{metadata, "result: {message: oh}", "failed fail conversion-fails-on-one-object", "refused A a: oh"},
		{metadata, "result: {message: 'panic: oh'}", "failed fail handler-panic", ""},
		{"{}", "result: {}", bad + " conversion-ssa-no-metadata", `result.status is ""`},
	} {
		ex := exchange("", review(conversion, "response", test.response))
		ex.Hook.Type = proxy.Conversion
		request := "desiredAPIVersion: a/v2, objects: [{apiVersion: a/v1, kind: A, metadata: " + test.sent + "}]"
		ex.Request.Body = []byte(review(conversion, "request", request))
		expect(t, NewAnalyzer().Analyze(ex), test.want, test.says)
	}
}

// Each object is a letter: g converts, b and c fail, and x cannot be tried.
func TestFindCulprit(t *testing.T) {
	for objects, want := range map[string]rune{"ggb": 'b', "bcg": 'b', "gg": 0, "bc": 0, "bxg": 0, "gbx": 'b'} {
		got, found := FindCulprit([]rune(objects), func(object rune) (bool, error) {
			if object == 'x' {
				return false, errors.New("it is down")
			}
			return object == 'g', nil
		})
		if got != want || found != (want != 0) {
			t.Errorf("%s: got %q", objects, got)
		}
	}
}

func FuzzAnalyze(f *testing.F) {
	patched := encodedPatch("PATCH")
	f.Add(review(admission, "request", generate), patched,
		`[{"op":"add","path":"/spec/containers/-","value":{"name":"a"}}]`, false)
	f.Add(review(conversion, "request", "desiredAPIVersion: a/v2, objects: [{kind: A}]"),
		review(conversion, "response", "result: {status: Success}, convertedObjects: [null]"), "", true)
	f.Add(review(admission, "request", "object: {a: [null]}"), patched,
		`[{"op":"test","path":"/a/0/b"},{"op":"move","from":"","path":"/a/-9"}]`, false)

	f.Fuzz(func(t *testing.T, request, response, patch string, isConversion bool) {
		ex := exchange("", strings.Replace(response, "PATCH", b64(patch), 1))
		ex.Request.Body = []byte(request)
		if isConversion {
			ex.Hook.Type = proxy.Conversion
		}

		report := NewAnalyzer().Analyze(ex)
		unexplained := report.Verdict == Failed && !findings.HasError(report.Findings)
		if report.Verdict == "" || report.Outcome == "" || unexplained {
			t.Fatalf("an unexplained call: %+v", report)
		}
	})
}
