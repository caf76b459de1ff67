package apiserver

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	f "github.com/whdev/whdev/internal/diagnose/findings"
)

// fault is a wrong answer, with what whdev must make of it.
type fault struct {
	name string
	code f.Code
	// outcome is under failurePolicy Fail.
	outcome analyze.Outcome
	answer  func(h.Exchange)
	// webhook is one of faultWebhooks.
	webhook string
	// hint must be in the finding.
	hint string
}

// faultWebhooks gives the kinds of configuration of the webhooks that a fault may be in.
func faultWebhooks() map[string]string {
	return map[string]string{
		"": "Mutating", "beta": "Mutating", "validating": "Validating", "beta-validating": "Validating",
	}
}

func fails(name string, code f.Code, answer func(h.Exchange)) fault {
	return fault{name: name, code: code, outcome: analyze.Fail, answer: answer}
}

func denies(name string, code f.Code, answer func(h.Exchange)) fault {
	return fault{name: name, code: code, outcome: analyze.Deny, answer: answer}
}

func passes(name string, code f.Code, answer func(h.Exchange)) fault {
	return fault{name: name, code: code, outcome: analyze.Accept, answer: answer}
}

func (ft fault) hinting(hint string) fault {
	ft.hint = hint
	return ft
}

func (ft fault) in(webhook string) fault {
	ft.webhook = webhook
	return ft
}

// say answers with a body, in which UID stands for the request's.
func say(body string) func(h.Exchange) {
	return func(e h.Exchange) { e.Say("%s", strings.ReplaceAll(body, "UID", e.UID)) }
}

func respond(fields string) func(h.Exchange) { return func(e h.Exchange) { e.Respond(fields) } }

func patch(text string) func(h.Exchange) { return func(e h.Exchange) { e.Patch(text) } }

func status(code int) func(h.Exchange) { return func(e h.Exchange) { e.WriteHeader(code) } }

func envelopeFaults() []fault {
	const (
		v1      = `"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview"`
		v1beta1 = `"apiVersion":"admission.k8s.io/v1beta1","kind":"AdmissionReview"`
		allowed = `"response":{"uid":"UID","allowed":true}`
		denied  = `"response":{"allowed":false,"status":{"message":"cannot decode"}}`
	)
	return []fault{
		fails("no-typemeta", f.MissingTypeMeta, say(`{`+allowed+`}`)),
		fails("no-kind", f.MissingTypeMeta, say(`{"apiVersion":"admission.k8s.io/v1",`+allowed+`}`)),
		fails("beta-reply", f.MissingTypeMeta, say(`{`+v1beta1+`,`+allowed+`}`)),
		fails("no-uid", f.UIDMismatch, say(`{`+v1+`,"response":{"allowed":true}}`)),
		fails("wrong-uid", f.UIDMismatch, say(`{`+v1+`,"response":{"uid":"1","allowed":true}}`)),
		fails("hidden-cause", f.UIDMismatch, say(`{`+v1+`,`+denied+`}`)).hinting("cannot decode"),
		fails("no-response", f.HTTPErrorNotReview, say(`{`+v1+`}`)),
		fails("capital-response", f.HTTPErrorNotReview, say(`{`+v1+`,"Response":{"uid":"UID","allowed":true}}`)),
		fails("empty", f.HTTPErrorNotReview, say("")),
		fails("html", f.HTTPErrorNotReview, say("<html>hello</html>")),
		fails("cut-json", f.HTTPErrorNotReview, say(`{`+v1+`,"response":{`)),
		fails("allowed-as-text", f.HTTPErrorNotReview, respond(`"allowed":"true"`)),
	}
}

