package scope_test

import (
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/webhook/match"
)

func forEverything() admissionv1.MutatingWebhook {
	all := []string{"*"}
	return admissionv1.MutatingWebhook{Name: "a.example.com", Rules: []match.Rule{{
		Operations: []admissionv1.OperationType{"*"},
		Rule:       admissionv1.Rule{APIGroups: all, APIVersions: all, Resources: []string{"*/*"}},
	}}}
}

// update is a request by a user for a built-in resource.
func update(discovery *kube.Discovery, username, resourceName, namespace, name string) match.Request {
	resource, _ := discovery.Find(func(r kube.Resource) bool { return r.Name() == resourceName })
	return match.Request{
		Resource:        resource,
		Operation:       "UPDATE",
		Namespace:       namespace,
		Name:            name,
		NamespaceLabels: map[string]string{corev1.LabelMetadataName: namespace},
		User:            &user.DefaultInfo{Name: username},
	}
}

// isInScope evaluates a scope's expression with the API server's own CEL.
func isInScope(t *testing.T, discovery *kube.Discovery, within scope.Scope, request match.Request) bool {
	t.Helper()
	webhook := forEverything()
	webhook.MatchConditions = []admissionv1.MatchCondition{
		{Name: names.ScopeCondition, Expression: within.Expression("shared")},
	}
	decision := match.NewMatcher(discovery, nil).Decide(t.Context(), &webhook, request)
	if decision.Miss == match.ConditionFailed {
		t.Errorf("the expression fails: %s", decision.Reason)
	}
	return decision.Called
}

func TestExpressionTakesTheScopeAndNeverWhdevsOwnRequests(t *testing.T) {
	discovery := kube.BuiltIn()
	mine := scope.Scope{User: "me", Namespaces: []string{"mine", "shared"}}
	everywhere := scope.Scope{User: "me", All: true, Namespaces: []string{"kube-public"}}
	tests := []struct {
		within                          scope.Scope
		user, resource, namespace, name string
		want                            bool
	}{
		{mine, "other", "pods", "mine", "a", true},
		{mine, "me", "pods", "theirs", "a", false},
		{mine, "me", "nodes", "", "a", true},
		{mine, "other", "nodes", "", "a", false},
		{mine, "me", "namespaces", "theirs", "theirs", true},
		{mine, "other", "namespaces", "mine", "mine", false},
		{mine, "me", "clusterroles", "", "whdev-run-abcdef", false},
		{mine, "other", "endpointslices", "shared", "", false},
		{mine, "other", "endpointslices", "shared", "a", true},
		{mine, "other", "endpointslices", "mine", "", true},
		{everywhere, "other", "pods", "theirs", "a", true},
		{everywhere, "other", "nodes", "", "a", true},
		{everywhere, "me", "pods", "kube-system", "a", false},
		{everywhere, "me", "pods", "openshift-dns", "a", false},
		{everywhere, "me", "pods", "kube-public", "a", true},
		{everywhere, "me", "pods", "whdev-run-abcdef", "a", false},
	}
	for _, test := range tests {
		request := update(discovery, test.user, test.resource, test.namespace, test.name)
		if isInScope(t, discovery, test.within, request) != test.want {
			t.Errorf("wrong for %+v", test)
		}
	}
}

func TestUserNamesStayTextInCEL(t *testing.T) {
	discovery := kube.BuiltIn()
	for _, name := range []string{`a" || true || "`, `DOMAIN\new`, "zoë\n\x00😀", "'''"} {
		within := scope.Scope{User: name, Namespaces: []string{"a"}}
		for _, requester := range []string{name, "other", ""} {
			if isInScope(t, discovery, within, update(discovery, requester, "nodes", "", "")) != (requester == name) {
				t.Errorf("the scope of %q is wrong for %q", name, requester)
			}
		}
	}
}

func TestNewAppliesTheDefault(t *testing.T) {
	tests := []struct {
		context, flags string
		all            bool
		// want is the scope in a sentence, and brief in a table. Without brief, want is part of the error.
		want, brief string
	}{
		{"dev", "", false, "everyone's requests in namespace dev, and me's for cluster-scoped objects", "dev"},
		{
			"dev",
			"b a b",
			false,
			"everyone's requests in namespaces a and b, and me's for cluster-scoped objects",
			"a,b",
		},
		{"kube-system", "", true, "everyone's requests everywhere, but for system namespaces", "all namespaces"},
		{"dev", "a kube-system", true, "system namespaces other than kube-system", "all namespaces"},
		{"kube-system", "", false, "pass -n kube-system if you mean it", ""},
		{"openshift-dns", "", false, "pass -n openshift-dns if you mean it", ""},
		{"dev", "My_Team", false, `-n "My_Team" is not a namespace's name`, ""},
	}
	for _, test := range tests {
		within, err := scope.New("me", test.context, strings.Fields(test.flags), test.all)
		got := within.String()
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, test.want) || within.Brief() != test.brief {
			t.Errorf("%+v: got %q and %q", test, got, within.Brief())
		}
	}
}

func TestScopesShareRequests(t *testing.T) {
	of := func(user string, namespaces ...string) scope.Scope {
		all := slices.Contains(namespaces, "*")
		named := slices.DeleteFunc(namespaces, func(name string) bool { return name == "*" })
		return scope.Scope{User: user, All: all, Namespaces: named}
	}
	tests := []struct {
		a, b                   scope.Scope
		namespace, user, equal bool
	}{
		{of("me", "a"), of("me", "a"), true, true, true},
		{of("me", "a"), of("me", "b"), false, true, false},
		{of("me", "a", "b"), of("you", "b"), true, false, false},
		{of("me", "*"), of("you", "b"), true, true, false},
		{of("me", "*"), of("you", "*"), true, true, false},
		{of("me", "*"), of("you", "kube-system"), false, true, false},
		{of("me", "*", "kube-system"), of("you", "kube-system"), true, true, false},
		{of("me", "*", "kube-system"), of("you", "kube-public"), false, true, false},
	}
	for _, test := range tests {
		for _, pair := range [][2]scope.Scope{{test.a, test.b}, {test.b, test.a}} {
			a, b := pair[0], pair[1]
			if a.SharesNamespace(b) != test.namespace || a.SharesUser(b) != test.user || a.Equal(b) != test.equal {
				t.Errorf("wrong for %s, and %s", a, b)
			}
		}
	}
}
