package apiserver

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube/names"
)

func TestMutationIsStoredAndShown(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	plain := httptest.NewServer(h.Handler(func(e h.Exchange) { e.SetLabel("by", "laptop") }))
	defer plain.Close()
	up := u.StartUp("--mutate", "configmaps=/mutate", "--to", plain.Listener.Addr().String())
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
	t.Parallel()
	u := h.NewUser(t)
	paths := make(chan string, 8)
	to := u.Webhook(func(e h.Exchange) { paths <- e.Path; e.Allow() })
	u.Write("hooks.yaml", strings.Replace(h.Configuration("Mutating", "mine",
		h.Hook("odd", `clientConfig: {url: "https://example.com/Odd_Path/x", caBundle: "${CA}"}`),
		h.Hook("empty", "clientConfig: {service: {name: example, namespace: com}}")),
		"{name: mine}", "{name: mine, labels: {team: a}, annotations: {cert-manager.io/inject-ca-from: a/b}}", 1))
	u.Contains(u.UpFails("-f", "hooks.yaml", "--to", to), "several servers", "--only odd.example.com")
	up := u.Up("-f", "hooks.yaml", "--only", "mine", "--to", to)
	copied := u.Get(h.Mutating + "/mine--whdev-" + up.Ready.Run)
	u.Lacks(u.Accepted(copied), "inject-ca-from", `"team"`)
	u.Must(u.Create(h.ConfigMap("one")).Err)
	u.Equal(<-paths, "/Odd_Path/x")
	u.Equal(<-paths, "/")
}

func TestScope(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	other := u.Colleague()
	u.Write("hooks.yaml", h.Configuration("Mutating", "all", h.Hook("all", h.Rules("*", "*", "CREATE"))))
	to := u.Labeller("laptop")
	const role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: scoped}}"
	asOther := func(yaml string) h.Answer {
		request := u.Post(yaml).Param("dryRun", "All")
		return h.Do(request.SetHeader("Impersonate-User", "other").SetHeader("Impersonate-Group", "system:masters"))
	}

	// Each want lists the requests that reach the webhook, in sorted order.
	for _, test := range []struct{ flags, want string }{
		{"", "new-namespace own-namespace own-role"},
		{"-n " + other.Namespace + ",kube-system", "kube-system new-namespace other-namespace own-role"},
		{"-A", "new-namespace other-namespace others-role own-namespace own-role"},
	} {
		up := u.Up(append([]string{"-f", "hooks.yaml", "--to", to}, strings.Fields(test.flags)...)...)
		var reached []string
		for name, answer := range map[string]h.Answer{
			"own-namespace":   asOther("{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a-}}"),
			"other-namespace": other.Try(h.ConfigMap("a")),
			"kube-system":     u.Try("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: kube-system}}"),
			"own-role":        u.Try(role),
			"others-role":     asOther(role),
			"new-namespace":   u.Try("{apiVersion: v1, kind: Namespace, metadata: {name: new}}"),
		} {
			u.Must(answer.Err)
			if answer.Label("by") == "laptop" {
				reached = append(reached, name)
			}
		}
		up.Stop()
		slices.Sort(reached)
		if got := strings.Join(reached, " "); got != test.want {
			t.Errorf("with %q the webhook got %s, want %s", test.flags, got, test.want)
		}
	}
}

func TestWildcardsDoNotBlockWhdev(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	everything := h.Configuration("Validating", "all", h.Hook("all", h.Rules("*", "*/*", "*")))
	u.Write("hooks.yaml", everything+h.CRD("wild.example.com", h.ScaffoldConversion))
	t.Cleanup(func() { u.RemoveCRD("things.wild.example.com") })
	up := u.Up("-f", "hooks.yaml", "-A", "--install-crds", "--to", u.FreePort())
	u.Contains(u.Create(h.ConfigMap("a")).String(), "nothing is listening", "backend-not-ready")
	u.Contains(u.Run(0, "status").Stdout, up.Ready.Run, "alive")
	up.Stop()
	u.Must(u.Leftovers())
	left := u.Accepted(u.Get(names.CRDsPath + "/things.wild.example.com"))
	u.Contains(left, names.InstalledAnnotation)
	u.Lacks(strings.ReplaceAll(left, names.InstalledAnnotation, ""), "whdev.dev", "managed-by", "ownerReferences")
}

