package apiserver

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
)

func TestEveryEndCleansUp(t *testing.T) {
	t.Parallel()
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

	u.Contains(u.UpFails(append(flags, "--", "false")...), "ended before it listened")
	u.Must(u.Leftovers())

	u.Up(flags...).Kill()
	u.Within(5*time.Second, "the watchdog removes the webhook", func() error { return u.Try(h.ConfigMap("a")).Err })
	u.Eventually("the watchdog removes the rest", u.Leftovers)
}

func TestStatusDownAndSweep(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	elsewhere := u.Colleague()
	flags := []string{"--validate", "configmaps=/", "--to", u.FreePort()}
	live := elsewhere.Up("--mutate", "secrets=/", "--to", u.FreePort())
	dead := u.Up(flags...)
	dead.KillWithWatchdog()
	listed := u.Run(0, "status", "-o", "json").Stdout
	u.Contains(listed, `"run":"`+dead.Ready.Run, `"alive":false`, `"route":"direct"`, `"alive":true`)
	// Another machine has only the heartbeat to go by.
	elsewhere.Contains(elsewhere.Run(0, "down").Stderr, "No dead runs")
	elsewhere.Eventually("the heartbeat is missed", func() error {
		time.Sleep(time.Second)
		return h.Expect(strings.Contains(elsewhere.Run(0, "down").Stdout, dead.Ready.Run), "it counts as alive")
	})
	u.Must(u.Try(h.ConfigMap("a")).Err)

	u.Up(flags...).KillWithWatchdog()
	u.Contains(u.Up(flags...).Output(), "removed the dead run")
	u.Contains(u.Run(1, "down", "nosuch").Stderr, "no run")
	u.Run(0, "down", live.Ready.Run)
	live.Wait(1)
	u.Contains(live.Output(), "ended this run with whdev down")
}

func TestMissingPiecesAreRebuilt(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	up := u.Up("--mutate", "configmaps=/", "--to", u.Labeller("laptop"))
	// The user switches namespaces meanwhile, and the scope must not follow.
	u.Shell(`sed -i.old 's/namespace: .*/namespace: default/' "$KUBECONFIG"`)
	for _, path := range []string{h.Mutating + "/mutate--whdev-" + up.Ready.Run, h.OwnerPath(up.Ready.Run + "-2")} {
		u.Must(u.Delete(path).Err)
		up.Await("rebuilding the run")
		up.AwaitReady()
		u.Contains(u.Try(h.ConfigMap("a")).String(), `"by":"laptop"`)
	}
	up.Stop()
	u.Must(u.Leftovers())
}

func TestEndDuringAnOutageSaysWhatIsLeft(t *testing.T) {
	t.Parallel()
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
