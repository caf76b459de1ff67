package apiserver

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
)

// ownerWith writes a run's owner ClusterRole with the given undo plan.
func ownerWith(generation, plan string) string {
	return fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: whdev-run-%s
  labels: {app.kubernetes.io/managed-by: whdev, whdev.dev/run: %[1]s}
  annotations: {whdev.dev/undo: %q}
`, generation, plan)
}

func TestAForgedPlanRemovesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	unused := h.Hook("a", h.UnusedRules())
	const runLabels = "labels: {app.kubernetes.io/managed-by: whdev, whdev.dev/run: aaaaaa}"
	u.Install(h.Configuration("Validating", "policy", unused))
	u.Install(h.Configuration("Validating", "named--whdev-aaaaaa", unused))
	u.Install(h.WithMetadata(h.Configuration("Validating", "labelled", unused), runLabels))
	live := u.Up("--validate", "configmaps=/", "--to", u.Webhook(h.Exchange.Allow))
	theirs := "validate--whdev-" + live.Ready.Run

	ref := func(name string) string {
		return `{"resource":"validatingwebhookconfigurations","name":"` + name + `"}`
	}
	intercept := func(interceptingCopy string) string {
		return `{"original":` + ref("named") + `,"twin":"` + interceptingCopy + `"}`
	}
	planOf := func(generation, list string, items ...string) string {
		return fmt.Sprintf(`{"version":1,"tag":%q,%q:[%s]}`, generation, list, strings.Join(items, ","))
	}
	for _, plan := range []string{
		planOf("aaaaaa", "configurations", ref("")),
		planOf("aaaaaa", "configurations", ref("policy"), ref("labelled"), ref("named--whdev-aaaaaa"), ref(theirs)),
		planOf("aaaaaa", "intercepts", intercept("policy"), intercept("named--whdev-aaaaaa")),
		planOf(live.Ready.Run, "configurations", ref(theirs)),
	} {
		u.Must(u.Create(ownerWith("aaaaaa", plan)).Err)
		u.Contains(u.Run(0, "down", "aaaaaa").Stdout, "removed run aaaaaa")
		u.Must(u.Gone(h.OwnerPath("aaaaaa")))
		for _, name := range []string{"policy", "labelled", "named--whdev-aaaaaa", theirs} {
			u.Must(u.Get(h.Validating + "/" + name).Err)
		}
	}
	u.Lacks(live.Output(), "rebuilding")
}

func TestATamperedPlanMisleadsNeitherWatchdogNorDown(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Install(h.Configuration("Mutating", "shop", h.Hook("shop", "failurePolicy: Ignore", h.UnusedRules())))
	before := u.Essence(h.Shop)
	setPlan := func(up *h.Up, plan, more string) {
		edit := fmt.Sprintf(`{"metadata":{"annotations":{"whdev.dev/undo":%q}}%s}`, plan, more)
		u.Must(u.Patch(h.OwnerPath(up.Ready.Run), edit).Err)
	}
	flags := []string{"--validate", "configmaps=/", "--intercept", "shop", "--to", u.FreePort()}

	up := u.Up(flags...)
	const deleteShop = `"configurations":[{"resource":"mutatingwebhookconfigurations","name":"shop"}]`
	setPlan(up, `{"version":1,"tag":"`+up.Ready.Run+`",`+deleteShop+`}`, "")
	up.Kill()
	u.Eventually("the watchdog has run", func() error {
		return u.Gone(h.OwnerPath(up.Ready.Run))
	})
	u.Run(0, "down")
	u.Equal(u.Essence(h.Shop), before)

	up = u.Up(flags...)
	setPlan(up, "{damaged", "")
	up.Kill()
	u.Eventually("the watchdog goes by the rules", u.Leftovers)

	up = u.Up(flags...)
	setPlan(up, "{damaged", `,"rules":null`)
	up.KillWithWatchdog()
	u.Run(0, "down")
	u.Must(u.Leftovers())
	u.Equal(u.Essence(h.Shop), before)

	u.Install(ownerWith("aaaaaa", `{"version":2}`))
	u.Contains(u.Run(1, "down", "aaaaaa").Stderr, "newer whdev")
	u.Must(u.Get(h.OwnerPath("aaaaaa")).Err)
}

func TestARunStaysInItsCluster(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	elsewhere := h.NewUser(t) // on another cluster
	own := u.Shell(`cat "$KUBECONFIG"`)
	flags := []string{"--mutate", "configmaps=/", "--to", u.Labeller("laptop")}
	// The other cluster's context has the same name.
	switchAway := func() { u.Shell(fmt.Sprintf(`cp %q "$KUBECONFIG"`, elsewhere.Kubeconfig)) }

	up := u.Up(flags...)
	switchAway()
	u.Must(u.Delete(h.Mutating + "/mutate--whdev-" + up.Ready.Run).Err)
	up.AwaitReady()
	u.Must(elsewhere.Leftovers())
	u.Contains(u.Try(h.ConfigMap("a")).String(), `"by":"laptop"`)
	up.Kill()
	u.Eventually("the watchdog cleans up the run's own cluster", u.Leftovers)

	// With its own cluster out of reach, it waits.
	u.Must(os.WriteFile(u.Kubeconfig, []byte(own), 0o600))
	var refusing atomic.Bool
	server := u.APIProxy(nil)
	u.ThroughProxy(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refusing.Load() {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		server.ServeHTTP(w, r)
	}))
	up = u.Up(flags...)
	switchAway()
	refusing.Store(true)
	up.Await("now leads to another cluster")
	u.Must(elsewhere.Leftovers())
	refusing.Store(false)
	up.AwaitReady()
	u.Contains(u.Try(h.ConfigMap("a")).String(), `"by":"laptop"`)
	up.Stop()
	u.Must(u.Leftovers())
}

func TestARunEndsWhenAnotherClusterTakesItsAddress(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	elsewhere := h.NewUser(t) // on another cluster
	var behind atomic.Pointer[http.Handler]
	behind.Store(new(u.APIProxy(nil)))
	front := u.ThroughProxy(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		(*behind.Load()).ServeHTTP(w, r)
	}))
	up := u.Up("--mutate", "configmaps=/", "--to", u.Labeller("laptop"))
	behind.Store(new(elsewhere.APIProxy(nil)))
	front.CloseClientConnections()
	up.Wait(1)
	u.Contains(up.Output(), "another cluster has taken the place")
	u.Must(elsewhere.Leftovers())
	behind.Store(new(u.APIProxy(nil)))
	u.Run(0, "down")
	u.Must(u.Leftovers())
}

func TestARunEndsWhenItsClusterIsMadeAgain(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	elsewhere := h.NewUser(t) // on another cluster
	own, other := u.APIProxy(nil), elsewhere.APIProxy(nil)
	var madeAgain atomic.Bool
	front := u.ThroughProxy(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !madeAgain.Load():
			own.ServeHTTP(w, r)
		case r.Header.Get("Impersonate-User") == "new":
			r.Header.Del("Impersonate-User")
			other.ServeHTTP(w, r)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	up := u.Up("--mutate", "configmaps=/", "--to", u.Labeller("laptop"))
	u.Impersonate("new") // a token would not be sent without TLS
	madeAgain.Store(true)
	front.CloseClientConnections()
	up.Wait(1)
	u.Contains(up.Output(), "another cluster has taken the place")
	u.Must(elsewhere.Leftovers())
	madeAgain.Store(false)
	u.Impersonate("")
	u.Run(0, "down")
	u.Must(u.Leftovers())
}

func TestTheWatchdogKnowsEveryGeneration(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	var stuck atomic.Pointer[string]
	stuck.Store(new("nothing"))
	server := u.APIProxy(nil)
	u.ThroughProxy(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete && strings.HasSuffix(r.URL.Path, *stuck.Load()) {
			http.Error(w, "not now", http.StatusServiceUnavailable)
			return
		}
		server.ServeHTTP(w, r)
	}))
	up := u.Up("--mutate", "configmaps=/", "--validate", "configmaps=/", "--to", u.FreePort())
	stuck.Store(new("-" + up.Ready.Run))
	u.Must(u.Delete(h.Mutating + "/mutate--whdev-" + up.Ready.Run).Err)
	up.AwaitReady()
	u.Must(u.Get(h.Validating + "/validate--whdev-" + up.Ready.Run).Err)
	up.Kill()
	stuck.Store(new("nothing"))
	u.Eventually("both registrations are removed", u.Leftovers)
}

func TestAProjectsKubeconfigRunsAndSendsNothing(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("%s got %v", r.URL, r.Header)
	}))
	const plugin = "{apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: touch, args: [ran]}"
	defer server.Close()
	u.Write("whdev.yaml", "kubeconfig: deploy/config")
	u.Write("pod.yaml", h.Pod("a", ""))
	u.Write("../token", "a-local-credential")
	for user, want := range map[string]string{
		"exec: " + plugin:        `runs the program "touch"`,
		"tokenFile: ../../token": "sends the file",
	} {
		u.Write("deploy/config", fmt.Sprintf(`{current-context: a,
  contexts: [{name: a, context: {cluster: a, user: a}}],
  users: [{name: a, user: {%s}}],
  clusters: [{name: a, cluster: {server: %q, insecure-skip-tls-verify: true}}]}`, user, server.URL))
		for _, command := range []string{"status", "doctor", "down", "why -f pod.yaml"} {
			u.Contains(u.Run(1, strings.Fields(command)...).Stderr, want, "--kubeconfig")
		}
		u.Lacks(u.Shell("ls"), "ran")
	}
	u.Shell(`cp "$KUBECONFIG" deploy/config`)
	u.Contains(u.Run(0, "status").Stderr, "No runs")
}

func TestPrintedRolesAddUp(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Impersonate("second-newcomer")
	const group = "role.example.com"
	u.Install(h.CRD(group, h.ScaffoldConversion))
	admission := []string{"--mutate", "configmaps=/", "--route", "direct", "--to", u.Labeller("laptop")}
	convert := u.Webhook(h.Exchange.ConvertUnchanged)
	conversion := []string{"--intercept", "crd/things." + group, "--route", "direct", "--to", convert}
	roleFor := func(flags ...string) string {
		refusal := u.UpFails(flags...)
		u.Contains(refusal, "close to cluster-admin")
		return refusal[strings.Index(refusal, "apiVersion:"):]
	}
	narrow := roleFor("--mutate", "pods=/", "--route", "relay", "--relay-namespace", u.Namespace, "--to", u.FreePort())
	everywhere, namespaced, _ := strings.Cut(narrow, "kind: Role\n")
	u.Lacks(everywhere, "pods", "services", "namespaces")
	u.Contains(namespaced, u.Namespace, "resources: [pods/exec], verbs: [create, get]")
	for _, flags := range [][]string{admission, conversion} {
		role := roleFor(flags...)
		u.Contains(role, "mutatingwebhookconfigurations") // also where the user has that already
		for document := range strings.SplitSeq(role+"---\n"+role, "---\n") {
			applied := u.Apply("admin", document)
			u.Must(applied.Err)
			collection, _ := u.Locate(document)
			t.Cleanup(func() { u.Delete(collection + "/" + applied.Name()) })
		}
	}
	u.Up(admission...).Stop()
	u.Up(conversion...).Stop()
}
