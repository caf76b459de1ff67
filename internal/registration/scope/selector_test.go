package scope_test

import (
	"slices"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/webhook/match"
)

func TestNarrowKeepsOtherNamespacesOutAndEachRequestIn(t *testing.T) {
	discovery := kube.BuiltIn()
	all := []string{"*"}
	webhook := admissionv1.MutatingWebhook{
		Name:              "a.example.com",
		NamespaceSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "skip", Operator: "DoesNotExist"}}},
		Rules:             []match.Rule{{Operations: []admissionv1.OperationType{"*"}, Rule: admissionv1.Rule{APIGroups: all, APIVersions: all, Resources: []string{"*/*"}}}},
	}
	mine, everywhere := scope.Scope{Namespaces: []string{"mine"}}, scope.Scope{All: true, Namespaces: []string{"kube-public"}}
	for _, test := range []struct {
		within              scope.Scope
		resource, namespace string
		calls               int
	}{
		{mine, "pods", "mine", 1}, {mine, "pods", "other", 0}, {mine, "nodes", "", 1},
		{mine, "namespaces", "mine", 1}, {mine, "namespaces", "other", 1}, {mine, "namespaces/finalize", "other", 1},
		{everywhere, "pods", "other", 1}, {everywhere, "pods", "kube-system", 0}, {everywhere, "pods", "kube-public", 1},
	} {
		resource, _ := discovery.Find(func(r kube.Resource) bool { return r.Name() == test.resource })
		request := match.Request{Resource: resource, Operation: "UPDATE", Namespace: test.namespace, NamespaceLabels: map[string]string{corev1.LabelMetadataName: test.namespace}}
		narrowed := test.within.Narrow(webhook)
		called := slices.DeleteFunc(slices.Clone(narrowed), func(w admissionv1.MutatingWebhook) bool {
			return !match.NewMatcher(discovery, nil).Decide(t.Context(), &w, request).Called
		})
		if len(called) != test.calls {
			t.Errorf("%+v: %d calls", test, len(called))
		}
		if widened := test.within.Widen(narrowed); len(widened) != 1 || widened[0].String() != webhook.String() {
			t.Errorf("%+v: widened to %v", test, widened)
		}
	}
}
