//go:build e2e

package cluster

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/kube/names"
)

// These are five jobs that bring people to whdev, done as the README says.

func TestJobGetFromEOFToTheLine(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("go")
	const condition = `if _, ok := p.Metadata.Labels["team"]; ok`
	const bug = " || *p.Spec.SecurityContext.RunAsUser > 0"
	u.Edit("main.go", condition, condition+bug)
	line := u.LineOf("main.go", bug)
	up := u.StartUp("--to", u.FreePort())
	up.Await("is ready")
	u.Contains(u.Create(h.Pod("a", "")).String(), "nil pointer", line)
	u.Contains(up.Await("error handler-panic"), line)
	u.Edit("main.go", bug, "")
	up.Await("call 1: failed -> patched")
}

func TestJobLearnWhyOnlyTheLabelIsStored(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	installed := u.InstallWebhook()
	platform := h.Hook("platform", installed.ClientConfig("/a"), h.InNamespaces(u))
	u.Install(h.Configuration("Mutating", "zz-platform", platform))
	u.AwaitInstalled()
	to := u.Webhook(func(e h.Exchange) {
		e.Patch(h.Both(h.Add("/metadata/labels", `{"a":"b"}`), h.Add("/metadata/annotations", `{"note":"b"}`)))
	})
	up := u.StartUp("--mutate", "configmaps=/", "--to", to)
	up.Await("is ready")
	u.Lacks(u.Accepted(u.Create(h.ConfigMap("a"))), "note")
	u.Contains(up.Await("patch-discarded-by-server"), "metadata.annotations.note")
	u.Contains(up.Await("cause:"), "platform.example.com in zz-platform")
}

func TestJobRunTwoScaffoldsAtOnce(t *testing.T) {
	t.Parallel()
	users := []*h.User{h.NewUser(t), h.NewUser(t)}
	for _, u := range users {
		scaffold := h.Configuration("Mutating", "mutating-webhook-configuration", h.Hook("mutate"))
		u.Write("config/webhook/manifests.yaml", scaffold)
		u.Up("-f", "config/webhook", "--to", u.Labeller(u.Namespace))
	}
	for _, u := range users {
		u.Must(labelled(u, u.Namespace))
	}
}

func TestJobLearnWhyASvcURLIsNeverReached(t *testing.T) {
	u := h.NewUser(t)
	clientConfig := "clientConfig: {url: 'https://webhook." + u.Namespace + ".svc/mutate'}"
	hook := h.Hook("url", clientConfig, "failurePolicy: Ignore", "objectSelector: {matchLabels: {a: b}}")
	u.Install(h.Configuration("Mutating", "by-url", hook))
	said := u.Run(1, "doctor").Stdout
	u.Contains(said, "url-host-unresolvable", "does not use the cluster's DNS", "caBundle")
	u.Contains(said, " patch mutatingwebhookconfiguration/by-url", "ignore-hides-failure")
}

func TestJobMendACRDInstalledApart(t *testing.T) {
	u := h.NewUser(t)
	const group = "shop.example.com"
	u.Install(h.CRD(group, h.ScaffoldConversion))
	u.Install(h.Service("shop-webhook-service", "ports: [{port: 443}]"))
	failure := u.Create(h.Thing(group, "v2", "a")).String()
	u.Contains(failure, `service "webhook-service" not found`)
	said := u.Run(1, "doctor", "--error", failure).Stdout
	u.Contains(said, "wrong-service-ref", u.Namespace+"/shop-webhook-service", " patch crd/things."+group)
	u.Up("--intercept", "crd/things."+group, "--to", u.Webhook(h.Exchange.ConvertUnchanged))
	u.Must(u.Create(h.Thing(group, "v2", "a")).Err)
}

func TestKubebuilderProject(t *testing.T) {
	if testing.Short() {
		t.Skip("it does not depend on the cluster's version, and takes minutes")
	}
	u := h.NewUser(t)
	u.Scaffold()
	t.Cleanup(func() { u.RemoveCRD("widgets.shop.example.com") })
	widget := func(version, name string) string {
		const form = "{apiVersion: shop.example.com/%s, kind: Widget, metadata: {name: %s}, spec: {}}"
		return fmt.Sprintf(form, version, name)
	}
	first := u.Up("--install-crds")
	beside := u.Command(t.Context(), "make", "run")
	beside.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	manager := u.StartCommand(beside)
	first.AwaitFor(15*time.Minute, "the webhook now listens")
	u.Contains(u.Create(widget("v1", "one")).String(), `"foo":"defaulted"`)
	u.Must(syscall.Kill(-manager.Process.Pid, syscall.SIGKILL))
	first.Stop()
	before := u.Essence(names.CRDsPath + "/widgets.shop.example.com")

	up := u.Up("--", "make", "run")
	u.Contains(u.Create(widget("v2", "two")).String(), `"foo":"defaulted"`)
	for _, at := range []string{"v2/namespaces/%s/widgets/one", "v1/namespaces/%s/widgets/two"} {
		u.Contains(u.Get("/apis/shop.example.com/"+fmt.Sprintf(at, u.Namespace)).String(), `"foo":"defaulted"`)
	}
	up.Stop()
	u.Lacks(up.Output(), `"severity":"error"`, `"severity":"warning"`, "reloading")
	u.Equal(u.Essence(names.CRDsPath+"/widgets.shop.example.com"), before)

	u.Up("--", "go", "run", "./cmd")
	request := func() h.Answer { return u.Try(widget("v2", "three")) }
	u.SaveUnderLoad(50, "internal/webhook/v1/widget_webhook.go", "defaulted", request)
}
