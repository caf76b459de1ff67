package apiserver

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube/names"
)

func TestMutationIsStoredAndShown(t *testing.T) {
	u := h.NewUser(t)
	plain := httptest.NewServer(h.Handler(func(e h.Exchange) { e.SetLabel("by", "laptop") }))
	defer plain.Close()
	up := u.Start("up", "--mutate", "configmaps=/mutate", "--to", plain.Listener.Addr().String())
	up.Await("is ready")
	u.Must(u.Create(h.ConfigMap("one")).Err)
	if got := u.Get(u.In("configmaps/one")).Label("by"); got != "laptop" {
		t.Fatalf("the stored label is %q", got)
	}
	u.Contains(up.Await("ConfigMap "+u.Namespace+"/one"), "configmaps.mutate.whdev", "CREATE", "patched")
	up.Await("+     by: laptop")
	up.Stop()
	u.Must(u.Leftovers())
	u.Contains(u.Run(0, "logs").Stdout, "/one", "by: laptop")
	u.Contains(u.Run(0, "show", "last").Stdout, "request:", "response:", "diff:", "op: add")
}

func TestCopiesAreTheRunsOwn(t *testing.T) {
	u := h.NewUser(t)
	paths := make(chan string, 8)
	to := u.Webhook(func(e h.Exchange) { paths <- e.Path; e.Allow() })
	u.Write("hooks.yaml", strings.Replace(h.Configuration("Mutating", "mine",
		h.Hook("odd", `clientConfig: {url: "https://example.com/Odd_Path/x", caBundle: "${CA}"}`),
		h.Hook("empty", "clientConfig: {service: {name: example, namespace: com}}")),
		"{name: mine}", "{name: mine, labels: {team: a}, annotations: {cert-manager.io/inject-ca-from: a/b}}", 1))
	u.Contains(u.Run(1, "up", "-f", "hooks.yaml", "--to", to).Stderr, "several servers", "--only odd.example.com")
	up := u.Up("-f", "hooks.yaml", "--only", "mine", "--to", to)
	copied := u.Get(h.Mutating + "/mine--whdev-" + up.Ready.Run)
	u.Must(copied.Err)
	u.Lacks(copied.String(), "inject-ca-from", `"team"`)
	u.Must(u.Create(h.ConfigMap("one")).Err)
	if first, second := <-paths, <-paths; first != "/Odd_Path/x" || second != "/" {
		t.Fatalf("the webhook was called at %s and %s", first, second)
	}
}

func TestScope(t *testing.T) {
	u, other := h.NewUser(t), h.NewUser(t)
	u.Write("hooks.yaml", h.Configuration("Mutating", "all", h.Hook("all", h.Rules("*", "*", "CREATE"))))
	to := u.Labeller("laptop")
	const role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: scoped}}"
	asOther := func(yaml string) h.Answer {
		return h.Do(u.Post(yaml).Param("dryRun", "All").SetHeader("Impersonate-User", "other").SetHeader("Impersonate-Group", "system:masters"))
	}
	for _, test := range []struct {
		flags []string
		want  string // own namespace, by another; other namespace; kube-system; cluster-scoped; that by another; a Namespace
	}{
		{nil, "y--y-y"},
		{[]string{"-n", other.Namespace + ",kube-system"}, "-yyy-y"},
		{[]string{"-A"}, "yy-yyy"},
	} {
		up := u.Up(append([]string{"-f", "hooks.yaml", "--to", to}, test.flags...)...)
		got := ""
		for _, answer := range []h.Answer{
			asOther("{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a-}}"), other.Try(h.ConfigMap("a")),
			u.Try("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: kube-system}}"),
			u.Try(role), asOther(role), u.Try("{apiVersion: v1, kind: Namespace, metadata: {name: new}}"),
		} {
			u.Must(answer.Err)
			got += map[bool]string{true: "y", false: "-"}[answer.Label("by") == "laptop"]
		}
		if up.Stop(); got != test.want {
			t.Errorf("with %v the webhook got %s, want %s", test.flags, got, test.want)
		}
	}
}

