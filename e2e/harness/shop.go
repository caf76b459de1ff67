package harness

import (
	"strings"
	"sync/atomic"
	"time"
)

// Shop is the path of the installed configuration that tests intercept.
const Shop = Mutating + "/shop"

// InstallShop creates the configuration "shop" for the users' namespaces, and waits until its
// webhook answers. That webhook must set the annotation "installed".
func (u *User) InstallShop(clientConfig string, users ...*User) {
	u.Helper()
	u.Install(Configuration("Mutating", "shop", Hook("shop", clientConfig, InNamespaces(users...))))
	users[0].AwaitInstalled()
}

// AwaitInstalled waits until a request of the user's meets the installed webhook.
func (u *User) AwaitInstalled() {
	u.Helper()
	u.Eventually("the installed webhook answers", func() error {
		return u.Try(ConfigMap("first")).Has(`"installed":"yes"`)
	})
}

// Met says which webhooks a request has met: "installed", a Labeller's name, or both. If the
// request failed, it is the error.
func (a Answer) Met() string {
	if a.Err != nil {
		return a.String()
	}
	if strings.Contains(a.String(), `"installed":"yes"`) {
		return strings.TrimSpace("installed " + a.Label("by"))
	}
	return a.Label("by")
}

// Meets is an error unless the user's next request meets just those webhooks.
func (u *User) Meets(want string) error {
	got := u.Try(ConfigMap("a")).Met()
	return Expect(got == want, "a request met %q, and not %q", got, want)
}

// NeverSkipsBoth is an error if the user's next request is admitted with no webhook asked. A
// request that fails has got past nothing.
func (u *User) NeverSkipsBoth() error {
	answer := u.Try(ConfigMap("a"))
	return Expect(answer.Met() != "", "a request got past both webhooks: %s", answer)
}

// InterceptOftenUnderLoad starts and stops an intercept of "shop" five times. No request may fail.
// The webhook in slowClientConfig must be slow for objects named "slow".
func (u *User) InterceptOftenUnderLoad(slowClientConfig string) {
	u.Helper()
	// A request that waits at an earlier webhook still calls the intercepting copy that it saw when it came.
	u.Install(Configuration("Mutating", "earlier", Hook("earlier", slowClientConfig, InNamespaces(u))))
	var turn atomic.Int64
	load := u.StartLoad(8, 5*time.Millisecond, func() error {
		if turn.Add(1)%2 == 0 {
			return u.Try(ConfigMap("a")).Err
		}
		return u.Try(ConfigMap("slow")).Err
	})

	to := u.Labeller("laptop")
	for range 5 {
		u.Up("--intercept", "shop", "--to", to).Stop()
	}
	load.Stop(50)
	u.Eventually("everything is deleted", u.Leftovers)
}
