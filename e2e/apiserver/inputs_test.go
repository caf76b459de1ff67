package apiserver

import (
	"strings"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/calls/records"
)

// chartTemplate makes a new certificate at each rendering, as many charts do.
const chartTemplate = `{{- $ca := genCA "shop" 1 }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: {{ .Release.Name }}}
webhooks:
- name: a.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    caBundle: {{ $ca.Cert | b64enc }}
    service: {name: shop, namespace: {{ .Release.Namespace }}, path: /{{ include "path" . }}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
`

func writeChart(u *h.User, dir string) {
	u.Need("helm")
	u.Write(dir+"/Chart.yaml", "{apiVersion: v2, name: shop, version: 0.1.0}")
	u.Write(dir+"/values.yaml", "{first: a, second: b}")
	u.Write(dir+"/templates/_path.tpl", `{{ define "path" }}{{ .Values.first }}-{{ .Values.second }}{{ end }}`)
	u.Write(dir+"/templates/webhook.yaml", chartTemplate)
}

func labelWithPath(e h.Exchange) { e.SetLabel("path", strings.TrimPrefix(e.Path, "/")) }

func awaitPath(u *h.User, want string) {
	u.Helper()
	u.Eventually("calls go to /"+want, func() error {
		got := u.Try(h.ConfigMap("a")).Label("path")
		return h.Expect(got == want, "they go to /%s", got)
	})
}

func TestAChartFollowsSaves(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	writeChart(u, "chart")
	const group = "chart.example.com"
	u.Write("chart/crds/things.yaml", h.CRD(group, "{strategy: None}"))
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	u.Write("dev.yaml", "first: dev")
	u.Write("whdev.yaml", "{f: chart, values: dev.yaml, set: [second=set], release: tools/mine}")
	up := u.Up("--install-crds", "--to", u.Webhook(labelWithPath))
	u.Contains(up.Output(), "chart as the release tools/mine")
	u.Accepted(u.Get(h.CRDPath(group)))
	awaitPath(u, "dev-set")

	u.Write("dev.yaml", "first: saved")
	awaitPath(u, "saved-set")
	u.Edit("chart/templates/_path.tpl", "{{ end }}", `{{ include "more" . }}{{ end }}`)
	u.Contains(up.Await("the last good registration stays"), "helm template")
	awaitPath(u, "saved-set")
	u.Write("chart/templates/_new.tpl", `{{ define "more" }}-new{{ end }}`)
	awaitPath(u, "saved-set-new")
}

func TestEachCommandTakesAChart(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	writeChart(u, "chart")
	u.Shell("helm package chart")
	const archive = "shop-0.1.0.tgz"
	to := u.Webhook(labelWithPath)
	u.Write("object.yaml", h.ConfigMap("a"))

	u.Contains(u.Run(0, "doctor", "-f", archive, "--set", "first=x").Stderr, "from 1 webhook")
	replayed := u.Run(0, "replay", "-f", "object.yaml", "--webhooks", archive, "--set", "first=x", "--to", to)
	u.Contains(replayed.Stdout, "path: x-b")
	u.Contains(u.Run(0, "why", "-f", "chart", "--release", "mine").All(), "mine")

	u.Write("chart/templates/check.yaml", `{{ fail (print "weak: " .Values.password) }}`)
	refusal := u.UpFails("-f", "chart", "--set", "password=hunter2")
	u.Contains(refusal, "check.yaml", "weak: <value>")
	u.Lacks(refusal, "hunter2")
}

func TestAKustomizationWithAChartFollowsSavesQuietly(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	writeChart(u, "deploy/charts/shop")
	u.Write("deploy/kustomization.yaml", `
commonLabels: {deprecated: "yes"}
helmCharts: [{name: shop, releaseName: shop, namespace: shop, valuesInline: {first: inline}}]`)
	u.Lacks(u.Run(0, "doctor", "-f", "deploy").All(), "deprecated")

	up := u.Up("-f", "deploy", "--to", u.Webhook(labelWithPath))
	awaitPath(u, "inline-b")
	u.Edit("deploy/charts/shop/templates/_path.tpl", "{{ end }}", "-saved{{ end }}")
	awaitPath(u, "inline-b-saved")
	u.Lacks(up.Output(), "deprecated")
}

func TestPlaceholdersAndAHooksCopy(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	configuration := func(path string) string {
		service := "clientConfig: {caBundle: {{ca}}, service: {name: {{app}}, namespace: ${NS}, path: /" + path + "}}"
		return h.Configuration("Mutating", "hooked", h.Hook("a", service))
	}
	hook := h.WithMetadata(configuration("second"), "annotations: {helm.sh/hook: post-install}")
	u.Write("webhooks.yaml", configuration("first")+"\n---\n"+hook)
	u.Lacks(u.Run(0, "doctor", "-f", "webhooks.yaml").All(), "collision")
	u.Up("-f", "webhooks.yaml", "--to", u.Webhook(labelWithPath))
	awaitPath(u, "second")
}

func TestReviewVersion(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	to := u.Webhook(func(e h.Exchange) { e.SetLabel("version", strings.TrimPrefix(e.APIVersion, "admission.k8s.io/")) })
	u.Write("whdev.yaml", "{mutate: configmaps=/, review-version: v1beta1}")
	up := u.Up("--to", to)
	u.Equal(u.Try(h.ConfigMap("a")).Label("version"), "v1beta1")
	up.Call("without a finding", func(c *records.Call) bool { return len(c.Findings) == 0 })

	u.Write("object.yaml", h.ConfigMap("a"))
	u.Contains(u.Run(0, "replay", "-f", "object.yaml", "--to", to).Stdout, "version: v1beta1")
}

func TestWhatCannotMatchIsSaidOnce(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Write("webhooks.yaml", h.Configuration("Mutating", "picky",
		h.Hook("a", "namespaceSelector: {matchLabels: {inject: enabled}}"),
		h.Hook("b", h.Rules("ray.io", "rayjobs,rayclusters", "CREATE")),
		h.Hook("c", h.Rules("kubeflow.org", "mpijobs", "CREATE"))))
	flags := []string{"-f", "webhooks.yaml", "--to", u.Webhook(labelWithPath)}
	up := u.StartUp(flags...)
	up.Await("is ready")
	u.Contains(up.Output(), "selector-mismatch", "label namespace "+u.Namespace+" inject=enabled", "3 resources")
	if count := strings.Count(up.Output(), "rule-matches-nothing"); count != 1 {
		t.Errorf("the absent CRDs have %d findings", count)
	}
	up.Stop()

	u.Accepted(u.Patch("/api/v1/namespaces/"+u.Namespace, `{"metadata":{"labels":{"inject":"enabled"}}}`))
	u.Lacks(u.Up(flags...).Output(), "selector-mismatch")
	awaitPath(u, "a")
}
