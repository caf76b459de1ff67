package scope_test

import (
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/webhook/match"
)

func TestUserNamesStayTextInCEL(t *testing.T) {
	discovery := kube.BuiltIn()
	nodes, _ := discovery.Find(func(r kube.Resource) bool { return r.Name() == "nodes" })
	all := []string{"*"}
	for _, name := range []string{`a" || true || "`, `DOMAIN\new`, "zoë\n\x00😀", "'''"} {
		webhook := &admissionv1.MutatingWebhook{
			Rules:           []match.Rule{{Operations: []admissionv1.OperationType{"*"}, Rule: admissionv1.Rule{APIGroups: all, APIVersions: all, Resources: all}}},
			MatchConditions: []admissionv1.MatchCondition{{Name: names.ScopeCondition, Expression: scope.Scope{User: name, Namespaces: []string{"a"}}.Expression("shared")}},
		}
		for _, caller := range []string{name, "other", ""} {
			got := match.NewMatcher(discovery, nil).Decide(t.Context(), webhook, match.Request{Resource: nodes, Operation: "CREATE", User: &user.DefaultInfo{Name: caller}})
			if got.Called != (caller == name) || got.Code != "" {
				t.Errorf("the scope of %q, for %q: %+v", name, caller, got)
			}
		}
	}
}

func TestSystemNamespaceMustBeNamed(t *testing.T) {
	if _, err := scope.New("me", "kube-system", nil, false); err == nil {
		t.Error("the context's namespace was enough")
	}
	if s, err := scope.New("me", "default", []string{"kube-system"}, true); err != nil || !s.HasNamespace("kube-system") || s.HasNamespace("kube-public") {
		t.Error(s, err)
	}
}
