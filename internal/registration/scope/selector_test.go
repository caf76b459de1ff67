package scope_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/webhook/match"
)

func TestNarrowKeepsOtherNamespacesOutAndEachRequestIn(t *testing.T) {
	discovery := kube.BuiltIn()
	webhook := forEverything()
	webhook.NamespaceSelector = &metav1.LabelSelector{
		MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "skip", Operator: "DoesNotExist"}},
	}
	mine := scope.Scope{Namespaces: []string{"mine"}}
	everywhere := scope.Scope{All: true, Namespaces: []string{"kube-public"}}
	tests := []struct {
		within              scope.Scope
		resource, namespace string
		calls               int
	}{
		{mine, "pods", "mine", 1},
		{mine, "pods", "other", 0},
		{mine, "nodes", "", 1},
		{mine, "namespaces", "mine", 1},
		{mine, "namespaces", "other", 1},
		{mine, "namespaces/finalize", "other", 1},
		{everywhere, "pods", "other", 1},
		{everywhere, "pods", "kube-system", 0},
		{everywhere, "pods", "kube-public", 1},
	}
	for _, test := range tests {
		request := update(discovery, "me", test.resource, test.namespace, "")
		narrowed := test.within.Narrow(webhook)
		calls := 0
		for _, one := range narrowed {
			if match.NewMatcher(discovery, nil).Decide(t.Context(), &one, request).Called {
				calls++
			}
		}
		if calls != test.calls {
			t.Errorf("%+v: %d calls", test, calls)
		}
		if widened := test.within.Widen(narrowed); len(widened) != 1 || widened[0].String() != webhook.String() {
			t.Errorf("%+v: widened to %v", test, widened)
		}
	}
}

func TestNarrowLeavesAWebhookForCoreKindsAlone(t *testing.T) {
	webhook := forEverything()
	webhook.Rules[0].APIGroups = []string{"", "apps"}
	narrowed := scope.Scope{Namespaces: []string{"mine"}}.Narrow(webhook)
	if len(narrowed) != 1 || narrowed[0].NamespaceSelector != nil {
		t.Errorf("got %v", narrowed)
	}
}