func httpFaults() []fault {
	return []fault{
		fails("http-500", f.HTTPErrorNotReview, status(500)),
		fails("http-400", f.HTTPErrorNotReview, status(400)),
		fails("http-403-review", f.HTTPErrorNotReview, func(e h.Exchange) {
			e.WriteHeader(http.StatusForbidden)
			e.Deny("no")
		}),
		fails("http-405", f.HTTPErrorNotReview, status(405)).hinting("POST"),
		fails("http-404", f.WrongPath404, status(404)).hinting("it answers at /mutate--v1-configmap"),
		fails("short-body", f.HTTPErrorNotReview, func(e h.Exchange) {
			e.Header().Set("Content-Length", "9999")
			e.Allow()
		}).hinting("Content-Length"),
		fails("panic", f.HandlerPanic, func(h.Exchange) {
			panic(http.ErrAbortHandler)
		}).hinting("closed the connection"),
		fails("late", f.SlowHandler, func(e h.Exchange) {
			time.Sleep(2500 * time.Millisecond)
			e.Allow()
		}).hinting("too late"),
	}
}

func verdictFaults() []fault {
	const recovered = `"allowed":false,"status":{"code":500,"message":"panic: boom [recovered]"}`
	const misplaced = `"allowed":false,"result":{"message":"no"}`
	return []fault{
		denies("recovered", f.HandlerPanic, respond(recovered)),
		denies("no-reason", f.DeniedNoReason, respond(`"allowed":false`)),
		denies("reason-misplaced", f.DeniedNoReason, respond(misplaced)).hinting("result"),
		denies("allowed-missing", f.DeniedNoReason, respond(`"Allowed":true`)),
		denies("strict-decode", f.StrictDecodeUnknownField, func(e h.Exchange) {
			e.Deny(`json: unknown field "managedFields"`)
		}),
		passes("warning-newline", f.WarningDropped, respond(`"allowed":true,"warnings":["a\nb"]`)),
	}
}

func patchFaults() []fault {
	good := h.Add("/data/c", `"???>>>"`) // the two base64 alphabets spell this differently
	encoded := base64.StdEncoding.EncodeToString([]byte(good))
	urlEncoded := base64.URLEncoding.EncodeToString([]byte(good))
	const jsonPatch = `"allowed":true,"patchType":"JSONPatch"`
	const mergePatch = `"allowed":true,"patchType":"MergePatch"`
	return []fault{
		fails("type-alone", f.PatchFieldsInvalid, respond(jsonPatch)),
		fails("patch-alone", f.PatchFieldsInvalid, respond(`"allowed":true,"patch":"`+encoded+`"`)),
		fails("merge-patch", f.PatchFieldsInvalid, respond(mergePatch+`,"patch":"`+encoded+`"`)),
		fails("validator-patches", f.PatchFieldsInvalid, patch(good)).in("validating"),
		passes("beta-validator-patches", f.PatchFieldsInvalid, patch(good)).in("beta-validating"),
		fails("url-base64", f.PatchBadEncoding, respond(jsonPatch+`,"patch":"`+urlEncoded+`"`)),
		fails("not-encoded", f.PatchBadEncoding, respond(jsonPatch+`,"patch":`+good)),
		fails("encoded-twice", f.PatchBadEncoding, patch(encoded)).hinting("twice"),
		fails("not-a-list", f.PatchBadEncoding, patch(`{"op":"add","path":"/data/c","value":"d"}`)),
		fails("no-parent", f.PatchMissingParent, patch(h.Add("/metadata/annotations/a", `"b"`))).
			hinting(`"path":"/metadata/annotations"`),
		fails("beta-no-parent", f.PatchMissingParent, patch(h.Add("/metadata/finalizers/-", `"a/b"`))).in("beta"),
		fails("unescaped", f.PatchUnescapedKey, patch(h.Add("/metadata/labels/example.com/a", `"b"`))).
			hinting("example.com~1a"),
		fails("remove-missing", f.PatchDoesNotApply, patch(h.Remove("/data/z"))),
		fails("test-fails", f.PatchDoesNotApply, patch(`[{"op":"test","path":"/data/a","value":"z"}]`)),
		fails("unknown-op", f.PatchDoesNotApply, patch(`[{"op":"merge","path":"/data/a","value":"z"}]`)),
		fails("wrong-type", f.PatchInvalidResult, patch(h.Add("/data/c", `1`))),
		passes("replaces-map", f.PatchReplacesMap, patch(h.Add("/metadata/labels", `{"a":"b"}`))),
		passes("unknown-field", f.PatchDiscardedByServer, patch(h.Add("/metadata/annotation", `{"a":"b"}`))).
			hinting("unknown field"),
	}
}

