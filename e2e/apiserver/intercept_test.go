package apiserver

import (
	"strconv"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/kube/names"
)

// installShop serves a webhook for the users' namespaces, under the configuration "shop".
func installShop(owner *h.User, users ...*h.User) h.Server {
	installed := owner.Trusted("127.0.0.1", h.Handler(func(e h.Exchange) {
		if e.Name == "slow" {
			time.Sleep(150 * time.Millisecond)
		}
		e.Patch(h.Add("/metadata/annotations", `{"installed":"yes"}`))
	}))
	owner.InstallShop(installed.ClientConfig("/shop"), users...)
	return installed
}

func TestInterceptSplitsByScope(t *testing.T) {
	t.Parallel()
	one := h.NewUser(t)
	two, bystander := one.Colleague(), one.Colleague()
	installShop(bystander, one, two, bystander)
	before := one.Essence(h.Shop)
	one.Write("hooks.yaml", h.Configuration("Mutating", "shop", h.Hook("shop")))
	to := one.Labeller("one")

	one.Contains(one.UpFails("-f", "hooks.yaml", "--to", to), "--intercept shop", "--alongside")
	alongside := one.Up("-f", "hooks.yaml", "--to", to, "--alongside")
	one.Must(one.Meets("installed one"))
	alongside.Stop()

	load := one.StartLoad(2, time.Millisecond, func() error {
		answer := one.Try(h.ConfigMap("a"))
		return h.Expect(answer.Err == nil && answer.Met() != "", "it failed or skipped both: %s", answer)
	})
	first := one.Up("-f", "hooks.yaml", "--intercept", "shop", "--to", to)
	second := two.Up("--intercept", "shop", "--to", two.Labeller("two"))
	one.Must(one.Meets("one"))
	one.Must(two.Meets("two"))
	one.Must(bystander.Meets("installed"))
	secondCopy := one.Accepted(one.Get(h.Shop + "--whdev-" + second.Ready.Run))
	one.Lacks(secondCopy, names.ClaimPrefix+first.Ready.Run)
	refusal := bystander.UpFails("--intercept", "shop", "-n", one.Namespace, "--to", one.FreePort())
	one.Contains(refusal, "run "+first.Ready.Run+" already intercepts")

	first.Stop()
	one.Must(one.Meets("installed"))
	load.Stop(1)
	two.Must(two.Meets("two"))
	second.Kill()
	two.Within(5*time.Second, "the watchdog undoes it", func() error { return two.Meets("installed") })
	one.Eventually("everything is deleted", one.Leftovers)
	one.Equal(one.Essence(h.Shop), before)
}

func TestInterceptAmongOtherWriters(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	installed := installShop(u, u)
	before := u.Essence(h.Shop)
	flags := []string{"--intercept", "shop", "--to", u.Labeller("laptop")}
	load := u.StartLoad(1, 5*time.Millisecond, u.NeverSkipsBoth)
	setBundle := func(bundle string) string {
		return h.Replace("/webhooks/0/clientConfig/caBundle", strconv.Quote(bundle))
	}
	up := u.Up(flags...)

	// An injector rotates the bundle, and an upgrade adds a resource.
	rotated := u.NewIdentity(time.Now(), "a").Bundle
	u.Must(u.Patch(h.Shop, h.Both(setBundle(rotated), h.Add("/webhooks/0/rules/0/resources/-", `"secrets"`))).Err)
	u.Eventually("the intercepting copy follows", func() error {
		got := u.Try("{apiVersion: v1, kind: Secret, metadata: {name: a}}").Met()
		return h.Expect(got == "laptop", "met %q", got)
	})
	for _, path := range []string{h.Shop + "--whdev-" + up.Ready.Run, h.OwnerPath(up.Ready.Run + "-2")} {
		u.Must(u.Delete(path).Err)
		up.Await("the run is rebuilt")
		u.Must(u.Meets("laptop"))
	}
	up.Stop()
	u.Contains(u.Essence(h.Shop), rotated, `"secrets"`)
	u.Lacks(u.Essence(h.Shop), "whdev")
	u.Must(u.Patch(h.Shop, h.Both(setBundle(installed.Bundle), h.Remove("/webhooks/0/rules/0/resources/1"))).Err)

	// Someone takes the exclusion away.
	up = u.Up(flags...)
	u.Must(u.Patch(h.Shop, h.Remove("/webhooks/0/matchConditions")).Err)
	up.Wait(1)
	u.Contains(up.Output(), "does not fight", `field manager "tester"`)

	// With whdev, the watchdog and the owner ClusterRole all gone, the intercepting copy still says what to undo.
	up = u.Up(flags...)
	up.KillWithWatchdog()
	u.Must(u.Delete(h.OwnerPath(up.Ready.Run)).Err)
	u.Contains(u.Run(0, "down").Stdout, up.Ready.Run)
	u.Equal(u.Essence(h.Shop), before)
	load.Stop(1)
}

func TestInterceptExitsFailNoRequest(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.InterceptOftenUnderLoad(installShop(u, u).ClientConfig("/a"))
}
