package match

import "github.com/whdev/whdev/internal/kube"

// Scope limits the requests that a run takes. S is the implementing type.
type Scope[S any] interface {
	// SharesNamespace reports whether a request for a namespaced object can be in both scopes.
	SharesNamespace(other S) bool
	// SharesUser reports the same for a cluster-scoped object.
	SharesUser(other S) bool
}

// Collide reports whether one request can match both lists of rules, each
// within its scope.
func Collide[S Scope[S]](a []Rule, aScope S, b []Rule, bScope S, discovery *kube.Discovery) bool {
	if !Overlap(a, b) {
		return false
	}

	inBoth := func(r kube.Resource) bool { return AnyCovers(a, r) && AnyCovers(b, r) }
	_, clusterScoped := discovery.Find(func(r kube.Resource) bool { return !r.Namespaced && inBoth(r) })
	if clusterScoped && aScope.SharesUser(bScope) {
		return true
	}

	_, namespaced := discovery.Find(func(r kube.Resource) bool { return r.Namespaced && inBoth(r) })
	// What the cluster does not serve yet is most likely namespaced.
	mayBeNamespaced := namespaced || !clusterScoped
	return mayBeNamespaced && aScope.SharesNamespace(bScope)
}