func TestWildcardsDoNotBlockWhdev(t *testing.T) {
	u := h.NewUser(t)
	u.Write("hooks.yaml", h.Configuration("Validating", "all", h.Hook("all", h.Rules("*", "*/*", "*")))+h.CRD("wild.example.com", h.ScaffoldConversion))
	t.Cleanup(func() { u.RemoveCRD("things.wild.example.com") })
	up := u.Up("-f", "hooks.yaml", "-A", "--install-crds", "--to", u.FreePort())
	u.Contains(u.Create(h.ConfigMap("a")).String(), "nothing is listening", "backend-not-ready")
	u.Contains(u.Run(0, "status").Stdout, up.Ready.Run, "alive")
	up.Stop()
	u.Must(u.Leftovers())
	u.Lacks(u.Get(names.CRDsPath+"/things.wild.example.com").String(), "whdev.dev", "managed-by", "ownerReferences")
}

func TestBadInputTouchesNothing(t *testing.T) {
	u := h.NewUser(t)
	good := h.Configuration("Mutating", "a", h.Hook("a"))
	for name, test := range map[string][2]string{
		"helm":    {strings.Replace(good, "name: a}", `name: "{{ .Release.Name }}"}`, 1), "helm template"},
		"beta":    {strings.Replace(good, "io/v1", "io/v1beta1", 1), "not served since"},
		"none":    {h.ConfigMap("a"), "no webhook configuration"},
		"typo":    {strings.Replace(good, "sideEffects", "failurePolicey: Fail, sideEffects", 1), "did you mean failurePolicy"},
		"bad-cel": {h.Configuration("Mutating", "a", h.Hook("a", "matchConditions: [{name: a, expression: 'object.'}]")), "the API server refuses"},
	} {
		u.Write(name+".yaml", test[0])
		u.Contains(u.Run(1, "up", "-f", name+".yaml").Stderr, name+".yaml", test[1])
	}
	u.Contains(u.Run(1, "up").Stderr, "not a kubebuilder")
	u.Contains(u.Run(2, "up", "--route", "air").Stderr, "auto, relay or direct")
	u.Contains(u.Run(2, "up", "--ui", "0.0.0.0:80").Stderr, "loopback")
	u.Contains(u.Run(2, "nonsense").Stderr, "unknown command")
	u.Must(u.Leftovers())
	u.Must(os.Remove(u.Kubeconfig))
	u.Contains(u.Pipe(good, 1, "up", "-f", "-").Stderr, "--sandbox")
}

func TestTwoProjectsWithOneName(t *testing.T) {
	first, second := h.NewUser(t), h.NewUser(t)
	scaffold := func(hook string) string {
		return h.Configuration("Mutating", "mutating-webhook-configuration", h.Hook(hook))
	}
	first.Install(h.Configuration("Mutating", "mutating-webhook-configuration", h.Hook("installed", h.Rules("", "limitranges", "CREATE"))))
	before := first.Get(h.Mutating + "/mutating-webhook-configuration").String()
	first.Write("hooks.yaml", scaffold("first"))
	second.Write("hooks.yaml", scaffold("second"))
	to := first.Labeller("first")
	one, two := first.Up("-f", "hooks.yaml", "--to", to), second.Up("-f", "hooks.yaml", "--to", second.Labeller("second"))
	if a, b := first.Create(h.ConfigMap("a")), second.Create(h.ConfigMap("b")); a.Label("by") != "first" || b.Label("by") != "second" {
		t.Fatalf("got %s and %s", a, b)
	}
	one.CallFor("a")
	two.CallFor("b")
	first.Lacks(one.Output(), `"name":"b"`, "runs-overlap")
	first.Contains(one.Output(), "config-name-collision")
	first.Contains(first.Get(h.Mutating+"/mutating-webhook-configuration").String(), before)
	first.Contains(first.Run(1, "up", "-f", "hooks.yaml", "--to", to).Stderr, "run "+one.Ready.Run+" already sends")
	first.Contains(first.Up("-f", "hooks.yaml", "-A", "--to", first.FreePort()).Output(), "runs-overlap", two.Ready.Run)
}

