//go:build e2e

package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube/names"
)

const shop = h.Mutating + "/shop"

// installShop runs a webhook pod for the users' namespaces, under the configuration "shop".
func installShop(owner *h.User, users ...*h.User) h.Installed {
	installed := owner.InstallWebhook()
	var namespaces []string
	for _, u := range users {
		namespaces = append(namespaces, u.Namespace)
	}
	owner.Install(h.Configuration("Mutating", "shop", h.Hook("shop", installed.ClientConfig("/shop"),
		"namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: ["+strings.Join(namespaces, ",")+"]}]}")))
	users[0].AwaitInstalled()
	return installed
}

// met says which webhooks a request has met.
func met(answer h.Answer) string {
	if answer.Err != nil {
		return answer.String()
	}
	if strings.Contains(answer.String(), `"installed":"yes"`) {
		return strings.TrimSpace("installed " + answer.Label("by"))
	}
	return answer.Label("by")
}

func skipsBoth(answer h.Answer) error { return h.Expect(met(answer) != "", "%s", answer) }

func meets(u *h.User, want string) error {
	got := met(u.Try(h.ConfigMap("a")))
	return h.Expect(got == want, "a request met %q, and not %q", got, want)
}

func TestInterceptSplitsByScope(t *testing.T) {
	one, two, bystander := h.NewUser(t), h.NewUser(t), h.NewUser(t)
	installShop(bystander, one, two, bystander)
	before := h.Essence(one.Get(shop))
	one.Write("hooks.yaml", h.Configuration("Mutating", "shop", h.Hook("shop")))
	to := one.Labeller("one")
	one.Contains(one.Run(1, "up", "-f", "hooks.yaml", "--to", to).Stderr, "--intercept shop", "--alongside")
	alongside := one.Up("-f", "hooks.yaml", "--to", to, "--alongside")
	one.Must(meets(one, "installed one"))
	alongside.Stop()

	stop := h.Load(2, 0, func() error {
		answer := one.Try(h.ConfigMap("a"))
		return h.Expect(answer.Err == nil && skipsBoth(answer) == nil, "%s", answer)
	})
	first := one.Up("-f", "hooks.yaml", "--intercept", "shop", "--to", to)
	second := two.Up("--intercept", "shop", "--to", two.Labeller("two"))
	for u, want := range map[*h.User]string{one: "one", two: "two", bystander: "installed"} {
		u.Must(meets(u, want))
	}
	one.Lacks(one.Get(shop+"--whdev-"+second.Ready.Run).String(), names.ClaimPrefix+first.Ready.Run)
	bystander.Contains(bystander.Run(1, "up", "--intercept", "shop", "-n", one.Namespace, "--to", one.FreePort()).Stderr, "run "+first.Ready.Run+" already intercepts")
	first.Stop()
	one.Must(meets(one, "installed"))
	if count, errs := stop(); len(errs) > 0 {
		t.Errorf("%d of %d requests failed or skipped both: %v", len(errs), count, errs[0])
	}
	two.Must(meets(two, "two"))
	second.Kill(true)
	two.Within(5*time.Second, "the relay undoes it", func() error { return meets(two, "installed") })
	one.Eventually("everything is deleted", one.Leftovers)
	one.Contains(h.Essence(one.Get(shop)), before)
}

func TestInterceptAmongOtherWriters(t *testing.T) {
	u := h.NewUser(t)
	installed := installShop(u, u)
	before := u.Get(shop)
	flags := []string{"--intercept", "shop", "--to", u.Labeller("laptop")}
	stop := h.Load(1, 5*time.Millisecond, func() error { return skipsBoth(u.Try(h.ConfigMap("a"))) })
	up := u.Up(flags...)

	// An injector rotates the bundle, and an upgrade adds a resource.
	rotated := u.NewIdentity(time.Now(), "a").Bundle
	u.Must(u.Patch(shop, `[{"op":"replace","path":"/webhooks/0/clientConfig/caBundle","value":"`+rotated+`"},{"op":"add","path":"/webhooks/0/rules/0/resources/-","value":"secrets"}]`).Err)
	u.Eventually("the intercepting copy follows", func() error {
		got := met(u.Try("{apiVersion: v1, kind: Secret, metadata: {name: a}}"))
		return h.Expect(got == "laptop", "met %q", got)
	})
	for _, path := range []string{shop + "--whdev-" + up.Ready.Run, names.ClusterRolesPath + "/whdev-run-" + up.Ready.Run + "-2", relayPod(up.Ready.Run + "-3")} {
		u.Must(u.Delete(path).Err)
		up.Await("the run is rebuilt")
		u.Must(meets(u, "laptop"))
	}
	up.Stop()
	u.Contains(u.Get(shop).String(), rotated, `"secrets"`)
	u.Lacks(h.Essence(u.Get(shop)), "whdev")
	u.Must(u.Patch(shop, `[{"op":"replace","path":"/webhooks/0/clientConfig/caBundle","value":"`+installed.Bundle+`"},{"op":"remove","path":"/webhooks/0/rules/0/resources/1"}]`).Err)

	up = u.Up(flags...)
	u.Must(u.Patch(shop, `[{"op":"remove","path":"/webhooks/0/matchConditions"}]`).Err)
	up.Wait(1)
	u.Contains(up.Output(), "does not fight", `field manager "tester"`)

	// With the laptop, the watchdog, the relay and the owner ClusterRole all gone, the intercepting copy still says what to undo.
	up = u.Up(flags...)
	up.Kill(true)
	u.Must(u.Delete(names.ClusterRolesPath + "/whdev-run-" + up.Ready.Run).Err)
	u.Eventually("the relay is gone", func() error { return h.Expect(u.Get(relayPod(up.Ready.Run)).Err != nil, "it is there") })
	u.Contains(u.Run(0, "down").Stdout, up.Ready.Run)
	u.Contains(h.Essence(u.Get(shop)), h.Essence(before))
	if _, errs := stop(); len(errs) > 0 {
		t.Errorf("%d requests got past both webhooks: %v", len(errs), errs[0])
	}
}

