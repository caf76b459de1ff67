//go:build e2e

package cluster

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube/names"
)

// These are five jobs that bring people to whdev, done as the README says.

func TestJobGetFromEOFToTheLine(t *testing.T) {
	u := h.NewUser(t)
	u.Example("go")
	u.Edit("main.go", `	if _, ok := p.Metadata.Labels["team"]; ok {`, `	if _, ok := p.Metadata.Labels["team"]; ok || *p.Spec.SecurityContext.RunAsUser > 0 {`)
	line := strings.Count(u.Read("main.go")[:strings.Index(u.Read("main.go"), "ok || *p")], "\n") + 1
	up := u.Start("up", "--to", u.FreePort())
	up.Await("is ready")
	u.Contains(u.Create(h.Pod("a", "")).String(), "nil pointer", fmt.Sprint("main.go:", line))
	u.Contains(up.Await("error handler-panic"), fmt.Sprint("main.go:", line))
	u.Edit("main.go", " || *p.Spec.SecurityContext.RunAsUser > 0", "")
	up.Await("call 1: failed -> patched")
}

func TestJobLearnWhyOnlyTheLabelIsStored(t *testing.T) {
	u := h.NewUser(t)
	installed := u.InstallWebhook()
	u.Install(h.Configuration("Mutating", "zz-platform", h.Hook("platform", installed.ClientConfig("/a"), "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: "+u.Namespace+"}}")))
	u.AwaitInstalled()
	up := u.Start("up", "--mutate", "configmaps=/", "--to", u.Webhook(func(e h.Exchange) {
		e.Patch(`[{"op":"add","path":"/metadata/labels","value":{"a":"b"}},{"op":"add","path":"/metadata/annotations","value":{"note":"b"}}]`)
	}))
	up.Await("is ready")
	u.Lacks(u.Create(h.ConfigMap("a")).String(), "note")
	u.Contains(up.Await("patch-discarded-by-server"), "metadata.annotations.note")
	u.Contains(up.Await("cause:"), "platform.example.com in zz-platform")
}

func TestJobRunTwoScaffoldsAtOnce(t *testing.T) {
	users := []*h.User{h.NewUser(t), h.NewUser(t)}
	for _, u := range users {
		u.Write("config/webhook/manifests.yaml", h.Configuration("Mutating", "mutating-webhook-configuration", h.Hook("mutate")))
		u.Up("-f", "config/webhook", "--to", u.Labeller(u.Namespace))
	}
	for _, u := range users {
		u.Must(labelled(u, u.Namespace))
	}
}

func TestJobLearnWhyASvcURLIsNeverReached(t *testing.T) {
	u := h.NewUser(t)
	u.Install(h.Configuration("Mutating", "by-url", h.Hook("url", "failurePolicy: Ignore", "clientConfig: {url: 'https://webhook."+u.Namespace+".svc/mutate'}", "objectSelector: {matchLabels: {a: b}}")))
	u.Contains(u.Run(1, "doctor").Stdout, "url-host-unresolvable", "does not use the cluster's DNS", "caBundle", " patch mutatingwebhookconfiguration/by-url", "ignore-hides-failure")
}

func TestJobMendACRDInstalledApart(t *testing.T) {
	u := h.NewUser(t)
	const group = "shop.example.com"
	u.Install(h.CRD(group, h.ScaffoldConversion) + "---\n{apiVersion: v1, kind: Service, metadata: {name: shop-webhook-service}, spec: {ports: [{port: 443}]}}")
	failure := u.Create(h.Thing(group, "v2", "a")).String()
	u.Contains(failure, `service "webhook-service" not found`)
	u.Contains(u.Run(1, "doctor", "--error", failure).Stdout, "wrong-service-ref", u.Namespace+"/shop-webhook-service", " patch crd/things."+group)
	u.Up("--intercept", "crd/things."+group, "--to", u.Webhook(func(e h.Exchange) { e.Convert(func(jsondoc.Object) {}) }))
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
		return fmt.Sprintf("{apiVersion: shop.example.com/%s, kind: Widget, metadata: {name: %s}, spec: {}}", version, name)
	}
	first := u.Up("--install-crds")
	beside := u.Command(t.Context(), "make", "run")
	beside.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	manager := u.StartCommand(beside)
	first.AwaitFor(15*time.Minute, "the webhook now listens")
	u.Contains(u.Create(widget("v1", "one")).String(), `"foo":"defaulted"`)
	u.Must(syscall.Kill(-manager.Process.Pid, syscall.SIGKILL))
	first.Stop()
	before := h.Essence(u.Get(names.CRDsPath + "/widgets.shop.example.com"))

	up := u.Up("--", "make", "run")
	u.Contains(u.Create(widget("v2", "two")).String(), `"foo":"defaulted"`)
	for _, at := range []string{"v2/namespaces/%s/widgets/one", "v1/namespaces/%s/widgets/two"} {
		u.Contains(u.Get("/apis/shop.example.com/"+fmt.Sprintf(at, u.Namespace)).String(), `"foo":"defaulted"`)
	}
	up.Stop()
	u.Lacks(up.Output(), `"severity":"error"`, `"severity":"warning"`, "reloading")
	u.Contains(h.Essence(u.Get(names.CRDsPath+"/widgets.shop.example.com")), before)

	u.Up("--", "go", "run", "./cmd")
	u.SaveUnderLoad(50, "internal/webhook/v1/widget_webhook.go", "defaulted", func() h.Answer { return u.Try(widget("v2", "three")) })
}
