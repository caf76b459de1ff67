package doctor

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
)

func webhookFor(t *testing.T, name, group, resources, selector string) (w webhook.Webhook) {
	t.Helper()
	const form = "{name: %s, namespaceSelector: %s, " +
		"rules: [{apiGroups: [%q], apiVersions: [v1], operations: [CREATE], resources: [%s]}]}"
	if err := yaml.Unmarshal(fmt.Appendf(nil, form, name, selector, group, resources), &w); err != nil {
		t.Fatal(err)
	}
	return w
}

func TestASelectorThatLeavesOutTheScope(t *testing.T) {
	const (
		optIn   = "{matchLabels: {inject: enabled}}"
		notMine = "{matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [mine]}]}"
	)
	labels := map[string]string{corev1.LabelMetadataName: "mine", "team": "a"}
	mine := []corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: "mine", Labels: labels}}}
	for _, test := range []struct {
		resource, selector string
		all                bool
		fix                string
	}{
		{"pods", "null", false, ""},
		{"pods", "{matchLabels: {team: a}}", false, ""},
		{"pods", optIn, false, "kubectl --context c label namespace mine inject=enabled"},
		{"pods", optIn, true, "label namespace mine"},
		{"nodes", optIn, false, ""},
		{"namespaces", optIn, false, ""},
		{"pods", "{matchLabels: {kubernetes.io/metadata.name: theirs}}", false, "pass -n theirs"},
		{"pods", notMine, false, "a namespace that it selects, with -n"},
		{"pods", notMine, true, ""},
	} {
		scoped := Scoped{Namespaces: mine, All: test.all, Discovery: kube.BuiltIn()}
		scoped.KubectlFlags = []string{"--context", "c"}
		found := scoped.Unselected([]webhook.Webhook{
			webhookFor(t, "a", "", test.resource, test.selector), webhookFor(t, "b", "", test.resource, test.selector),
		})
		if test.fix == "" && len(found) == 0 {
			continue
		}
		if test.fix == "" || len(found) != 1 || !strings.Contains(found[0].Fix, test.fix) {
			t.Errorf("%+v: got %v", test, found)
		}
	}
}

func TestAbsentCRDsOfOthersMakeOneFinding(t *testing.T) {
	input := read(t, healthy)
	c := input.Configurations[0]
	c.Webhooks = nil
	for _, group := range []string{"ray.io", "kubeflow.org", "jobset.x-k8s.io"} {
		w := input.Configurations[0].Webhooks[0]
		w.Name = "a." + group
		w.Rules = webhookFor(t, w.Name, group, "clusters, runs", "null").Rules
		c.Webhooks = append(c.Webhooks, w)
	}
	found := BeforeUp(t.Context(), input, []webhook.Configuration{c}, kube.BuiltIn().With(input.CRDs), nil)
	if len(found) != 1 || !strings.Contains(found[0].Message, "6 resources") {
		t.Errorf("got %v", found)
	}
}