func TestEveryEndCleansUp(t *testing.T) {
	u := h.NewUser(t)
	flags := []string{"--validate", "configmaps=/", "--to", u.FreePort()}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		up := u.Up(flags...)
		u.Must(up.Process.Signal(signal))
		up.Wait(0)
		u.Must(u.Leftovers())
	}
	from, into, err := os.Pipe()
	u.Must(err)
	command := u.Command(t.Context(), u.Binary, append([]string{"up"}, flags...)...)
	command.Stdout = into
	up := u.StartCommand(command)
	up.Await("is ready")
	u.Must(from.Close())
	up.Wait(0)
	u.Must(u.Leftovers())

	u.Contains(u.Run(1, append(append([]string{"up"}, flags...), "--", "false")...).Stderr, "ended before it listened")
	u.Must(u.Leftovers())

	u.Up(flags...).Kill(false)
	u.Within(5*time.Second, "the watchdog removes the webhook", func() error { return u.Try(h.ConfigMap("a")).Err })
	u.Eventually("the watchdog removes the rest", u.Leftovers)
}

func TestStatusDownAndSweep(t *testing.T) {
	u, elsewhere := h.NewUser(t), h.NewUser(t)
	flags := []string{"--validate", "configmaps=/", "--to", u.FreePort()}
	live, dead := elsewhere.Up("--mutate", "secrets=/", "--to", u.FreePort()), u.Up(flags...)
	dead.Kill(true)
	u.Contains(u.Run(0, "status", "-o", "json").Stdout, `"run":"`+dead.Ready.Run, `"alive":false`, `"route":"direct"`, `"alive":true`)
	// Another machine has only the heartbeat to go by.
	elsewhere.Contains(elsewhere.Run(0, "down").Stderr, "No dead runs")
	elsewhere.Eventually("the heartbeat is missed", func() error {
		time.Sleep(time.Second)
		return h.Expect(strings.Contains(elsewhere.Run(0, "down").Stdout, dead.Ready.Run), "it counts as alive")
	})
	u.Must(u.Try(h.ConfigMap("a")).Err)

	u.Up(flags...).Kill(true)
	u.Contains(u.Up(flags...).Output(), "removed the dead run")
	u.Contains(u.Run(1, "down", "nosuch").Stderr, "no run")
	u.Run(0, "down", live.Ready.Run)
	live.Wait(1)
	u.Contains(live.Output(), "ended this run with whdev down")
}

func TestMissingPiecesAreRebuilt(t *testing.T) {
	u := h.NewUser(t)
	up := u.Up("--mutate", "configmaps=/", "--to", u.Labeller("laptop"))
	// The user switches namespaces meanwhile, and the scope must not follow.
	u.Shell(`sed -i.old 's/namespace: .*/namespace: default/' "$KUBECONFIG"`)
	for _, path := range []string{h.Mutating + "/mutate--whdev-" + up.Ready.Run, names.ClusterRolesPath + "/whdev-run-" + up.Ready.Run + "-2"} {
		u.Must(u.Delete(path).Err)
		up.Await("rebuilding the run")
		up.AwaitReady()
		u.Contains(u.Try(h.ConfigMap("a")).String(), `"by":"laptop"`)
	}
	up.Stop()
	u.Must(u.Leftovers())
}

func TestEndDuringAnOutageSaysWhatIsLeft(t *testing.T) {
	u := h.NewUser(t)
	link := u.ThroughLink(0, 0)
	up := u.Up("--mutate", "secrets=/", "--to", u.FreePort())
	link.Silence(true)
	u.Must(up.Process.Signal(os.Interrupt))
	up.Wait(1)
	u.Contains(up.Output(), "whdev down")
	link.Silence(false)
	u.Eventually("the watchdog cleans up", u.Leftovers)
}

