package apiserver

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/undo"
)

// marking is a conversion webhook that writes its name into spec.a.
func marking(name string) func(h.Exchange) {
	return func(e h.Exchange) { e.Convert(func(o jsondoc.Object) { o["spec"] = jsondoc.Object{"a": name} }) }
}

func converterAt(clientConfig string) string {
	return "{strategy: Webhook, webhook: {conversionReviewVersions: [v1], " + clientConfig + "}}"
}

func TestOthersObjectsNeverReachTheLaptop(t *testing.T) {
	u, other := h.NewUser(t), h.NewUser(t)
	const group = "scoped.example.com"
	u.Install(h.CRD(group, "{strategy: None}"))
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	up := u.Up("-f", "crd.yaml", "--to", u.Webhook(marking("laptop")))
	for _, owner := range []*h.User{u, other} {
		u.Must(owner.Create(h.Thing(group, "v1", "a")).Err)
		u.Must(u.Patch(things(owner, group, "v2")+"/a", `{"metadata":{"labels":{"a":"b"}}}`).Err)
	}
	u.Must(other.Apply("one", strings.Replace(h.Thing(group, "v1", "applied"), "applied}", "applied, labels: {a: b}}", 1)).Err)
	u.Must(other.Apply("one", h.Thing(group, "v2", "applied")).Err)
	u.Contains(u.Get(things(other, group, "v1")+"/a").String(), `"spec":{"a":"one","b":"two"}`)
	u.Contains(u.Get(things(u, group, "v1")+"/a").String(), `"spec":{"a":"laptop"}`)
	up.Stop()
	u.Lacks(up.Output(), other.Namespace, `"name":"applied"`)
	for _, call := range up.Calls() {
		u.Contains(call.Namespace, u.Namespace)
	}

	u.Up("-f", "crd.yaml", "-A", "--to", u.Webhook(marking("laptop")))
	u.Eventually("-A takes everyone's", func() error {
		got := u.Get(things(other, group, "v2") + "/a").String()
		return h.Expect(strings.Contains(got, "laptop"), "got %s", got)
	})
}

func TestOthersKeepTheInstalledConverter(t *testing.T) {
	u, other := h.NewUser(t), h.NewUser(t)
	const group = "shared.example.com"
	installed := u.Trusted("127.0.0.1", h.Handler(marking("installed")))
	u.Install(h.CRD(group, converterAt(installed.ClientConfig("/convert"))))
	for _, owner := range []*h.User{u, other} {
		u.Must(owner.Create(h.Thing(group, "v1", "a")).Err)
	}
	u.Write("whdev.yaml", "intercept: crd/things."+group+"\nn: "+u.Namespace)
	up := u.Up("--to", u.Webhook(marking("laptop")))
	listed := func(want map[string]string) func() error {
		return func() error {
			got := map[string]string{}
			for _, item := range jsondoc.Get[jsondoc.List](u.Get("/apis/"+group+"/v2/things").Object, "items") {
				got[jsondoc.Get[string](item, "metadata", "namespace")] = jsondoc.Get[string](item, "spec", "a")
			}
			return h.Expect(fmt.Sprint(got) == fmt.Sprint(want), "got %v", got)
		}
	}
	u.Eventually("each has its own conversion webhook", listed(map[string]string{u.Namespace: "laptop", other.Namespace: "installed"}))
	u.Edit("whdev.yaml", u.Namespace, other.Namespace)
	up.Await("updated and proven again")
	u.Contains(u.Get(things(other, group, "v2")+"/a").String(), "laptop")
	u.Contains(u.Get(things(u, group, "v2")+"/a").String(), "installed")
}

func TestAClusterScopedKindNeedsAsking(t *testing.T) {
	u := h.NewUser(t)
	const group = "wide.example.com"
	u.Write("crd.yaml", strings.Replace(h.CRD(group, h.ScaffoldConversion), "Namespaced", "Cluster", 1))
	u.Install(u.Read("crd.yaml"))
	to := u.Webhook(same)
	u.Contains(u.Run(1, "up", "-f", "crd.yaml", "--to", to).Stderr, "no namespace", "--intercept crd/things."+group, "-A")
	for _, flags := range [][]string{{"-f", "crd.yaml", "-A"}, {"--intercept", "crd/things." + group}} {
		up := u.Up(append(flags, "--to", to)...)
		u.Eventually("it converts", func() error {
			_, body := u.Locate(h.Thing(group, "v2", "a"))
			return h.Do(u.Admin.Request(http.MethodPost, "/apis/"+group+"/v2/things").Param("dryRun", "All").Body(body)).Err
		})
		up.Stop()
	}
}

