package sandbox

import (
	"context"
	"errors"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/whdev/whdev/internal/webhook/match"
)

// aggregate fills each ClusterRole that has an aggregationRule. A role that takes in another such role is
// filled by the pass that the other's update causes.
func aggregate(ctx context.Context, client kubernetes.Interface) error {
	all, err := client.RbacV1().ClusterRoles().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var errs []error
	for i := range all.Items {
		role := &all.Items[i]
		if role.AggregationRule == nil {
			continue
		}
		if rules := aggregatedRules(role, all.Items); !equality.Semantic.DeepEqual(rules, role.Rules) {
			role.Rules = rules
			options := metav1.UpdateOptions{FieldManager: "clusterrole-aggregation-controller"}
			_, err := client.RbacV1().ClusterRoles().Update(ctx, role, options)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// aggregatedRules are those of the roles that a role selects, each once. They are sorted, so that roles
// which select each other come to rest.
func aggregatedRules(role *rbacv1.ClusterRole, all []rbacv1.ClusterRole) []rbacv1.PolicyRule {
	byText := map[string]rbacv1.PolicyRule{}
	for _, other := range all {
		selects := func(selector metav1.LabelSelector) bool { return match.Selects(&selector, other.Labels) }
		if other.Name == role.Name || !slices.ContainsFunc(role.AggregationRule.ClusterRoleSelectors, selects) {
			continue
		}
		for _, rule := range other.Rules {
			byText[rule.String()] = rule
		}
	}

	var rules []rbacv1.PolicyRule
	for _, text := range slices.Sorted(maps.Keys(byText)) {
		rules = append(rules, byText[text])
	}
	return rules
}