func TestPrintedRoleIsEnough(t *testing.T) {
	u := h.NewUser(t)
	u.EditKubeconfig(func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.Impersonate = "newcomer" })
	flags := []string{"--mutate", "configmaps=/", "--route", "direct", "--to", u.Labeller("laptop")}
	refusal := u.Run(1, append([]string{"up"}, flags...)...).Stderr
	u.Contains(refusal, "newcomer lacks these permissions", "mutatingwebhookconfigurations")
	u.Must(u.Leftovers())
	u.Install(refusal[strings.Index(refusal, "apiVersion:"):])
	up := u.Up(flags...)
	u.Contains(u.Try(h.ConfigMap("a")).String(), `"by":"laptop"`)
	up.Stop()
	u.Must(u.Leftovers())
}

func TestSavedManifestsAndSettings(t *testing.T) {
	u, other := h.NewUser(t), h.NewUser(t)
	u.Write("hooks.yaml", h.Configuration("Mutating", "a", h.Hook("a")))
	u.Write("whdev.yaml", "f: hooks.yaml\nui: off\nto: "+u.Labeller("laptop"))
	up := u.Up()
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: a}}" //nolint:gosec // it has no data
	u.Write("hooks.yaml", h.Configuration("Mutating", "b", h.Hook("b", h.Rules("", "secrets", "CREATE"))))
	up.Await("updated and proven again")
	u.Contains(u.Try(secret).String(), "laptop")
	u.Lacks(u.Try(h.ConfigMap("a")).String(), "laptop")

	good := u.Read("hooks.yaml")
	u.Write("hooks.yaml", "webhooks: [")
	up.Await("last good registration stays")
	u.Contains(u.Try(secret).String(), "laptop")
	u.Write("hooks.yaml", good)
	up.Await("updated and proven again")

	u.Write("whdev.yaml", u.Read("whdev.yaml")+"\ntimeout: 30\nn: "+other.Namespace)
	up.Await("updated and proven again")
	u.Lacks(u.Try(secret).String(), "laptop")
	u.Contains(other.Try(secret).String(), "laptop")
	u.Contains(u.Get(h.Mutating+"/b--whdev-"+up.Ready.Run).String(), `"timeoutSeconds":30`)
	up.Stop()
	u.Must(u.Leftovers())
}

func TestSecretsAndControlCharactersStayOut(t *testing.T) {
	u := h.NewUser(t)
	const value, encoded, added = "hunter2-swordfish", "aHVudGVyMi1zd29yZGZpc2g=", "YWRkZWQtYnktd2ViaG9vaw=="
	to := u.Webhook(func(e h.Exchange) {
		if e.Operation == "UPDATE" {
			e.Deny("\x1b[2Jsaw " + value + " and " + encoded)
			return
		}
		e.Patch(`[{"op":"add","path":"/data/more","value":"` + added + `"}]`)
	})
	up := u.Start("up", "-v", "--mutate", "secrets=/", "--to", to)
	up.Await("is ready")
	u.Must(u.Create(fmt.Sprintf(`{apiVersion: v1, kind: Secret, data: {key: %s}, metadata: {name: a,
  annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"stringData":{"key":"%s"}}'}}}`, encoded, value)).Err)
	u.Contains(u.Patch(u.In("secrets/a"), `{"metadata":{"labels":{"a":"b"}}}`).String(), value)
	up.Await("denied")
	up.Stop()
	everything := up.Output() + u.Run(0, "logs", "-o", "json").All() + u.Run(0, "show", "1").All() + u.Run(0, "show", "2", "--export", "curl").All() +
		u.Shell(`cat "$WHDEV_STATE_DIR"/runs/*/*`)
	u.Lacks(everything, value, encoded, added, "\x1b")
	u.Contains(everything, "[redacted", `\x1b[2J`)
	u.Contains(u.Run(0, "replay", "1").All(), "placeholders, not the Secret's values")

	shown := u.Up("--show-secrets", "--mutate", "secrets=/", "--to", to)
	u.Must(u.Create("{apiVersion: v1, kind: Secret, metadata: {name: b}, data: {key: " + encoded + "}}").Err)
	u.Contains(string(shown.CallFor("b").Request), encoded)
	shown.Stop()
	replayed := u.Run(0, "replay", "1", "-v").All()
	u.Lacks(replayed, value, encoded, added)
	u.Contains(replayed, "the same as recorded")
}

