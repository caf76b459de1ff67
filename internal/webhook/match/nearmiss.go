package match

import (
	"fmt"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
)

// Unserved is a resource in a rule that no request can ever have.
type Unserved struct {
	// Name is the resource with its groups.
	Name string
	// Hint is the near miss. It is empty if discovery has nothing alike.
	Hint string
}

// FindUnserved returns the rule's resources that the cluster does not serve.
func FindUnserved(rule Rule, discovery *kube.Discovery) (unserved []Unserved) {
	if slices.ContainsFunc(discovery.Unlisted, func(group string) bool { return listed(rule.APIGroups, group) }) {
		return nil
	}

	for _, pattern := range rule.Resources {
		single := rule
		single.Resources = []string{pattern}
		if _, served := discovery.Find(func(r kube.Resource) bool { return Covers(single, r) }); !served {
			name := pattern + " in " + groupNames(rule.APIGroups)
			unserved = append(unserved, Unserved{Name: name, Hint: hintFor(single, discovery)})
		}
	}
	return unserved
}

// hintFor compares a rule with the resource that it differs least from, which is the one that was meant.
func hintFor(rule Rule, discovery *kube.Discovery) (hint string) {
	const maxDifferences = 2
	fewest := maxDifferences + 1
	for _, r := range discovery.Resources {
		gap := compare(rule, r)
		if gap.near && len(gap.differences) < fewest {
			fewest = len(gap.differences)
			hint = gap.String()
		}
	}
	return hint
}

func groupNames(groups []string) string {
	if slices.Equal(groups, []string{""}) {
		return "the core group"
	}
	return "group " + strings.Join(groups, " or ")
}

// mismatch is what keeps a rule from covering a resource.
type mismatch struct {
	differences []string
	slip        slip
	// near says that the rule looks as if it was written for the resource.
	near bool
}

// slip is a way in which a rule means a resource and fails to name it.
type slip int

const (
	noSlip slip = iota
	misspelt
	lacksSubresource
)

func (m *mismatch) add(format string, args ...any) {
	m.differences = append(m.differences, fmt.Sprintf(format, args...))
}

func (m *mismatch) String() string { return strings.Join(m.differences, ", and ") }

func compare(rule Rule, r kube.Resource) *mismatch {
	gap := &mismatch{}
	covered := hasResource(rule, r)
	if !covered {
		gap.addResource(rule.Resources, r)
	}

	inGroup := listed(rule.APIGroups, r.Group)
	if !inGroup {
		aside := ""
		if slices.Contains(rule.APIGroups, r.GroupVersion().String()) {
			aside = " (the version goes in apiVersions)"
		}
		gap.add("%s is in the group %q, not %q%s", r.Resource, r.Group, strings.Join(rule.APIGroups, ","), aside)
	}
	if !listed(rule.APIVersions, r.Version) {
		gap.add("%s is at version %s, not %s", r.Resource, r.Version, strings.Join(rule.APIVersions, ","))
	}
	if !inScope(rule, r) {
		gap.add("scope: %s leaves out %s", *rule.Scope, r.Resource)
	}

	spelledOut := func(pattern string) bool { return namesResource(pattern, r) && !strings.HasPrefix(pattern, "*") }
	isAllOfAnotherGroup := !inGroup && slices.Equal(rule.Resources, []string{"*"})
	hasSlip := gap.slip != noSlip && !isAllOfAnotherGroup
	meantByName := hasSlip || slices.ContainsFunc(rule.Resources, spelledOut)
	if inGroup {
		gap.near = meantByName || covered
	} else {
		gap.near = meantByName &&
			slices.ContainsFunc(rule.APIGroups, func(group string) bool { return similarGroup(group, r.Group) })
	}
	return gap
}

// addResource says why none of the patterns names r, and looks for one that was meant to.
func (m *mismatch) addResource(patterns []string, r kube.Resource) {
	for _, pattern := range patterns {
		name, subresource, _ := strings.Cut(pattern, "/")
		namesParent := name == r.Resource || name == "*"
		if namesParent && subresource == "" && r.Subresource != "" {
			m.slip = lacksSubresource
			m.add("%q does not cover subresources; add %s", pattern, r.Name())
			return
		}
		if subresource == r.Subresource && isMisspelling(name, r) {
			m.slip = misspelt
			m.add("the resource is spelt %q (plural, lower case), not %q", r.Name(), pattern)
			return
		}
	}
	m.add("resources %v does not have %s", patterns, r.Name())
}

func isMisspelling(name string, r kube.Resource) bool {
	const longEnough = 6 // shorter names are all within a few edits of each other
	_, near := words.Nearest(name, []string{r.Resource})
	isTypo := near && len(name) >= longEnough
	isKind := strings.EqualFold(name, r.Kind.Kind) || strings.EqualFold(name, r.Kind.Kind+"s")
	isSingular := name+"s" == r.Resource
	return isTypo || isKind || isSingular
}

// similarGroup keeps a CRD that is not installed, such as a project's own
// cronjobs, from being taken for a misspelling of the built-in one.
func similarGroup(written, served string) bool {
	group, _, _ := strings.Cut(written, "/")
	_, isTypo := words.Nearest(group, []string{served})
	if isTypo || group == served || !strings.Contains(group, ".") {
		return true
	}

	servedIsBuiltIn := !strings.Contains(served, ".") || strings.HasSuffix(served, ".k8s.io")
	if servedIsBuiltIn {
		return strings.HasSuffix(group, ".k8s.io")
	}
	firstLabel, _, _ := strings.Cut(group, ".")
	return strings.HasPrefix(served, firstLabel+".") || strings.HasSuffix(served, "."+group)
}
