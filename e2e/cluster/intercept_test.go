//go:build e2e

package cluster

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube/names"
)

// installShop runs a webhook pod for the users' namespaces, under the configuration "shop".
func installShop(owner *h.User, users ...*h.User) h.Installed {
	installed := owner.InstallWebhook()
	owner.InstallShop(installed.ClientConfig("/shop"), users...)
	return installed
}

// The API-server suite has the parts of an intercept that do not depend on the route.
func TestInterceptThroughTheRelay(t *testing.T) {
	u := h.NewUser(t)
	bystander := u.Colleague()
	installShop(bystander, u, bystander)
	before := u.Essence(h.Shop)
	flags := []string{"--intercept", "shop", "--to", u.Labeller("laptop")}
	load := u.StartLoad(1, 5*time.Millisecond, u.NeverSkipsBoth)

	up := u.Up(flags...)
	u.Must(u.Meets("laptop"))
	u.Must(bystander.Meets("installed"))
	for _, path := range []string{relayPod(up.Ready.Run), h.OwnerPath(up.Ready.Run + "-2")} {
		u.Must(u.Delete(path).Err)
		up.Await("the run is rebuilt")
		u.Must(u.Meets("laptop"))
	}
	up.KillWithWatchdog()
	u.Within(5*time.Second, "the relay undoes it", func() error { return u.Meets("installed") })
	u.Eventually("everything is deleted", u.Leftovers)
	u.Equal(u.Essence(h.Shop), before)

	// With the relay and the owner ClusterRole gone too, the garbage collector must leave the
	// intercepting copy, which still says what to undo.
	up = u.Up(flags...)
	up.KillWithWatchdog()
	u.Must(u.Delete(h.OwnerPath(up.Ready.Run)).Err)
	u.Eventually("the relay is gone", func() error { return u.Gone(relayPod(up.Ready.Run)) })
	u.Contains(u.Run(0, "down").Stdout, up.Ready.Run)
	u.Equal(u.Essence(h.Shop), before)
	load.Stop(1)
}

func TestTap(t *testing.T) {
	u := h.NewUser(t)
	installShop(u, u)
	before := u.Essence(h.Shop)
	link := u.ThroughLink(0, 0)
	up := u.Up("--tap", "shop")
	u.Must(u.Meets("installed"))
	call := up.Call("that is tapped", func(c *records.Call) bool { return c.Tapped && c.Verdict == analyze.Patched })
	u.Contains(u.Run(1, "replay", fmt.Sprint(call.ID), "--to", u.Labeller("laptop")).Stdout, "by: laptop", "differs")

	link.Silence(true)
	u.Must(u.Meets("installed"))
	link.Silence(false)

	traced := func(name, text string) {
		u.Contains(u.Try(h.ConfigMap(name)).String(), "gave no answer")
		up.Call("with a trace", func(c *records.Call) bool {
			return c.Name == name && h.Has(fmt.Sprint(c.Findings), text, "main.go:") == nil
		})
	}
	traced("panic", "panic: asked to")
	traced("die", "panic: asked to die")
	u.Eventually("doctor sees the crash", func() error {
		return h.Has(u.Run(h.AnyStatus, "doctor", "shop").Stdout, "webhook-pod-crashing", "asked to die")
	})

	u.Eventually("the restarted pod answers", func() error { return u.Meets("installed") })
	up.Call("after the restart", func(c *records.Call) bool { return c.ID > call.ID+3 && c.Verdict == analyze.Patched })
	up.Stop()
	u.Equal(u.Essence(h.Shop), before)
}

func TestInstalledConversionWebhookNeedsAsking(t *testing.T) {
	u := h.NewUser(t)
	const group, path = "taken.example.com", names.CRDsPath + "/things.taken.example.com"
	u.Write("crd.yaml", h.CRD(group, h.ConversionAt(u.InstallWebhook().ClientConfig("/convert"))))
	u.Install(u.Read("crd.yaml"))
	converts := func(want string) func() error {
		return func() error {
			return u.Try(h.Thing(group, "v2", "a")).Has(`"a":"` + want)
		}
	}
	u.Eventually("the installed conversion webhook works", converts("one"))
	before := u.Essence(path)
	to := u.Webhook(h.Marking("laptop"))
	u.Contains(u.UpFails("-f", "crd.yaml", "--to", to), "exists", "--intercept crd/things."+group)
	up := u.Up("--intercept", "crd/things."+group, "--to", to)
	u.Must(converts("laptop")())
	up.KillWithWatchdog()
	u.Within(5*time.Second, "the relay restores it", converts("one"))
	u.Equal(u.Essence(path), before)
}

func TestDoctorOnPods(t *testing.T) {
	u := h.NewUser(t)
	other := u.Colleague()
	installed := installShop(u, other)
	finds := func(code findings.Code) {
		t.Helper()
		u.Eventually("doctor finds "+string(code), func() error {
			all := h.Lines[findings.Finding](u, u.Run(h.AnyStatus, "doctor", "shop", "-o", "json").Stdout)
			isFirst := len(all) > 0 && all[0].Code == code && all[0].Severity == findings.Error
			return h.Expect(isFirst && !findings.HasError(all[1:]), "got %v", all)
		})
	}
	u.Run(0, "doctor", "shop")
	bundle := func(value string) {
		u.Must(u.Patch(h.Shop, `[{"op":"add","path":"/webhooks/0/clientConfig/caBundle","value":"`+value+`"}]`).Err)
	}
	bundle("")
	finds(findings.CABundleNotInjected)
	bundle(u.NewIdentity(time.Now(), "a").Bundle)
	finds(findings.CACertMismatch)
	bundle(installed.Bundle)

	u.StartPod("stray", "app: webhook", "exec httpd -f -p 8080")
	finds(findings.ServiceSelectsWrongPods)
	u.Must(u.Delete(u.In("pods/webhook")).Err)
	finds(findings.WrongPort)
	u.Must(u.Patch(u.In("services/webhook"), h.Replace("/spec/ports/0/targetPort", `8080`)).Err)
	finds(findings.HTTPToHTTPS)
	u.Must(u.Delete(u.In("pods/stray")).Err)
	finds(findings.BackendNotReady)

	alsoPods := h.Add("/webhooks/0/rules/0/resources/-", `"pods"`)
	ownNamespace := h.Add("/webhooks/0/namespaceSelector/matchExpressions/0/values/-", strconv.Quote(u.Namespace))
	u.Must(u.Patch(h.Shop, h.Both(alsoPods, ownNamespace)).Err)
	u.Eventually("the webhook blocks pods", func() error { return u.Try(h.Pod("a", "")).Has("shop.example.com") })
	u.Must(u.Create(h.Deployment("webhook", "app: webhook")).Err)
	finds(findings.SelfDeadlock)
}