func TestInjectedFaults(t *testing.T) {
	u := h.NewUser(t)
	u.Write("hooks.yaml", h.Configuration("Mutating", "a", h.Hook("a", "timeoutSeconds: 1")))
	to := u.Labeller("laptop")
	for fault, want := range map[string]string{
		"drop": "dropped on purpose", "500": "failed on purpose", "deny": "denied the request", "delay": "past its timeout", "delay=100ms": "laptop",
	} {
		up := u.Up("-f", "hooks.yaml", "--to", to, "--fault", fault)
		u.Contains(u.Try(h.ConfigMap("a")).String(), want)
		up.Finding(findings.AnswerAltered)
		up.Stop()
	}
}

func TestBlockedOutputFailsNoCall(t *testing.T) {
	u := h.NewUser(t)
	from, into, err := os.Pipe()
	u.Must(err)
	defer func() { u.Must(from.Close()) }()
	command := u.Command(t.Context(), u.Binary, "up", "-o", "json", "--validate", "configmaps=/", "--to", u.Webhook(h.Exchange.Allow))
	command.Stdout = into
	up := u.StartCommand(command)
	up.Await("is ready")
	large := jsondoc.Encode(jsondoc.Object{"metadata": jsondoc.Object{"name": "a"}, "data": jsondoc.Object{"a": strings.Repeat("x", 100_000)}})
	for range 20 {
		u.Must(h.Do(u.Admin.Request(http.MethodPost, u.In("configmaps")).Param("dryRun", "All").Body(large)).Err)
	}
	up.Stop()
	u.Must(u.Leftovers())
	if calls := strings.Count(u.Run(0, "logs").Stdout, "allowed"); calls != 20 {
		t.Fatalf("%d calls are recorded", calls)
	}
}

func TestSandbox(t *testing.T) {
	u := h.NewUser(t)
	u.Must(os.Remove(u.Kubeconfig))
	u.Example("controller-runtime")
	up := u.Up("--sandbox", "--to", u.FreePort())
	inside := h.NewUserOn(t, up.Ready.Kubeconfig)
	u.Contains(inside.Create(u.Read("widget.yaml")).String(), `"colour":"grey"`, `"size":2`)
	u.Contains(inside.Get("/apis/example.com/v2/namespaces/"+inside.Namespace+"/widgets/small").String(), `"replicas":2`)
	u.Edit("webhooks.yaml", "colour: {type: string}", "colour: {type: string, maxLength: 5}")
	up.Await("updated and proven again")
	u.Eventually("the saved schema applies", func() error {
		said := inside.Try("{apiVersion: example.com/v2, kind: Widget, metadata: {name: b}, spec: {colour: turquoise}}").String()
		return h.Expect(strings.Contains(said, "Too long"), "got %s", said)
	})
	up.Kill(false)
	u.Eventually("the sandbox stops", func() error { return h.Expect(inside.Get("/version").Err != nil, "it answers") })
}

func TestCerts(t *testing.T) {
	u := h.NewUser(t)
	u.Contains(u.Run(0, "certs").Stdout, "written", filepath.Join("k8s-webhook-server", "serving-certs"))
	u.Contains(u.Run(0, "certs", "-o", "json").Stdout, `"kept"`)
	u.Write("mine/tls.crt", "mine")
	u.Write("mine/tls.key", "mine")
	u.Up("--cert-dir", "mine", "--mutate", "secrets=/", "--to", u.FreePort()).Stop()
	if u.Read("mine/tls.crt") != "mine" {
		t.Fatal("the user's own pair was replaced")
	}
}
