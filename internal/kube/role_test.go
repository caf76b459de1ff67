package kube

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

// rbacObject is a role or a binding.
type rbacObject struct {
	rbacv1.RoleBinding
	Rules []rbacv1.PolicyRule
}

func decodeRoles(t *testing.T, text string) (objects []rbacObject) {
	t.Helper()
	for document := range strings.SplitSeq(text, "---\n") {
		var object rbacObject
		if err := yaml.UnmarshalStrict([]byte(document), &object); err != nil {
			t.Fatal(err, document)
		}
		objects = append(objects, object)
	}
	return objects
}

func TestRolesAreNamedForWhatTheyHold(t *testing.T) {
	get := []string{"get"}
	roles := Permission{Group: rbacv1.GroupName, Resource: "clusterroles", Verbs: get}
	secret := Permission{Resource: "secrets", Namespace: "123", Names: []string{"pull"}, Verbs: get}
	pods := Permission{Resource: "pods", Verbs: get}
	const user = "a\"\n- kind: Group"
	applied := slices.Concat(
		decodeRoles(t, RoleFor(user, []Permission{roles, secret})),
		decodeRoles(t, RoleFor(user, []Permission{secret, roles, roles})),
		decodeRoles(t, RoleFor("b", []Permission{roles})),
		decodeRoles(t, RoleFor(user, []Permission{roles, pods})),
	)

	byName := map[string]rbacObject{}
	var created []string
	for _, object := range applied {
		key := object.Kind + " " + object.Namespace + "/" + object.Name
		if earlier, exists := byName[key]; !exists {
			created = append(created, strings.TrimSpace(object.Kind+" "+object.Namespace))
		} else if !reflect.DeepEqual(earlier, object) {
			t.Errorf("%s would be replaced", key)
		}
		byName[key] = object
		for _, subject := range object.Subjects {
			if subject.Name != user && subject.Name != "b" {
				t.Errorf("it binds %v", subject)
			}
		}
	}
	want := []string{
		"ClusterRole", "ClusterRoleBinding", "Role 123", "RoleBinding 123", // the second adds nothing
		"ClusterRoleBinding",
		"ClusterRole", "ClusterRoleBinding",
	}
	if !slices.Equal(created, want) {
		t.Errorf("got %q", created)
	}
}
