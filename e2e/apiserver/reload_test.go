package apiserver

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
)

func TestFiftySavesFailNoCall(t *testing.T) {
	t.Parallel()
	for example, file := range map[string]string{"go": "main.go", "python": "app.py"} {
		t.Run(example, func(t *testing.T) {
			t.Parallel()
			u := h.NewUser(t)
			u.Example(example)
			u.Up("--to", u.FreePort())
			u.SaveUnderLoad(50, file, "unknown", func() h.Answer { return u.Try(h.Pod("a", "")) })
		})
	}
}

func TestCrashNamesTheLine(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ example, file, right, wrong string }{
		{"go", "main.go", "user != nil && *user == 0", "*user == 0"},
		{"python", "app.py", `.get("runAsUser")`, `["runAsUser"]`},
		{"java", "Webhook.java", `"0".equals(user)`, `user.equals("0")`},
		{"node", "app.js", "?.runAsUser === 0", ".runAsUser.toString() === '0'"},
	} {
		t.Run(test.example, func(t *testing.T) {
			t.Parallel()
			u := h.NewUser(t)
			u.Example(test.example)
			up := u.Up("--to", u.FreePort())
			u.Contains(u.Try(h.Pod("a", "")).String(), `"team":"unknown"`)
			u.Contains(u.Try(h.Pod("a", "securityContext: {runAsUser: 0}")).String(), "may not run as root")
			u.Write("pod.yaml", h.Pod("a", "securityContext: {runAsUser: 1}"))
			if test.example != "go" { // whose build reads no sample
				up.Await("reloaded in")
			}
			u.Contains(u.Run(0, "check", "-f", "pod.yaml", "--to", runTarget(u)).Stderr, "0 failures")

			good := u.Read(test.file)
			line := u.LineOf(test.file, test.right)
			u.Edit(test.file, test.right, test.wrong)
			up.Await("reloaded in")
			answer := u.Try(h.Pod("crash", ""))
			call := up.Call("that fails", func(c *records.Call) bool {
				return c.Name == "crash" && c.Verdict == analyze.Failed
			})
			u.Contains(fmt.Sprint(call.Findings), line)
			u.Contains(strings.Join(call.Output, "\n"), test.file)
			if call.Status == 0 { // an answer of the webhook's own reaches kubectl unchanged
				u.Contains(answer.String(), line)
			}
			u.Write(test.file, good)
			up.Await(fmt.Sprintf("call %d: failed -> allowed", call.ID))
		})
	}
}

func TestBrokenBuildAndDeadProcess(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("go")
	port := u.FreePort()
	up := u.Up("--to", port)
	good := u.Read("main.go")
	u.Edit("main.go", "func mutate", "fun mutate")
	up.Await("the build failed")
	answer := u.Try(h.Pod("a", ""))
	u.Contains(answer.String()+fmt.Sprint(answer.Warnings), `"team":"unknown"`, "stale code", "main.go:")

	u.Write("main.go", strings.Replace(good, "func validate(p pod) response {", `func validate(p pod) response {
	if p.Metadata.Labels["die"] != "" { go func() { panic("out of reach") }(); time.Sleep(time.Second) }`, 1))
	up.Await("reloaded in")
	deadly := h.WithMetadata(h.Pod("a", ""), "labels: {die: now}")
	u.Contains(u.Try(deadly).String(), "process-died", "out of reach", "main.go:")
	answer = u.Try(h.Pod("b", ""))
	if answer.Err != nil || len(answer.Warnings) > 0 {
		t.Fatalf("after the restart: %s %v", answer, answer.Warnings)
	}

	u.Edit("main.go", "routes := http", `panic("at start"); routes := http`)
	up.Await("trying again at the next save")
	u.Contains(u.Try(h.Pod("c", "")).String(), "at start")
	u.Write("main.go", good)
	up.Await("reloaded in")
	u.Must(u.Try(h.Pod("d", "")).Err)
}

func TestBrokenSaveDuringAStartReleasesCalls(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("python")
	const slowStart = "echo starting; sleep 1; exec python3 app.py"
	up := u.Up("--to", u.FreePort(), "--build", "test ! -e broken", "--", "sh", "-c", slowStart)
	u.Edit("app.py", "unknown", "next")
	up.Await(`"line":"starting"`)
	u.Write("broken", "yes")
	up.Await("the build failed")
	u.Contains(u.Try(h.Pod("a", "")).String(), `"team":"next"`)
}

func TestCommandsEnvironmentAndEnd(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("python")
	u.Need("make")
	taken := u.Webhook(h.Exchange.Allow)
	u.Contains(u.UpFails("--to", taken), "something already listens")

	port := u.FreePort()
	u.Write("Makefile", "run:\n\techo \"$$KUBECONFIG $$WHDEV_TLS_CERT\"; sleep 2; sh -c 'python3 app.py; true'\n")
	impatient := h.Hook("mutate", "timeoutSeconds: 1", h.Rules("", "pods", "CREATE"))
	u.Write("hooks.yaml", h.Configuration("Mutating", "m", impatient))
	up := u.Up("-f", "hooks.yaml", "--to", port, "--", "make", "-s", "run")
	u.Contains(up.Output(), "command.kubeconfig", "tls.crt")
	u.Edit("app.py", "unknown", "slow")
	up.Await("reloading")
	u.Eventually("a call is held for too long", func() error {
		return u.Try(h.Pod("a", "")).Has("longer to start than a call may wait")
	})
	up.Await("reloaded in")
	up.Kill()
	u.Within(5*time.Second, "the whole tree stops", func() error {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", "127.0.0.1:"+port)
		if err == nil {
			u.Must(conn.Close())
		}
		return h.Expect(err != nil, "it listens")
	})
	u.Eventually("the watchdog cleans up", u.Leftovers)
	u.Lacks(u.Shell(`ls "$WHDEV_STATE_DIR"/runs/*`), "kubeconfig")
}
