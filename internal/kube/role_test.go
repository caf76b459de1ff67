package kube

import (
	"reflect"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

func TestRolesAreNamedForWhatTheyHold(t *testing.T) {
	roles := Permission{Group: rbacv1.GroupName, Resource: "clusterroles", Verbs: []string{"get"}}
	secret := Permission{Resource: "secrets", Namespace: "123", Names: []string{"pull"}, Verbs: []string{"get"}}
	const user = "a\"\n- kind: Group"
	type object struct {
		rbacv1.RoleBinding
		Rules []rbacv1.PolicyRule
	}
	byName := map[string]object{}
	var kinds []string
	for _, text := range []string{RoleFor(user, []Permission{roles, secret}), RoleFor(user, []Permission{secret, roles, roles}), RoleFor("b", []Permission{roles}), RoleFor(user, []Permission{roles, {Resource: "pods", Verbs: []string{"get"}}})} {
		for document := range strings.SplitSeq(text, "---\n") {
			var one object
			if err := yaml.UnmarshalStrict([]byte(document), &one); err != nil {
				t.Fatal(err, document)
			}
			key := one.Kind + " " + one.Namespace + "/" + one.Name
			if earlier, seen := byName[key]; !seen {
				kinds = append(kinds, strings.TrimSpace(one.Kind+" "+one.Namespace))
			} else if !reflect.DeepEqual(earlier, one) {
				t.Errorf("%s would be replaced", key)
			}
			if byName[key] = one; len(one.Subjects) > 0 && one.Subjects[0].Name != user && one.Subjects[0].Name != "b" {
				t.Errorf("it binds %v", one.Subjects)
			}
		}
	}
	if want := "ClusterRole,ClusterRoleBinding,Role 123,RoleBinding 123,ClusterRoleBinding,ClusterRole,ClusterRoleBinding"; strings.Join(kinds, ",") != want {
		t.Errorf("got %q", kinds)
	}
}
