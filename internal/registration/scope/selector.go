package scope

import (
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API server converts an object to a webhook's version before it evaluates
// matchConditions, and fails the request if it cannot, under any failurePolicy.
// It looks at the namespaceSelector first, so that must keep other namespaces out.

// namespacesPrefix starts the name of a webhook that stands in for another on Namespace objects.
const namespacesPrefix = "whdev-namespaces."

// requirement selects the scope's namespaces. With All it cannot leave out
// those that are known by a prefix, which the matchCondition then does.
func (s Scope) requirement() metav1.LabelSelectorRequirement {
	requirement := metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName}
	if s.All {
		requirement.Operator = metav1.LabelSelectorOpNotIn
		requirement.Values = slices.DeleteFunc(SystemNamespaces(), s.HasNamespace)
	} else {
		requirement.Operator = metav1.LabelSelectorOpIn
		requirement.Values = s.Namespaces
	}
	return requirement
}

// Narrow adds the scope's namespaces to a webhook's namespaceSelector.
//
// That selector also judges a Namespace object, by its own name, where the scope
// goes by the user. So a webhook for Namespaces gets a second one for the other names.
func (s Scope) Narrow(w admissionv1.MutatingWebhook) []admissionv1.MutatingWebhook {
	requirement := s.requirement()
	if len(requirement.Values) == 0 || !slices.ContainsFunc(w.Rules, mayNameCustomResources) {
		return []admissionv1.MutatingWebhook{w}
	}
	narrowed := []admissionv1.MutatingWebhook{withRequirement(w, requirement)}
	rules := rulesForNamespaces(w.Rules)
	if s.All || len(rules) == 0 {
		return narrowed
	}
	requirement.Operator = metav1.LabelSelectorOpNotIn
	second := withRequirement(w, requirement)
	second.Name = namespacesPrefix + w.Name
	second.Rules = rules
	return append(narrowed, second)
}

// Widen reverses Narrow.
func (s Scope) Widen(webhooks []admissionv1.MutatingWebhook) (widened []admissionv1.MutatingWebhook) {
	for _, w := range webhooks {
		if strings.HasPrefix(w.Name, namespacesPrefix) {
			continue
		}
		if w.NamespaceSelector != nil {
			w.NamespaceSelector = w.NamespaceSelector.DeepCopy()
			all := w.NamespaceSelector.MatchExpressions
			if last := len(all) - 1; last >= 0 && reflect.DeepEqual(all[last], s.requirement()) {
				w.NamespaceSelector.MatchExpressions = all[:last]
			}
		}
		widened = append(widened, w)
	}
	return widened
}

func withRequirement(w admissionv1.MutatingWebhook, added metav1.LabelSelectorRequirement) admissionv1.MutatingWebhook {
	selector := &metav1.LabelSelector{}
	if w.NamespaceSelector != nil {
		selector = w.NamespaceSelector.DeepCopy()
	}
	selector.MatchExpressions = append(selector.MatchExpressions, added)
	w.NamespaceSelector = selector
	return w
}

// mayNameCustomResources relies on the group of a CRD having a dot. Nothing else has a conversion that can fail.
func mayNameCustomResources(rule admissionv1.RuleWithOperations) bool {
	return slices.ContainsFunc(rule.APIGroups, func(group string) bool {
		return group == "*" || strings.Contains(group, ".")
	})
}

// rulesForNamespaces is the part of the rules that names Namespaces and their subresources.
func rulesForNamespaces(rules []admissionv1.RuleWithOperations) (part []admissionv1.RuleWithOperations) {
	for _, rule := range rules {
		inCoreGroup := slices.Contains(rule.APIGroups, "") || slices.Contains(rule.APIGroups, "*")
		onlyNamespaced := rule.Scope != nil && *rule.Scope == admissionv1.NamespacedScope
		if !inCoreGroup || onlyNamespaced {
			continue
		}
		for _, pattern := range rule.Resources {
			if resource, _, _ := strings.Cut(pattern, "/"); resource == "*" || resource == "namespaces" {
				one := rule
				one.APIGroups = []string{""}
				one.Resources = []string{"namespaces" + strings.TrimPrefix(pattern, resource)}
				part = append(part, one)
			}
		}
	}
	return part
}
