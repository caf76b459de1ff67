// Package match decides which webhooks a request meets, as the API server
// does, and explains why it misses the others. Matcher.Decide is the way in;
// Matches, Covers and Overlap look at rules alone.
package match

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/kube"
)

// Rule is one entry of a webhook's rules.
type Rule = admissionv1.RuleWithOperations

func listed[T ~string](list []T, value T) bool {
	return slices.Contains(list, "*") || slices.Contains(list, value)
}

func namesResource(pattern string, r kube.Resource) bool {
	resource, subresource, _ := strings.Cut(pattern, "/")
	resourceFits := resource == "*" || resource == r.Resource
	subresourceFits := subresource == "*" || subresource == r.Subresource
	return resourceFits && subresourceFits
}

func inScope(rule Rule, r kube.Resource) bool {
	if rule.Scope == nil || *rule.Scope == admissionv1.AllScopes {
		return true
	}
	wantsNamespaced := *rule.Scope == admissionv1.NamespacedScope
	return wantsNamespaced == r.Namespaced
}

func hasResource(rule Rule, r kube.Resource) bool {
	return slices.ContainsFunc(rule.Resources, func(pattern string) bool { return namesResource(pattern, r) })
}

// Covers reports whether a rule names a resource, for any operation.
func Covers(rule Rule, r kube.Resource) bool {
	inGroupVersion := listed(rule.APIGroups, r.Group) && listed(rule.APIVersions, r.Version)
	return inGroupVersion && inScope(rule, r) && hasResource(rule, r)
}

// AnyCovers reports whether one of the rules names a resource, for any operation.
func AnyCovers(rules []Rule, r kube.Resource) bool {
	return slices.ContainsFunc(rules, func(rule Rule) bool { return Covers(rule, r) })
}

// Matches reports whether one of the rules names an operation on a resource.
func Matches(rules []Rule, r kube.Resource, operation admissionv1.OperationType) bool {
	return firstMatch(rules, r, operation) >= 0
}

// firstMatch is the index of the first rule that names an operation on a resource, or -1.
func firstMatch(rules []Rule, r kube.Resource, operation admissionv1.OperationType) int {
	return slices.IndexFunc(rules, func(rule Rule) bool {
		return listed(rule.Operations, operation) && Covers(rule, r)
	})
}

// Overlap reports whether some request could match a rule from each list.
// Versions are not compared, since most webhooks match equivalent ones.
func Overlap(a, b []Rule) bool {
	return intersect(a, b, func(x, y Rule) bool {
		return intersect(x.Operations, y.Operations, same) &&
			intersect(x.APIGroups, y.APIGroups, same) &&
			intersect(x.Resources, y.Resources, sameResource)
	})
}

func sameResource(a, b string) bool {
	aName, aSubresource, _ := strings.Cut(a, "/")
	bName, bSubresource, _ := strings.Cut(b, "/")
	return same(aName, bName) && same(aSubresource, bSubresource)
}

func same[T ~string](a, b T) bool { return a == b || a == "*" || b == "*" }

func intersect[T any](a, b []T, meet func(T, T) bool) bool {
	return slices.ContainsFunc(a, func(x T) bool {
		return slices.ContainsFunc(b, func(y T) bool { return meet(x, y) })
	})
}
