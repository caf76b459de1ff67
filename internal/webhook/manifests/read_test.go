package manifests

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/webhook"
)

const clean = `apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: shop
webhooks:
- name: pods.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    caBundle: ${CA}
    service: {name: shop, namespace: shop, path: /mutate}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
`

func selected(text string) ([]webhook.Configuration, error) {
	in, err := NewReader(strings.NewReader(text)).Read([]string{Stdin})
	if err != nil {
		return nil, err
	}
	selection, err := in.Select(nil)
	return selection.Configurations, err
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want, err := selected(clean)
	asJSON, jsonErr := yaml.YAMLToJSON([]byte(clean))
	if err != nil || jsonErr != nil || len(want) != 1 {
		t.Fatal(want, err, jsonErr)
	}
	wide := "\xff\xfe"
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide += string([]byte{byte(unit), byte(unit >> 8)})
	}
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":             "\ufeff" + clean,
		"UTF-16":          wide,
		"JSON":            string(asJSON),
		"List":            `{"apiVersion":"v1","kind":"List","items":[` + string(asJSON) + `]}`,
		"empty documents": "---\n# Source: chart\n---\n" + clean + "--- # end\n\n",
		"other objects":   "kind: ConfigMap\napiVersion: v1\ndata: {a: '{{ template }}'}\n---\n" + clean,
		"CR":              strings.ReplaceAll("kind: ConfigMap\n---\n"+clean, "\n", "\r"),
		"twice":           clean + "---\n" + clean,
	} {
		if got, err := selected(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for want, edit := range map[string][2]string{
		"helm template":               {"name: shop\n", "name: {{ .Release.Name }}\n"},
		"did you mean sideEffects":    {"sideEffects", "sideEffect"},
		"must be a list":              {"[v1]\n", "v1\n"},
		"CREATE, UPDATE":              {"[CREATE]", "[PATCH]"},
		"kind must be":                {"MutatingWebhookConfiguration", "MutatingWebHookConfig"},
		"line 4 has a tab":            {"  name: shop", "\tname: shop"},
		"line 1 has a Markdown fence": {"apiVersion", "```yaml\napiVersion"},
		"either url or service":       {"    service:", "    url: https://a\n    service:"},
		"three or more parts":         {"pods.example.com", "pods"},
		"lower-case DNS name":         {"name: shop\n", "name: Shop\n"},
		"needs apiGroups":             {`apiGroups: [""], `, ""},
		"already set":                 {"  sideEffects: None\n", "  sideEffects: None\n  sideEffects: None\n"},
		"line 2 has a non-breaking":   {"kind: ", "kind:\u00a0"},
	} {
		_, err := selected(strings.Replace(clean, edit[0], edit[1], 1))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "stdin") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestProjectIsRendered(t *testing.T) {
	t.Chdir(t.TempDir())
	write := func(name, text string) {
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil || os.WriteFile(name, []byte(text), 0o600) != nil {
			t.Fatal(name, err)
		}
	}
	write("config/default/kustomization.yaml", "namePrefix: my-\nresources: [../webhook]")
	write("config/webhook/kustomization.yaml", "resources: [manifests.yaml]")
	sources, err := Sources{}.OrProject()
	if _, loadErr := NewReader(nil).Load(sources); err != nil || loadErr == nil ||
		!strings.Contains(loadErr.Error(), "make manifests") {
		t.Fatal(err, loadErr)
	}
	write("config/webhook/manifests.yaml", clean)
	if in, err := NewReader(nil).Load(sources); err != nil || in.Configurations[0].Name != "my-shop" {
		t.Fatal(in, err)
	}
}

func TestOLMBundle(t *testing.T) {
	selection, err := readText(t, `
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata: {name: shop.v1}
spec:
  webhookdefinitions:
  - {type: ConversionWebhook, deploymentName: shop, conversionCRDs: [b.a]}
  - type: ValidatingAdmissionWebhook
    generateName: v.example.com
    deploymentName: shop
    webhookPath: /check
    sideEffects: None
    admissionReviewVersions: [v1]
    rules: [{apiGroups: [a], apiVersions: [v1], resources: [b], operations: [CREATE]}]
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: b.a}, spec: {group: a}}
`).Select(nil)
	got := selection.Configurations
	if err != nil || len(got) != 1 || got[0].Mutating() || webhook.Path(got[0].Webhooks[0].ClientConfig) != "/check" {
		t.Fatal(got, err)
	}
	if len(selection.Converted) != 1 {
		t.Errorf("%d CRDs have a conversion webhook", len(selection.Converted))
	}
}
