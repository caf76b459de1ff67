// Package scope says which requests belong to a run.
package scope

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube/names"
)

const systemPrefix = "openshift-"

func systemNamespaces() []string { return []string{"kube-system", "kube-public", "kube-node-lease"} }

// IsSystem reports whether a namespace is in scope only when it is named.
func IsSystem(namespace string) bool {
	return slices.Contains(systemNamespaces(), namespace) || strings.HasPrefix(namespace, systemPrefix)
}

// Scope is a set of requests, told by their user and namespace alone.
type Scope struct {
	// User's requests for cluster-scoped objects are in scope.
	User string `json:"user"`
	// Namespaces are in scope for every user.
	Namespaces []string `json:"namespaces,omitempty"`
	// All adds every user's requests everywhere, but for system namespaces.
	All bool `json:"all,omitempty"`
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
			return Scope{}, fmt.Errorf("-n %q is not a namespace's name; write lower-case letters, digits and dashes", namespace)
		}
	}
	return Scope{User: user, Namespaces: slices.Compact(slices.Sorted(slices.Values(namespaces))), All: all}, nil
}

// HasNamespace reports whether everyone's requests in a namespace are in scope.
// The empty namespace stands for cluster-scoped objects.
func (s Scope) HasNamespace(namespace string) bool {
	return slices.Contains(s.Namespaces, namespace) || s.All && !IsSystem(namespace)
}

// SharesNamespace reports whether a namespace is in both scopes.
func (s Scope) SharesNamespace(other Scope) bool {
	return s.All && other.All || slices.ContainsFunc(s.Namespaces, other.HasNamespace) || slices.ContainsFunc(other.Namespaces, s.HasNamespace)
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
		if named := slices.DeleteFunc(slices.Clone(s.Namespaces), func(n string) bool { return !IsSystem(n) }); len(named) > 0 {
			text += " other than " + words.List(named)
		}
		return text
	}
	noun := "namespace"
	if len(s.Namespaces) > 1 {
		noun += "s"
	}
	return fmt.Sprintf("everyone's requests in %s %s, and %s's for cluster-scoped objects", noun, words.List(s.Namespaces), s.User)
}

// Brief is the scope for a table.
func (s Scope) Brief() string {
	if s.All {
		return "all namespaces"
	}
	return strings.Join(s.Namespaces, ",")
}

// Expression is the scope in CEL. It never matches whdev's own requests, which
// include those for the Service of a relay in sharedNamespace. It cannot fail,
// so its negation matches exactly the other requests.
func (s Scope) Expression(sharedNamespace string) string {
	const (
		namespace = `(has(request.namespace) ? request.namespace : "")`
		name      = `(has(request.name) ? request.name : "")`
		user      = `(has(request.userInfo.username) ? request.userInfo.username : "")`
		group     = `(has(request.resource.group) ? request.resource.group : "")`
		resource  = `request.resource.resource`
	)
	// A request for a Namespace may carry that namespace's name.
	clusterScoped := fmt.Sprintf(`(%s == "" || %s == "" && %s == "namespaces")`, namespace, group, resource)
	wanted := fmt.Sprintf("(%s ? %s == %s : %s in %s)", clusterScoped, user, quote(s.User), namespace, list(s.Namespaces))
	if s.All {
		wanted = fmt.Sprintf("(%s in %s || !(%[1]s in %[3]s || %[1]s.startsWith(%[4]s)))", namespace, list(s.Namespaces), list(systemNamespaces()), quote(systemPrefix))
	}
	own := []string{
		fmt.Sprintf("%s.startsWith(%s)", name, quote(names.RunPrefix)),
		fmt.Sprintf("%s.startsWith(%s)", namespace, quote(names.RunPrefix)),
		fmt.Sprintf(`%s in ["authentication.k8s.io", "authorization.k8s.io"]`, group),
		fmt.Sprintf(`%s == "apiextensions.k8s.io" && request.operation == "UPDATE" && has(request.options.fieldManager) && request.options.fieldManager == %s`, group, quote(names.FieldManager)),
	}
	if sharedNamespace != "" {
		own = append(own, fmt.Sprintf(`%s == %s && %s == "endpointslices" && %s == ""`, namespace, quote(sharedNamespace), resource, name))
	}
	return wanted + " && !(" + strings.Join(own, " || ") + ")"
}

// quote relies on CEL having Go's escapes.
func quote(text string) string { return strconv.QuoteToASCII(text) }

func list(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = quote(text)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
