//go:build e2e

package cluster

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
)

func TestRelayAloneCleansUpAfterAKill(t *testing.T) {
	u := h.NewUser(t)
	up := u.Up(mutating(u)...)
	killed := time.Now()
	up.KillWithWatchdog()
	u.Within(5*time.Second, "writes work", func() error { return labelled(u, "") })
	if took := time.Since(killed); took > 5*time.Second {
		t.Errorf("writes worked after %s", took)
	}
	u.Eventually("everything is deleted", u.Leftovers)
}

func TestLinkDropsFailAndRepeatNoCall(t *testing.T) {
	u := h.NewUser(t)
	link := u.ThroughLink(0, 0)
	var seen sync.Map
	to := u.Webhook(func(e h.Exchange) {
		if _, again := seen.LoadOrStore(e.UID, true); again {
			t.Errorf("call %s ran twice", e.UID)
		}
		time.Sleep(30 * time.Millisecond)
		e.Allow()
	})
	up := u.Up("--validate", "configmaps=/", "--to", to)
	load := u.StartLoad(8, 0, func() error { return u.Try(h.ConfigMap("a")).Err })
	for range 20 {
		time.Sleep(200 * time.Millisecond)
		link.Drop()
		up.Await("reconnected after")
	}
	load.Stop(200)
	u.Lacks(up.Output(), "rebuilding")
}

func TestSilenceHealsTheClusterAndTheRunReturns(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	link := u.ThroughLink(0, 0)
	up := u.Up(mutating(u)...)
	link.Silence(true)
	start := time.Now()
	u.Within(20*time.Second, "the webhook is removed", u.OwnRegistered)
	u.Within(20*time.Second-time.Since(start), "writes work", func() error { return labelled(u, "") })
	time.Sleep(time.Minute - time.Since(start))
	u.Must(u.OwnLeftovers())
	link.Silence(false)
	up.Await("the run is rebuilt")
	u.Must(labelled(u, "laptop"))
	up.Stop()
	u.Eventually("everything is deleted", u.OwnLeftovers)
}

func TestDeletedRelayIsRebuilt(t *testing.T) {
	u := h.NewUser(t)
	up := u.Up(mutating(u)...)
	for _, path := range []string{
		relayPod(up.Ready.Run),
		strings.Replace(relayPod(up.Ready.Run+"-2"), "pods", "services", 1),
		"/api/v1/namespaces/whdev-run-" + up.Ready.Run + "-3",
	} {
		u.Must(u.Delete(path).Err)
		up.Await("the run is rebuilt")
		u.Must(labelled(u, "laptop"))
	}
	// With the laptop gone as well, the relay's last act is to clean up.
	up.KillWithWatchdog()
	u.Must(u.Delete(relayPod(up.Ready.Run + "-4")).Err)
	u.Within(5*time.Second, "writes work", func() error { return labelled(u, "") })
	u.Eventually("everything is deleted", u.Leftovers)
}

// afterEachWrite sends the user's requests through a proxy that calls wrote
// when a write has landed, before whdev hears of it.
func afterEachWrite(u *h.User, wrote func()) {
	u.ThroughProxy(u.APIProxy(func(response *http.Response) error {
		if changesTheCluster(response) {
			wrote()
		}
		return nil
	}))
}

// changesTheCluster counts an exec and a port-forward as writes, and a heartbeat as none.
func changesTheCluster(response *http.Response) bool {
	request := response.Request
	isRead := request.Method == http.MethodGet && response.StatusCode != http.StatusSwitchingProtocols
	isDryRun := strings.Contains(request.URL.RawQuery, "dryRun")
	isHeartbeat := strings.Contains(request.URL.RawQuery, "heartbeat")
	isReview := strings.Contains(request.URL.Path, "reviews")
	return !isRead && !isDryRun && !isHeartbeat && !isReview
}

// The run has a copy, an intercept and a CRD, so that it makes every kind of write.
func TestKillAfterEveryWrite(t *testing.T) {
	u := h.NewUser(t)
	const group = "kill.example.com"
	edited := func() string { return u.Essence(h.Shop) + u.Essence(h.CRDPath(group)) }
	installShop(u, u)
	u.Install(h.CRD(group, h.ScaffoldConversion))
	u.Write("hooks.yaml", h.Configuration("Validating", "copy", h.Hook("copy"))+h.CRD(group, h.ScaffoldConversion))
	before := edited()
	to := u.Webhook(func(e h.Exchange) {
		if e.Path == "/copy" {
			e.Allow()
			return
		}
		e.SetLabel("by", "laptop")
	})
	var writesLeft atomic.Int64
	var current atomic.Pointer[h.Up]
	afterEachWrite(u, func() {
		if writesLeft.Add(-1) == 0 {
			current.Load().KillWithWatchdog()
		}
	})
	load := u.StartLoad(1, 10*time.Millisecond, u.NeverSkipsBoth)
	for step := int64(1); ; step++ {
		writesLeft.Store(step)
		up := u.StartUp("-f", "hooks.yaml", "--intercept", "shop", "--to", to)
		current.Store(up)
		u.Eventually("it is killed or ready", func() error {
			return h.Expect(up.Ended() || strings.Contains(up.Output(), "is ready"), "neither")
		})
		_ = up.Process.Signal(os.Interrupt) // it may be dead
		u.Eventually("it ends", func() error { return h.Expect(up.Ended(), "it runs") })
		survived := writesLeft.Swap(-1) > 0
		u.Within(5*time.Second, fmt.Sprint("writes work after write ", step), func() error { return labelled(u, "") })
		u.Run(0, "down")
		u.Must(u.Registered())
		u.Equal(edited(), before)
		if survived {
			u.Contains(up.Output(), "cleaned up")
			if step < 20 {
				t.Errorf("the run made only %d writes", step)
			}
			break
		}
	}
	load.Stop(1)
	u.Eventually("everything is deleted", u.Leftovers)
}
