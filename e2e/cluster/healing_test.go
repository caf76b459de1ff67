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
	"github.com/whdev/whdev/internal/kube/names"
)

func TestRelayAloneCleansUpAfterAKill(t *testing.T) {
	u := h.NewUser(t)
	up := u.Up(mutating(u)...)
	killed := time.Now()
	up.Kill(true)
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
	up := u.Up("--validate", "configmaps=/", "--to", u.Webhook(func(e h.Exchange) {
		if _, again := seen.LoadOrStore(e.UID, true); again {
			t.Errorf("call %s ran twice", e.UID)
		}
		time.Sleep(30 * time.Millisecond)
		e.Allow()
	}))
	stop := h.Load(8, 0, func() error { return u.Try(h.ConfigMap("a")).Err })
	for range 20 {
		time.Sleep(200 * time.Millisecond)
		link.Drop()
		up.Await("reconnected after")
	}
	if count, errs := stop(); len(errs) > 0 || count < 200 {
		t.Fatalf("%d of %d calls failed: %v", len(errs), count, errs)
	}
	u.Lacks(up.Output(), "rebuilding")
}

func TestSilenceHealsTheClusterAndTheRunReturns(t *testing.T) {
	u := h.NewUser(t)
	link := u.ThroughLink(0, 0)
	up := u.Up(mutating(u)...)
	link.Silence(true)
	start := time.Now()
	u.Within(20*time.Second, "the webhook is removed", u.Registered)
	u.Within(20*time.Second-time.Since(start), "writes work", func() error { return labelled(u, "") })
	time.Sleep(time.Minute - time.Since(start))
	u.Must(u.Leftovers())
	link.Silence(false)
	up.Await("the run is rebuilt")
	u.Must(labelled(u, "laptop"))
	up.Stop()
	u.Eventually("everything is deleted", u.Leftovers)
}

func TestDeletedRelayIsRebuilt(t *testing.T) {
	u := h.NewUser(t)
	up := u.Up(mutating(u)...)
	for _, path := range []string{
		relayPod(up.Ready.Run), strings.Replace(relayPod(up.Ready.Run+"-2"), "pods", "services", 1), "/api/v1/namespaces/whdev-run-" + up.Ready.Run + "-3",
	} {
		u.Must(u.Delete(path).Err)
		up.Await("the run is rebuilt")
		u.Must(labelled(u, "laptop"))
	}
	// With the laptop gone as well, the relay's last act is to clean up.
	up.Kill(true)
	u.Must(u.Delete(relayPod(up.Ready.Run + "-4")).Err)
	u.Within(5*time.Second, "writes work", func() error { return labelled(u, "") })
	u.Eventually("everything is deleted", u.Leftovers)
}

// afterEachWrite sends the user's requests through a proxy that calls wrote
// when a write has landed, before whdev hears of it.
func afterEachWrite(u *h.User, wrote func()) {
	u.ThroughProxy(u.APIProxy(func(r *http.Response) error {
		if query := r.Request.URL.RawQuery; (r.Request.Method != http.MethodGet || r.StatusCode == http.StatusSwitchingProtocols) &&
			!strings.Contains(query, "dryRun") && !strings.Contains(query, "heartbeat") && !strings.Contains(r.Request.URL.Path, "reviews") {
			wrote()
		}
		return nil
	}))
}

// The run has a copy, an intercept and a CRD, so that it makes every kind of write.
func TestKillAfterEveryWrite(t *testing.T) {
	u := h.NewUser(t)
	const group = "kill.example.com"
	edited := []string{h.Mutating + "/shop", names.CRDsPath + "/things." + group}
	installShop(u, u)
	u.Install(h.CRD(group, h.ScaffoldConversion))
	u.Write("hooks.yaml", h.Configuration("Validating", "copy", h.Hook("copy"))+h.CRD(group, h.ScaffoldConversion))
	before := h.Essence(u.Get(edited[0])) + h.Essence(u.Get(edited[1]))
	to := u.Webhook(func(e h.Exchange) {
		if e.Path == "/copy" {
			e.Allow()
			return
		}
		e.SetLabel("by", "laptop")
	})
	var left atomic.Int64
	var victim atomic.Pointer[h.Up]
	afterEachWrite(u, func() {
		if left.Add(-1) == 0 {
			victim.Load().Kill(true)
		}
	})
	stop := h.Load(1, 10*time.Millisecond, func() error { return skipsBoth(u.Try(h.ConfigMap("a"))) })
	for step := int64(1); ; step++ {
		left.Store(step)
		up := u.Start("up", "-f", "hooks.yaml", "--intercept", "shop", "--to", to)
		victim.Store(up)
		u.Eventually("it is killed or ready", func() error { return h.Expect(up.Ended() || strings.Contains(up.Output(), "is ready"), "neither") })
		_ = up.Process.Signal(os.Interrupt) // it may be dead
		u.Eventually("it ends", func() error { return h.Expect(up.Ended(), "it runs") })
		survived := left.Swap(-1) > 0
		u.Within(5*time.Second, fmt.Sprint("writes work after write ", step), func() error { return labelled(u, "") })
		u.Run(0, "down")
		u.Must(u.Registered())
		u.Contains(h.Essence(u.Get(edited[0]))+h.Essence(u.Get(edited[1])), before)
		if survived {
			if u.Contains(up.Output(), "cleaned up"); step < 20 {
				t.Errorf("the run made only %d writes", step)
			}
			break
		}
	}
	if _, errs := stop(); len(errs) > 0 {
		t.Errorf("%d requests got past both webhooks: %v", len(errs), errs[0])
	}
	u.Eventually("everything is deleted", u.Leftovers)
}
