package owner

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/whdev/whdev/internal/registration/undo"
)

// rules are the relay's permissions: what executing the plan takes, on only the objects that it names.
func rules(plan undo.Plan) []rbacv1.PolicyRule {
	var granted ruleSet
	granted.add(rbacv1.GroupName, "clusterroles", plan.OwnerName(), "get", "delete")
	for _, ref := range plan.Configurations {
		granted.add(admissionv1.GroupName, ref.Resource, ref.Name, "get", "delete")
	}
	for _, intercept := range plan.Intercepts {
		resource := intercept.Original.Resource
		granted.add(admissionv1.GroupName, resource, intercept.Original.Name, "get", "patch")
		granted.add(admissionv1.GroupName, resource, intercept.Copy, "get", "patch", "delete")
	}
	for _, name := range plan.CRDs {
		granted.add(apiextensionsv1.GroupName, "customresourcedefinitions", name, "get", "patch")
	}
	return granted
}

// ruleSet has one rule for each resource and set of verbs.
type ruleSet []rbacv1.PolicyRule

func (s *ruleSet) add(group, resource, name string, verbs ...string) {
	for i, rule := range *s {
		if rule.Resources[0] == resource && slices.Equal(rule.Verbs, verbs) {
			(*s)[i].ResourceNames = append(rule.ResourceNames, name)
			return
		}
	}
	*s = append(*s, rbacv1.PolicyRule{
		APIGroups:     []string{group},
		Resources:     []string{resource},
		ResourceNames: []string{name},
		Verbs:         verbs,
	})
}
