package apiserver

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
)

func TestAnAuditOfNothingIsNoPlainPass(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	to := u.Webhook(h.Exchange.Allow)
	try := func(status int, flags string) string {
		return u.Run(status, strings.Fields("audit --to "+to+" "+flags)...).All()
	}
	u.Write("delete.yaml", h.Configuration("Validating", "a", h.Hook("a", h.Rules("", "pods", "DELETE"))))
	u.Write("crd.yaml", h.CRD("nothing.example.com", h.ScaffoldConversion))
	u.Write("pod.yaml", h.Pod("a", ""))
	u.Contains(try(1, "-f delete.yaml"), "nothing to audit", "DELETE of pods")
	u.Contains(try(1, "-f crd.yaml"), "no admission webhook")
	u.Contains(try(1, "-f pod.yaml"), "no webhook configuration")
	u.Contains(try(1, "--validate tokenreviews=/v"), "nothing to audit")
	u.Contains(try(1, "--validate pods=/v -n no-such"), "has no namespace no-such")
	u.Contains(try(1, "--validate pods=/v"), "Nothing was audited", "pass -A")
	u.Contains(try(0, "--validate pods=/v -n "+u.Namespace), "Nothing was audited")
	u.Contains(try(1, "--validate pods=/v --to "+u.FreePort()), "nothing is listening")
	u.Contains(try(1, "--validate pods=/v --skip pod"), "--skip pod")

	u.Must(u.Create(h.Pod("web", "")).Err)
	const unserved = "--validate pods=/v --validate widgets.example.com=/v"
	u.Contains(try(1, unserved), "error: widgets in group example.com", "1 unchanged", "does not pass")
	u.Contains(try(0, unserved+" --skip widgets.example.com"), "--skip leaves out")

	const services = "/apis/apiregistration.k8s.io/v1/apiservices"
	_, down := u.Locate(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService,
  metadata: {name: v1.down.example.com}, spec: {group: down.example.com, version: v1,
    groupPriorityMinimum: 1, versionPriority: 1, service: {name: none, namespace: none}}}`)
	u.Must(h.Do(u.Admin.Request(http.MethodPost, services).Body(down)).Err)
	u.Cleanup(func() { u.Delete(services + "/v1.down.example.com") })
	u.Eventually("the group is in discovery", func() error { return u.Get("/apis/down.example.com").Err })
	u.Eventually("the group is reported", func() error {
		return h.Has(try(1, "--validate pods=/v --validate *.down.example.com=/v"), "kubectl get apiservices")
	})

	u.Write("whdev.yaml", "{sandbox: true, validate: pods=/v, command: does-not-exist}")
	u.Contains(try(0, ""), "starts empty, so audit reads context", "1 unchanged")
}

func TestAuditOnlyReadsAndHidesSecrets(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const password = "swordfish-and-chips"
	u.Must(u.Create("{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {key: " + password + "}}").Err)
	reader := "reader-" + u.Namespace
	u.Install(h.Permit(reader, `apiGroups: [""], resources: [secrets], verbs: [get, list]`))
	u.Impersonate(reader)
	to := u.Webhook(func(e h.Exchange) {
		if e.Path == "/mutate" {
			e.Patch(`[{"op":"copy","from":"/data/key","path":"/data/copy"}]`)
			return
		}
		e.Deny("not " + password + " nor " + string(e.Object))
	})
	flags := []string{"audit", "--to", to, "--mutate", "secrets=/mutate", "--validate", "secrets=/validate"}
	u.Eventually("the role is in force", func() error { return h.Has(u.Run(1, flags...).All(), "1 denied") })
	for _, form := range []string{"-v", "-ojson"} {
		said := u.Run(1, append(flags, form)...).All()
		u.Contains(said, reader, "[redacted")
		u.Lacks(said, password, "c3dvcmRmaXNo")
	}

	_, summary := runAudit(u, 1, "--to", to, "--mutate", "secrets=/mutate", "--mutate", "pods=/mutate")
	u.Equal(counts(summary), "0 denied, 0 failed, 1 changed, 0 unchanged, 0 unmatched")
	u.Contains(fmt.Sprint(summary.Gaps), "pods is forbidden")
}

func TestAuditsCommandHasItsPodAndCannotWrite(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Need("curl")
	port := u.FreePort()
	o := newOperator(u, port)
	u.Install(o.settings + o.account + o.deployment + o.service)
	u.Write("hooks.yaml", o.hooks)
	u.Write("whdev.yaml", "{writes: allow, workload: true, env: [LEVEL=debug], build: echo built >built}")
	script := `echo "$MODE $LEVEL $POD_NAMESPACE $(cat built)" >>got; cp "$KUBECONFIG" given
server=$(sed -n 's/.*server: //p' given); token=$(sed -n 's/.*token: //p' given)
curl -sk -H "Authorization: Bearer $token" -H 'Content-Type: application/json' -w '%{http_code}' -o /dev/null \
  -d '{"metadata":{"name":"written"}}' "$server/api/v1/namespaces/$POD_NAMESPACE/configmaps" >>got`
	const form = "{apiVersion: v1, kind: ConfigMap, metadata: {name: inside, labels: {a: b}}, data: {script: %s}}"
	object := fmt.Sprintf(form, jsondoc.Encode(script))
	u.Must(u.Create(object).Err)
	u.Write("inside.yaml", object)
	u.Edit("hooks.yaml", "{namespaceSelector", "{objectSelector: {matchLabels: {a: b}}, namespaceSelector")

	for _, args := range []string{"audit -f hooks.yaml", "replay -f inside.yaml --webhooks hooks.yaml"} {
		u.Write("got", "")
		said := u.Run(0, append(strings.Fields(args), u.InsideCommand()...)...).All()
		u.Contains(said, "/manager, as installed", "its writes there become dry runs")
		u.Lacks(said, podsPassword)
		u.Equal(u.Read("got"), "fast debug "+u.Namespace+" built\n201")
		u.Must(u.Gone(u.In("configmaps/written")))
	}
	said := u.Run(1, "audit", "-f", "hooks.yaml", "--", "python3", "inside.py", "--kubeconfig="+u.Kubeconfig).Stderr
	u.Contains(said, "its writes would be no dry runs")
}

func TestAuditPagesPastAnExpiredToken(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const objects = 120
	for i := range objects {
		u.Must(u.Create(h.Pod(fmt.Sprint("p", i), "")).Err)
	}
	var hasExpired, offersToken atomic.Bool
	var writes atomic.Int32
	server := u.APIProxy(nil)
	u.ThroughProxy(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && !strings.HasSuffix(r.URL.Path, "/selfsubjectreviews") {
			writes.Add(1)
		}
		token := r.URL.Query().Get("continue")
		if token == "" || hasExpired.Swap(true) {
			server.ServeHTTP(w, r)
			return
		}
		if !offersToken.Load() {
			token = ""
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusGone)
		expired := apierrors.NewResourceExpired("too old").ErrStatus
		expired.APIVersion, expired.Kind, expired.Continue = "v1", "Status", token
		_ = json.NewEncoder(w).Encode(expired)
	}))
	flags := []string{"--validate", "pods=/v", "--to", u.Webhook(h.Exchange.Allow)}

	_, summary := runAudit(u, 1, flags...)
	u.Contains(fmt.Sprint(summary.Gaps), "too old")
	hasExpired.Store(false)
	offersToken.Store(true)
	_, summary = runAudit(u, 0, flags...)
	u.Equal(fmt.Sprint(summary.Unchanged, writes.Load()), fmt.Sprint(objects, 0))
	u.Contains(fmt.Sprint(summary.Notes), "outlasted its snapshot")
}

func TestAnInterruptedAuditIsNoPass(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Must(u.Create(h.Pod("web", "")).Err)
	var wasCalled atomic.Bool
	release := make(chan struct{})
	defer close(release)
	to := u.Webhook(func(h.Exchange) {
		wasCalled.Store(true)
		<-release
	})
	running := u.Start("audit", "--validate", "pods=/v", "--to", to)
	u.Eventually("a call", func() error { return h.Expect(wasCalled.Load(), "none yet") })
	u.Must(running.Process.Signal(os.Interrupt))
	running.Wait(1)
	u.Contains(running.Output(), "it was interrupted", "does not pass")
}

func TestAuditGivesUpOnAWebhookThatHangs(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	for i := range 30 {
		u.Must(u.Create(h.Pod(fmt.Sprint("p", i), "")).Err)
	}
	release := make(chan struct{})
	defer close(release)
	to := u.Webhook(func(h.Exchange) { <-release })
	slow := h.Hook("slow", h.Rules("", "pods", "UPDATE"), "timeoutSeconds: 1")
	u.Write("hooks.yaml", h.Configuration("Validating", "a", slow))
	_, summary := runAudit(u, 1, "-f", "hooks.yaml", "--to", to)
	u.Contains(summary.Stopped, "5 calls in a row")
	u.Contains(fmt.Sprint(summary.Groups), "slow-handler")
}

func TestAuditNamesTheObjectAfterWhichTheWebhookIsGone(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	for _, name := range []string{"harmless", "lethal", "unreached"} {
		u.Must(u.Create(h.Pod(name, "")).Err)
	}
	var server *httptest.Server
	server = httptest.NewUnstartedServer(h.Handler(func(e h.Exchange) {
		if e.Name == "lethal" {
			_ = server.Listener.Close() // Close does so again
			panic(http.ErrAbortHandler)
		}
		e.Allow()
	}))
	server.StartTLS()
	defer server.Close()

	to := server.Listener.Addr().String()
	_, summary := runAudit(u, 1, "--validate", "pods=/v", "--to", to, "--concurrency", "1")
	u.Contains(summary.Stopped, "no longer listens", "last calls were for Pod "+u.Namespace+"/lethal;")
}

func TestAFailureThatDoesNotRepeatFailsTheAudit(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Must(u.Create(h.Pod("web", "")).Err)
	var hasFailed atomic.Bool
	to := u.Webhook(func(e h.Exchange) {
		if !hasFailed.Swap(true) {
			panic(http.ErrAbortHandler)
		}
		e.Allow()
	})
	_, summary := runAudit(u, 1, "--validate", "pods=/v", "--to", to)
	u.Contains(fmt.Sprint(summary.Gaps), "1 call got no answer at first")

	u.Example("python")
	u.Edit("app.py", `.get("runAsUser") == 0`, `.get(os.path.exists("once") or os.mkdir("once").nothing)`)
	u.Contains(u.Run(1, "audit", "--to", u.FreePort()).Stdout, "1 failed", "AttributeError")
}

func TestAuditTakesTheInstalledRulesThatTheProjectIntercepts(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Must(u.Create(h.Pod("web", "")).Err)
	name := "audited-" + u.Namespace
	onlyHere := "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: " + u.Namespace + "}}"
	onCreate := `matchConditions: [{name: a, expression: "request.operation == 'CREATE'"}]`
	hook := h.Hook("a", h.Rules("", "pods", "CREATE,UPDATE"), onlyHere, onCreate)
	u.Install(h.Configuration("Validating", name, hook))
	u.Write("whdev.yaml", "intercept: ["+name+"]")
	to := u.Webhook(func(e h.Exchange) { e.Deny("no pods") })

	u.Contains(u.Run(1, "audit", "--to", to).All(), "as installed", "Nothing was sent", "--create", "pass -A")
	u.Contains(u.Run(1, "audit", "--to", to, "--create").Stdout, "1 denied")
	u.Contains(u.Run(2, "audit", "--to", to, "-n", "").Stderr, "-n needs")
}
