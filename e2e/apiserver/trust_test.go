package apiserver

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube/names"
)

func ownerWith(generation, plan string) string {
	return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: whdev-run-%s,
  labels: {app.kubernetes.io/managed-by: whdev, whdev.dev/run: %[1]s}, annotations: {whdev.dev/undo: %q}}}`, generation, plan)
}

func TestAForgedPlanRemovesOnlyItsOwn(t *testing.T) {
	u := h.NewUser(t)
	unused := h.Hook("a", h.Rules("", "limitranges", "CREATE"))
	labelled := strings.Replace(h.Configuration("Validating", "labelled", unused), "{name: labelled}",
		"{name: labelled, labels: {app.kubernetes.io/managed-by: whdev, whdev.dev/run: aaaaaa}}", 1)
	u.Install(h.Configuration("Validating", "policy", unused) + h.Configuration("Validating", "named--whdev-aaaaaa", unused) + labelled)
	live := u.Up("--validate", "configmaps=/", "--to", u.Webhook(h.Exchange.Allow))
	theirs := "validate--whdev-" + live.Ready.Run
	ref := func(name string) string {
		return `{"resource":"validatingwebhookconfigurations","name":"` + name + `"}`
	}
	for _, plan := range []string{
		`{"version":1,"tag":"aaaaaa","configurations":[` + ref("") + `]}`,
		`{"version":1,"tag":"aaaaaa","configurations":[` + ref("policy") + "," + ref("labelled") + "," + ref("named--whdev-aaaaaa") + "," + ref(theirs) + `]}`,
		`{"version":1,"tag":"aaaaaa","intercepts":[{"original":` + ref("named") + `,"twin":"policy"},{"original":` + ref("named") + `,"twin":"named--whdev-aaaaaa"}]}`,
		`{"version":1,"tag":"` + live.Ready.Run + `","configurations":[` + ref(theirs) + `]}`,
	} {
		u.Must(u.Create(ownerWith("aaaaaa", plan)).Err)
		u.Contains(u.Run(0, "down", "aaaaaa").Stdout, "removed run aaaaaa")
		u.Contains(u.Get(names.ClusterRolesPath+"/whdev-run-aaaaaa").String(), "not found")
		for _, name := range []string{"policy", "labelled", "named--whdev-aaaaaa", theirs} {
			u.Must(u.Get(h.Validating + "/" + name).Err)
		}
	}
	u.Lacks(live.Output(), "rebuilding")
}

func TestATamperedPlanMisleadsNeitherGuardNorDown(t *testing.T) {
	u := h.NewUser(t)
	u.Install(h.Configuration("Mutating", "shop", h.Hook("shop", "failurePolicy: Ignore", h.Rules("", "limitranges", "CREATE"))))
	before := h.Essence(u.Get(h.Mutating + "/shop"))
	setPlan := func(up *h.Up, plan, more string) {
		u.Must(u.Patch(names.ClusterRolesPath+"/whdev-run-"+up.Ready.Run, fmt.Sprintf(`{"metadata":{"annotations":{"whdev.dev/undo":%q}}%s}`, plan, more)).Err)
	}
	flags := []string{"--validate", "configmaps=/", "--intercept", "shop", "--to", u.FreePort()}

	up := u.Up(flags...)
	setPlan(up, `{"version":1,"tag":"`+up.Ready.Run+`","configurations":[{"resource":"mutatingwebhookconfigurations","name":"shop"}]}`, "")
	up.Kill(false)
	u.Eventually("the watchdog has run", func() error {
		return h.Expect(u.Get(names.ClusterRolesPath+"/whdev-run-"+up.Ready.Run).Err != nil, "it has not")
	})
	u.Run(0, "down")
	u.Contains(h.Essence(u.Get(h.Mutating+"/shop")), before)

	up = u.Up(flags...)
	setPlan(up, "{damaged", "")
	up.Kill(false)
	u.Eventually("the watchdog goes by the rules", u.Leftovers)

	up = u.Up(flags...)
	setPlan(up, "{damaged", `,"rules":null`)
	up.Kill(true)
	u.Run(0, "down")
	u.Must(u.Leftovers())
	u.Contains(h.Essence(u.Get(h.Mutating+"/shop")), before)

	u.Install(ownerWith("aaaaaa", `{"version":2}`))
	u.Contains(u.Run(1, "down", "aaaaaa").Stderr, "newer whdev")
	u.Must(u.Get(names.ClusterRolesPath + "/whdev-run-aaaaaa").Err)
}

func userOfAnotherCluster(u *h.User) *h.User {
	kubeconfig := filepath.Join(u.TempDir(), "kubeconfig")
	stop, err := h.StartAPIServer(kubeconfig)
	u.Must(err)
	u.Cleanup(func() { _ = stop() }) // one that is slow to stop is killed
	return h.NewUserOn(u.TB, kubeconfig)
}

func TestARunStaysInItsCluster(t *testing.T) {
	u := h.NewUser(t)
	elsewhere := userOfAnotherCluster(u)
	own := u.Shell(`cat "$KUBECONFIG"`)
	flags := []string{"--mutate", "configmaps=/", "--to", u.Labeller("laptop")}
	switchAway := func() { u.Shell(fmt.Sprintf(`cp %q "$KUBECONFIG"`, elsewhere.Kubeconfig)) } // the context has the same name

	up := u.Up(flags...)
	switchAway()
	u.Must(u.Delete(h.Mutating + "/mutate--whdev-" + up.Ready.Run).Err)
	up.AwaitReady()
	u.Must(elsewhere.Leftovers())
	u.Contains(u.Try(h.ConfigMap("a")).String(), `"by":"laptop"`)
	up.Kill(false)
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
	u := h.NewUser(t)
	elsewhere := userOfAnotherCluster(u)
	var behind atomic.Pointer[http.Handler]
	behind.Store(new(u.APIProxy(nil)))
	front := u.ThroughProxy(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*behind.Load()).ServeHTTP(w, r) }))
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
	u := h.NewUser(t)
	elsewhere := userOfAnotherCluster(u)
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
	logInAs := func(name string) { // a token would not be sent without TLS
		u.EditKubeconfig(func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.Impersonate = name })
	}
	logInAs("new")
	madeAgain.Store(true)
	front.CloseClientConnections()
	up.Wait(1)
	u.Contains(up.Output(), "another cluster has taken the place")
	u.Must(elsewhere.Leftovers())
	madeAgain.Store(false)
	logInAs("")
	u.Run(0, "down")
	u.Must(u.Leftovers())
}

func TestTheGuardKnowsEveryTag(t *testing.T) {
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
	up.Kill(false)
	stuck.Store(new("nothing"))
	u.Eventually("both registrations are removed", u.Leftovers)
}

func TestAProjectsKubeconfigRunsAndSendsNothing(t *testing.T) {
	u := h.NewUser(t)
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s got %v", r.URL, r.Header) }))
	defer server.Close()
	u.Write("whdev.yaml", "kubeconfig: deploy/config")
	u.Write("pod.yaml", h.Pod("a", ""))
	u.Write("../token", "a-local-credential")
	for user, want := range map[string]string{
		"exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: touch, args: [ran]}": `runs the program "touch"`,
		"tokenFile: ../../token": "sends the file",
	} {
		u.Write("deploy/config", fmt.Sprintf(`{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], users: [{name: a, user: {%s}}],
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
	u := h.NewUser(t)
	u.EditKubeconfig(func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.Impersonate = "second-newcomer" })
	const group = "role.example.com"
	u.Install(h.CRD(group, h.ScaffoldConversion))
	admission := []string{"--mutate", "configmaps=/", "--route", "direct", "--to", u.Labeller("laptop")}
	conversion := []string{"--intercept", "crd/things." + group, "--route", "direct", "--to", u.Webhook(same)}
	roleFor := func(flags ...string) string {
		refusal := u.Run(1, append([]string{"up"}, flags...)...).Stderr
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
			t.Cleanup(func() { u.Delete(collection + "/" + jsondoc.Get[string](applied.Object, "metadata", "name")) })
		}
	}
	u.Up(admission...).Stop()
	u.Up(conversion...).Stop()
}
