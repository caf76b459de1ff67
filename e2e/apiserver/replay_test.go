package apiserver

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	f "github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
)

func TestReplayAndFixtures(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Need("curl")
	var label atomic.Pointer[string]
	var last atomic.Pointer[webhook.Review]
	label.Store(new("old"))
	to := u.Webhook(func(e h.Exchange) { last.Store(e.Review); e.SetLabel("by", *label.Load()) })
	up := u.Up("--mutate", "configmaps=/mutate", "--to", to)
	u.Must(u.Create(h.ConfigMap("one")).Err)
	up.CallFor("one")
	up.Stop()
	u.Write("testdata/one.json", u.Run(0, "show", "1", "--export", "fixture").Stdout)
	u.Write("review.json", u.Run(0, "show", "1", "--export", "review").Stdout)
	u.Contains(u.Shell(u.Run(0, "show", "1", "--export", "curl").Stdout), `"patchType":"JSONPatch"`)

	u.Contains(u.Run(0, "replay", "1").Stdout, "patched", "the same as recorded")
	if !last.Load().DryRun {
		t.Error("a replay is not a dry run")
	}
	u.Run(0, "replay", "--dry-run=false")
	if last.Load().DryRun {
		t.Error("--dry-run=false is a dry run")
	}
	u.Run(0, "replay", "-f", "testdata", "--to", to)
	label.Store(new("new"))
	u.Contains(u.Run(1, "replay", "-f", "testdata", "--to", to).Stdout, "differs", "-     by: old", "+     by: new")
	u.Contains(u.Run(1, "replay", "1").Stderr, "1 call: 0 failed, 1 changed.")
	u.Contains(u.Run(0, "replay", "-f", "review.json").Stdout, "by: new")
	piped := u.Pipe(h.Pod("plain", ""), 0, "replay", "-f", "-", "--path", "/mutate", "--to", to)
	u.Contains(piped.Stdout, "Pod default/plain")
	u.Contains(u.Pipe(h.Pod("plain", ""), 1, "replay", "-f", "-", "--to", to).Stderr, "--path")
	u.Contains(u.Run(1, "replay", "1", "--to", u.FreePort()).Stdout, "nothing is listening")
	u.Contains(u.Run(1, "replay", "7").Stderr, "no record of call 7")

	u.Env = append(u.Env, "VISUAL=", "EDITOR=sed -i.old s/one/edited/")
	u.Contains(u.Run(0, "replay", "1", "--edit").Stdout, "/edited", "edited; it was patched before")
	u.Env = append(u.Env, "EDITOR=true")
	u.Contains(u.Run(1, "replay", "1", "--edit").Stderr, "1 changed")
}

func TestReplayIsAGateInEveryForm(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	var isStrict atomic.Bool
	to := u.Webhook(func(e h.Exchange) {
		if isStrict.Load() && e.Name == "two" {
			e.Deny("not two")
			return
		}
		e.SetLabel("by", "me")
	})
	up := u.Up("--mutate", "configmaps=/mutate", "--to", to)
	for _, name := range []string{"one", "two", "three"} {
		u.Must(u.Create(h.ConfigMap(name)).Err)
		up.CallFor(name)
	}
	up.Stop()
	log := u.Run(0, "logs", "-o", "json").Stdout
	u.Write("all.jsonl", log)
	for _, id := range []string{"1", "2", "3"} {
		u.Write("testdata/"+id+".json", u.Run(0, "show", id, "--export", "fixture").Stdout)
	}

	forms := []string{"1 2 3", "1-3", "1 2-last", "all", "all -o json", "-f testdata", "-f all.jsonl", "-f -"}
	replayAll := func(status int, summary string) {
		t.Helper()
		for _, form := range forms {
			u.Contains(u.Pipe(log, status, strings.Fields("replay "+form)...).Stderr, summary)
		}
	}
	replayAll(0, "3 calls: 0 failed, 0 changed.")
	isStrict.Store(true)
	replayAll(1, "3 calls: 0 failed, 1 changed.")
	u.Contains(u.Run(1, "replay", "4-9").Stderr, "no such call")

	untouched := u.Read("testdata/1.json")
	u.Run(2, "replay", "all", "--update")
	u.Contains(u.Run(1, "replay", "-f", "testdata", "--update", "--to", u.FreePort()).Stderr, "3 failed")
	updated := u.Run(0, "replay", "-f", "testdata", "-f", "all.jsonl", "--update").Stderr
	u.Contains(updated, "2.json.", "Updated all.jsonl.", "0 changed, 2 updated")
	u.Equal(u.Read("testdata/1.json"), untouched)
	u.Contains(u.Read("testdata/2.json"), `"verdict": "denied"`, `"dryRun": false`)
	u.Contains(u.Run(0, "replay", "-f", "testdata", "-f", "all.jsonl").Stderr, "6 calls: 0 failed, 0 changed.")

	// An answer comes while the pipe is still open, and Ctrl-C is no pass.
	command := u.Command(t.Context(), u.Binary, "replay", "-f", "-")
	pipe, err := command.StdinPipe()
	u.Must(err)
	streaming := u.StartCommand(command)
	_, err = pipe.Write([]byte(untouched))
	u.Must(err)
	streaming.Await("the same as recorded")
	u.Must(streaming.Process.Signal(os.Interrupt))
	streaming.Wait(1)
	u.Contains(streaming.Output(), "Stopped after 1 call")

	dump := u.Get(u.In("configmaps")).String()
	u.Write("dump.json", dump)
	u.Contains(u.Pipe(dump, 1, "replay", "-f", "-").Stderr, "whdev audit")
	u.Contains(u.Run(1, "replay", "-f", "dump.json").Stderr, "whdev audit")
	u.Write("one.json", u.Get(u.In("configmaps/one")).String())
	u.Lacks(u.Run(0, "replay", "-f", "one.json", "-o", "json").Stdout, "resourceVersion")
}

