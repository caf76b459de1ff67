package planner

import (
	"slices"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/tunnel"
)

// lines are as in "create get services in shop", with a ? after an optional verb.
func lines(permissions []kube.Permission) (all []string) {
	for _, permission := range permissions {
		var parts []string
		for _, verb := range permission.Verbs {
			if slices.Contains(permission.Optional, verb) {
				verb += "?"
			}
			parts = append(parts, verb)
		}
		parts = slices.Concat(parts, []string{permission.Resource}, permission.Names)
		if permission.Namespace != "" {
			parts = append(parts, "in", permission.Namespace)
		}
		all = append(all, strings.Join(parts, " "))
	}
	return all
}

func TestEachPartOfARunAddsItsOwnPermissions(t *testing.T) {
	always := []string{
		"create delete get list patch watch clusterroles",
		"create delete get list patch mutatingwebhookconfigurations",
		"create delete get list patch validatingwebhookconfigurations",
	}
	if got := lines(needs{}.permissions()); !slices.Equal(got, always) {
		t.Fatalf("the direct route needs %q", got)
	}

	tests := []struct {
		needs needs
		added []string
	}{
		{needs{intercepts: true, tappedIn: []string{"shop"}}, []string{
			"create delete get list patch watch mutatingwebhookconfigurations",
			"create delete get list patch watch validatingwebhookconfigurations",
			"get services in shop",
		}},
		{needs{converted: []string{"a.b"}, convertedIn: []string{"shop"}}, []string{
			"get patch watch customresourcedefinitions a.b",
			"get? services in shop",
		}},
		{needs{installed: []string{"a.b"}}, []string{
			"create customresourcedefinitions",
			"get patch? customresourcedefinitions a.b",
		}},
		{needs{relay: &tunnel.PodOptions{PullSecrets: []string{"pull"}}, contextNamespace: "mine"}, []string{
			"create clusterrolebindings",
			"create serviceaccounts",
			"create get services",
			"create get patch watch pods",
			"create namespaces",
			"create secrets",
			"get secrets pull in mine",
			"create get? pods/exec",
		}},
		{
			needs{relay: &tunnel.PodOptions{SharedNamespace: "a", Prebuilt: true, PullSecrets: []string{"pull"}}},
			[]string{
				"create clusterrolebindings",
				"create serviceaccounts in a",
				"create get services in a",
				"create get patch watch pods in a",
				"create get? pods/portforward in a",
			},
		},
	}
	for _, test := range tests {
		added := slices.DeleteFunc(lines(test.needs.permissions()), func(line string) bool {
			return slices.Contains(always, line)
		})
		if !slices.Equal(added, test.added) {
			t.Errorf("got %q, want %q", added, test.added)
		}
	}
}

func TestARefusalNamesWhatIsMissingAndGrantsAll(t *testing.T) {
	needed := needs{relay: &tunnel.PodOptions{}, tappedIn: []string{"shop"}}.permissions()
	missing := []kube.Permission{
		{Group: "rbac.authorization.k8s.io", Resource: "clusterroles", Verbs: verbs("create delete")},
		{Resource: "services", Namespace: "shop", Verbs: verbs("get")},
	}
	text := missingPermissions("bob", missing, needed).Error()
	for _, part := range []string{
		"bob lacks these permissions",
		"\n  create, delete clusterroles.rbac.authorization.k8s.io\n  get services in shop\n",
		"With --relay-namespace NAME",
		"resources: [pods/exec]",
	} {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}
