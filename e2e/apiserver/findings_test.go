package apiserver

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/calls/records"
	f "github.com/whdev/whdev/internal/diagnose/findings"
)

func TestFaultsOfLaterOperations(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Must(u.Create(h.Pod("old", "")).Err)
	u.Must(u.Create("{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.com/a]}}").Err)
	u.Must(u.Delete(u.In("configmaps/held")).Err)
	const baseline = `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"baseline"}}}`
	u.Must(u.Patch("/api/v1/namespaces/"+u.Namespace, baseline).Err)
	const nativeSidecar = "{name: i, image: none, restartPolicy: Always, startupProbe: {exec: {command: [a]}}}"
	u.Write("hooks.yaml", h.Configuration("Mutating", "m", h.Hook("m", h.Rules("", "pods,configmaps", "*"))))
	to := u.Webhook(func(e h.Exchange) {
		switch {
		case e.Operation == "DELETE":
			e.Deny("there is no content to decode")
		case e.Name == "held":
			e.Deny("the Secret is gone")
		case e.Name == "dry" && e.DryRun:
			e.Deny("no dry run here")
		case e.Name == "":
			e.Patch(h.Add("/metadata/labels", `{"id":"pod-"}`))
		case e.Name == "twice":
			e.Patch(h.Add("/spec/containers/-", `{"name":"app","image":"none"}`))
		case e.Name == "native":
			e.Patch(h.Remove("/spec/initContainers/0/restartPolicy"))
		case e.ObjectKind.Kind == "Pod":
			e.Patch(h.Add("/spec/containers/-", `{"name":"side","image":"none","securityContext":{"privileged":true}}`))
		default:
			e.Allow()
		}
	})
	up := u.Up("-f", "hooks.yaml", "--to", to)
	u.Must(u.Create(h.ConfigMap("dry")).Err)
	for code, answer := range map[f.Code]h.Answer{
		f.NilObjectOnDelete:      u.Delete(u.In("pods/old")),
		f.FinalizerRemovalDenied: u.Patch(u.In("configmaps/held"), `{"metadata":{"finalizers":null}}`),
		f.DryRunRejected:         u.Try(h.ConfigMap("dry")),
		f.ImmutableOnUpdate:      u.Patch(u.In("pods/old"), `{"metadata":{"labels":{"a":"b"}}}`),
		f.NotIdempotent:          u.Create(h.Pod("twice", "")),
		f.InjectedViolatesPolicy: u.Create(h.Pod("new", "")),
		f.EmptyNameOrNamespace:   u.Create("{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a-}}"),
		f.DropsUnknownFields:     u.Create(h.Pod("native", "initContainers: ["+nativeSidecar+"]")),
	} {
		up.Finding(code)
		if answer.Err == nil {
			t.Errorf("%s: the API server accepted the request", code)
		}
	}
}

func TestSchemesAndAbsence(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("python")
	port := u.FreePort()
	u.Env = append(u.Env, "WHDEV_PORT="+port)
	u.Must(u.Create(h.ConfigMap("warm")).Err)
	u.Write("whdev.yaml", "mutate: pods=/mutate")
	for to, want := range map[string]string{
		"http://" + u.Webhook(h.Exchange.Allow): "speaks TLS",
		port:                                    "nothing is listening",
	} {
		up := u.Up("--to", to)
		u.Contains(u.Try(h.Pod("a", "")).String(), want)
		up.Stop()
	}
	// A webhook that is restarted by hand has its calls held.
	server := u.StartCommand(u.Command(t.Context(), "python3", "app.py"))
	up := u.Up("--to", port)
	u.Eventually("the first answer", func() error { return u.Try(h.Pod("a", "")).Err })
	server.Kill()
	u.StartCommand(u.Command(t.Context(), "sh", "-c", "sleep 1; exec python3 app.py"))
	u.Contains(u.Try(h.Pod("b", "")).String(), `"team":"unknown"`)
	up.Stop()
	u.Up("--to", "https://localhost:"+port)
	u.Contains(u.Try(h.Pod("a", "")).String(), "speaks plain HTTP")
}

