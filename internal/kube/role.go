package kube

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// RoleFor writes the roles and bindings that grant the permissions to a user: a Role
// for each namespace, and a ClusterRole for the rest. Each is named for what it
// holds, so applying one never changes another.
func RoleFor(user string, permissions []Permission) string {
	rulesByNamespace := map[string][]string{}
	for _, permission := range permissions {
		line := "- " + permission.Rule() + "\n"
		rulesByNamespace[permission.Namespace] = append(rulesByNamespace[permission.Namespace], line)
	}
	var documents []string
	for _, namespace := range slices.Sorted(maps.Keys(rulesByNamespace)) {
		kind := "Role"
		if namespace == "" {
			kind = "ClusterRole"
		}
		rules := strings.Join(slices.Compact(slices.Sorted(slices.Values(rulesByNamespace[namespace]))), "")
		roleName := "whdev-user-" + shortHash(rules)
		role := rbacHeader(kind, roleName, namespace) + "rules:\n" + rules

		binding := rbacHeader(kind+"Binding", roleName+"-"+shortHash(user), namespace) +
			fmt.Sprintf("roleRef: {apiGroup: %s, kind: %s, name: %s}\n", rbacv1.GroupName, kind, roleName) +
			fmt.Sprintf("subjects:\n- {apiGroup: %s, kind: User, name: %q}\n", rbacv1.GroupName, user)
		documents = append(documents, role, binding)
	}
	return strings.Join(documents, "---\n")
}

// Rule is the permission as one of a role's rules, in one line of YAML.
func (p Permission) Rule() string {
	verbs := strings.Join(p.Verbs, ", ")
	rule := fmt.Sprintf("apiGroups: [%q], resources: [%s], verbs: [%s]", p.Group, p.Resource, verbs)
	if len(p.Names) > 0 {
		rule += ", resourceNames: " + quotedList(p.Names)
	}
	return "{" + rule + "}"
}

func rbacHeader(kind, name, namespace string) string {
	header := fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata:\n  name: %s\n", rbacv1.SchemeGroupVersion, kind, name)
	if namespace != "" {
		header += fmt.Sprintf("  namespace: %q\n", namespace)
	}
	return header
}

func shortHash(text string) string { return fmt.Sprintf("%.5x", sha256.Sum256([]byte(text))) }

func quotedList(names []string) string {
	var quoted []string
	for _, name := range slices.Sorted(slices.Values(names)) {
		quoted = append(quoted, strconv.Quote(name))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
