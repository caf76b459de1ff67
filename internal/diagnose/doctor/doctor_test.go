package doctor

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/whdev/whdev/certs"
	f "github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

const healthy = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: shop, annotations: {cert-manager.io/inject-ca-from: shop/serving}}
webhooks:
- name: things.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {name: shop-webhook, namespace: shop, path: /check}}
  rules: [{apiGroups: [example.com], apiVersions: [v1], resources: [things], operations: [CREATE, DELETE]}]
  # more
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Service, metadata: {name: shop-webhook, namespace: shop}, spec: {selector: {app: shop}, ports: [{port: 443, targetPort: https}]}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: serving, namespace: shop}, spec: {dnsNames: [shop-webhook.shop.svc]}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.com}
spec:
  group: example.com
  names: {kind: Thing, plural: things}
  scope: Namespaced
  conversion: {strategy: None}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {properties: {spec: {properties: {a: {}}}}}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {properties: {spec: {properties: {a: {} }}}}}}
` + deployment

const deployment = `---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: shop, namespace: shop}, spec: {template: {metadata: {labels: {app: shop}}, spec: {
  volumes: [{name: tls, secret: {secretName: tls}}],
  containers: [{name: a, lifecycle: {preStop: {}}, ports: [{name: https, containerPort: 9443}]}]}}}}
