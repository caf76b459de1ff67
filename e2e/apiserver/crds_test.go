package apiserver

import (
	"crypto/sha256"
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

func TestOthersObjectsNeverReachTheLaptop(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	other := u.Colleague()
	const group = "scoped.example.com"
	u.Install(h.CRD(group, "{strategy: None}"))
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	up := u.Up("-f", "crd.yaml", "--to", u.Webhook(h.Marking("laptop")))
	for _, owner := range []*h.User{u, other} {
		u.Must(owner.Create(h.Thing(group, "v1", "a")).Err)
		u.Must(u.Patch(owner.Things(group, "v2")+"/a", `{"metadata":{"labels":{"a":"b"}}}`).Err)
	}
	u.Must(other.Apply("one", h.WithMetadata(h.Thing(group, "v1", "applied"), "labels: {a: b}")).Err)
	u.Must(other.Apply("one", h.Thing(group, "v2", "applied")).Err)
	u.Contains(u.Get(other.Things(group, "v1")+"/a").String(), `"spec":{"a":"one","b":"two"}`)
	u.Contains(u.Get(u.Things(group, "v1")+"/a").String(), `"spec":{"a":"laptop"}`)
	up.Stop()
	u.Lacks(up.Output(), other.Namespace, `"name":"applied"`)
	u.Must(h.Expect(len(up.Calls()) > 0, "there was no call"))
	for _, call := range up.Calls() {
		u.Contains(call.Namespace, u.Namespace)
	}

	u.Up("-f", "crd.yaml", "-A", "--to", u.Webhook(h.Marking("laptop")))
	u.Eventually("-A takes everyone's", func() error {
		return u.Get(other.Things(group, "v2") + "/a").Has("laptop")
	})
}

func TestOthersKeepTheInstalledConversionWebhook(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	other := u.Colleague()
	const group = "shared.example.com"
	installed := u.Trusted("127.0.0.1", h.Handler(h.Marking("installed")))
	u.Install(h.CRD(group, h.ConversionAt(installed.ClientConfig("/convert"))))
	for _, owner := range []*h.User{u, other} {
		u.Must(owner.Create(h.Thing(group, "v1", "a")).Err)
	}
	u.Write("whdev.yaml", "intercept: crd/things."+group+"\nn: "+u.Namespace)
	up := u.Up("--to", u.Webhook(h.Marking("laptop")))
	listed := func(want map[string]string) func() error {
		return func() error {
			got := map[string]string{}
			for _, item := range u.Get("/apis/" + group + "/v2/things").Items() {
				got[jsondoc.Get[string](item, "metadata", "namespace")] = jsondoc.Get[string](item, "spec", "a")
			}
			return h.Expect(fmt.Sprint(got) == fmt.Sprint(want), "got %v", got)
		}
	}
	want := map[string]string{u.Namespace: "laptop", other.Namespace: "installed"}
	u.Eventually("each has its own conversion webhook", listed(want))
	u.Edit("whdev.yaml", u.Namespace, other.Namespace)
	up.Await("the registration is updated")
	u.Contains(u.Get(other.Things(group, "v2")+"/a").String(), "laptop")
	u.Contains(u.Get(u.Things(group, "v2")+"/a").String(), "installed")
}

func TestAClusterScopedKindNeedsAsking(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "wide.example.com"
	u.Write("crd.yaml", strings.Replace(h.CRD(group, h.ScaffoldConversion), "Namespaced", "Cluster", 1))
	u.Install(u.Read("crd.yaml"))
	to := u.Webhook(h.Exchange.ConvertUnchanged)
	u.Contains(u.UpFails("-f", "crd.yaml", "--to", to), "no namespace", "--intercept crd/things."+group, "-A")
	for _, flags := range [][]string{{"-f", "crd.yaml", "-A"}, {"--intercept", "crd/things." + group}} {
		up := u.Up(append(flags, "--to", to)...)
		u.Eventually("it converts", func() error {
			_, body := u.Locate(h.Thing(group, "v2", "a"))
			create := u.Admin.Request(http.MethodPost, "/apis/"+group+"/v2/things")
			return h.Do(create.Param("dryRun", "All").Body(body)).Err
		})
		up.Stop()
	}
}

func TestADeadConversionWebhookFailsNoRequestOutsideTheScope(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	other := u.Colleague()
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
	crd := u.Get(names.CRDsPath + "/" + name).Object
	for _, entry := range jsondoc.Get[jsondoc.List](crd, "metadata", "managedFields") {
		if jsondoc.Get[string](entry, "subresource") == "" {
			jsondoc.Delete(entry, "time")
			all = append(all, string(jsondoc.Encode(entry)))
		}
	}
	return strings.Join(slices.Sorted(slices.Values(all)), "\n")
}

func TestFieldsGoBackToTheirManagers(t *testing.T) {
	t.Parallel()
	const group = "managed.example.com"
	withService := func(more string) string {
		clientConfig := "clientConfig: {service: {name: shop, namespace: shop, path: /convert}, " + more + "}"
		return h.CRD(group, h.ConversionAt(clientConfig))
	}
	for name, test := range map[string]struct {
		// chart writes the CRD as a release with that new CA bundle has it.
		chart    func(bundle string) string
		injected bool
	}{
		"its own bundle": {chart: func(bundle string) string { return withService("caBundle: " + bundle) }},
		"an injected bundle": {injected: true, chart: func(bundle string) string {
			certificate := fmt.Sprintf("a/%.4x", sha256.Sum256([]byte(bundle)))
			return h.WithMetadata(withService(""), "annotations: {cert-manager.io/inject-ca-from: "+certificate+"}")
		}},
		"no conversion webhook": {chart: func(string) string {
			return strings.Replace(h.CRD(group, "x"), "  conversion: x\n", "", 1)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := h.NewUser(t)
			u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
			t.Cleanup(func() { u.RemoveCRD("things." + group) })
			newBundle := func() string { return u.NewIdentity(time.Now(), "a").Bundle }
			state := func() string { return u.Essence(h.CRDPath(group)) + "\n" + managers(u, "things."+group) }

			applied := test.chart(newBundle())
			u.Must(u.Apply("chart", applied).Err)
			if test.injected {
				u.Must(u.Patch(h.CRDPath(group), mergeClientConfig(`{"caBundle":"`+newBundle()+`"}`)).Err)
			}
			stopAfterAnUpgrade := func(up *h.Up) {
				u.Must(u.Apply("chart", applied).Err)
				u.Contains(up.Await(`field manager "chart" has applied`), "redirected again")
				u.Eventually("it converts again", func() error { return u.Try(h.Thing(group, "v2", "a")).Err })
				up.Stop()
			}
			for _, end := range []func(*h.Up){(*h.Up).Stop, leaveToWatchdog, leaveToDown, stopAfterAnUpgrade} {
				before := state()
				end(u.Up("-f", "crd.yaml", "--to", u.Webhook(h.Exchange.ConvertUnchanged)))
				u.Equal(state(), before)
				applied = test.chart(newBundle())
				u.Must(u.Apply("chart", applied).Err)
			}
		})
	}
}

func leaveToWatchdog(up *h.Up) {
	up.Kill()
	up.Eventually("the watchdog cleans up", up.Leftovers)
}

func leaveToDown(up *h.Up) {
	up.KillWithWatchdog()
	up.Run(0, "down")
}

func TestHelmUpgradesDuringAndAfterARun(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Need("helm")
	const group = "helm.example.com"
	u.Contains(u.Shell("helm version --short"), "v4.")
	u.Write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")
	const clientConfig = "clientConfig: {service: {name: shop, namespace: shop}, caBundle: {{ .Values.ca }} }"
	configuration := h.Configuration("Mutating", "helmed", h.Hook("a", h.UnusedRules(), clientConfig))
	u.Write("chart/templates/all.yaml", h.CRD(group, h.ConversionAt(clientConfig))+configuration)
	t.Cleanup(func() { u.RemoveCRD("things." + group); u.Delete(h.Mutating + "/helmed") })
	ca := ""
	upgrade := func(newCA bool) {
		if newCA {
			ca = u.NewIdentity(time.Now(), "a").Bundle
		}
		u.Shell("helm upgrade --install shop ./chart --set-string ca=" + ca)
	}
	upgrade(true)
	flags := []string{"--intercept", "crd/things." + group + ",helmed", "--to", u.Webhook(h.Exchange.ConvertUnchanged)}
	for _, newCA := range []bool{false, true} {
		up := u.Up(flags...)
		upgrade(newCA)
		up.Await("redirected again")
		u.Eventually("it converts again", func() error { return u.Try(h.Thing(group, "v2", "a")).Err })
		up.Stop()
		u.Contains(u.Get(h.CRDPath(group)).String(), `"caBundle":"`+ca+`"`, `"name":"shop"`)
		upgrade(true)
	}
	u.Up(flags...).Kill()
	u.Eventually("the watchdog cleans up", u.Leftovers)
	upgrade(true)
}

func TestFieldsThatWhdevKeptAreGivenUp(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "kept.example.com"
	chart := func(service string) string {
		return h.CRD(group, h.ConversionAt("clientConfig: {service: {name: "+service+", namespace: shop}}"))
	}
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	u.Must(u.Apply("chart", chart("first")).Err)
	runDown := func() { u.Run(0, "down") }
	runUp := func() { u.Up("--mutate", "secrets=/", "--to", u.FreePort()).Stop() }
	for i, repair := range []func(){runDown, runUp} {
		u.Must(rawclient.Edit(t.Context(), u.Admin.API, h.CRDPath(group), func(*undo.CRD) ([]rawclient.Op, error) {
			return []rawclient.Op{rawclient.Set("/spec/conversion/webhook/clientConfig/service/name", "restored")}, nil
		}))
		next := chart(fmt.Sprint("next-", i))
		u.Contains(u.Apply("chart", next).String(), `conflict with "whdev"`)
		repair()
		u.Must(u.Apply("chart", next).Err)
	}
}

func TestAnInstalledCRDWorksWithoutWhdev(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "installed.example.com"
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	to := u.Webhook(h.Exchange.ConvertUnchanged)
	servesOnlyV1 := func() error {
		versions := fmt.Sprint(jsondoc.Get[jsondoc.List](u.Get("/apis/"+group).Object, "versions"))
		return h.Expect(strings.Contains(versions, "v1") && !strings.Contains(versions, "v2"), "it serves %s", versions)
	}
	up := u.Up("-f", "crd.yaml", "--install-crds", "--to", to)
	u.Must(u.Create(h.Thing(group, "v2", "a")).Err)
	up.Stop()
	u.Contains(up.Output(), "serves only its storage version")
	u.Eventually("v2 is withdrawn", servesOnlyV1)
	u.Contains(u.Get(u.Things(group, "v1")).String(), `"spec":{"a":"one","b":"two"}`)

	up = u.Up("-f", "crd.yaml", "--to", to)
	u.Contains(u.Get(u.Things(group, "v2")+"/a").String(), `"spec":{"a":"one","b":"two"}`)
	u.Lacks(up.Output(), "rule-matches-nothing")
	up.Kill()
	u.Eventually("v2 is withdrawn after a kill", servesOnlyV1)
	u.Eventually("the watchdog cleans up", u.Leftovers)
	u.Must(u.Apply("chart", strings.Replace(h.CRD(group, h.ScaffoldConversion), "webhook-service", "shop", 1)).Err)
}

// Version 1 is released. This is what it leaves of a run that was killed with its watchdog.
func TestUndoStateOfVersion1IsUndone(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const (
		group      = "first.example.com"
		labels     = "labels: {app.kubernetes.io/managed-by: whdev, whdev.dev/run: abcdef}"
		header     = `"version":1,"tag":"abcdef"`
		intercepts = `"intercepts":[{"original":{"resource":"mutatingwebhookconfigurations","name":"shop"},` +
			`"twin":"shop--whdev-abcdef"}]`
		configurations = `"configurations":[{"resource":"validatingwebhookconfigurations","name":"a--whdev-abcdef"}]`
		exclusion      = "matchConditions: [{name: whdev.dev/intercept-abcdef, expression: 'false'}]"
		conversion     = `"original":{"strategy":"None"},"ours":{"url":"https://127.0.0.1:1/a"}`
	)
	unused := h.Hook("a", h.UnusedRules())
	u.Install(ownerWith("abcdef", `{`+header+`,`+intercepts+`,`+configurations+`,"crds":["things.`+group+`"]}`))
	u.Install(h.WithMetadata(h.Configuration("Validating", "a--whdev-abcdef", unused), labels))
	u.Install(h.WithMetadata(h.Configuration("Mutating", "shop--whdev-abcdef", unused), labels,
		"finalizers: [whdev.dev/remove-exclusion-first]",
		`annotations: {whdev.dev/undo: '{`+header+`,`+intercepts+`}'}`))
	u.Install(h.WithMetadata(h.Configuration("Mutating", "shop", h.Hook("a", h.UnusedRules(), exclusion)),
		`annotations: {whdev.dev/intercept-abcdef: '{"version":1,"scope":{"user":"a"}}'}`))
	u.Install(h.WithMetadata(h.CRD(group, h.ConversionAt("clientConfig: {url: 'https://127.0.0.1:1/a'}")),
		`annotations: {whdev.dev/conversion: '{`+header+`,`+conversion+`}'}`))

	u.Run(0, "down", "abcdef")
	u.Must(u.Leftovers())
	restored := u.Essence(h.Shop) + u.Accepted(u.Get(h.CRDPath(group)))
	u.Contains(restored, "a.example.com", `"conversion":{"strategy":"None"}`)
	u.Lacks(restored, "whdev")
}

func TestAnInstalledCRDKeepsAConversionWebhookAtAURL(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "external.example.com"
	external := u.Trusted("127.0.0.1", h.Handler(h.Marking("external")))
	u.Write("crd.yaml", h.CRD(group, h.ConversionAt(external.ClientConfig("/convert"))))
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	u.Up("-f", "crd.yaml", "--install-crds", "--mutate", "secrets=/", "--to", u.FreePort()).Stop()
	u.Contains(u.Try(h.Thing(group, "v2", "a")).String(), `"a":"external"`)
}

func TestAConversionWebhookWithAReadyEndpointIsNotCutOff(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "endpoints.example.com"
	u.Install(h.CRD(group, h.ConversionAt("clientConfig: {service: {name: shop, namespace: "+u.Namespace+"}}")))
	u.Install("{apiVersion: v1, kind: Service, metadata: {name: shop}, spec: {ports: [{port: 443}]}}")
	// No object is stored and the direct route dials no Service, so nothing is sent to this address.
	const slice = `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
  metadata: {name: shop, labels: {kubernetes.io/service-name: shop}},
  addressType: IPv4, endpoints: [{addresses: [192.0.2.1], conditions: {ready: %t}}]}`
	flags := []string{"--intercept", "crd/things." + group, "--to", u.Webhook(h.Exchange.ConvertUnchanged)}
	u.Must(u.Apply("controller", fmt.Sprintf(slice, false)).Err)
	u.Up(flags...).Stop()
	u.Must(u.Apply("controller", fmt.Sprintf(slice, true)).Err)
	u.Contains(u.UpFails(flags...), "could not go on to the installed conversion webhook")
	u.Must(u.Leftovers())
}