// outcomeOf is what the API server did, as far as its caller can tell.
func outcomeOf(answer h.Answer) analyze.Outcome {
	switch {
	case answer.Err == nil:
		return analyze.Accept
	case strings.Contains(answer.String(), "denied the request"):
		return analyze.Deny
	}
	return analyze.Fail
}

// objectsSentTo writes an objectSelector field for the objects that configMapSentTo writes.
func objectsSentTo(webhook string) string {
	return "objectSelector: {matchLabels: {to: " + webhook + "}}"
}

func configMapSentTo(webhook, name string) string {
	return h.WithMetadata(h.ConfigMap(name), "labels: {to: "+webhook+"}")
}

// faultManifests has each of faultWebhooks twice, once for each failure policy.
func faultManifests() string {
	hooks := map[string][]string{}
	for webhook, kind := range faultWebhooks() {
		version := "v1"
		if strings.HasPrefix(webhook, "beta") {
			version = "v1beta1"
		}
		for _, policy := range []string{"Fail", "Ignore"} {
			name := strings.ToLower(webhook + policy)
			hooks[kind] = append(hooks[kind], h.Hook(name, objectsSentTo(name),
				"timeoutSeconds: 2", "failurePolicy: "+policy, "admissionReviewVersions: ["+version+"]"))
		}
	}
	mutating := h.Configuration("Mutating", "m", hooks["Mutating"]...)
	return mutating + h.Configuration("Validating", "v", hooks["Validating"]...)
}

func TestFaultyAnswers(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	faults := slices.Concat(envelopeFaults(), httpFaults(), verdictFaults(), patchFaults())
	to := u.Webhook(func(e h.Exchange) {
		for _, fault := range faults {
			if strings.HasPrefix(e.Name, fault.name+".") && e.Path != "/mutate--v1-configmap" {
				fault.answer(e)
				return
			}
		}
		e.Allow()
	})
	u.Write("hooks.yaml", faultManifests())
	up := u.Up("-f", "hooks.yaml", "--to", to)
	for _, fault := range faults {
		checkFault(up, fault, "fail")
		checkFault(up, fault, "ignore")
	}
}

// checkFault compares whdev's prediction with what the API server does, and waits for the finding.
func checkFault(up *h.Up, fault fault, policy string) {
	up.Helper()
	name := fault.name + "." + policy
	answer := up.Create(configMapSentTo(fault.webhook+policy, name))
	call := up.CallFor(name)

	predicted := call.Outcome
	if predicted == analyze.Ignore && policy == "ignore" && f.Has(call.Findings, f.IgnoreHidesFailure) {
		predicted = analyze.Accept
	}
	if predicted != outcomeOf(answer) {
		up.Errorf("%s: whdev predicts %s, and the API server says: %s", name, call.Outcome, answer)
	}
	if policy == "fail" && predicted != fault.outcome {
		up.Errorf("%s: whdev predicts %s, want %s", name, predicted, fault.outcome)
	}

	up.Within(10*time.Second, name+" has its finding", func() error {
		found := up.CallFor(name).Findings
		explained := f.Has(found, fault.code) && strings.Contains(fmt.Sprint(found), fault.hint)
		return h.Expect(explained, "want %s with %q, got %v", fault.code, fault.hint, found)
	})
}
