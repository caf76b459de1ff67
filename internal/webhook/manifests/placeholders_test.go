package manifests

import (
	"errors"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/whdev/whdev/internal/webhook"
)

const service = "service: {name: shop, namespace: shop, path: /mutate}"

func TestAPlaceholderInAReplacedFieldIsAccepted(t *testing.T) {
	for _, edit := range [][2]string{
		{"${CA}", "{{caBundle}}"},
		{"${CA}", "{{ .Values.ca | b64enc }} # filled by a script"},
		{"${CA}", `"{{ ca }}"`},
		{"${CA}", "{{CA}}\r"},
		{service, "service: {name: {{app}}-hook, namespace: ${NS}, port: ${PORT}, path: /mutate}"},
		{service, "url: https://{{ host }}:{{ port }}/mutate"},
		{service, "url: {{base}}/mutate"},
		{service, "url: ${URL}/mutate"},
		{"  name: shop\n", "  name: shop\n  annotations: {cert-manager.io/inject-ca-from: {{ns}}/tls}\n"},
	} {
		got, err := selected(strings.Replace(clean, edit[0], edit[1], 1))
		if err != nil || webhook.Path(got[0].Webhooks[0].ClientConfig) != "/mutate" {
			t.Errorf("%s: got %v, %v", edit[1], got, err)
		}
	}

	in := readText(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: b.a}
spec:
  group: a
  conversion:
    strategy: Webhook
    webhook: {clientConfig: {caBundle: {{ca}}, service: {name: a, namespace: {{ns}}, port: {{port}}, path: /c}}}
`)
	if clientConfig, _ := webhook.ConversionClientConfig(&in.CRDs[0]); webhook.Path(clientConfig) != "/c" {
		t.Errorf("got %v", clientConfig)
	}
}

func TestAPlaceholderInAKeptFieldIsRefused(t *testing.T) {
	for _, edit := range [][2]string{
		{"/mutate", "{{ .Values.path }}"},
		{"/mutate", `"/{{ .Values.path }}"`},
		{service, "url: https://a/{{ .Values.path }}"},
		{"pods.example.com", "{{ .Values.name }}"},
		{"[pods]", "[{{ .Values.kind }}]"},
	} {
		text := strings.NewReplacer(edit[0], edit[1], "${CA}", "{{ca}}").Replace(clean)
		if _, err := selected(text); !errors.Is(err, errTemplate) {
			t.Errorf("%s: got %v", edit[1], err)
		}
	}
}

func TestTheCopyThatHelmLeavesInstalledIsRead(t *testing.T) {
	copyAt := func(hook, path string) string {
		annotated := "  name: shop\n  annotations: {helm.sh/hook: '" + hook + "'}\n"
		return strings.NewReplacer("  name: shop\n", annotated, "/mutate", path).Replace(clean) + "---\n"
	}
	plain := clean + "---\n"
	for text, want := range map[string]string{
		plain + copyAt("post-install, post-upgrade", "/post"):           "/post",
		copyAt("post-install", "/post") + plain:                         "/post",
		plain + copyAt("pre-install", "/pre"):                           "/mutate",
		plain + copyAt("pre-delete", "/gone"):                           "/mutate",
		copyAt("pre-install", "/pre") + copyAt("post-upgrade", "/post"): "/post",
		copyAt("pre-install", "/pre"):                                   "/pre",
	} {
		got, err := selected(text)
		if err != nil || len(got) != 1 || webhook.Path(got[0].Webhooks[0].ClientConfig) != want {
			t.Errorf("want %s, got %v, %v", want, got, err)
		}
	}
}

func TestAnOLMBundleHasTheObjectsThatOLMWouldMake(t *testing.T) {
	in := readText(t, `
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata: {name: shop.v1}
spec:
  webhookdefinitions: [{type: ConversionWebhook, deploymentName: shop, targetPort: 9443}]
  install:
    spec:
      clusterPermissions: [{serviceAccountName: manager, rules: [{verbs: [get]}]}]
      deployments:
      - name: shop
        spec: {template: {metadata: {labels: {app: shop}}, spec: {serviceAccountName: manager}}}
`)
	deployment := ObjectsOf[appsv1.Deployment](in, "Deployment")[0]
	made := ObjectsOf[corev1.Service](in, "Service")[0]
	account := ObjectsOf[rbacv1.ClusterRoleBinding](in, "ClusterRoleBinding")[0].Subjects[0]
	if deployment.Spec.Template.Spec.ServiceAccountName != account.Name || deployment.Namespace != account.Namespace {
		t.Errorf("%v does not run as %v", deployment, account)
	}
	if made.Spec.Selector["app"] != "shop" || made.Spec.Ports[0].TargetPort.IntValue() != 9443 {
		t.Errorf("the Service is %v", made)
	}
	if rules := ObjectsOf[rbacv1.ClusterRole](in, "ClusterRole")[0].Rules; len(rules) != 1 {
		t.Errorf("the rules are %v", rules)
	}
}
