package scope

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/whdev/whdev/internal/kube/names"
)

// The fields of an admission request. CEL fails on one that is absent, as an empty one is.
const (
	celNamespace = `(has(request.namespace) ? request.namespace : "")`
	celName      = `(has(request.name) ? request.name : "")`
	celUser      = `(has(request.userInfo.username) ? request.userInfo.username : "")`
	celGroup     = `(has(request.resource.group) ? request.resource.group : "")`
	celResource  = `request.resource.resource`
)

// Expression is the scope as a matchCondition. It never matches whdev's own requests, which
// include those for the Service of a relay in sharedNamespace. It cannot fail, so its
// negation matches exactly the other requests.
func (s Scope) Expression(sharedNamespace string) string {
	own := ownRequests(sharedNamespace)
	if s.Exempt != "" {
		own = append(own, celUser+" == "+quote(s.Exempt))
	}
	return s.inScope() + " && !(" + strings.Join(own, " || ") + ")"
}

func (s Scope) inScope() string {
	isNamed := celNamespace + " in " + list(s.Namespaces)
	if s.All {
		isSystem := celNamespace + " in " + list(SystemNamespaces()) + " || " + startsWith(celNamespace, systemPrefix)
		return fmt.Sprintf("(%s || !(%s))", isNamed, isSystem)
	}
	// A request for a Namespace may carry that namespace's name.
	isClusterScoped := fmt.Sprintf(`(%s == "" || %s == "" && %s == "namespaces")`, celNamespace, celGroup, celResource)
	isUsers := celUser + " == " + quote(s.User)
	return fmt.Sprintf("(%s ? %s : %s)", isClusterScoped, isUsers, isNamed)
}

// ownRequests are the requests that starting and ending a run takes. None of them may wait on the laptop.
func ownRequests(sharedNamespace string) []string {
	isCRDEdit := allOf(
		celGroup+` == "apiextensions.k8s.io"`,
		`request.operation == "UPDATE"`,
		`has(request.options.fieldManager)`,
		`request.options.fieldManager == `+quote(names.FieldManager),
	)
	own := []string{
		startsWith(celName, names.RunPrefix),
		startsWith(celNamespace, names.RunPrefix),
		celGroup + ` in ["authentication.k8s.io", "authorization.k8s.io"]`,
		isCRDEdit,
	}
	if sharedNamespace == "" {
		return own
	}
	// The relay's EndpointSlice has a generated name, so its request has none.
	isRelaysEndpointSlice := allOf(
		celNamespace+" == "+quote(sharedNamespace),
		celResource+` == "endpointslices"`,
		celName+` == ""`,
	)
	return append(own, isRelaysEndpointSlice)
}

func allOf(conditions ...string) string { return strings.Join(conditions, " && ") }

func startsWith(field, prefix string) string { return field + ".startsWith(" + quote(prefix) + ")" }

// quote relies on CEL having Go's escapes.
func quote(text string) string { return strconv.QuoteToASCII(text) }

func list(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = quote(text)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