const fullPod = `
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}, annotations: {a: b}}
spec:
  securityContext: {runAsUser: 1}
  volumes: [{name: v, emptyDir: {}}]
  containers:
  - name: app
    image: app
    env: [{name: A, value: b}]
    ports: [{containerPort: 80}]
    securityContext: {privileged: false}
`

func TestCheckFindsEachBugOnce(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	has := func(e h.Exchange, path ...string) bool {
		_, ok := jsondoc.Lookup(jsondoc.Parse(e.Object), path...)
		return ok
	}
	bugs := map[string]struct {
		want   []f.Code
		answer func(h.Exchange)
	}{
		"correct": {nil, func(e h.Exchange) { e.SetLabel("by", "me") }},
		"two-nils": {[]f.Code{f.HandlerPanic, f.HandlerPanic}, func(e h.Exchange) {
			hasUser := has(e, "spec", "securityContext", "runAsUser")
			if !hasUser || !has(e, "spec", "containers", "0", "securityContext") {
				panic(http.ErrAbortHandler)
			}
			e.Allow()
		}},
		"parent": {[]f.Code{f.PatchMissingParent}, patch(h.Add("/metadata/annotations/x", `"y"`))},
		"parents": {[]f.Code{f.PatchMissingParent, f.PatchMissingParent}, func(e h.Exchange) {
			e.Patch(h.Both(h.Add("/metadata/annotations/x", `"y"`), h.Add("/metadata/labels/x", `"y"`)))
		}},
		"sidecar": {[]f.Code{f.NotIdempotent}, func(e h.Exchange) {
			e.Patch(h.Add("/spec/containers/-", `{"name":"side","image":"side"}`))
		}},
		"unknown": {[]f.Code{f.DropsUnknownFields}, func(e h.Exchange) {
			if has(e, "spec", "whdevFutureField") {
				e.Patch(h.Remove("/spec/whdevFutureField"))
				return
			}
			e.Allow()
		}},
	}
	to := u.Webhook(func(e h.Exchange) { bugs[e.Path[1:]].answer(e) })
	for path, bug := range bugs {
		exitStatus := min(len(bug.want), 1)
		result := u.Pipe(fullPod, exitStatus, "check", "-f", "-", "--path", path, "--to", to, "-o", "json")
		calls := h.Lines[records.Call](u, result.Stdout)
		hasCode := func(c records.Call, code f.Code) bool { return f.Has(c.Findings, code) }
		if !slices.EqualFunc(calls, bug.want, hasCode) {
			t.Errorf("%s: want %v, got %d: %+v", path, bug.want, len(calls), calls)
		}
		for _, call := range calls {
			u.Lacks(string(call.Request), "containerPort", "emptyDir")
			u.Run(1, strings.Fields(call.Replay.Note)[2:]...)
			u.Run(0, "replay", "-f", call.Replay.Saved, "--to", to, "--path", "/correct")
		}
	}

	u.Write("crd.yaml", h.CRD("check.example.com", h.ScaffoldConversion))
	u.Write("thing.yaml", h.Thing("check.example.com", "v2", "a"))
	u.Run(0, "check", "-f", "thing.yaml", "--webhooks", "crd.yaml", "--to", u.Webhook(h.Exchange.ConvertUnchanged))
	lossy := u.Webhook(func(e h.Exchange) { e.Convert(func(o jsondoc.Object) { jsondoc.Delete(o, "spec", "b") }) })
	result := u.Run(1, "check", "-f", "thing.yaml", "--webhooks", "crd.yaml", "--to", lossy)
	u.Contains(result.All(), "conversion-lossy", "spec.b", "1 failure in")
}

func TestCheckSurvivesCrashes(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("python")
	const correct = `labels = pod["metadata"].get("labels")`
	const twoBugs = `; pod["spec"].get("volumes") or os._exit(3); pod["metadata"]["annotations"]`
	u.Edit("app.py", correct, correct+twoBugs)
	said := u.Pipe(fullPod, 1, "check", "-f", "-", "--path", "/mutate", "--to", u.FreePort(),
		"--", "python3", "app.py").All()
	u.Contains(said, "process-died", "without spec.volumes", "KeyError", u.LineOf("app.py", "os._exit"), "2 failures")
}