func TestBadInputTouchesNothing(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	good := h.Configuration("Mutating", "a", h.Hook("a"))
	const typo = "failurePolicey: Fail"
	const badCEL = "matchConditions: [{name: a, expression: 'object.'}]"
	for name, test := range map[string][2]string{
		"helm":    {strings.Replace(good, "name: a}", `name: "{{ .Release.Name }}"}`, 1), "helm template"},
		"beta":    {strings.Replace(good, "io/v1", "io/v1beta1", 1), "not served since"},
		"none":    {h.ConfigMap("a"), "no webhook configuration"},
		"typo":    {strings.Replace(good, "sideEffects", typo+", sideEffects", 1), "did you mean failurePolicy"},
		"bad-cel": {h.Configuration("Mutating", "a", h.Hook("a", badCEL)), "the API server refuses"},
	} {
		u.Write(name+".yaml", test[0])
		u.Contains(u.UpFails("-f", name+".yaml"), name+".yaml", test[1])
	}
	u.Contains(u.UpFails(), "not a kubebuilder")
	u.Contains(u.Run(2, "up", "--route", "air").Stderr, "auto, relay or direct")
	u.Contains(u.Run(2, "up", "--ui", "0.0.0.0:80").Stderr, "loopback")
	u.Contains(u.Run(2, "nonsense").Stderr, "unknown command")
	u.Must(u.Leftovers())
	u.Must(os.Remove(u.Kubeconfig))
	u.Contains(u.Pipe(good, 1, "up", "-f", "-").Stderr, "--sandbox")
}

func TestTwoProjectsWithOneName(t *testing.T) {
	t.Parallel()
	first := h.NewUser(t)
	second := first.Colleague()
	scaffold := func(hook string) string {
		return h.Configuration("Mutating", "mutating-webhook-configuration", h.Hook(hook))
	}
	first.Install(h.Configuration("Mutating", "mutating-webhook-configuration", h.Hook("installed", h.UnusedRules())))
	before := first.Get(h.Mutating + "/mutating-webhook-configuration").String()
	first.Write("hooks.yaml", scaffold("first"))
	second.Write("hooks.yaml", scaffold("second"))
	to := first.Labeller("first")
	one := first.Up("-f", "hooks.yaml", "--to", to)
	two := second.Up("-f", "hooks.yaml", "--to", second.Labeller("second"))
	first.Equal(first.Create(h.ConfigMap("a")).Met(), "first")
	second.Equal(second.Create(h.ConfigMap("b")).Met(), "second")
	one.CallFor("a")
	two.CallFor("b")
	first.Lacks(one.Output(), `"name":"b"`, "runs-overlap")
	first.Contains(one.Output(), "config-name-collision")
	first.Contains(first.Get(h.Mutating+"/mutating-webhook-configuration").String(), before)
	first.Contains(first.UpFails("-f", "hooks.yaml", "--to", to), "run "+one.Ready.Run+" already sends")
	first.Contains(first.Up("-f", "hooks.yaml", "-A", "--to", first.FreePort()).Output(), "runs-overlap", two.Ready.Run)
}

func TestPrintedRoleIsEnough(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Impersonate("newcomer")
	flags := []string{"--mutate", "configmaps=/", "--route", "direct", "--to", u.Labeller("laptop")}
	refusal := u.UpFails(flags...)
	u.Contains(refusal, "newcomer lacks these permissions", "mutatingwebhookconfigurations")
	u.Must(u.Leftovers())
	u.Install(refusal[strings.Index(refusal, "apiVersion:"):])
	up := u.Up(flags...)
	u.Contains(u.Try(h.ConfigMap("a")).String(), `"by":"laptop"`)
	up.Stop()
	u.Must(u.Leftovers())
}

func TestSavedManifestsAndSettings(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	other := u.Colleague()
	u.Write("hooks.yaml", h.Configuration("Mutating", "a", h.Hook("a")))
	u.Write("whdev.yaml", "f: hooks.yaml\nui: off\nto: "+u.Labeller("laptop"))
	up := u.Up()
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: a}}" //nolint:gosec // it has no data
	u.Write("hooks.yaml", h.Configuration("Mutating", "b", h.Hook("b", h.Rules("", "secrets", "CREATE"))))
	up.Await("the registration is updated")
	u.Contains(u.Try(secret).String(), "laptop")
	u.Lacks(u.Accepted(u.Try(h.ConfigMap("a"))), "laptop")

	good := u.Read("hooks.yaml")
	u.Write("hooks.yaml", "webhooks: [")
	up.Await("last good registration stays")
	u.Contains(u.Try(secret).String(), "laptop")
	u.Write("hooks.yaml", good)
	up.Await("the registration is updated")

	u.Write("whdev.yaml", u.Read("whdev.yaml")+"\ntimeout: 30\nn: "+other.Namespace)
	up.Await("the registration is updated")
	u.Lacks(u.Accepted(u.Try(secret)), "laptop")
	u.Contains(other.Try(secret).String(), "laptop")
	u.Contains(u.Get(h.Mutating+"/b--whdev-"+up.Ready.Run).String(), `"timeoutSeconds":30`)
	up.Stop()
	u.Must(u.Leftovers())
}

