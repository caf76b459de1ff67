package audit

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

func stored(apiVersion, resource string, namespaced bool) kube.Resource {
	version, _ := schema.ParseGroupVersion(apiVersion)
	return kube.Resource{GroupVersionResource: version.WithResource(resource), Namespaced: namespaced, IsStored: true}
}

// planFor takes, for each webhook, "TYPE GROUPS VERSIONS RESOURCES OPERATIONS".
func planFor(t *testing.T, options Options, webhooks ...string) string {
	t.Helper()
	const form = `---
{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, metadata: {name: c%d}, webhooks: [{
  name: w%[2]d.a.test, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: "https://a.test"},
  rules: [{apiGroups: [%s], apiVersions: [%s], resources: [%s], operations: [%s]}]}]}
`
	var text strings.Builder
	for i, webhook := range webhooks {
		parts := strings.Fields(webhook)
		fmt.Fprintf(&text, form, parts[0], i, parts[1], parts[2], parts[3], parts[4])
	}
	input, err := manifests.NewReader(strings.NewReader(text.String())).Read([]string{manifests.Stdin})
	if err != nil {
		t.Fatal(err)
	}
	reviews := stored("authentication.k8s.io/v1", "tokenreviews", false)
	reviews.IsStored = false
	cluster := &kube.Discovery{Unlisted: []string{"metrics.k8s.io"}, Resources: []kube.Resource{
		stored("v1", "pods", true), stored("v1", "nodes", false), stored("v1", "events", true), reviews,
		stored("events.k8s.io/v1", "events", true),
		stored("a.test/v2", "things", true), stored("a.test/v1", "things", true),
		stored("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", false),
	}}
	selection := manifests.Selection{Configurations: input.Configurations}
	p, err := newPlan(selection, cluster, newScope(options, "default"), options)
	if err != nil {
		return err.Error()
	}

	var described []string
	for _, k := range p.kinds {
		described = append(described, k.name()+"@"+k.listed.Version)
		for _, r := range []request{k.first, k.second} {
			for _, s := range r.steps {
				step := fmt.Sprintf("%s:%.2s@%s", r.operation, s.Name, s.resource.Version)
				described = append(described, strings.ToLower(step))
			}
		}
	}
	return fmt.Sprint(described, p.notes, p.gaps)
}

func TestPlan(t *testing.T) {
	const everything = `Validating "*" "*" "*" "*"`
	for name, test := range map[string]struct {
		options  Options
		webhooks []string
		want     string
	}{
		"wildcards list each stored kind once": {Options{}, []string{everything},
			"[events@v1 update:w0@v1 nodes@v1 update:w0@v1 pods@v1 update:w0@v1 things.a.test@v2 update:w0@v2] [] " +
				"[metrics.k8s.io: the server"},
		"skip": {Options{Skip: []string{"metrics.k8s.io", "events", "things.a.test", "nodes"}}, []string{everything},
			"[pods@v1 update:w0@v1] [--skip leaves out metrics.k8s.io, events, things.a.test and nodes.] []"},
		"named namespaces": {Options{Namespaces: []string{"a"}}, []string{`Validating "" v1 nodes CREATE`},
			"nothing to audit:\n  Not audited, as they are in no namespace: nodes"},
		"the version that most take is listed": {Options{}, []string{
			`Validating a.test "*" things UPDATE`, `Mutating a.test v1 things UPDATE`,
		}, "[things.a.test@v1 update:w1@v1 update:w0@v1] [] []"},
		"a create gets only the mutators that it needs": {Options{}, []string{
			`Mutating "" v1 pods "*"`, `Mutating "" v1 pods CREATE`, `Mutating "" v1 pods "*"`,
			`Validating "" v1 pods "*"`,
		}, "[pods@v1 update:w0@v1 update:w2@v1 update:w3@v1 create:w0@v1 create:w1@v1] [] []"},
		"a create is preferred": {Options{PrefersCreate: true}, []string{
			`Mutating "" v1 pods "*"`, `Validating "" v1 pods "*"`, `Validating "" v1 pods UPDATE`,
		}, "[pods@v1 create:w0@v1 create:w1@v1 update:w0@v1 update:w2@v1] [] []"},
		"all subresources include the resource": {Options{}, []string{`Validating "" v1 "pods/*" CREATE`},
			"[pods@v1 create:w0@v1] [] []"},
		"an unserved version": {Options{}, []string{`Validating "" v1 pods "*"`, `Validating a.test v3 things "*"`},
			"[things in group a.test: the cluster does not serve it: "},
		"only a subresource": {Options{}, []string{`Validating "" v1 pods/exec CONNECT`}, "CONNECT of pods/exec"},
	} {
		if got := planFor(t, test.options, test.webhooks...); !strings.Contains(got, test.want) {
			t.Errorf("%s:\n got %s\nwant %s", name, got, test.want)
		}
	}
}
