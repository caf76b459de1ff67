package apiserver

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	f "github.com/whdev/whdev/internal/diagnose/findings"
)

type fault struct {
	name string
	code f.Code
	// outcome is under failurePolicy Fail.
	outcome analyze.Outcome
	answer  func(h.Exchange)
	// where is "validating" or "beta" for another webhook than the usual one.
	where string
	// hint must be in the finding.
	hint string
}

func faults() []fault {
	say := func(format string) func(h.Exchange) {
		return func(e h.Exchange) { e.Say("%s", strings.ReplaceAll(format, "UID", e.UID)) }
	}
	respond := func(fields string) func(h.Exchange) { return func(e h.Exchange) { e.Respond(fields) } }
	patch := func(patch string) func(h.Exchange) { return func(e h.Exchange) { e.Patch(patch) } }
	status := func(code int) func(h.Exchange) { return func(e h.Exchange) { e.WriteHeader(code) } }
	const v1, label = `"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview"`, `[{"op":"add","path":"/data/c","value":"???>>>"}]`
	encoded := base64.StdEncoding.EncodeToString([]byte(label))
	return []fault{
		{"no-typemeta", f.MissingTypeMeta, analyze.Fail, say(`{"response":{"uid":"UID","allowed":true}}`), "", ""},
		{"no-kind", f.MissingTypeMeta, analyze.Fail, say(`{"apiVersion":"admission.k8s.io/v1","response":{"uid":"UID","allowed":true}}`), "", ""},
		{"beta-reply", f.MissingTypeMeta, analyze.Fail, say(`{"apiVersion":"admission.k8s.io/v1beta1","kind":"AdmissionReview","response":{"uid":"UID","allowed":true}}`), "", ""},
		{"no-uid", f.UIDMismatch, analyze.Fail, say(`{` + v1 + `,"response":{"allowed":true}}`), "", ""},
		{"wrong-uid", f.UIDMismatch, analyze.Fail, say(`{` + v1 + `,"response":{"uid":"1","allowed":true}}`), "", ""},
		{"hidden-cause", f.UIDMismatch, analyze.Fail, say(`{` + v1 + `,"response":{"allowed":false,"status":{"message":"cannot decode"}}}`), "", "cannot decode"},
		{"no-response", f.HTTPErrorNotReview, analyze.Fail, say(`{` + v1 + `}`), "", ""},
		{"capital-response", f.HTTPErrorNotReview, analyze.Fail, say(`{` + v1 + `,"Response":{"uid":"UID","allowed":true}}`), "", ""},
		{"empty", f.HTTPErrorNotReview, analyze.Fail, say(""), "", ""},
		{"html", f.HTTPErrorNotReview, analyze.Fail, say("<html>hello</html>"), "", ""},
		{"cut-json", f.HTTPErrorNotReview, analyze.Fail, say(`{` + v1 + `,"response":{`), "", ""},
		{"allowed-as-text", f.HTTPErrorNotReview, analyze.Fail, respond(`"allowed":"true"`), "", ""},
		{"http-500", f.HTTPErrorNotReview, analyze.Fail, status(500), "", ""},
		{"http-400", f.HTTPErrorNotReview, analyze.Fail, status(400), "", ""},
		{"http-403-review", f.HTTPErrorNotReview, analyze.Fail, func(e h.Exchange) { e.WriteHeader(http.StatusForbidden); e.Deny("no") }, "", ""},
		{"http-405", f.HTTPErrorNotReview, analyze.Fail, status(405), "", "POST"},
		{"http-404", f.WrongPath404, analyze.Fail, status(404), "", "it answers at /mutate--v1-configmap"},
		{"short-body", f.HTTPErrorNotReview, analyze.Fail, func(e h.Exchange) { e.Header().Set("Content-Length", "9999"); e.Allow() }, "", "Content-Length"},
		{"panic", f.HandlerPanic, analyze.Fail, func(h.Exchange) { panic(http.ErrAbortHandler) }, "", "closed the connection"},
		{"recovered", f.HandlerPanic, analyze.Deny, respond(`"allowed":false,"status":{"code":500,"message":"panic: boom [recovered]"}`), "", ""},
		{"late", f.SlowHandler, analyze.Fail, func(e h.Exchange) { time.Sleep(2500 * time.Millisecond); e.Allow() }, "", "too late"},
		{"no-reason", f.DeniedNoReason, analyze.Deny, respond(`"allowed":false`), "", ""},
		{"reason-misplaced", f.DeniedNoReason, analyze.Deny, respond(`"allowed":false,"result":{"message":"no"}`), "", "result"},
		{"allowed-missing", f.DeniedNoReason, analyze.Deny, respond(`"Allowed":true`), "", ""},
		{"strict-decode", f.StrictDecodeUnknownField, analyze.Deny, func(e h.Exchange) { e.Deny(`json: unknown field "managedFields"`) }, "", ""},
		{"type-alone", f.PatchFieldsInvalid, analyze.Fail, respond(`"allowed":true,"patchType":"JSONPatch"`), "", ""},
		{"patch-alone", f.PatchFieldsInvalid, analyze.Fail, respond(`"allowed":true,"patch":"` + encoded + `"`), "", ""},
		{"merge-patch", f.PatchFieldsInvalid, analyze.Fail, respond(`"allowed":true,"patchType":"MergePatch","patch":"` + encoded + `"`), "", ""},
		{"validator-patches", f.PatchFieldsInvalid, analyze.Fail, patch(label), "validating", ""},
		{"beta-validator-patches", f.PatchFieldsInvalid, analyze.Accept, patch(label), "beta-validating", ""},
		{"url-base64", f.PatchBadEncoding, analyze.Fail, respond(`"allowed":true,"patchType":"JSONPatch","patch":"` + base64.URLEncoding.EncodeToString([]byte(label)) + `"`), "", ""},
		{"not-encoded", f.PatchBadEncoding, analyze.Fail, respond(`"allowed":true,"patchType":"JSONPatch","patch":` + label), "", ""},
		{"encoded-twice", f.PatchBadEncoding, analyze.Fail, patch(encoded), "", "twice"},
		{"not-a-list", f.PatchBadEncoding, analyze.Fail, patch(`{"op":"add","path":"/data/c","value":"d"}`), "", ""},
		{"no-parent", f.PatchMissingParent, analyze.Fail, patch(`[{"op":"add","path":"/metadata/annotations/a","value":"b"}]`), "", `"path":"/metadata/annotations"`},
		{"beta-no-parent", f.PatchMissingParent, analyze.Fail, patch(`[{"op":"add","path":"/metadata/finalizers/-","value":"a/b"}]`), "beta", ""},
		{"unescaped", f.PatchUnescapedKey, analyze.Fail, patch(`[{"op":"add","path":"/metadata/labels/example.com/a","value":"b"}]`), "", "example.com~1a"},
		{"remove-missing", f.PatchDoesNotApply, analyze.Fail, patch(`[{"op":"remove","path":"/data/z"}]`), "", ""},
		{"test-fails", f.PatchDoesNotApply, analyze.Fail, patch(`[{"op":"test","path":"/data/a","value":"z"}]`), "", ""},
		{"unknown-op", f.PatchDoesNotApply, analyze.Fail, patch(`[{"op":"merge","path":"/data/a","value":"z"}]`), "", ""},
		{"wrong-type", f.PatchInvalidResult, analyze.Fail, patch(`[{"op":"add","path":"/data/c","value":1}]`), "", ""},
		{"replaces-map", f.PatchReplacesMap, analyze.Accept, patch(`[{"op":"add","path":"/metadata/labels","value":{"a":"b"}}]`), "", ""},
		{"unknown-field", f.PatchDiscardedByServer, analyze.Accept, patch(`[{"op":"add","path":"/metadata/annotation","value":{"a":"b"}}]`), "", "unknown field"},
		{"warning-newline", f.WarningDropped, analyze.Accept, respond(`"allowed":true,"warnings":["a\nb"]`), "", ""},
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

func TestFaultyAnswers(t *testing.T) {
	u := h.NewUser(t)
	to := u.Webhook(func(e h.Exchange) {
		for _, fault := range faults() {
			if strings.HasPrefix(e.Name, fault.name+".") && e.Path != "/mutate--v1-configmap" {
				fault.answer(e)
				return
			}
		}
		e.Allow()
	})
	hooks := map[string][]string{}
	for _, policy := range []string{"Fail", "Ignore"} {
		for where, kind := range map[string]string{"": "Mutating", "beta": "Mutating", "validating": "Validating", "beta-validating": "Validating"} {
			name, version := strings.ToLower(where+policy), "v1"
			if strings.HasPrefix(where, "beta") {
				version = "v1beta1"
			}
			hooks[kind] = append(hooks[kind], h.Hook(name, "timeoutSeconds: 2", "failurePolicy: "+policy, "admissionReviewVersions: ["+version+"]", "objectSelector: {matchLabels: {to: "+name+"}}"))
		}
	}
	u.Write("hooks.yaml", h.Configuration("Mutating", "m", hooks["Mutating"]...)+h.Configuration("Validating", "v", hooks["Validating"]...))
	up := u.Up("-f", "hooks.yaml", "--to", to)
	for _, fault := range faults() {
		for _, policy := range []string{"fail", "ignore"} {
			name := fault.name + "." + policy
			answer := u.Create(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {to: %s}}, data: {a: b}}", name, fault.where+policy))
			call := up.CallFor(name)
			predicted := call.Outcome
			if predicted == analyze.Ignore && policy == "ignore" && f.Has(call.Findings, f.IgnoreHidesFailure) {
				predicted = analyze.Accept
			}
			if predicted != outcomeOf(answer) || policy == "fail" && predicted != fault.outcome {
				t.Errorf("%s: whdev predicts %s, and the API server says: %s", name, call.Outcome, answer)
			}
			for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(20 * time.Millisecond) {
				call = up.CallFor(name)
				if f.Has(call.Findings, fault.code) && strings.Contains(fmt.Sprint(call.Findings), fault.hint) {
					break
				} else if time.Now().After(deadline) {
					t.Errorf("%s: want %s with %q, got %v", name, fault.code, fault.hint, call.Findings)
					break
				}
			}
		}
	}
}

func TestFaultsOfLaterOperations(t *testing.T) {
	u := h.NewUser(t)
	u.Must(u.Create(h.Pod("old", "")).Err)
	u.Must(u.Create("{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.com/a]}}").Err)
	u.Must(u.Delete(u.In("configmaps/held")).Err)
	u.Must(u.Patch("/api/v1/namespaces/"+u.Namespace, `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"baseline"}}}`).Err)
	u.Write("hooks.yaml", h.Configuration("Mutating", "m", h.Hook("m", h.Rules("", "pods,configmaps", "*"))))
	up := u.Up("-f", "hooks.yaml", "--to", u.Webhook(func(e h.Exchange) {
		switch {
		case e.Operation == "DELETE":
			e.Deny("there is no content to decode")
		case e.Name == "held":
			e.Deny("the Secret is gone")
		case e.Name == "dry" && e.DryRun:
			e.Deny("no dry run here")
		case e.Name == "":
			e.Patch(`[{"op":"add","path":"/metadata/labels","value":{"id":"pod-"}}]`)
		case e.Name == "twice":
			e.Patch(`[{"op":"add","path":"/spec/containers/-","value":{"name":"app","image":"none"}}]`)
		case e.Name == "native":
			e.Patch(`[{"op":"remove","path":"/spec/initContainers/0/restartPolicy"}]`)
		case e.ObjectKind.Kind == "Pod":
			e.Patch(`[{"op":"add","path":"/spec/containers/-","value":{"name":"side","image":"none","securityContext":{"privileged":true}}}]`)
		default:
			e.Allow()
		}
	}))
	u.Must(u.Create(h.ConfigMap("dry")).Err)
	for code, answer := range map[f.Code]h.Answer{
		f.NilObjectOnDelete:      u.Delete(u.In("pods/old")),
		f.FinalizerRemovalDenied: u.Patch(u.In("configmaps/held"), `{"metadata":{"finalizers":null}}`),
		f.DryRunRejected:         u.Try(h.ConfigMap("dry")),
		f.ImmutableOnUpdate:      u.Patch(u.In("pods/old"), `{"metadata":{"labels":{"a":"b"}}}`),
		f.NotIdempotent:          u.Create(h.Pod("twice", "")),
		f.InjectedViolatesPolicy: u.Create(h.Pod("new", "")),
		f.EmptyNameOrNamespace:   u.Create("{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a-}}"),
		f.DropsUnknownFields:     u.Create(h.Pod("native", "initContainers: [{name: i, image: none, restartPolicy: Always, startupProbe: {exec: {command: [a]}}}]")),
	} {
		if up.Finding(code); answer.Err == nil {
			t.Errorf("%s: the API server accepted the request", code)
		}
	}
}

func TestSchemesAndAbsence(t *testing.T) {
	u := h.NewUser(t)
	u.Example("python")
	port := u.FreePort()
	u.Env = append(u.Env, "WHDEV_PORT="+port)
	u.Must(u.Create(h.ConfigMap("warm")).Err)
	u.Write("whdev.yaml", "mutate: pods=/mutate")
	for to, want := range map[string]string{"http://" + u.Webhook(h.Exchange.Allow): "speaks TLS", port: "nothing is listening"} {
		up := u.Up("--to", to)
		u.Contains(u.Try(h.Pod("a", "")).String(), want)
		up.Stop()
	}
	// A webhook that is restarted by hand has its calls held.
	server := u.StartCommand(u.Command(t.Context(), "python3", "app.py"))
	up := u.Up("--to", port)
	u.Eventually("the first answer", func() error { return u.Try(h.Pod("a", "")).Err })
	server.Kill(false)
	u.StartCommand(u.Command(t.Context(), "sh", "-c", "sleep 1; exec python3 app.py"))
	u.Contains(u.Try(h.Pod("b", "")).String(), `"team":"unknown"`)
	up.Stop()
	u.Up("--to", "https://localhost:"+port)
	u.Contains(u.Try(h.Pod("a", "")).String(), "speaks plain HTTP")
}

func TestSilentLoss(t *testing.T) {
	u := h.NewUser(t)
	const group = "loss.example.com"
	u.Install(h.CRD(group, "{strategy: None}"))
	const both = `[{"op":"add","path":"/metadata/labels","value":{"a":"b"}},{"op":"add","path":"/metadata/annotations","value":{"note":"b"}}]`
	u.Write("hooks.yaml", h.Configuration("Mutating", "m", h.Hook("first", h.Rules("*", "configmaps,things", "CREATE,UPDATE")), h.Hook("second")))
	up := u.Up("-f", "hooks.yaml", "--to", u.Webhook(func(e h.Exchange) {
		switch {
		case e.Path == "/second" && e.Name == "replaced":
			e.Patch(`[{"op":"add","path":"/metadata/annotations","value":{"other":"c"}}]`)
		case e.Path == "/second" || e.Operation == "UPDATE" && e.Name == "edited":
			e.Allow()
		case e.Name == "pruned":
			e.Patch(`[{"op":"add","path":"/spec/extra","value":"x"}]`)
		case e.Name == "status":
			e.Patch(`[{"op":"add","path":"/status","value":{"a":"x"}}]`)
		default:
			e.Patch(both)
		}
	}))
	stored := func(name string) *records.Call {
		return up.Call("that is read back", func(c *records.Call) bool {
			return c.Name == name && c.Path == "/first" && c.Stored != records.NotChecked && c.Stored != ""
		})
	}
	for object, want := range map[string][]string{
		h.ConfigMap("replaced"):        {"metadata.annotations.note", "a later webhook", "second.example.com"},
		h.Thing(group, "v1", "pruned"): {"spec.extra", "schema pruning"},
		h.Thing(group, "v1", "status"): {"status", "subresource"},
	} {
		created := u.Create(object)
		u.Must(created.Err)
		u.Contains(fmt.Sprint(stored(jsondoc.Get[string](created.Object, "metadata", "name")).Findings), append(want, "patch-discarded-by-server")...)
	}
	// An edit right after the write is no loss, and a write that was refused is not judged.
	u.Must(u.Create(h.ConfigMap("edited")).Err)
	u.Must(u.Patch(u.In("configmaps/edited"), `{"metadata":{"annotations":null}}`).Err)
	u.Contains(stored("edited").Stored, "has the patch")
	u.Contains(u.Create("{apiVersion: v1, kind: ConfigMap, metadata: {name: invalid}, data: {'no spaces': a}}").String(), "is invalid")
	u.Contains(stored("invalid").Stored, "not checked")
	u.Contains(u.Run(0, "logs", "--finding", "patch-discarded-by-server", "--kind", "thing").Stdout, "pruned", "schema pruning")
}

func TestCorrectWebhooksRaiseNothing(t *testing.T) {
	quiet := func(t *testing.T, up *h.Up, least int) {
		t.Helper()
		time.Sleep(time.Second) // for the follow-ups
		up.Stop()
		for _, call := range up.Calls() {
			for _, finding := range call.Findings {
				if finding.Severity != f.Advice {
					t.Errorf("%s %s: %v", call.Operation, call.Object(), finding)
				}
			}
		}
		if len(up.Calls()) < least {
			t.Errorf("only %d calls", len(up.Calls()))
		}
	}
	t.Run("python", func(t *testing.T) {
		u := h.NewUser(t)
		u.Example("python")
		rules := h.Rules("", "pods,pods/status,pods/exec,pods/eviction", "*")
		u.Write("hooks.yaml", h.Configuration("Mutating", "m", h.Hook("mutate", rules))+h.Configuration("Validating", "v", h.Hook("validate", rules)))
		up := u.Up("-f", "hooks.yaml", "--to", u.FreePort())
		for _, answer := range []h.Answer{
			u.Create(h.Pod("a", "")), u.Try(h.Pod("b", "")), u.Create(strings.Replace(h.Pod("c-", ""), "name: c-", "generateName: c-", 1)),
			u.Patch(u.In("pods/a"), `{"metadata":{"labels":null}}`), u.Patch(u.In("pods/a/status"), `{"status":{"message":"hello"}}`),
		} {
			u.Must(answer.Err)
		}
		h.Do(u.Admin.Request(http.MethodPost, u.In("pods/a/exec")).Param("command", "ls").Param("stdout", "true"))
		up.Call("to connect", func(c *records.Call) bool { return c.Operation == "CONNECT" })
		u.Contains(u.Create(h.Pod("root", "securityContext: {runAsUser: 0}")).String(), "may not run as root")
		u.Must(u.Delete(u.In("pods/a")).Err)
		quiet(t, up, 16)
	})
	t.Run("controller-runtime", func(t *testing.T) {
		u := h.NewUser(t)
		u.Example("controller-runtime")
		t.Cleanup(func() { u.RemoveCRD("widgets.example.com") })
		up := u.Up("--to", u.FreePort())
		widget, path := u.Read("widget.yaml"), "/apis/example.com/v1/namespaces/"+u.Namespace+"/widgets/small"
		for _, answer := range []h.Answer{
			u.Try(widget), u.Create(widget), u.Create(strings.Replace(widget, "name: small", "generateName: a-", 1)), u.Patch(path, `{"spec":{"colour":null}}`), u.Delete(path),
		} {
			u.Must(answer.Err)
		}
		u.Contains(u.Create(strings.Replace(widget, "2", "20", 1)).String(), "at most 10")
		u.Contains(u.Run(0, "check", "-f", "widget.yaml", "--to", runTarget(u)).Stderr, "0 failures")
		quiet(t, up, 12)
	})
}

// runTarget is the address of the latest run's webhook.
func runTarget(u *h.User) string {
	u.Helper()
	return h.Lines[records.Run](u, u.Shell(`cat "$WHDEV_STATE_DIR"/runs/*/run.json`))[0].To
}
