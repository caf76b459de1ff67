// Package registration puts a run's webhooks into a cluster, proves that they
// are live, keeps them there, and takes them out again.
package registration

import (
	"crypto/sha256"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

// Desired is what a run should have in the cluster.
type Desired struct {
	Scope scope.Scope
	// SharedNamespace is where the relay is, if not in a namespace of its own.
	SharedNamespace string
	// Timeout, unless it is 0, replaces the webhooks' timeoutSeconds.
	Timeout int32
	// Discovery tells which of the rules' resources are namespaced.
	Discovery *kube.Discovery

	Copies      []webhook.Configuration
	Intercepts  []Intercept
	Conversions []Conversion
}

// Intercept is an installed configuration whose calls the run takes or watches.
type Intercept struct {
	// Original is as it was when the run started.
	Original webhook.Configuration
	// Only names the webhooks to take. Empty means all, later ones included.
	Only []string
	Tap  bool
}

func (i Intercept) takes(w *webhook.Webhook) bool {
	return len(i.Only) == 0 || slices.Contains(i.Only, w.Name)
}

// Conversion is a CRD whose conversions the run takes.
type Conversion struct {
	CRD string
	// Path is the conversion webhook's on the local webhook.
	Path           string
	ReviewVersions []string
	// Namespaces are those whose objects the run converts. Nil means all objects.
	Namespaces []string
	// Serve are the versions to serve while the run lasts, if the CRD does not.
	Serve []string
}

// Configurations returns the copies and the intercepted webhooks, as the user knows them.
func (w Desired) Configurations() []webhook.Configuration {
	all := slices.Clone(w.Copies)
	for _, intercept := range w.Intercepts {
		c := intercept.Original
		c.Webhooks = slices.DeleteFunc(slices.Clone(c.Webhooks), func(w webhook.Webhook) bool { return !intercept.takes(&w) })
		all = append(all, c)
	}
	return all
}

// NeedsWebhook reports whether any call goes to the local webhook.
func (w Desired) NeedsWebhook() bool {
	return len(w.Copies)+len(w.Conversions) > 0 || slices.ContainsFunc(w.Intercepts, func(i Intercept) bool { return !i.Tap })
}

// kinds are those that need a probe.
func (w Desired) kinds() []string {
	all := w.Configurations()
	kinds := slices.DeleteFunc(webhook.Kinds(), func(kind string) bool {
		return !slices.ContainsFunc(all, func(c webhook.Configuration) bool { return c.Kind == kind })
	})
	if len(kinds) == 0 {
		return []string{webhook.ValidatingKind}
	}
	return kinds
}

func ref(kind, name string) names.Ref {
	c := webhook.NewConfiguration(kind, name)
	return c.Ref()
}

// Plan lists what there is to undo once w is registered.
func (w Desired) Plan(generation string) undo.Plan {
	plan := undo.Plan{Version: undo.Version, Generation: generation}
	for _, kind := range w.kinds() {
		plan.Configurations = append(plan.Configurations, ref(kind, plan.OwnerName()))
	}
	for _, c := range w.Copies {
		plan.Configurations = append(plan.Configurations, ref(c.Kind, names.CopyName(c.Name, generation)))
	}
	for _, i := range w.Intercepts {
		plan.Intercepts = append(plan.Intercepts, i.undo(generation))
	}
	for _, c := range w.Conversions {
		plan.CRDs = append(plan.CRDs, c.CRD)
	}
	return plan
}

func (i Intercept) undo(generation string) undo.Intercept {
	return undo.Intercept{Original: i.Original.Ref(), Copy: names.CopyName(i.Original.Name, generation)}
}

// Needs says which optional parts a run has.
type Needs struct {
	// Intercepts is also true for a tap.
	Intercepts bool
	// Converted and Installed name CRDs.
	Converted, Installed []string
	// TappedIn and ConvertedIn are the namespaces of the installed Services that
	// calls are passed on to. The empty name stands for one that is not known.
	TappedIn, ConvertedIn []string
}

// Permissions are what registering needs.
func (n Needs) Permissions() []kube.Permission {
	verbs, get := []string{"create", "delete", "get", "list", "patch"}, []string{"get"}
	permissions := []kube.Permission{{Group: rbacv1.GroupName, Resource: "clusterroles", Verbs: append(slices.Clone(verbs), "watch")}}
	if n.Intercepts {
		verbs = append(verbs, "watch")
	}
	for _, kind := range webhook.Kinds() {
		permissions = append(permissions, kube.Permission{Group: admissionv1.GroupName, Resource: ref(kind, "").Resource, Verbs: verbs})
	}
	onCRDs := func(names []string, verbs ...string) kube.Permission {
		return kube.Permission{Group: apiextensionsv1.GroupName, Resource: "customresourcedefinitions", Names: names, Verbs: verbs}
	}
	if len(n.Converted) > 0 {
		permissions = append(permissions, onCRDs(n.Converted, "get", "patch", "watch"))
	}
	if len(n.Installed) > 0 {
		release := onCRDs(n.Installed, "get", "patch")
		release.Optional = []string{"patch"}
		permissions = append(permissions, onCRDs(nil, "create"), release)
	}
	for _, namespace := range n.TappedIn {
		permissions = append(permissions, kube.Permission{Resource: "services", Namespace: namespace, Verbs: get})
	}
	for _, namespace := range n.ConvertedIn {
		permissions = append(permissions, kube.Permission{Resource: "services", Namespace: namespace, Verbs: get, Optional: get})
	}
	return permissions
}

// Endpoint is where the API server sends a run's calls.
type Endpoint struct {
	// Service is the relay's. Without it, URL is the laptop's, with no path.
	Service *admissionv1.ServiceReference
	URL     string
	// Prefix starts each path, and cannot be guessed.
	Prefix string
	CA     []byte
}

func (e Endpoint) clientConfig(path string) admissionv1.WebhookClientConfig {
	if e.Service == nil {
		return admissionv1.WebhookClientConfig{URL: new(e.URL + path), CABundle: e.CA}
	}
	service := *e.Service
	service.Path, service.Port = &path, new(int32(443))
	return admissionv1.WebhookClientConfig{Service: &service, CABundle: e.CA}
}

// pathOf stands for the hook's own path, which a Service reference may reject.
func (e Endpoint) pathOf(hook proxy.Hook) string {
	return fmt.Sprintf("%s%.6x", e.Prefix, sha256.Sum256([]byte(string(hook.Type)+"/"+hook.Configuration+"/"+hook.Name)))
}

// Hook describes the conversion webhook.
func (c Conversion) Hook() proxy.Hook { return webhook.ConversionHook(c.CRD, c.Path) }
