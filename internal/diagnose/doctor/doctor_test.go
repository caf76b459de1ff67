package doctor

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/diagnose/findings"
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
{apiVersion: v1, kind: Service, metadata: {name: shop-webhook, namespace: shop},
  spec: {selector: {app: shop}, ports: [{port: 443, targetPort: https}]}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: serving, namespace: shop},
  spec: {dnsNames: [shop-webhook.shop.svc]}}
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
{apiVersion: apps/v1, kind: Deployment, metadata: {name: shop, namespace: shop},
  spec: {template: {metadata: {labels: {app: shop}}, spec: {
  volumes: [{name: tls, secret: {secretName: tls}}],
  containers: [{name: a, lifecycle: {preStop: {}}, ports: [{name: https, containerPort: 9443}]}]}}}}
`

func read(t *testing.T, text string) *manifests.Input {
	t.Helper()
	input, err := manifests.NewReader(strings.NewReader(text)).Read([]string{manifests.Stdin})
	if err != nil {
		t.Fatal(err)
	}
	return input
}

// edited is the healthy set-up, with each old text replaced by the new one after it.
func edited(oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(healthy) }

func examine(t *testing.T, text string) []findings.Finding {
	t.Helper()
	report, err := Manifests(t.Context(), read(t, text), nil, "")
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
	const format = "---\n{apiVersion: v1, kind: Secret, metadata: {name: tls}, stringData: {tls.crt: %q}}\n"
	return fmt.Sprintf(format, pair.CertPEM), base64.StdEncoding.EncodeToString(ca.PEM)
}

func TestBrokenManifests(t *testing.T) {
	if got := examine(t, healthy); len(got) > 0 {
		t.Fatalf("the healthy set-up gives %v", got)
	}
	const (
		injector = ", annotations: {cert-manager.io/inject-ca-from: shop/serving}"
		service  = "{service: {name: shop-webhook, namespace: shop, path: /check}}"
		things   = "apiGroups: [example.com], apiVersions: [v1], resources: [things]"
	)
	conversion := "{strategy: Webhook, webhook: {clientConfig: {service: {name: webhook-service, namespace: system}}}}"
	goodSecret, goodBundle := secret(t, time.Now(), "shop-webhook.shop.svc")
	oldSecret, oldBundle := secret(t, time.Now().AddDate(-1, 0, 0), "shop-webhook.shop.svc")
	longSecret, longBundle := secret(t, time.Now(), "shop-webhook.shop.svc.cluster.local")
	own := func(bundle string) []string {
		return []string{injector, "", "{service:", "{caBundle: " + bundle + ", service:"}
	}
	for _, test := range []struct {
		code     findings.Code
		severity findings.Severity
		says     string
		edits    []string
		more     string
	}{
		{
			code: findings.WrongServiceRef, severity: findings.Error, says: `"value":"shop-webhook"`,
			edits: []string{
				"{name: shop-webhook, namespace: shop, path", "{name: shop-webhook, namespace: default, path",
			},
		},
		{
			code: findings.WrongServiceRef, severity: findings.Error, says: "kubectl patch crd/things.example.com",
			edits: []string{"{strategy: None}", conversion},
		},
		{
			code: findings.ConfigNameCollision, severity: findings.Warning, says: "scaffold",
			edits: []string{"{name: shop, anno", "{name: validating-webhook-configuration, anno"},
		},
		{
			code: findings.ConfigNameCollision, severity: findings.Error, says: "both use",
			more: "---\n" +
				strings.Replace(healthy[:strings.Index(healthy, "---")], "things.example", "other.example", 1),
		},
		{
			code: findings.URLHostUnresolvable, severity: findings.Error, says: `"port":8443`,
			edits: []string{service, "{url: 'https://shop-webhook.shop.svc:8443/check'}"},
		},
		{
			code: findings.CABundleNotInjected, severity: findings.Error, says: "nothing in the input",
			edits: []string{injector, ""},
		},
		{
			code: findings.CABundleNotInjected, severity: findings.Error, says: "shop/servng",
			edits: []string{"shop/serving", "shop/servng"},
		},
		{
			code: findings.CABundlePlaceholder, severity: findings.Error, says: "no certificate",
			edits: own("Cg=="),
		},
		{
			code: findings.GitOpsResetsCABundle, severity: findings.Warning,
			edits: own(goodBundle)[2:],
		},
		{
			code: findings.CertWrongName, severity: findings.Error,
			edits: []string{"shop.svc]", "shop.svc.cluster.local]"},
		},
		{
			code: findings.CertWrongName, severity: findings.Error,
			edits: own(longBundle),
			more:  longSecret,
		},
		{
			code: findings.CertExpired, severity: findings.Error,
			edits: own(oldBundle),
			more:  oldSecret,
		},
		{
			code: findings.CACertMismatch, severity: findings.Error,
			edits: own(longBundle),
			more:  goodSecret,
		},
		{
			code: findings.WrongPort, severity: findings.Error, says: "only 8443",
			edits: []string{"port: 443", "port: 8443"},
		},
		{
			code: findings.WrongPort, severity: findings.Error, says: "targetPort",
			edits: []string{"name: https", "name: webhook"},
		},
		{
			code: findings.BackendNotReady, severity: findings.Error, says: "app=shp",
			edits: []string{"selector: {app: shop}", "selector: {app: shp}"},
		},
		{
			code: findings.BackendNotReady, severity: findings.Error, says: "no selector",
			edits: []string{"selector: {app: shop}, ", ""},
		},
		{
			code: findings.ServiceSelectsWrongPods, severity: findings.Warning, says: "worker",
			more: strings.Replace(deployment, "{name: shop,", "{name: worker,", 1),
		},
		{
			code: findings.UnreachableTimeout, severity: findings.Warning, says: "9443",
			more: "---\n{kind: NetworkPolicy, metadata: {name: p, namespace: shop}, spec: {ingress: [{ports: " +
				"[{port: 443}]}]}}",
		},
		{
			code: findings.ShutdownRace, severity: findings.Advice,
			edits: []string{"lifecycle: {preStop: {}}, ", ""},
		},
		{
			code: findings.RuleMatchesNothing, severity: findings.Error, says: `spelt "things"`,
			edits: []string{"resources: [things]", "resources: [thing]"},
		},
		{
			code: findings.RuleMatchesNothing, severity: findings.Error, says: "apiVersions",
			edits: []string{things, "apiGroups: [apps/v1], apiVersions: [v1], resources: [deployments]"},
		},
		{
			code: findings.RuleMatchesNothing, severity: findings.Error, says: "scope",
			edits: []string{things, things + ", scope: Cluster"},
		},
		{
			code: findings.SelfDeadlock, severity: findings.Warning,
			edits: []string{things, `apiGroups: [""], apiVersions: [v1], resources: [pods]`},
		},
		{
			code: findings.InterceptsControlPlane, severity: findings.Warning, says: "leader election",
			edits: []string{things, `apiGroups: ["*"], apiVersions: ["*"], resources: [leases]`, "CREATE", "UPDATE"},
		},
		{
			code: findings.SubresourceNotMatched, severity: findings.Advice, says: "scale",
			edits: []string{
				things, "apiGroups: [apps], apiVersions: [v1], resources: [deployments]", "CREATE", "UPDATE",
			},
		},
		{
			code: findings.NilObjectOnDelete, severity: findings.Advice,
			edits: []string{"Validating", "Mutating"},
		},
		{
			code: findings.ImmutableOnUpdate, severity: findings.Advice,
			edits: []string{
				"Validating", "Mutating", things, `apiGroups: [""], apiVersions: [v1], resources: [pods]`,
				"CREATE, DELETE", "UPDATE",
			},
		},
		{
			code: findings.WrongPath404, severity: findings.Advice, says: "/validate--v1-secret",
			edits: []string{
				things, `apiGroups: [""], apiVersions: [v1], resources: [secrets]`, "/check", "/validate-v1-secret",
			},
		},
		{
			code: findings.MatchConditionError, severity: findings.Error, says: "DELETE",
			edits: []string{"# more", `matchConditions: [{name: a, expression: "object.metadata.name != 'a'"}]`},
		},
		{
			code: findings.MatchConditionError, severity: findings.Error, says: "labels",
			edits: []string{
				"# more", `matchConditions: [{name: a, expression: "object == null || 'a' in object.metadata.labels"}]`,
			},
		},
		{
			code: findings.SelectorMismatch, severity: findings.Advice,
			edits: []string{"# more", "namespaceSelector: {matchLabels: {inject: enabled}}"},
		},
		{
			code: findings.MatchPolicyWrongVersion, severity: findings.Warning, says: "v2",
			edits: []string{"# more", "matchPolicy: Exact"},
		},
		{
			code: findings.ConfigInvalidV1, severity: findings.Error, says: "1.22",
			edits: []string{"admissionregistration.k8s.io/v1", "admissionregistration.k8s.io/v1beta1"},
		},
		{
			code: findings.DryRunRejected, severity: findings.Error,
			edits: []string{"sideEffects: None", "sideEffects: Some"},
		},
		{
			code: findings.ConversionStrategyWrong, severity: findings.Warning, says: "spec.b",
			edits: []string{"{a: {} }", "{b: {}}"},
		},
		{
			code: findings.StoredVersionRemoved, severity: findings.Error,
			edits: []string{"spec:\n  group", "status: {storedVersions: [v1alpha1]}\nspec:\n  group"},
		},
	} {
		got := examine(t, edited(test.edits...)+test.more)
		isWanted := func(f findings.Finding) bool {
			return f.Code == test.code && f.Severity == test.severity && f.Fix != "" &&
				strings.Contains(fmt.Sprint(f), test.says)
		}
		knockOn := func(f findings.Finding) bool {
			return f.Severity == findings.Error && f.Code != test.code && test.code != findings.DryRunRejected
		}
		if !slices.ContainsFunc(got, isWanted) || slices.ContainsFunc(got, knockOn) {
			t.Errorf("%.80q: want %s %s with %q, got %v", test.edits, test.severity, test.code, test.says, got)
		}
	}
}

func TestPastedErrors(t *testing.T) {
	const call = `Error from server (InternalError): error when creating "a.yaml": Internal error occurred: ` +
		`failed calling webhook "a.example.com": failed to call webhook: Post "https://a.b.svc:443/c?timeout=10s": `
	for _, test := range []struct {
		text string
		want findings.Code
	}{
		{call + "EOF", findings.HandlerPanic},
		{call + "context\n deadline exceeded", findings.UnreachableTimeout},
		{call + "Address is not allowed", findings.OverlayAddressNotAllowed},
		{call + "Service Unavailable", findings.APIServerProxyEnv},
		{call + "x509: certificate relies on legacy Common Name field", findings.CertLegacyFormat},
		{call + "webhook response was absent", findings.HTTPErrorNotReview},
		{call + "validating webhook may not return response.patch", findings.PatchFieldsInvalid},
		{call + "something new", findings.ProbeFailed},
		{strings.ReplaceAll(call, `"`, `\"`) + `service \"a\" not found`, findings.WrongServiceRef},
		{`admission webhook "a.example.com" denied the request: secret "EOF" not found`, ""},
	} {
		got := ParseError(test.text)
		report, err := got.Report()
		if got.Name != "a.example.com" || got.Finding.Code != test.want || err != nil || len(report.Findings) != 1 {
			t.Errorf("%s: got %+v, %v", test.text, got, err)
		}
	}
	if _, err := ParseError("unexpected EOF").Report(); !errors.Is(err, ErrNoWebhook) {
		t.Errorf("a text about no webhook gives %v", err)
	}
}
