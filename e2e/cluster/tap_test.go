//go:build e2e

package cluster

import (
	"encoding/base64"
	"path/filepath"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// setLabel takes the webhook's pod out of its Service, or puts it back.
func setLabel(u *h.User, app string) {
	u.Accepted(u.Patch(u.In("pods/webhook"), `{"metadata":{"labels":{"app":"`+app+`"}}}`))
}

// takeDown leaves the Service without a pod, and ends the connections to it.
func takeDown(u *h.User) {
	setLabel(u, "away")
	u.Try(h.ConfigMap("die"))
	u.Eventually("the Service has no endpoints", func() error {
		return u.Get(u.In("services/https:webhook:443/proxy/")).Has("no endpoints")
	})
}

func TestATapLastsThroughAnOutage(t *testing.T) {
	u := h.NewUser(t)
	installShop(u, u)
	up := u.Up("--tap", "shop")
	takeDown(u)
	u.Contains(u.Try(h.ConfigMap("refused")).String(), "failed calling webhook", "gave no answer")
	if call := up.CallFor("refused"); !findings.Has(call.Findings, findings.BackendNotReady) {
		t.Errorf("the outage is explained by %v", call.Findings)
	}

	up.Await("is down for the API server too")

	policy := func(value string) {
		u.Accepted(u.Patch(h.Shop, h.Replace("/webhooks/0/failurePolicy", `"`+value+`"`)))
	}
	policy("Ignore")
	u.Eventually("Ignore lets requests pass", func() error { return u.Try(h.ConfigMap("ignored")).Err })
	policy("Fail")

	up.Stop()
	up = u.Up("--tap", "shop")
	u.Contains(up.Output(), "webhook."+u.Namespace+".svc is down")
	setLabel(u, "webhook")
	u.Eventually("the pod answers again", func() error { return u.Meets("installed") })
	up.Call("that the pod has answered", func(c *records.Call) bool { return c.Verdict == analyze.Patched })
}

func TestATapTrustsThisMachinesRootsWithoutACABundle(t *testing.T) {
	u := h.NewUser(t)
	installed := installShop(u, u)
	u.Accepted(u.Patch(h.Shop, h.Remove("/webhooks/0/clientConfig/caBundle")))
	u.Contains(u.UpFails("--tap", "shop"), "cannot tap", "unknown authority")

	root, err := base64.StdEncoding.DecodeString(installed.Bundle)
	u.Must(err)
	u.Write("roots.pem", string(root))
	u.Env = append(u.Env, "SSL_CERT_FILE="+filepath.Join(u.Dir, "roots.pem"))
	u.Up("--tap", "shop")
	u.Must(u.Meets("installed"))
}

func TestATapEndsWhenOnlyTheRelayIsCutOff(t *testing.T) {
	u := h.NewUser(t)
	installShop(u, u)
	before := u.Essence(h.Shop)
	up := u.StartUp("--tap", "shop")
	up.Await("is ready")

	// A Service that kube-proxy passes over stands in for a NetworkPolicy: the API server's proxy goes to the pod.
	const label = `{"metadata":{"labels":{"service.kubernetes.io/service-proxy-name":"none"}}}`
	u.Accepted(u.Patch(u.In("services/webhook"), label))
	u.Try(h.ConfigMap("die"))
	u.Eventually("the tap ends", func() error { u.Try(h.ConfigMap("a")); return h.Expect(up.Ended(), "it goes on") })
	u.Contains(up.Output(), "the tap has ended", "NetworkPolicy")
	u.Equal(u.Essence(h.Shop), before)
}
