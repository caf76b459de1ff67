package kube

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// RoleFor writes the roles and bindings that grant the permissions to a user: a Role
// for each namespace, and a ClusterRole for the rest. Each is named for what it
// holds, so applying one never changes another.
func RoleFor(user string, permissions []Permission) string {
	rules := map[string][]string{}
	for _, permission := range permissions {
		rule := fmt.Sprintf("- {apiGroups: [%q], resources: [%s], verbs: [%s]", permission.Group, permission.Resource, strings.Join(permission.Verbs, ", "))
		if len(permission.Names) > 0 {
			rule += ", resourceNames: " + quotedList(permission.Names)
		}
		rules[permission.Namespace] = append(rules[permission.Namespace], rule+"}\n")
	}
	var documents []string
	for _, namespace := range slices.Sorted(maps.Keys(rules)) {
		kind, where := "ClusterRole", ""
		if namespace != "" {
			kind, where = "Role", fmt.Sprintf("  namespace: %q\n", namespace)
		}
		text := strings.Join(slices.Compact(slices.Sorted(slices.Values(rules[namespace]))), "")
		role := fmt.Sprintf("whdev-user-%.5x", sha256.Sum256([]byte(text)))
		binding := fmt.Sprintf("%s-%.5x", role, sha256.Sum256([]byte(user)))
		const head = "apiVersion: " + rbacv1.GroupName + "/v1\nkind: %s\nmetadata:\n  name: %s\n%s"
		documents = append(documents,
			fmt.Sprintf(head+"rules:\n%s", kind, role, where, text),
			fmt.Sprintf(head+"roleRef: {apiGroup: %s, kind: %s, name: %s}\nsubjects:\n- {apiGroup: %[4]s, kind: User, name: %[7]q}\n",
				kind+"Binding", binding, where, rbacv1.GroupName, kind, role, user))
	}
	return strings.Join(documents, "---\n")
}

func quotedList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range slices.Sorted(slices.Values(names)) {
		quoted[i] = fmt.Sprintf("%q", name)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
