// Package match decides which webhooks a request meets, as the API server
// does, and explains why it misses the others.
package match

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
)

// Rule is one entry of a webhook's rules.
type Rule = admissionv1.RuleWithOperations

func lists[T ~string](list []T, value T) bool {
	return slices.Contains(list, "*") || slices.Contains(list, value)
}

func namesResource(pattern string, r kube.Resource) bool {
	resource, subresource, _ := strings.Cut(pattern, "/")
	return (resource == "*" || resource == r.Resource) && (subresource == "*" || subresource == r.Subresource)
}

func inScope(rule Rule, r kube.Resource) bool {
	return rule.Scope == nil || *rule.Scope == admissionv1.AllScopes || (*rule.Scope == admissionv1.NamespacedScope) == r.Namespaced
}

func hasResource(rule Rule, r kube.Resource) bool {
	return slices.ContainsFunc(rule.Resources, func(pattern string) bool { return namesResource(pattern, r) })
}

// Covers reports whether a rule names a resource, for any operation.
func Covers(rule Rule, r kube.Resource) bool {
	return lists(rule.APIGroups, r.Group) && lists(rule.APIVersions, r.Version) && inScope(rule, r) && hasResource(rule, r)
}

// Matches reports whether one of the rules names an operation on a resource.
func Matches(rules []Rule, r kube.Resource, operation admissionv1.OperationType) bool {
	return slices.ContainsFunc(rules, func(rule Rule) bool { return lists(rule.Operations, operation) && Covers(rule, r) })
}

// Overlap reports whether some request could match a rule from each list.
// Versions are not compared, since most webhooks match equivalent ones.
func Overlap(a, b []Rule) bool {
	resources := func(x, y string) bool {
		xName, xSub, _ := strings.Cut(x, "/")
		yName, ySub, _ := strings.Cut(y, "/")
		return same(xName, yName) && same(xSub, ySub)
	}
	return intersect(a, b, func(x, y Rule) bool {
		return intersect(x.Operations, y.Operations, same) && intersect(x.APIGroups, y.APIGroups, same) && intersect(x.Resources, y.Resources, resources)
	})
}

func same[T ~string](a, b T) bool { return a == b || a == "*" || b == "*" }

func intersect[T any](a, b []T, meet func(T, T) bool) bool {
	return slices.ContainsFunc(a, func(x T) bool { return slices.ContainsFunc(b, func(y T) bool { return meet(x, y) }) })
}

// Unserved is a resource in a rule that no request can ever have.
type Unserved struct {
	// Name is the resource with its groups.
	Name string
	// Hint is the near miss. It is empty if the catalog has nothing alike.
	Hint string
}

// FindUnserved returns the rule's resources that the catalog lacks.
func FindUnserved(rule Rule, discovery *kube.Discovery) (unserved []Unserved) {
	if slices.ContainsFunc(discovery.Unlisted, func(group string) bool { return lists(rule.APIGroups, group) }) {
		return nil
	}
	for _, pattern := range rule.Resources {
		one := rule
		one.Resources = []string{pattern}
		if _, served := discovery.Find(func(r kube.Resource) bool { return Covers(one, r) }); served {
			continue
		}
		missing := Unserved{Name: pattern + " in " + groupNames(rule.APIGroups)}
		// The candidate with the fewest differences is the one that was meant.
		fewest := 3
		for _, r := range discovery.Resources {
			if differences, near := nearMiss(one, r); near && len(differences) < fewest {
				fewest, missing.Hint = len(differences), strings.Join(differences, ", and ")
			}
		}
		unserved = append(unserved, missing)
	}
	return unserved
}

func groupNames(groups []string) string {
	if len(groups) == 1 && groups[0] == "" {
		return "the core group"
	}
	return fmt.Sprintf("group %s", strings.Join(groups, " or "))
}

// nearMiss lists what keeps a rule from covering r, and says whether the rule
// looks as if it was written for r.
func nearMiss(rule Rule, r kube.Resource) (differences []string, near bool) {
	named := slices.ContainsFunc(rule.Resources, func(p string) bool { return namesResource(p, r) && !strings.HasPrefix(p, "*") })
	if !hasResource(rule, r) {
		difference := misspelt(rule.Resources, r)
		if named = difference != ""; !named {
			difference = fmt.Sprintf("resources %v does not have %s", rule.Resources, r.Name())
		}
		differences = append(differences, difference)
	}
	inGroup := lists(rule.APIGroups, r.Group)
	if !inGroup {
		difference := fmt.Sprintf("%s is in the group %q, not %q", r.Resource, r.Group, strings.Join(rule.APIGroups, ","))
		if slices.Contains(rule.APIGroups, r.GroupVersion().String()) {
			difference += " (the version goes in apiVersions)"
		}
		differences = append(differences, difference)
	}
	if !lists(rule.APIVersions, r.Version) {
		differences = append(differences, fmt.Sprintf("%s is at version %s, not %s", r.Resource, r.Version, strings.Join(rule.APIVersions, ",")))
	}
	if !inScope(rule, r) {
		differences = append(differences, fmt.Sprintf("scope: %s leaves out %s", *rule.Scope, r.Resource))
	}
	return differences, named && (inGroup || similarGroup(rule.APIGroups, r.Group)) || inGroup && hasResource(rule, r)
}

// similarGroup keeps a CRD that is not installed, such as a project's own
// cronjobs, from being taken for a slip for the built-in one.
func similarGroup(groups []string, served string) bool {
	return slices.ContainsFunc(groups, func(group string) bool {
		group, _, _ = strings.Cut(group, "/")
		if _, near := words.Nearest(group, []string{served}); near || group == served || !strings.Contains(group, ".") {
			return true
		}
		first, _, _ := strings.Cut(group, ".")
		builtIn := !strings.Contains(served, ".") || strings.HasSuffix(served, ".k8s.io")
		return strings.HasSuffix(group, ".k8s.io") && builtIn || !builtIn && (strings.HasPrefix(served, first+".") || strings.HasSuffix(served, "."+group))
	})
}

// misspelt describes a pattern that was meant to name r.
func misspelt(patterns []string, r kube.Resource) string {
	for _, pattern := range patterns {
		name, subresource, _ := strings.Cut(pattern, "/")
		_, slip := words.Nearest(name, []string{r.Resource})
		switch {
		case (name == r.Resource || name == "*") && subresource == "" && r.Subresource != "":
			return fmt.Sprintf("%q does not cover subresources; add %s", pattern, r.Name())
		case subresource != r.Subresource:
		case strings.EqualFold(name, r.Kind.Kind), strings.EqualFold(name, r.Kind.Kind+"s"), slip && len(name) > 5, name+"s" == r.Resource:
			return fmt.Sprintf("the resource is spelt %q (plural, lower case), not %q", r.Name(), pattern)
		}
	}
	return ""
}
