// Package scope says which requests belong to a run. New reads a Scope from the flags. Its
// Expression and Narrow put it into a webhook, as a matchCondition and a namespaceSelector.
package scope

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/whdev/whdev/internal/base/words"
)

const systemPrefix = "openshift-"

// SystemNamespaces are those that every cluster has, and that are in scope only when they are named.
func SystemNamespaces() []string { return []string{"kube-system", "kube-public", "kube-node-lease"} }

// IsSystem reports whether a namespace is in scope only when it is named.
func IsSystem(namespace string) bool {
	return slices.Contains(SystemNamespaces(), namespace) || strings.HasPrefix(namespace, systemPrefix)
}

// Scope is a set of requests, told by their user and namespace alone.
type Scope struct {
	// User's requests for cluster-scoped objects are in scope.
	User string `json:"user"`
	// Namespaces are in scope for every user.
	Namespaces []string `json:"namespaces,omitempty"`
	// All adds every user's requests everywhere, but for system namespaces.
	All bool `json:"all,omitempty"`
	// Exempt is a user whose requests are in no case in scope. Only a sandbox has one.
	Exempt string `json:"-"`
}

// New applies the default, which is the context's namespace.
func New(user, contextNamespace string, namespaces []string, all bool) (Scope, error) {
	if len(namespaces) == 0 && !all {
		if IsSystem(contextNamespace) {
			return Scope{}, fmt.Errorf("the context's namespace is %s, where a failing webhook can stop the cluster; "+
				"choose another with -n, or pass -n %[1]s if you mean it", contextNamespace)
		}
		namespaces = []string{contextNamespace}
	}
	for _, namespace := range namespaces {
		if problems := validation.IsDNS1123Label(namespace); len(problems) > 0 {
			return Scope{}, fmt.Errorf("-n %q is not a namespace's name; "+
				"write lower-case letters, digits and dashes", namespace)
		}
	}
	return Scope{User: user, Namespaces: slices.Compact(slices.Sorted(slices.Values(namespaces))), All: all}, nil
}

// HasNamespace reports whether everyone's requests in a namespace are in scope.
// The empty namespace stands for cluster-scoped objects.
func (s Scope) HasNamespace(namespace string) bool {
	if slices.Contains(s.Namespaces, namespace) {
		return true
	}
	return s.All && !IsSystem(namespace)
}

// SharesNamespace reports whether a namespace is in both scopes.
func (s Scope) SharesNamespace(other Scope) bool {
	if s.All && other.All {
		return true
	}
	return slices.ContainsFunc(s.Namespaces, other.HasNamespace) ||
		slices.ContainsFunc(other.Namespaces, s.HasNamespace)
}

// SharesUser reports whether a request for a cluster-scoped object can be in both scopes.
func (s Scope) SharesUser(other Scope) bool { return s.All || other.All || s.User == other.User }

// Equal reports whether both are written alike.
func (s Scope) Equal(other Scope) bool {
	return s.User == other.User && s.All == other.All && slices.Equal(s.Namespaces, other.Namespaces)
}

func (s Scope) String() string {
	if s.All {
		text := "everyone's requests everywhere, but for system namespaces"
		named := slices.DeleteFunc(slices.Clone(s.Namespaces), func(name string) bool { return !IsSystem(name) })
		if len(named) > 0 {
			text += " other than " + words.List(named)
		}
		return text
	}
	noun := "namespace"
	if len(s.Namespaces) > 1 {
		noun += "s"
	}
	return fmt.Sprintf("everyone's requests in %s %s, and %s's for cluster-scoped objects",
		noun, words.List(s.Namespaces), s.User)
}

// Brief is the scope for a table.
func (s Scope) Brief() string {
	if s.All {
		return "all namespaces"
	}
	return strings.Join(s.Namespaces, ",")
}