func TestADeadConverterFailsNoRequestOutsideTheScope(t *testing.T) {
	u, other := h.NewUser(t), h.NewUser(t)
	const group = "dead.example.com"
	u.Install(h.CRD(group, h.ScaffoldConversion))
	onlyV2 := strings.Replace(h.Rules(group, "things", "CREATE"), `apiVersions: ["*"]`, "apiVersions: [v2]", 1)
	u.Write("hooks.yaml", h.Configuration("Validating", "v2", h.Hook("a", onlyV2, "failurePolicy: Ignore")))
	u.Up("-f", "hooks.yaml", "--to", u.Webhook(h.Exchange.Allow))
	u.Must(other.Try(h.Thing(group, "v1", "a")).Err)
	u.Contains(u.Try(h.Thing(group, "v1", "a")).String(), "conversion webhook for")
	said := u.Pipe(h.Thing(group, "v2", "a"), 0, "why", "-f", "-", "-n", other.Namespace).Stdout
	u.Contains(said, "whdev scope", "takes only")
}

// managers lists who manages which fields of a CRD.
func managers(u *h.User, name string) string {
	var all []string
	for _, entry := range jsondoc.Get[jsondoc.List](u.Get(names.CRDsPath+"/"+name).Object, "metadata", "managedFields") {
		if jsondoc.Get[string](entry, "subresource") == "" {
			jsondoc.Delete(entry, "time")
			all = append(all, string(jsondoc.Encode(entry)))
		}
	}
	return strings.Join(slices.Sorted(slices.Values(all)), "\n")
}

func TestFieldsGoBackToTheirManagers(t *testing.T) {
	u := h.NewUser(t)
	const group = "managed.example.com"
	const name, path = "things." + group, names.CRDsPath + "/things." + group
	bundle := func() string { return u.NewIdentity(time.Now(), "a").Bundle }
	service := func(more string) string {
		return converterAt("clientConfig: {service: {name: shop, namespace: shop, path: /convert}, " + more + "}")
	}
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	flags := []string{"-f", "crd.yaml", "--to", u.Webhook(same)}
	t.Cleanup(func() { u.RemoveCRD(name) })
	for what, chart := range map[string]func() string{
		"its own bundle": func() string { return h.CRD(group, service("caBundle: "+bundle())) },
		"an injected one": func() string {
			return strings.Replace(h.CRD(group, service("")), name+"}", name+", annotations: {cert-manager.io/inject-ca-from: a/"+strings.ToLower(bundle()[200:206])+"}}", 1)
		},
		"no conversion webhook": func() string { return strings.Replace(h.CRD(group, "x"), "  conversion: x\n", "", 1) },
	} {
		t.Log(what)
		applied := chart()
		u.Must(u.Apply("chart", applied).Err)
		if what == "an injected one" {
			u.Must(u.Patch(path, `{"spec":{"conversion":{"webhook":{"clientConfig":{"caBundle":"`+bundle()+`"}}}}}`).Err)
		}
		for _, end := range []func(*h.Up){
			(*h.Up).Stop,
			func(up *h.Up) { up.Kill(false); u.Eventually("the watchdog cleans up", u.Leftovers) },
			func(up *h.Up) { up.Kill(true); u.Run(0, "down") },
			func(up *h.Up) { // the run outlives an upgrade
				u.Must(u.Apply("chart", applied).Err)
				up.Await(`field manager "chart" has applied`)
				up.AwaitReady()
				u.Eventually("it converts again", func() error { return u.Try(h.Thing(group, "v2", "a")).Err })
				up.Stop()
			},
		} {
			before, managed := h.Essence(u.Get(path)), managers(u, name)
			end(u.Up(flags...))
			if after := h.Essence(u.Get(path)) + "\n" + managers(u, name); after != before+"\n"+managed {
				t.Fatalf("got  %s\nwant %s\n%s", after, before, managed)
			}
			applied = chart()
			u.Must(u.Apply("chart", applied).Err)
		}
		u.RemoveCRD(name)
	}
}

