package doctor

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/base/panics"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
)

func summary(all []findings.Finding) string {
	var lines []string
	for _, f := range all {
		lines = append(lines, fmt.Sprint(f.Severity, " ", f.Code))
	}
	return strings.Join(lines, ", ")
}

func TestWebhooksShareOneFindingAndOnePatch(t *testing.T) {
	const second = `- {name: b.example.com, admissionReviewVersions: [v1], sideEffects: None,
   clientConfig: {service: {name: shop-webhook, namespace: shop}}}`
	got := examine(t, edited("  # more", second, "port: 443", "port: 8443"))

	operations := func(index int, name string) string {
		return fmt.Sprintf(`{"op":"test","path":"/webhooks/%d/name","value":%q},`+
			`{"op":"test","path":"/webhooks/%[1]d/clientConfig/service/name","value":"shop-webhook"},`+
			`{"op":"add","path":"/webhooks/%[1]d/clientConfig/service/port","value":8443}`, index, name)
	}
	want := "set the port; on a cluster that has it already:\n" +
		"kubectl patch validatingwebhookconfiguration/shop --type=json -p '[" +
		operations(0, "things.example.com") + "," + operations(1, "b.example.com") + "]'"
	if len(got) != 1 || got[0].Subject != "validatingwebhookconfiguration/shop (2 webhooks)" || got[0].Fix != want {
		t.Errorf("got %v", got)
	}
}

func TestTwoRulesAreNotCountedAsTwoWebhooks(t *testing.T) {
	const typo = "{apiGroups: [example.com], apiVersions: [v1], resources: [thing], operations: [UPDATE]}, "
	got := examine(t, edited("rules: [", "rules: ["+typo+typo))
	if len(got) != 1 || got[0].Subject != "validatingwebhookconfiguration/shop (things.example.com)" {
		t.Errorf("got %v", got)
	}
}

func TestExaminingByName(t *testing.T) {
	input := read(t, healthy)
	for name, want := range map[string]string{
		"":                                    "2 1",
		"shop":                                "1 1",
		"things.example.com":                  "2 1", // the CRD has the webhook's name
		"crd/things.example.com":              "1 0",
		"ValidatingWebhookConfiguration/shop": "1 1",
	} {
		report, err := Manifests(t.Context(), input, nil, name)
		if got := fmt.Sprint(report.Owners, report.Webhooks); err != nil || got != want {
			t.Errorf("%q: got %s, %v", name, got, err)
		}
	}

	_, err := Manifests(t.Context(), input, nil, "shpo")
	if !errors.As(err, new(*NotFoundError)) || !strings.Contains(err.Error(), "did you mean shop?") {
		t.Errorf("got %v", err)
	}
}

func TestWhatAnInputWouldReplace(t *testing.T) {
	old := read(t,
		edited("- name: things", "- name: other", "spec:\n  group", "status: {storedVersions: [v0]}\nspec:\n  group"))
	installed := &Installed{Configurations: old.Configurations, CRDs: old.CRDs}
	report, err := Manifests(t.Context(), read(t, healthy), installed, "")
	if got := summary(report.Findings); err != nil ||
		got != "error config-name-collision, error stored-version-removed" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestRewrittenConfigurations(t *testing.T) {
	for metadata, want := range map[string]string{
		"generation: 100, managedFields: [{manager: admissionsenforcer}]":          "warning aks-selector-fight",
		"generation: 100, managedFields: [{manager: cainjector}, {manager: helm}]": "warning gitops-resets-cabundle",
		"generation: 100, managedFields: [{manager: cainjector}]":                  "",
		"generation: 99, managedFields: [{manager: admissionsenforcer}]":           "",
	} {
		if got := summary(examine(t, edited("{name: shop, anno", "{name: shop, "+metadata+", anno"))); got != want {
			t.Errorf("%s: got %q", metadata, got)
		}
	}
}

func TestBeforeUp(t *testing.T) {
	withCRD := kube.BuiltIn().With(read(t, healthy).CRDs)
	for _, test := range []struct {
		name, input string
		discovery   *kube.Discovery
		want        string
	}{
		{"healthy", healthy, withCRD, ""},
		{"advice", edited("lifecycle: {preStop: {}}, ", ""), withCRD, ""},
		{"what the run replaces", edited("port: 443", "port: 8443"), withCRD, "warning wrong-port"},
		{"a typo", edited("resources: [things]", "resources: [thing]"), withCRD, "error rule-matches-nothing"},
		{"its CRD is not installed", healthy, kube.BuiltIn(), "warning rule-matches-nothing"},
	} {
		input := read(t, test.input)
		if got := summary(BeforeUp(t.Context(), input, input.Configurations, test.discovery, nil)); got != test.want {
			t.Errorf("%s: got %q", test.name, got)
		}
	}
}

func TestAPanicInACheckReachesTheCaller(t *testing.T) {
	err := panics.Catch(func() { forEach([]int{1, 2}, func(int) { panic("boom") }) })
	if err == nil || !strings.Contains(err.Error(), "type string at doctor/report_test.go") {
		t.Errorf("got %v", err)
	}
}
