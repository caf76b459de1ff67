//go:build e2e

package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube/names"
)

func TestTheRelayPassesOthersConversionsOn(t *testing.T) {
	u, other := h.NewUser(t), h.NewUser(t)
	const group = "split.example.com"
	crd := h.CRD(group, "{strategy: Webhook, webhook: {conversionReviewVersions: [v1], "+other.InstallWebhook().ClientConfig("/convert")+"}}")
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	u.Must(u.Apply("chart", crd).Err)
	for _, owner := range []*h.User{u, other} {
		u.Eventually("the installed conversion webhook works", func() error { return owner.Create(h.Thing(group, "v2", "a")).Err })
	}
	readAt := func(owner *h.User, want string) func() error {
		return func() error {
			got := u.Get(fmt.Sprintf("/apis/%s/v2/namespaces/%s/things/a", group, owner.Namespace)).String()
			return h.Expect(strings.Contains(got, `"a":"`+want), "got %s", got)
		}
	}
	stop := h.Load(2, 5*time.Millisecond, readAt(other, "one"))
	link := u.ThroughLink(0, 0)
	up := u.Up("--intercept", "crd/things."+group, "--to", u.Webhook(func(e h.Exchange) {
		e.Convert(func(o jsondoc.Object) { o["spec"] = jsondoc.Object{"a": "laptop"} })
	}))
	u.Must(readAt(u, "laptop")())
	u.Eventually("a list has both", func() error {
		got := u.Get("/apis/" + group + "/v2/things").String()
		return h.Expect(strings.Contains(got, `"a":"laptop"`) && strings.Contains(got, `"a":"one"`), "got %s", got)
	})
	link.Silence(true)
	u.Must(readAt(other, "one")())
	link.Silence(false)

	u.Must(u.Apply("chart", crd).Err)
	up.AwaitReady()
	u.Must(readAt(u, "laptop")())
	up.Stop()
	if count, errs := stop(); len(errs) > 0 {
		t.Errorf("%d of %d reads of the other namespace went wrong: %v", len(errs), count, errs[0])
	}
	for _, call := range up.Calls() {
		u.Lacks(string(call.Request), other.Namespace)
	}
	u.Up("--intercept", "crd/things."+group, "--to", u.Webhook(func(e h.Exchange) { e.Convert(func(jsondoc.Object) {}) })).Kill(true)
	u.Eventually("the relay cleans up", u.Leftovers)
	u.Must(u.Apply("chart", strings.Replace(crd, "/convert", "/next", 1)).Err)
}

func TestANamespaceGoesAfterInstallCRDs(t *testing.T) {
	u := h.NewUser(t)
	const group = "gone.example.com"
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	up := u.Up("-f", "crd.yaml", "--install-crds", "--to", u.Webhook(func(e h.Exchange) { e.Convert(func(jsondoc.Object) {}) }))
	u.Must(u.Create(h.Thing(group, "v2", "a")).Err)
	up.Stop()
	path := "/api/v1/namespaces/" + u.Namespace
	u.Must(u.Delete(path).Err)
	u.Eventually("the namespace goes", func() error { return h.Expect(strings.Contains(u.Get(path).String(), "not found"), "it stays") })
}

func TestAPodWithoutItsRelayEnds(t *testing.T) {
	u := h.NewUser(t)
	var victim atomic.Pointer[h.Up]
	var once sync.Once
	created := make(chan string, 1)
	u.ThroughProxy(u.APIProxy(func(r *http.Response) error {
		if path := r.Request.URL.Path; r.Request.Method == http.MethodPost && strings.HasSuffix(path, "/pods") {
			once.Do(func() {
				victim.Load().Kill(true)
				created <- strings.TrimPrefix(strings.Split(path, "/")[4], names.RunPrefix)
			})
		}
		return nil
	}))
	up := u.Start(append([]string{"up"}, mutating(u)...)...)
	victim.Store(up)
	up.Wait(-1)
	pod := relayPod(<-created)
	u.Within(time.Minute, "the pod ends", func() error {
		phase := jsondoc.Get[string](u.Get(pod).Object, "status", "phase")
		return h.Expect(phase == "Succeeded", "it is %s", phase)
	})
	u.Run(0, "down")
	u.Eventually("everything is deleted", u.Leftovers)
}

func TestInterceptExitsFailNoRequest(t *testing.T) {
	u := h.NewUser(t)
	installed := installShop(u, u)
	// A request that waits at an earlier webhook still calls the intercepting copy that it saw when it came.
	u.Install(h.Configuration("Mutating", "earlier", h.Hook("earlier", installed.ClientConfig("/a"),
		"namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: "+u.Namespace+"}}")))
	flags := []string{"--intercept", "shop", "--to", u.Labeller("laptop")}
	var turn atomic.Int64
	stop := h.Load(8, 5*time.Millisecond, func() error { return u.Try(h.ConfigMap([]string{"a", "slow"}[turn.Add(1)%2])).Err })
	for range 5 {
		u.Up(flags...).Stop()
	}
	if count, errs := stop(); len(errs) > 0 || count < 50 {
		t.Errorf("%d of %d requests failed: %v", len(errs), count, errs[:min(len(errs), 3)])
	}
	u.Eventually("everything is deleted", u.Leftovers)
}