func TestSecretsAndControlCharactersStayOut(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const value, encoded, added = "hunter2-swordfish", "aHVudGVyMi1zd29yZGZpc2g=", "YWRkZWQtYnktd2ViaG9vaw=="
	to := u.Webhook(func(e h.Exchange) {
		if e.Operation == "UPDATE" {
			e.Deny("\x1b[2Jsaw " + value + " and " + encoded)
			return
		}
		e.Patch(`[{"op":"add","path":"/data/more","value":"` + added + `"}]`)
	})
	up := u.StartUp("-v", "--mutate", "secrets=/", "--to", to)
	up.Await("is ready")
	u.Must(u.Create(fmt.Sprintf(`{apiVersion: v1, kind: Secret, data: {key: %s}, metadata: {name: a,
  annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"stringData":{"key":"%s"}}'}}}`,
		encoded, value)).Err)
	u.Contains(u.Patch(u.In("secrets/a"), `{"metadata":{"labels":{"a":"b"}}}`).String(), value)
	up.Await("denied")
	up.Stop()
	everything := up.Output()
	everything += u.Run(0, "logs", "-o", "json").All()
	everything += u.Run(0, "show", "1").All()
	everything += u.Run(0, "show", "2", "--export", "curl").All()
	everything += u.Shell(`cat "$WHDEV_STATE_DIR"/runs/*/*`)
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
	t.Parallel()
	u := h.NewUser(t)
	u.Write("hooks.yaml", h.Configuration("Mutating", "a", h.Hook("a", "timeoutSeconds: 1")))
	to := u.Labeller("laptop")
	for fault, want := range map[string]string{
		"drop":        "dropped on purpose",
		"500":         "failed on purpose",
		"deny":        "denied the request",
		"delay":       "past its timeout",
		"delay=100ms": "laptop",
	} {
		up := u.Up("-f", "hooks.yaml", "--to", to, "--fault", fault)
		u.Contains(u.Try(h.ConfigMap("a")).String(), want)
		up.Finding(findings.AnswerAltered)
		up.Stop()
	}
}

func TestBlockedOutputFailsNoCall(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	from, into, err := os.Pipe()
	u.Must(err)
	defer func() { u.Must(from.Close()) }()
	to := u.Webhook(h.Exchange.Allow)
	command := u.Command(t.Context(), u.Binary, "up", "-o", "json", "--validate", "configmaps=/", "--to", to)
	command.Stdout = into
	up := u.StartCommand(command)
	up.Await("is ready")

	const size = 1_000_000
	data := jsondoc.Object{"a": strings.Repeat("x", size)}
	large := jsondoc.Encode(jsondoc.Object{"metadata": jsondoc.Object{"name": "a"}, "data": data})
	send := func() {
		u.Must(h.Do(u.Admin.Request(http.MethodPost, u.In("configmaps")).Param("dryRun", "All").Body(large)).Err)
	}
	recorded := func(want int) error {
		got := strings.Count(u.Run(0, "logs").Stdout, "allowed")
		return h.Expect(got == want, "%d of %d calls are recorded", got, want)
	}

	const overflowing = 36 // the terminal's queue takes 32 MiB
	for range overflowing {
		send()
	}
	u.Eventually("every call is recorded", func() error { return recorded(overflowing) })
	go func() { _, _ = io.Copy(io.Discard, from) }()
	up.Await("not shown, because the output was blocked")

	// The run also ends while its output is blocked.
	u.Must(from.SetReadDeadline(time.Now()))
	send()
	up.Stop()
	u.Must(u.Leftovers())
	u.Must(recorded(overflowing + 1))
}

func TestSandbox(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Must(os.Remove(u.Kubeconfig))
	u.Example("controller-runtime")
	up := u.Up("--sandbox", "--to", u.FreePort())
	inside := h.NewUserOn(t, up.Ready.Kubeconfig)
	u.Contains(inside.Create(u.Read("widget.yaml")).String(), `"colour":"grey"`, `"size":2`)
	atV2 := "/apis/example.com/v2/namespaces/" + inside.Namespace + "/widgets/small"
	u.Contains(inside.Get(atV2).String(), `"replicas":2`)
	u.Edit("webhooks.yaml", "colour: {type: string}", "colour: {type: string, maxLength: 5}")
	up.Await("the registration is updated")
	u.Eventually("the saved schema applies", func() error {
		const widget = "{apiVersion: example.com/v2, kind: Widget, metadata: {name: b}, spec: {colour: turquoise}}"
		return inside.Try(widget).Has("Too long")
	})
	up.Kill()
	u.Eventually("the sandbox stops", func() error {
		return h.Expect(inside.Get("/version").Err != nil, "it answers")
	})
}

func TestCerts(t *testing.T) {
	t.Parallel()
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