func TestHelmUpgradesDuringAndAfterARun(t *testing.T) {
	u := h.NewUser(t)
	u.Need("helm")
	const group = "helm.example.com"
	u.Contains(u.Shell("helm version --short"), "v4.")
	u.Write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")
	u.Write("chart/templates/all.yaml",
		h.CRD(group, converterAt("clientConfig: {service: {name: shop, namespace: shop}, caBundle: {{ .Values.ca }} }"))+
			h.Configuration("Mutating", "helmed", h.Hook("a", h.Rules("", "limitranges", "CREATE"), "clientConfig: {service: {name: shop, namespace: shop}, caBundle: {{ .Values.ca }} }")))
	t.Cleanup(func() { u.RemoveCRD("things." + group); u.Delete(h.Mutating + "/helmed") })
	ca := ""
	upgrade := func(newCA bool) {
		if newCA {
			ca = u.NewIdentity(time.Now(), "a").Bundle
		}
		u.Shell("helm upgrade --install shop ./chart --set-string ca=" + ca)
	}
	upgrade(true)
	flags := []string{"--intercept", "crd/things." + group + ",helmed", "--to", u.Webhook(same)}
	for _, newCA := range []bool{false, true} {
		up := u.Up(flags...)
		upgrade(newCA)
		up.AwaitReady()
		u.Eventually("it converts again", func() error { return u.Try(h.Thing(group, "v2", "a")).Err })
		up.Stop()
		u.Contains(u.Get(names.CRDsPath+"/things."+group).String(), `"caBundle":"`+ca+`"`, `"name":"shop"`)
		upgrade(true)
	}
	u.Up(flags...).Kill(false)
	u.Eventually("the watchdog cleans up", u.Leftovers)
	upgrade(true)
}

func TestFieldsThatWhdevKeptAreGivenUp(t *testing.T) {
	u := h.NewUser(t)
	const group = "kept.example.com"
	chart := func(service string) string {
		return h.CRD(group, converterAt("clientConfig: {service: {name: "+service+", namespace: shop}}"))
	}
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	u.Must(u.Apply("chart", chart("first")).Err)
	for i, repair := range []func(){func() { u.Run(0, "down") }, func() { u.Up("--mutate", "secrets=/", "--to", u.FreePort()).Stop() }} {
		u.Must(rawclient.Edit(t.Context(), u.Admin.API, names.CRDsPath+"/things."+group, func(*undo.CRD) ([]rawclient.Op, error) {
			return []rawclient.Op{rawclient.Set("/spec/conversion/webhook/clientConfig/service/name", "restored")}, nil
		}))
		next := chart(fmt.Sprint("next-", i))
		u.Contains(u.Apply("chart", next).String(), `conflict with "whdev"`)
		repair()
		u.Must(u.Apply("chart", next).Err)
	}
}

func TestAnInstalledCRDWorksWithoutWhdev(t *testing.T) {
	u := h.NewUser(t)
	const group = "installed.example.com"
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	to := u.Webhook(same)
	servesOnlyV1 := func() error {
		versions := fmt.Sprint(jsondoc.Get[jsondoc.List](u.Get("/apis/"+group).Object, "versions"))
		return h.Expect(strings.Contains(versions, "v1") && !strings.Contains(versions, "v2"), "it serves %s", versions)
	}
	up := u.Up("-f", "crd.yaml", "--install-crds", "--to", to)
	u.Must(u.Create(h.Thing(group, "v2", "a")).Err)
	up.Stop()
	u.Contains(up.Output(), "serves only its storage version")
	u.Eventually("v2 is withdrawn", servesOnlyV1)
	u.Contains(u.Get(things(u, group, "v1")).String(), `"spec":{"a":"one","b":"two"}`)

	up = u.Up("-f", "crd.yaml", "--to", to)
	u.Contains(u.Get(things(u, group, "v2")+"/a").String(), `"spec":{"a":"one","b":"two"}`)
	u.Lacks(up.Output(), "rule-matches-nothing")
	up.Kill(false)
	u.Eventually("v2 is withdrawn after a kill", servesOnlyV1)
	u.Eventually("the watchdog cleans up", u.Leftovers)
	u.Must(u.Apply("chart", strings.Replace(h.CRD(group, h.ScaffoldConversion), "webhook-service", "shop", 1)).Err)
}

