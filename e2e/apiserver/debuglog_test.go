package apiserver

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube/names"
)

const password = "correct-horse-battery"

func TestTheDebugLogTellsARunsLifeAndNoSecret(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("python")
	u.Edit("app.py", "import os\n", "import os\nimport sys\nprint(sys.argv)\n")
	up := u.Up("--validate", "secrets=/validate", "--show-secrets", "--to", u.FreePort(),
		"--", "python3", "app.py", "--password", password)

	u.Accepted(u.Create("{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: " + password + "}}"))
	up.CallFor("a")
	u.Edit("app.py", "unknown", "blue")
	up.Await("reloaded")

	copyPath := h.Validating + "/" + names.CopyName("validate", up.Ready.Run)
	webhooks := jsondoc.Get[jsondoc.List](u.Get(copyPath).Object, "webhooks")
	pathPrefix := strings.Split(jsondoc.Get[string](webhooks[0], "clientConfig", "url"), "/")[3]
	u.Accepted(u.Delete(copyPath))
	up.AwaitReady()
	up.Kill()
	u.Eventually("the watchdog has logged", func() error { return h.Has(debugLog(u, up), "the run is removed") })

	log := debugLog(u, up)
	rest := log
	for _, event := range []string{
		"the run starts",
		"wrote the undo plan",
		"the run is ready",
		"app.py", // the reload
		"rebuilding the run", "was deleted",
		"removed the webhooks",
		"removed the owner ClusterRole",
		"the run is ready", names.Generation(up.Ready.Run, 2),
		"whdev has ended",
	} {
		_, after, found := strings.Cut(rest, event)
		if !found {
			t.Fatalf("%q does not follow in:\n%s", event, log)
		}
		rest = after
	}
	u.Contains(up.Output(), password)
	u.Lacks(log, password, base64.StdEncoding.EncodeToString([]byte(password)), pathPrefix, up.Ready.UI)
}

func TestTheDebugLogLeavesOutAFailedCommand(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Need("sh")
	commands := [][]string{
		{"sh", "-c", "echo " + password + "; exit 3"},
		{"TOKEN=" + password, "sh"}, // which only a shell would take for an assignment
	}
	for _, command := range commands {
		args := append([]string{"up", "--mutate", "pods=/mutate", "--to", u.FreePort(), "--"}, command...)
		u.Contains(u.Run(1, args...).All(), password)
	}

	logs, err := filepath.Glob(filepath.Join(u.State.Runs(), "*", "debug.log"))
	if err != nil || len(logs) != len(commands) {
		t.Fatalf("got %q, %v", logs, err)
	}
	for _, path := range logs {
		log, err := os.ReadFile(path)
		u.Must(err)
		u.Contains(string(log), "the run has failed", "the webhook's command or its build failed")
		u.Lacks(string(log), password)
	}
}