`

func examine(t *testing.T, text string) []f.Finding {
	t.Helper()
	input, err := manifests.NewReader(strings.NewReader(text)).Read([]string{"-"})
	if err != nil {
		t.Fatal(err)
	}
	report, err := Manifests(t.Context(), input, nil, "")
	if err != nil {
		t.Fatal(err)
	}
	return report.Findings
}

// secret returns a serving certificate's Secret, and the CA that signed it.
func secret(t *testing.T, issued time.Time, host string) (manifest, bundle string) {
	t.Helper()
	ca, err := certs.LoadCA(t.TempDir(), issued)
	if err != nil {
		t.Fatal(err)
	}
	pair, err := ca.Issue(issued, host)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: tls}, stringData: {tls.crt: %q}}\n", pair.CertPEM), base64.StdEncoding.EncodeToString(ca.PEM)
}

func TestBrokenManifests(t *testing.T) {
	if got := examine(t, healthy); len(got) > 0 {
		t.Fatalf("the healthy set-up gives %v", got)
	}
	const injector, service, things = ", annotations: {cert-manager.io/inject-ca-from: shop/serving}", "{service: {name: shop-webhook, namespace: shop, path: /check}}", "apiGroups: [example.com], apiVersions: [v1], resources: [things]"
	converter := "{strategy: Webhook, webhook: {clientConfig: {service: {name: webhook-service, namespace: system}}}}"
	goodSecret, goodBundle := secret(t, time.Now(), "shop-webhook.shop.svc")
	oldSecret, oldBundle := secret(t, time.Now().AddDate(-1, 0, 0), "shop-webhook.shop.svc")
	longSecret, longBundle := secret(t, time.Now(), "shop-webhook.shop.svc.cluster.local")
	own := func(bundle string) []string {
		return []string{injector, "", "{service:", "{caBundle: " + bundle + ", service:"}
	}
	for _, test := range []struct {
		code     f.Code
		severity f.Severity
		says     string
		edits    []string
		more     string
	}{
		{f.WrongServiceRef, f.Error, `"value":"shop-webhook"`, []string{"{name: shop-webhook, namespace: shop, path", "{name: shop-webhook, namespace: default, path"}, ""},
		{f.WrongServiceRef, f.Error, "kubectl patch crd/things.example.com", []string{"{strategy: None}", converter}, ""},
		{f.ConfigNameCollision, f.Warning, "scaffold", []string{"{name: shop, anno", "{name: validating-webhook-configuration, anno"}, ""},
		{f.ConfigNameCollision, f.Error, "both use", nil, "---\n" + strings.Replace(healthy[:strings.Index(healthy, "---")], "things.example", "other.example", 1)},
		{f.URLHostUnresolvable, f.Error, `"port":8443`, []string{service, "{url: 'https://shop-webhook.shop.svc:8443/check'}"}, ""},
		{f.CABundleNotInjected, f.Error, "nothing in the input", []string{injector, ""}, ""},
		{f.CABundleNotInjected, f.Error, "shop/servng", []string{"shop/serving", "shop/servng"}, ""},
		{f.CABundlePlaceholder, f.Error, "no certificate", own("Cg=="), ""},
		{f.GitOpsResetsCABundle, f.Warning, "", own(goodBundle)[2:], ""},
		{f.CertWrongName, f.Error, "", []string{"shop.svc]", "shop.svc.cluster.local]"}, ""},
		{f.CertWrongName, f.Error, "", own(longBundle), longSecret},
		{f.CertExpired, f.Error, "", own(oldBundle), oldSecret},
		{f.CACertMismatch, f.Error, "", own(longBundle), goodSecret},
		{f.WrongPort, f.Error, "only 8443", []string{"port: 443", "port: 8443"}, ""},
		{f.WrongPort, f.Error, "targetPort", []string{"name: https", "name: webhook"}, ""},
		{f.BackendNotReady, f.Error, "app=shp", []string{"selector: {app: shop}", "selector: {app: shp}"}, ""},
		{f.BackendNotReady, f.Error, "no selector", []string{"selector: {app: shop}, ", ""}, ""},
		{f.ServiceSelectsWrongPods, f.Warning, "worker", nil, strings.Replace(deployment, "{name: shop,", "{name: worker,", 1)},
		{f.UnreachableTimeout, f.Warning, "9443", nil, "---\n{kind: NetworkPolicy, metadata: {name: p, namespace: shop}, spec: {ingress: [{ports: [{port: 443}]}]}}"},
		{f.ShutdownRace, f.Advice, "", []string{"lifecycle: {preStop: {}}, ", ""}, ""},
		{f.RuleMatchesNothing, f.Error, `spelt "things"`, []string{"resources: [things]", "resources: [thing]"}, ""},
		{f.RuleMatchesNothing, f.Error, "apiVersions", []string{things, "apiGroups: [apps/v1], apiVersions: [v1], resources: [deployments]"}, ""},
		{f.RuleMatchesNothing, f.Error, "scope", []string{things, things + ", scope: Cluster"}, ""},
		{f.SelfDeadlock, f.Warning, "", []string{things, `apiGroups: [""], apiVersions: [v1], resources: [pods]`}, ""},
		{f.InterceptsControlPlane, f.Warning, "leader election", []string{things, `apiGroups: ["*"], apiVersions: ["*"], resources: [leases]`, "CREATE", "UPDATE"}, ""},
		{f.SubresourceNotMatched, f.Advice, "scale", []string{things, "apiGroups: [apps], apiVersions: [v1], resources: [deployments]", "CREATE", "UPDATE"}, ""},
		{f.NilObjectOnDelete, f.Advice, "", []string{"Validating", "Mutating"}, ""},
		{f.ImmutableOnUpdate, f.Advice, "", []string{"Validating", "Mutating", things, `apiGroups: [""], apiVersions: [v1], resources: [pods]`, "CREATE, DELETE", "UPDATE"}, ""},
		{f.WrongPath404, f.Advice, "/validate--v1-secret", []string{things, `apiGroups: [""], apiVersions: [v1], resources: [secrets]`, "/check", "/validate-v1-secret"}, ""},
		{f.MatchConditionError, f.Error, "DELETE", []string{"# more", `matchConditions: [{name: a, expression: "object.metadata.name != 'a'"}]`}, ""},
		{f.MatchConditionError, f.Error, "labels", []string{"# more", `matchConditions: [{name: a, expression: "object == null || 'a' in object.metadata.labels"}]`}, ""},
		{f.SelectorMismatch, f.Advice, "", []string{"# more", "namespaceSelector: {matchLabels: {inject: enabled}}"}, ""},
		{f.MatchPolicyWrongVersion, f.Warning, "v2", []string{"# more", "matchPolicy: Exact"}, ""},
		{f.ConfigInvalidV1, f.Error, "1.22", []string{"admissionregistration.k8s.io/v1", "admissionregistration.k8s.io/v1beta1"}, ""},
		{f.DryRunRejected, f.Error, "", []string{"sideEffects: None", "sideEffects: Some"}, ""},
		{f.ConversionStrategyWrong, f.Warning, "spec.b", []string{"{a: {} }", "{b: {}}"}, ""},
		{f.StoredVersionRemoved, f.Error, "", []string{"spec:\n  group", "status: {storedVersions: [v1alpha1]}\nspec:\n  group"}, ""},
	} {
		got := examine(t, strings.NewReplacer(test.edits...).Replace(healthy)+test.more)
		permission := func(one f.Finding) bool {
			return one.Code == test.code && one.Severity == test.severity && one.Fix != "" && strings.Contains(fmt.Sprint(one), test.says)
		}
		knockOn := func(one f.Finding) bool {
			return one.Severity == f.Error && one.Code != test.code && test.code != f.DryRunRejected
		}
		if !slices.ContainsFunc(got, permission) || slices.ContainsFunc(got, knockOn) {
			t.Errorf("%.80q: want %s %s with %q, got %v", test.edits, test.severity, test.code, test.says, got)
		}
	}
}

func TestPastedErrors(t *testing.T) {
	const call = `Error from server (InternalError): error when creating "a.yaml": Internal error occurred: failed calling webhook "a.example.com": failed to call webhook: Post "https://a.b.svc:443/c?timeout=10s": `
	for text, want := range map[string]f.Code{
		call + "EOF": f.HandlerPanic, call + "context\n deadline exceeded": f.UnreachableTimeout, call + "Address is not allowed": f.OverlayAddressNotAllowed,
		call + "Service Unavailable": f.APIServerProxyEnv, call + "x509: certificate relies on legacy Common Name field": f.CertLegacyFormat,
		strings.ReplaceAll(call, `"`, `\"`) + `service \"a\" not found`:                f.WrongServiceRef,
		`admission webhook "a.example.com" denied the request: secret "EOF" not found`: "",
	} {
		if got := ParseError(text); got.Name != "a.example.com" || got.Finding.Code != want {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}
