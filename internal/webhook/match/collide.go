package match

import (
	"slices"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/scope"
)

// Collide reports whether one request can match both lists of rules, each
// within its scope.
func Collide(a []Rule, aScope scope.Scope, b []Rule, bScope scope.Scope, discovery *kube.Discovery) bool {
	if !Overlap(a, b) {
		return false
	}
	covered := func(rules []Rule, r kube.Resource) bool {
		return slices.ContainsFunc(rules, func(rule Rule) bool { return Covers(rule, r) })
	}
	_, clusterScoped := discovery.Find(func(r kube.Resource) bool { return !r.Namespaced && covered(a, r) && covered(b, r) })
	_, namespaced := discovery.Find(func(r kube.Resource) bool { return r.Namespaced && covered(a, r) && covered(b, r) })
	// What the cluster does not serve yet is most likely namespaced.
	return clusterScoped && aScope.SharesUser(bScope) || (namespaced || !clusterScoped) && aScope.SharesNamespace(bScope)
}