func TestTap(t *testing.T) {
	u := h.NewUser(t)
	installed := installShop(u, u)
	before := h.Essence(u.Get(shop))
	link := u.ThroughLink(0, 0)
	up := u.Up("--tap", "shop")
	u.Must(meets(u, "installed"))
	call := up.Call("that is tapped", func(c *records.Call) bool { return c.Tapped && c.Verdict == analyze.Patched })
	u.Contains(u.Run(0, "replay", fmt.Sprint(call.ID), "--to", u.Labeller("laptop")).Stdout, "by: laptop", "differs")

	link.Silence(true)
	u.Must(meets(u, "installed"))
	link.Silence(false)

	traced := func(name, text string) {
		u.Contains(u.Try(h.ConfigMap(name)).String(), "gave no answer")
		up.Call("with a trace", func(c *records.Call) bool {
			return c.Name == name && strings.Contains(fmt.Sprint(c.Findings), text) && strings.Contains(fmt.Sprint(c.Findings), "main.go:")
		})
	}
	traced("panic", "panic: asked to")
	traced("die", "panic: asked to die")
	u.Eventually("doctor sees the crash", func() error {
		said := u.Run(-1, "doctor", "shop").Stdout
		return h.Expect(strings.Contains(said, "webhook-pod-crashing") && strings.Contains(said, "asked to die"), "%s", said)
	})

	u.Must(u.Delete(u.In("pods/webhook")).Err)
	u.Eventually("the tap ends", func() error { u.Try(h.ConfigMap("a")); return h.Expect(up.Ended(), "it goes on") })
	u.Contains(up.Output(), "the tap has ended")
	u.Contains(h.Essence(u.Get(shop)), before)
	u.Contains(u.Run(1, "up", "--tap", "shop").Stderr, "cannot tap", "webhook."+installed.Namespace+".svc")
	u.Contains(h.Essence(u.Get(shop)), before)
}

func TestInstalledConverterNeedsAsking(t *testing.T) {
	u := h.NewUser(t)
	const group, path = "taken.example.com", names.CRDsPath + "/things.taken.example.com"
	u.Write("crd.yaml", h.CRD(group, "{strategy: Webhook, webhook: {conversionReviewVersions: [v1], "+u.InstallWebhook().ClientConfig("/convert")+"}}"))
	u.Install(u.Read("crd.yaml"))
	converts := func(want string) func() error {
		return func() error {
			got := u.Try(h.Thing(group, "v2", "a")).String()
			return h.Expect(strings.Contains(got, `"a":"`+want), "got %s", got)
		}
	}
	u.Eventually("the installed conversion webhook works", converts("one"))
	before := h.Essence(u.Get(path))
	to := u.Webhook(func(e h.Exchange) { e.Convert(func(o jsondoc.Object) { o["spec"] = jsondoc.Object{"a": "laptop"} }) })
	u.Contains(u.Run(1, "up", "-f", "crd.yaml", "--to", to).Stderr, "exists", "--intercept crd/things."+group)
	up := u.Up("--intercept", "crd/things."+group, "--to", to)
	u.Must(converts("laptop")())
	up.Kill(true)
	u.Within(5*time.Second, "the relay restores it", converts("one"))
	u.Contains(h.Essence(u.Get(path)), before)
}

func TestDoctorOnPods(t *testing.T) {
	u, other := h.NewUser(t), h.NewUser(t)
	installed := installShop(u, other)
	finds := func(code findings.Code) {
		t.Helper()
		u.Eventually("doctor finds "+string(code), func() error {
			all := h.Lines[findings.Finding](u, u.Run(-1, "doctor", "shop", "-o", "json").Stdout)
			return h.Expect(len(all) > 0 && all[0].Code == code && all[0].Severity == findings.Error && !findings.HasError(all[1:]), "got %v", all)
		})
	}
	u.Run(0, "doctor", "shop")
	bundle := func(value string) {
		u.Must(u.Patch(shop, `[{"op":"add","path":"/webhooks/0/clientConfig/caBundle","value":"`+value+`"}]`).Err)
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
	u.Must(u.Patch(u.In("services/webhook"), `[{"op":"replace","path":"/spec/ports/0/targetPort","value":8080}]`).Err)
	finds(findings.HTTPToHTTPS)
	u.Must(u.Delete(u.In("pods/stray")).Err)
	finds(findings.BackendNotReady)

	u.Must(u.Patch(shop, `[{"op":"add","path":"/webhooks/0/rules/0/resources/-","value":"pods"},{"op":"add","path":"/webhooks/0/namespaceSelector/matchExpressions/0/values/-","value":"`+u.Namespace+`"}]`).Err)
	time.Sleep(time.Second / 2)
	u.Must(u.Create("{apiVersion: apps/v1, kind: Deployment, metadata: {name: webhook}, spec: {selector: {matchLabels: {app: webhook}}, " +
		"template: {metadata: {labels: {app: webhook}}, spec: {containers: [{name: a, image: a}]}}}}").Err)
	finds(findings.SelfDeadlock)
}
