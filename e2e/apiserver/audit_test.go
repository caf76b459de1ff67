package apiserver

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/audit"
	"github.com/whdev/whdev/internal/webhook"
)

// runAudit returns the call events and the summary.
func runAudit(u *h.User, status int, args ...string) ([]records.Call, audit.Summary) {
	u.Helper()
	output := strings.TrimSpace(u.Run(status, append([]string{"audit", "-o", "json"}, args...)...).Stdout)
	lastLine := strings.LastIndex(output, "\n") + 1
	summary := h.Lines[audit.Summary](u, output[lastLine:])
	if len(summary) != 1 || summary[0].Event != "summary" || summary[0].Passed != (status == 0) {
		u.Fatalf("the last event is no fitting summary: %s", output)
	}
	return h.Lines[records.Call](u, output[:lastLine]), summary[0]
}

func counts(s audit.Summary) string {
	return fmt.Sprintf("%d denied, %d failed, %d changed, %d unchanged, %d unmatched",
		s.Denied, s.Failed, s.Changed, s.Unchanged, s.Unmatched)
}

// witness keeps what a webhook was sent.
type witness struct {
	mu    sync.Mutex
	calls []h.Exchange
}

func (w *witness) serve(u *h.User, answer func(h.Exchange)) string {
	return u.Webhook(func(e h.Exchange) {
		w.mu.Lock()
		w.calls = append(w.calls, e)
		w.mu.Unlock()
		answer(e)
	})
}

// take returns the calls for the objects of one name, and forgets them.
func (w *witness) take(name string) (order string, reviews []*webhook.Review) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var steps []string
	w.calls = slices.DeleteFunc(w.calls, func(e h.Exchange) bool {
		if e.Name == name {
			steps = append(steps, e.Operation+e.Path)
			reviews = append(reviews, e.Review)
		}
		return e.Name == name
	})
	return strings.Join(steps, " "), reviews
}

func TestAuditCatchesSeededBugs(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("python")
	for i := range 12 {
		pod := h.Pod(fmt.Sprint("web-", i), fmt.Sprintf("securityContext: {runAsUser: %d}", 500+100*i))
		u.Must(u.Create(h.WithMetadata(pod, "labels: {team: unknown}")).Err)
	}
	u.Must(u.Create(h.WithMetadata(h.Pod("bare", ""), "labels: {team: blue}")).Err)
	before := u.Get(u.In("pods")).Items()
	to := []string{"--to", u.FreePort()}
	seed := func(old, bug string, status int) (string, audit.Summary) {
		u.Edit("app.py", old, bug)
		defer u.Edit("app.py", bug, old)
		_, summary := runAudit(u, status, to...)
		return u.Run(status, append([]string{"audit"}, to...)...).All(), summary
	}

	said := u.Run(0, append([]string{"audit"}, to...)...).All()
	u.Contains(said, "Starting the command of whdev.yaml", "claim to be from", "0 changed, 13 unchanged")

	said, summary := seed(`.get("runAsUser") == 0`, `.get("runAsUser", 1000) < 1000`, 1)
	u.Equal(counts(summary), "5 denied, 0 failed, 0 changed, 8 unchanged, 0 unmatched")
	u.Contains(said, "5 objects", "pods may not run as root", "/web-0, ", "and 2 more")

	said, summary = seed(`"team" not in labels`, `labels["team"] != "red"`, 0)
	u.Equal(counts(summary), "0 denied, 0 failed, 1 changed, 12 unchanged, 0 unmatched")
	u.Contains(said, "-     team: blue", "+     team: unknown")

	line := u.LineOf("app.py", "runAsUser")
	said, summary = seed(`.get("runAsUser") == 0`, `["runAsUser"] == 0`, 1)
	u.Equal(counts(summary), "0 denied, 1 failed, 0 changed, 12 unchanged, 0 unmatched")
	u.Contains(said, "KeyError", line, "/bare")

	// A process that dies takes other calls with it, and their objects are not to blame.
	said, summary = seed(`.get("runAsUser") == 0`, `.get("runAsUser") in (600, 900) and os._exit(3)`, 1)
	u.Equal(counts(summary), "0 denied, 2 failed, 0 changed, 11 unchanged, 0 unmatched")
	u.Contains(said, "process-died", "/web-1, ", "/web-4")

	u.Equal(string(jsondoc.Encode(u.Get(u.In("pods")).Items())), string(jsondoc.Encode(before)))
	u.Must(u.Leftovers())
}