// Version 1 is released. This is what it leaves of a run that was killed with its watchdog.
func TestUndoStateOfVersion1IsUndone(t *testing.T) {
	u := h.NewUser(t)
	const group, labels = "first.example.com", "labels: {app.kubernetes.io/managed-by: whdev, whdev.dev/run: abcdef}"
	const intercepts = `"intercepts":[{"original":{"resource":"mutatingwebhookconfigurations","name":"shop"},"twin":"shop--whdev-abcdef"}]`
	unused := h.Rules("", "limitranges", "CREATE")
	withMeta := func(yaml, name, more string) string {
		return strings.Replace(yaml, "{name: "+name+"}", "{name: "+name+", "+more+"}", 1)
	}
	u.Install(ownerWith("abcdef", `{"version":1,"tag":"abcdef",`+intercepts+
		`,"configurations":[{"resource":"validatingwebhookconfigurations","name":"a--whdev-abcdef"}],"crds":["things.`+group+`"]}`))
	u.Install(withMeta(h.Configuration("Validating", "a--whdev-abcdef", h.Hook("a", unused)), "a--whdev-abcdef", labels))
	u.Install(withMeta(h.Configuration("Mutating", "shop--whdev-abcdef", h.Hook("a", unused)), "shop--whdev-abcdef",
		labels+`, finalizers: [whdev.dev/remove-exclusion-first], annotations: {whdev.dev/undo: '{"version":1,"tag":"abcdef",`+intercepts+`}'}`))
	u.Install(withMeta(h.Configuration("Mutating", "shop", h.Hook("a", unused, "matchConditions: [{name: whdev.dev/intercept-abcdef, expression: 'false'}]")), "shop",
		`annotations: {whdev.dev/intercept-abcdef: '{"version":1,"scope":{"user":"a"}}'}`))
	u.Install(withMeta(h.CRD(group, converterAt("clientConfig: {url: 'https://127.0.0.1:1/a'}")), "things."+group,
		`annotations: {whdev.dev/conversion: '{"version":1,"tag":"abcdef","original":{"strategy":"None"},"ours":{"url":"https://127.0.0.1:1/a"}}'}`))
	u.Run(0, "down", "abcdef")
	u.Must(u.Leftovers())
	shop, crd := h.Essence(u.Get(h.Mutating+"/shop")), u.Get(names.CRDsPath+"/things."+group).String()
	u.Contains(shop+crd, "a.example.com", `"conversion":{"strategy":"None"}`)
	u.Lacks(shop+crd, "whdev")
}

func TestAnInstalledCRDKeepsAConverterAtAURL(t *testing.T) {
	u := h.NewUser(t)
	const group = "external.example.com"
	external := u.Trusted("127.0.0.1", h.Handler(marking("external")))
	u.Write("crd.yaml", h.CRD(group, converterAt(external.ClientConfig("/convert"))))
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	u.Up("-f", "crd.yaml", "--install-crds", "--mutate", "secrets=/", "--to", u.FreePort()).Stop()
	u.Contains(u.Try(h.Thing(group, "v2", "a")).String(), `"a":"external"`)
}

func TestAConverterWithAReadyEndpointIsNotCutOff(t *testing.T) {
	u := h.NewUser(t)
	const group = "endpoints.example.com"
	u.Install(h.CRD(group, converterAt("clientConfig: {service: {name: shop, namespace: "+u.Namespace+"}}")))
	u.Install("{apiVersion: v1, kind: Service, metadata: {name: shop}, spec: {ports: [{port: 443}]}}")
	// No object is stored and the direct route dials no Service, so nothing is sent to this address.
	const slice = `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: shop, labels: {kubernetes.io/service-name: shop}},
  addressType: IPv4, endpoints: [{addresses: [192.0.2.1], conditions: {ready: %t}}]}`
	flags := []string{"--intercept", "crd/things." + group, "--to", u.Webhook(same)}
	u.Must(u.Apply("controller", fmt.Sprintf(slice, false)).Err)
	u.Up(flags...).Stop()
	u.Must(u.Apply("controller", fmt.Sprintf(slice, true)).Err)
	u.Contains(u.Run(1, append([]string{"up"}, flags...)...).Stderr, "could not go on to the installed conversion webhook")
	u.Must(u.Leftovers())
}
