// Package webhook has the types that the rest of whdev talks about: webhook
// configurations, the conversion webhooks of CRDs, and the reviews sent to them.
package webhook

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube/names"
)

// The kinds of configuration.
const (
	MutatingKind   = "MutatingWebhookConfiguration"
	ValidatingKind = "ValidatingWebhookConfiguration"
)

// Webhook serves for both kinds: a validating webhook has the same fields, but
// for reinvocationPolicy.
type Webhook = admissionv1.MutatingWebhook

// Configuration is a mutating or a validating webhook configuration.
type Configuration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Webhooks          []Webhook `json:"webhooks"`

	// Source is the file or flag that it came from. It is empty in a cluster.
	Source string `json:"-"`
	// Problems are the reasons why an API server would refuse it.
	Problems []string `json:"-"`
	// Generated marks one that stands for a flag or an OLM definition.
	Generated bool `json:"-"`
}

// NewConfiguration returns an empty configuration of one of the two kinds.
func NewConfiguration(kind, name string) Configuration {
	return Configuration{
		TypeMeta:   metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: kind},
		ObjectMeta: metav1.ObjectMeta{Name: name},
	}
}

// Mutating tells the two kinds apart.
func (c *Configuration) Mutating() bool { return c.Kind == MutatingKind }

// Ref says where the API serves the configuration.
func (c *Configuration) Ref() names.Ref {
	return names.RefOf(c.Kind, c.Name)
}

// String names the configuration as kubectl does.
func (c *Configuration) String() string { return strings.ToLower(c.Kind) + "/" + c.Name }

// IsNamed reports whether name is the configuration's, alone or after its kind.
func (c *Configuration) IsNamed(name string) bool {
	return name == c.Name || strings.EqualFold(name, c.String())
}

// CRD is a CustomResourceDefinition.
type CRD = apiextensionsv1.CustomResourceDefinition

// ConversionClientConfig returns where a CRD's conversion webhook is, if it has one.
func ConversionClientConfig(crd *CRD) (admissionv1.WebhookClientConfig, bool) {
	conversion := crd.Spec.Conversion
	if conversion == nil || conversion.Strategy != apiextensionsv1.WebhookConverter {
		return admissionv1.WebhookClientConfig{}, false
	}
	if conversion.Webhook == nil || conversion.Webhook.ClientConfig == nil {
		return admissionv1.WebhookClientConfig{}, false
	}

	from := conversion.Webhook.ClientConfig
	return admissionv1.WebhookClientConfig{
		URL: from.URL, Service: (*admissionv1.ServiceReference)(from.Service), CABundle: from.CABundle,
	}, true
}

// DefaultPort is the port of a clientConfig that names none.
const DefaultPort = 443

// Backend names the server behind a clientConfig, as host or host:port.
func Backend(c admissionv1.WebhookClientConfig) string {
	if c.Service == nil {
		return strings.TrimSuffix(parseURL(c).Host, ":443")
	}
	host := ServiceHost(c.Service)
	if port := ServicePort(c.Service); port != DefaultPort {
		return fmt.Sprintf("%s:%d", host, port)
	}
	return host
}

// ServiceHost is the name that the API server verifies for a Service.
func ServiceHost(s *admissionv1.ServiceReference) string { return s.Name + "." + s.Namespace + ".svc" }

// ServicePort applies the default.
func ServicePort(s *admissionv1.ServiceReference) int32 {
	return *cmp.Or(s.Port, new(int32(DefaultPort)))
}

// Path is the path that the API server requests, escaped. It cleans the
// path first, so a trailing slash is lost.
func Path(c admissionv1.WebhookClientConfig) string {
	target := parseURL(c)
	if c.Service != nil && c.Service.Path != nil {
		target = &url.URL{Path: *c.Service.Path}
	}
	return path.Join("/", target.EscapedPath())
}

// parseURL tolerates a placeholder in the host, since whdev replaces the host.
func parseURL(c admissionv1.WebhookClientConfig) *url.URL {
	if c.URL == nil {
		return &url.URL{}
	}
	_, rest, hasScheme := strings.Cut(*c.URL, "://")
	if !hasScheme { // the placeholder stands for that too
		rest = *c.URL
	}
	host, rest, _ := strings.Cut(rest, "/")
	parsed, err := url.Parse("/" + strings.TrimLeft(rest, "/"))
	if err != nil {
		parsed = &url.URL{Path: "/" + rest}
	}
	parsed.Host = host
	return parsed
}

// FailsClosed reports whether a failed call fails the request.
func FailsClosed(w *Webhook) bool {
	return w.FailurePolicy == nil || *w.FailurePolicy == admissionv1.Fail
}

// InjectorAnnotations ask cert-manager or OpenShift to fill an object's caBundles.
func InjectorAnnotations() []string {
	return []string{
		"cert-manager.io/inject-ca-from", "cert-manager.io/inject-ca-from-secret",
		"cert-manager.io/inject-apiserver-ca",
		"service.beta.openshift.io/inject-cabundle",
	}
}

// QualifiedName is namespace/name, or the name of a cluster-scoped object.
func QualifiedName(namespace, name string) string { return path.Join(namespace, name) }

// Kinds are the kinds of configuration, in the order that requests meet them.
func Kinds() []string { return []string{MutatingKind, ValidatingKind} }
