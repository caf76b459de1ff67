//go:build e2e

package cluster

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/kube/names"
)

func TestTheRelayPassesOthersConversionsOn(t *testing.T) {
	u := h.NewUser(t)
	other := u.Colleague()
	const group = "split.example.com"
	crd := h.CRD(group, h.ConversionAt(other.InstallWebhook().ClientConfig("/convert")))
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	u.Must(u.Apply("chart", crd).Err)
	for _, owner := range []*h.User{u, other} {
		u.Eventually("the installed conversion webhook works", func() error {
			return owner.Create(h.Thing(group, "v2", "a")).Err
		})
	}
	readAt := func(owner *h.User, want string) func() error {
		return func() error {
			return u.Get(owner.Things(group, "v2") + "/a").Has(`"a":"` + want)
		}
	}
	load := u.StartLoad(2, 5*time.Millisecond, readAt(other, "one"))
	link := u.ThroughLink(0, 0)
	up := u.Up("--intercept", "crd/things."+group, "--to", u.Webhook(h.Marking("laptop")))
	u.Must(readAt(u, "laptop")())
	u.Eventually("a list has both", func() error {
		return u.Get("/apis/"+group+"/v2/things").Has(`"a":"laptop"`, `"a":"one"`)
	})
	link.Silence(true)
	u.Must(readAt(other, "one")())
	link.Silence(false)

	u.Must(u.Apply("chart", crd).Err)
	u.Eventually("the conversions are redirected again", readAt(u, "laptop"))
	up.Stop()
	load.Stop(1)
	u.Must(h.Expect(len(up.Calls()) > 0, "there was no call"))
	for _, call := range up.Calls() {
		u.Lacks(string(call.Request), other.Namespace)
	}
	u.Up("--intercept", "crd/things."+group, "--to", u.Webhook(h.Exchange.ConvertUnchanged)).KillWithWatchdog()
	u.Eventually("the relay cleans up", u.Leftovers)
	u.Must(u.Apply("chart", strings.Replace(crd, "/convert", "/next", 1)).Err)
}

func TestANamespaceGoesAfterInstallCRDs(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "gone.example.com"
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	up := u.Up("-f", "crd.yaml", "--install-crds", "--to", u.Webhook(h.Exchange.ConvertUnchanged))
	u.Must(u.Create(h.Thing(group, "v2", "a")).Err)
	up.Stop()
	path := "/api/v1/namespaces/" + u.Namespace
	u.Must(u.Delete(path).Err)
	u.Eventually("the namespace goes", func() error { return u.Gone(path) })
}

func TestAPodWithoutItsRelayEnds(t *testing.T) {
	u := h.NewUser(t)
	var current atomic.Pointer[h.Up]
	var once sync.Once
	created := make(chan string, 1)
	u.ThroughProxy(u.APIProxy(func(r *http.Response) error {
		if path := r.Request.URL.Path; r.Request.Method == http.MethodPost && strings.HasSuffix(path, "/pods") {
			once.Do(func() {
				current.Load().KillWithWatchdog()
				created <- strings.TrimPrefix(strings.Split(path, "/")[4], names.RunPrefix)
			})
		}
		return nil
	}))
	up := u.StartUp(mutating(u)...)
	current.Store(up)
	up.Wait(-1)
	pod := relayPod(<-created)
	u.Within(time.Minute, "the pod ends", func() error {
		return u.PodIs(pod, "Succeeded")
	})
	u.Run(0, "down")
	u.Eventually("everything is deleted", u.Leftovers)
}

func TestInterceptExitsFailNoRequest(t *testing.T) {
	u := h.NewUser(t)
	u.InterceptOftenUnderLoad(installShop(u, u).ClientConfig("/a"))
}
