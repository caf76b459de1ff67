package apiserver

import (
	"strings"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
)

func TestLogsFollowAndFilter(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	to := u.Webhook(func(e h.Exchange) {
		if e.Name == "bad" {
			e.Deny("no")
			return
		}
		e.Allow()
	})
	up := u.Up("--validate", "configmaps=/", "--to", to)
	follower := u.Start("logs", "-f", "--verdict", "denied")
	u.Must(u.Create(h.ConfigMap("good")).Err)
	u.Contains(u.Create(h.ConfigMap("bad")).String(), "denied")
	follower.Await("/bad")
	up.Kill()
	follower.Wait(0)
	u.Lacks(follower.Output(), "/good")
	for filter, want := range map[string]int{
		"--run " + up.Ready.Run: 2, "--kind configmaps": 2, "--kind pod": 0, "-n " + u.Namespace: 2, "-n other": 0,
		"--webhook validate": 2, "--webhook mutate": 0, "--since 1h": 2, "--until 1h": 0, "--finding any": 0,
	} {
		if got := strings.Count(u.Run(0, strings.Fields("logs -o json "+filter)...).Stdout, "\n"); got != want {
			t.Errorf("%s picks %d calls, want %d", filter, got, want)
		}
	}
	u.Contains(u.Run(2, "logs", "--since", "yesterday").Stderr, "10m")
	u.Eventually("the watchdog cleans up", u.Leftovers)
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Install(h.Configuration("Mutating", "completed", h.Hook("a", h.UnusedRules())))
	up := u.Up("--validate", "configmaps=/", "--to", u.Webhook(h.Exchange.Allow))
	u.Must(u.Create(h.ConfigMap("one")).Err)
	u.Eventually("the call is recorded", func() error {
		return h.Expect(u.Run(0, "logs").Stdout != "", "it is not")
	})
	for line, want := range map[string]string{
		"up --context":   u.Admin.Selection.Context,
		"up -n":          u.Namespace,
		"up --intercept": "completed",
		"show":           "1\tCREATE ConfigMap",
		"down":           up.Ready.Run,
	} {
		u.Contains(u.Run(0, append(strings.Fields("__complete "+line), "")...).Stdout, want)
	}
}

func TestAdvertisedAddress(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	port := u.FreePort()
	up := u.Up("--mutate", "configmaps=/", "--advertise", "localhost:"+port, "--to", u.Labeller("laptop"))
	u.Contains(u.Get(h.Mutating+"/mutate--whdev-"+up.Ready.Run).String(), "https://localhost:"+port+"/")
	u.Contains(u.Try(h.ConfigMap("a")).String(), `"by":"laptop"`)
}