func TestSilentLoss(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "loss.example.com"
	u.Install(h.CRD(group, "{strategy: None}"))
	both := h.Both(h.Add("/metadata/labels", `{"a":"b"}`), h.Add("/metadata/annotations", `{"note":"b"}`))
	first := h.Hook("first", h.Rules("*", "configmaps,things", "CREATE,UPDATE"))
	u.Write("hooks.yaml", h.Configuration("Mutating", "m", first, h.Hook("second")))
	to := u.Webhook(func(e h.Exchange) {
		switch {
		case e.Path == "/second" && e.Name == "replaced":
			e.Patch(h.Add("/metadata/annotations", `{"other":"c"}`))
		case e.Path == "/second", e.Operation == "UPDATE" && e.Name == "edited":
			e.Allow()
		case e.Name == "pruned":
			e.Patch(h.Add("/spec/extra", `"x"`))
		case e.Name == "status":
			e.Patch(h.Add("/status", `{"a":"x"}`))
		default:
			e.Patch(both)
		}
	})
	up := u.Up("-f", "hooks.yaml", "--to", to)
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
		u.Contains(fmt.Sprint(stored(created.Name()).Findings), append(want, "patch-discarded-by-server")...)
	}
	// An edit right after the write is no loss, and a write that was refused is not judged.
	u.Must(u.Create(h.ConfigMap("edited")).Err)
	u.Must(u.Patch(u.In("configmaps/edited"), `{"metadata":{"annotations":null}}`).Err)
	u.Contains(stored("edited").Stored, "has the patch")
	const invalid = "{apiVersion: v1, kind: ConfigMap, metadata: {name: invalid}, data: {'no spaces': a}}"
	u.Contains(u.Create(invalid).String(), "is invalid")
	u.Contains(stored("invalid").Stored, "not checked")
	logged := u.Run(0, "logs", "--finding", "patch-discarded-by-server", "--kind", "thing").Stdout
	u.Contains(logged, "pruned", "schema pruning")
}

// stopWithoutFindings ends a run once its calls are in and followed up. None may have more than advice.
func stopWithoutFindings(up *h.Up, atLeast int, readBack string) {
	up.Helper()
	up.Eventually("every call is in", func() error {
		return h.Expect(len(up.Calls()) >= atLeast, "only %d calls", len(up.Calls()))
	})
	up.Call("whose patch is found stored", func(c *records.Call) bool {
		return c.Name == readBack && strings.Contains(c.Stored, "has the patch")
	})
	up.Eventually("every stored patch is read back", func() error {
		awaitsReadBack := func(c *records.Call) bool {
			return c.Stored == records.NotChecked && !c.DryRun && c.Name == readBack
		}
		return h.Expect(!slices.ContainsFunc(up.Calls(), awaitsReadBack), "one is not")
	})
	time.Sleep(time.Second) // the other follow-ups say nothing when all is well
	up.Stop()

	for _, call := range up.Calls() {
		for _, finding := range call.Findings {
			if finding.Severity != f.Advice {
				up.Errorf("%s %s: %v", call.Operation, call.Object(), finding)
			}
		}
	}
}

func TestThePythonExampleRaisesNothing(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("python")
	rules := h.Rules("", "pods,pods/status,pods/exec,pods/eviction", "*")
	mutating := h.Configuration("Mutating", "m", h.Hook("mutate", rules))
	u.Write("hooks.yaml", mutating+h.Configuration("Validating", "v", h.Hook("validate", rules)))
	up := u.Up("-f", "hooks.yaml", "--to", u.FreePort())

	u.Must(u.Create(h.Pod("a", "")).Err)
	u.Must(u.Try(h.Pod("b", "")).Err)
	u.Must(u.Create(strings.Replace(h.Pod("c-", ""), "name: c-", "generateName: c-", 1)).Err)
	u.Must(u.Patch(u.In("pods/a"), `{"metadata":{"labels":null}}`).Err)
	u.Must(u.Patch(u.In("pods/a/status"), `{"status":{"message":"hello"}}`).Err)
	h.Do(u.Admin.Request(http.MethodPost, u.In("pods/a/exec")).Param("command", "ls").Param("stdout", "true"))
	up.Call("to connect", func(c *records.Call) bool { return c.Operation == "CONNECT" })
	u.Contains(u.Create(h.Pod("root", "securityContext: {runAsUser: 0}")).String(), "may not run as root")
	u.Must(u.Delete(u.In("pods/a")).Err)
	u.Must(u.Create(h.Pod("kept", "")).Err)
	stopWithoutFindings(up, 18, "kept")
}

func TestTheControllerRuntimeExampleRaisesNothing(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("controller-runtime")
	t.Cleanup(func() { u.RemoveCRD("widgets.example.com") })
	up := u.Up("--to", u.FreePort())
	widget := u.Read("widget.yaml")
	path := "/apis/example.com/v1/namespaces/" + u.Namespace + "/widgets/small"

	u.Must(u.Try(widget).Err)
	u.Must(u.Create(widget).Err)
	u.Must(u.Create(strings.Replace(widget, "name: small", "generateName: a-", 1)).Err)
	u.Must(u.Patch(path, `{"spec":{"colour":null}}`).Err)
	u.Must(u.Delete(path).Err)
	u.Contains(u.Create(strings.Replace(widget, "2", "20", 1)).String(), "at most 10")
	u.Contains(u.Run(0, "check", "-f", "widget.yaml", "--to", runTarget(u)).Stderr, "0 failures")
	u.Must(u.Create(strings.Replace(widget, "name: small", "name: kept", 1)).Err)
	stopWithoutFindings(up, 14, "kept")
}

// runTarget is the address of the latest run's webhook.
func runTarget(u *h.User) string {
	u.Helper()
	return h.Lines[records.Run](u, u.Shell(`cat "$WHDEV_STATE_DIR"/runs/*/run.json`))[0].To
}