func TestAuditKeepsTheAPIServersOrder(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Must(u.Create(h.Pod("web", "nodeName: chosen")).Err)
	both, create := h.Rules("", "pods", "CREATE,UPDATE"), h.Rules("", "pods", "CREATE")
	u.Write("hooks.yaml", h.Configuration("Validating", "a", h.Hook("check", both), h.Hook("new", create))+
		h.Configuration("Mutating", "z", h.Hook("last", both, "objectSelector: {matchLabels: {first: x}}"))+
		h.Configuration("Mutating", "b", h.Hook("first", both, "reinvocationPolicy: IfNeeded")))
	var seen witness
	to := seen.serve(u, func(e h.Exchange) {
		if e.Path == "/first" || e.Path == "/last" {
			e.SetLabel(e.Path[1:], "x")
			return
		}
		e.Allow()
	})

	calls, summary := runAudit(u, 0, "-f", "hooks.yaml", "--to", to, "--claim-user", "system:serviceaccount:ci:bot")
	order, reviews := seen.take("web")
	u.Equal(order, "UPDATE/first UPDATE/last UPDATE/first UPDATE/check "+
		"CREATE/first CREATE/last CREATE/first CREATE/new")
	u.Equal(fmt.Sprint(len(calls), " ", summary.Changed, " ", summary.User), "2 1 system:serviceaccount:ci:bot")
	update, created := reviews[3], reviews[7]
	u.Contains(string(update.Object), `"first":"x"`, `"last":"x"`, `"kind":"Pod"`, `"uid"`, `"status"`)
	u.Lacks(string(update.OldObject), `"first"`)
	u.Contains(string(update.Raw), `"dryRun":true`, "UpdateOptions", `"system:serviceaccounts:ci"`)
	u.Contains(string(created.Object), `"last":"x"`, `"nodeName":"chosen"`)
	u.Lacks(string(created.Object), "uid", "resourceVersion", "status", "creationTimestamp", "managedFields")
	u.Equal(string(created.OldObject), "null")
}

func TestAuditHonoursSelectorsAndConditions(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	other := u.Colleague()
	u.Must(u.Patch("/api/v1/namespaces/"+u.Namespace, `{"metadata":{"labels":{"audited":"`+u.Namespace+`"}}}`).Err)
	u.Must(other.Create(h.WithMetadata(h.Pod("elsewhere", ""), "labels: {a: b}")).Err)
	u.Must(u.Create(h.Pod("unlabelled", "")).Err)
	for name, spec := range map[string]string{"sent": "hostname: a", "false": "hostname: b", "error": ""} {
		u.Must(u.Create(h.WithMetadata(h.Pod(name+"-pod", spec), "labels: {a: b}")).Err)
	}
	selector := "namespaceSelector: {matchLabels: {audited: " + u.Namespace + "}}"
	u.Write("hooks.yaml", h.Configuration("Validating", "a",
		h.Hook("pods", h.Rules("", "pods", "UPDATE"), selector, "objectSelector: {matchLabels: {a: b}}",
			"failurePolicy: Ignore", `matchConditions: [{name: a, expression: "object.spec.hostname == 'a'"}]`),
		h.Hook("spaces", h.Rules("", "namespaces,nodes,pods/status", "*"), selector, "sideEffects: NoneOnDryRun"),
		h.Hook("gone", h.Rules("", "pods", "DELETE"))))
	to := u.Webhook(func(e h.Exchange) { e.Deny(e.Name + " in " + e.Namespace + " is refused") })

	for _, scope := range []string{"-A", "-n=" + u.Namespace + "," + other.Namespace} {
		calls, summary := runAudit(u, 1, "-f", "hooks.yaml", "--to", to, scope)
		var got []string
		for _, call := range calls {
			got = append(got, call.Name+" "+string(call.Verdict))
		}
		want := []string{"error-pod failed", "sent-pod denied", u.Namespace + " denied"}
		u.Equal(fmt.Sprint(slices.Sorted(slices.Values(got))), fmt.Sprint(slices.Sorted(slices.Values(want))))
		u.Contains(fmt.Sprint(summary.Groups[0].Findings), "no such key: hostname")
		notes := fmt.Sprint(summary.Notes)
		u.Contains(notes, "DELETE of pods", "pods/status", "NoneOnDryRun")
		u.Equal(fmt.Sprint(strings.Contains(notes, "in no namespace: nodes")), fmt.Sprint(scope != "-A"))
	}
}

