package names

import (
	"regexp"
	"strings"
)

// Where the API serves the collections that whdev edits.
const (
	ClusterRolesPath = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
	CRDsPath         = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
)

// CRDPath is where the API serves one CustomResourceDefinition.
func CRDPath(name string) string { return CRDsPath + "/" + name }

const (
	mutatingResource   = "mutatingwebhookconfigurations"
	validatingResource = "validatingwebhookconfigurations"
)

var objectNameForm = regexp.MustCompile(`^[a-z0-9][-a-z0-9.]*$`)

// IsObjectName reports whether name can end a path without leading to anything but one object.
func IsObjectName(name string) bool { return objectNameForm.MatchString(name) }

// Ref names a webhook configuration.
type Ref struct {
	// Resource is mutatingwebhookconfigurations or validatingwebhookconfigurations.
	Resource string `json:"resource"`
	Name     string `json:"name"`
}

// RefOf names the webhook configuration of a kind, such as MutatingWebhookConfiguration.
func RefOf(kind, name string) Ref { return Ref{Resource: strings.ToLower(kind) + "s", Name: name} }

// Path is where the API serves the configuration, or all of them without a Name.
func (r Ref) Path() string {
	path := "/apis/admissionregistration.k8s.io/v1/" + r.Resource
	if r.Name == "" {
		return path
	}
	return path + "/" + r.Name
}

// String names the configuration as kubectl does.
func (r Ref) String() string { return r.Resource + "/" + r.Name }

// IsConfiguration reports whether Path leads to one configuration, and nothing else.
func (r Ref) IsConfiguration() bool {
	knownResource := r.Resource == mutatingResource || r.Resource == validatingResource
	return knownResource && IsObjectName(r.Name)
}

// IsNamedFor reports whether the name is that of one of the generation's probes or copies.
func (r Ref) IsNamedFor(generation string) bool {
	return r.Name == RunPrefix+generation || strings.HasSuffix(r.Name, copyMark+generation)
}
