package match

import (
	"slices"

	"github.com/whdev/whdev/internal/cluster"
	"github.com/whdev/whdev/internal/scope"
)

// Collide reports whether one request can match both lists of rules, each
// within its scope.
func Collide(a []Rule, aScope scope.Scope, b []Rule, bScope scope.Scope, catalog *cluster.Catalog) bool {
	if !Overlap(a, b) {
		return false
	}
	covered := func(rules []Rule, r cluster.Resource) bool {
		return slices.ContainsFunc(rules, func(rule Rule) bool { return Covers(rule, r) })
	}
	_, clusterScoped := catalog.Find(func(r cluster.Resource) bool { return !r.Namespaced && covered(a, r) && covered(b, r) })
	_, namespaced := catalog.Find(func(r cluster.Resource) bool { return r.Namespaced && covered(a, r) && covered(b, r) })
	// What the cluster does not serve yet is most likely namespaced.
	return clusterScoped && aScope.SharesUser(bScope) || (namespaced || !clusterScoped) && aScope.SharesNamespace(bScope)
}