func TestAuditSendsEachObjectOnceInItsWebhooksVersion(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "audit.example.com"
	u.Install(h.CRD(group, "{strategy: None}"))
	u.Must(u.Create(h.Thing(group, "v1", "thing")).Err)
	at := func(version string) string {
		return strings.Replace(h.Rules(group, "*", "UPDATE"), `apiVersions: ["*"]`, "apiVersions: ["+version+"]", 1)
	}
	u.Write("hooks.yaml", h.Configuration("Mutating", "a", h.Hook("old", at("v1")), h.Hook("noop", at("v1, v2")))+
		h.Configuration("Validating", "a", h.Hook("new", at("v2")), h.Hook("any", at(`"*"`))))
	var seen witness
	to := seen.serve(u, func(e h.Exchange) {
		switch e.Path {
		case "/old":
			e.SetLabel("by", "old")
		case "/noop":
			e.Patch(h.Both(h.Replace("/spec/a", `"one"`), h.Add("/status", "{}")))
		default:
			e.Allow()
		}
	})
	calls, summary := runAudit(u, 0, "-f", "hooks.yaml", "--to", to)
	order, reviews := seen.take("thing")
	u.Equal(order, "UPDATE/old UPDATE/noop UPDATE/new UPDATE/any")
	u.Equal(fmt.Sprint(summary.Objects, len(calls)), "1 1")
	u.Contains(string(reviews[0].Object), group+"/v1")
	u.Contains(string(reviews[2].Object), group+"/v2", `"by":"old"`)
	u.Contains(string(reviews[2].OldObject), group+"/v2")

	// The local webhook converts if the input says so, also to a version that the cluster has yet to get.
	u.Write("hooks.yaml", strings.ReplaceAll(h.CRD(group, h.ScaffoldConversion), "name: v2", "name: v3")+
		h.Configuration("Mutating", "a", h.Hook("old", at("v1")))+
		h.Configuration("Validating", "a", h.Hook("new", at("v3"))))
	var isBroken atomic.Bool
	to = seen.serve(u, func(e h.Exchange) {
		switch {
		case e.Path == "/old":
			e.Patch(h.Replace("/spec/b", `"patched"`))
		case e.Path == "/new":
			e.Allow()
		case isBroken.Load():
			e.Say("no conversion")
		default:
			e.Convert(func(o jsondoc.Object) { jsondoc.Get[jsondoc.Object](o, "spec")["a"] = "local" })
		}
	})
	runAudit(u, 0, "-f", "hooks.yaml", "--to", to)
	_, reviews = seen.take("thing")
	u.Contains(string(reviews[1].Object), group+"/v3", "local", `"b":"patched"`)
	u.Contains(string(reviews[1].OldObject), group+"/v3", "local", `"b":"two"`)
	isBroken.Store(true)
	_, summary = runAudit(u, 1, "-f", "hooks.yaml", "--to", to)
	u.Equal(fmt.Sprint(summary.Failed, " ", summary.Groups[0].Operation), "1 CONVERT")
}
