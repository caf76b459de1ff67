package planner

import (
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/tunnel"
)

// needs says which optional parts a run has, and so which permissions the user must have.
type needs struct {
	// intercepts is also true for a tap.
	intercepts bool
	// converted and installed name CRDs.
	converted, installed []string
	// tappedIn and convertedIn are the namespaces of the installed Services that
	// calls are passed on to. The empty name stands for one that is not known.
	tappedIn, convertedIn []string
	// relay is nil on the direct route.
	relay            *tunnel.PodOptions
	contextNamespace string
}

func (p Planner) needsOf(ctx context.Context, request Request, route Route) needs {
	converted := sortedSet(append(request.interceptedCRDs(), crdNames(request.selection.Converted)...))
	n := needs{
		intercepts:       len(request.interceptedConfigurations()) > 0 || len(request.Watched()) > 0,
		converted:        converted,
		tappedIn:         p.tappedNamespaces(ctx, request),
		convertedIn:      p.conversionNamespaces(ctx, converted),
		contextNamespace: p.Client.Namespace,
	}
	if p.installsCRDs(request) {
		n.installed = crdNames(request.Input.CRDs)
	}
	if route == Relay {
		n.relay = &p.Relay
	}
	return n
}

func crdNames(crds []webhook.CRD) (all []string) {
	for _, crd := range crds {
		all = append(all, crd.Name)
	}
	return all
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

// tappedNamespaces hold the Services of the tapped webhooks.
func (p Planner) tappedNamespaces(ctx context.Context, request Request) (namespaces []string) {
	if len(request.Watched()) == 0 {
		return nil
	}
	all, err := listCallers(ctx, p.Client, false)
	if err != nil {
		return []string{metav1.NamespaceAll}
	}
	// Decide reports a wrong name, and --tap all leaves out a Service that may not be read.
	_, tapped, _ := request.findTaken(all.configurations)
	for _, backend := range backendsOf(clientConfigsOf(takenOf(tapped))) {
		namespaces = append(namespaces, backend.Namespace)
	}
	return sortedSet(namespaces)
}

// conversionNamespaces hold the Services of the named CRDs' conversion webhooks. Where a
// CRD cannot be read, or that namespace does not exist, no Role can be for it.
func (p Planner) conversionNamespaces(ctx context.Context, crds []string) (namespaces []string) {
	for _, name := range crds {
		crd, err := registration.GetCRD(ctx, p.Client, name)
		if err != nil {
			return []string{metav1.NamespaceAll}
		}
		clientConfig, _ := webhook.ConversionClientConfig(registration.BeforeRedirect(crd))
		if clientConfig.Service == nil {
			continue
		}
		namespace := clientConfig.Service.Namespace
		if _, err := p.Client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); err != nil {
			return []string{metav1.NamespaceAll}
		}
		namespaces = append(namespaces, namespace)
	}
	return sortedSet(namespaces)
}

func verbs(list string) []string { return strings.Fields(list) }

// permissions are all that the run needs.
func (n needs) permissions() []kube.Permission {
	all := []kube.Permission{
		{Group: rbacv1.GroupName, Resource: "clusterroles", Verbs: verbs("create delete get list patch watch")},
	}
	onConfigurations := verbs("create delete get list patch")
	if n.intercepts {
		onConfigurations = append(onConfigurations, "watch")
	}
	for _, kind := range webhook.Kinds() {
		resource := names.RefOf(kind, "").Resource
		all = append(all, kube.Permission{Group: admissionv1.GroupName, Resource: resource, Verbs: onConfigurations})
	}
	return slices.Concat(all, n.onCRDs(), n.onServices(), n.forRelay())
}

func (n needs) onCRDs() (all []kube.Permission) {
	add := func(crds, granted, optional []string) {
		all = append(all, kube.Permission{
			Group:    apiextensionsv1.GroupName,
			Resource: "customresourcedefinitions",
			Names:    crds,
			Verbs:    granted,
			Optional: optional,
		})
	}
	if len(n.converted) > 0 {
		add(n.converted, verbs("get patch watch"), nil)
	}
	if len(n.installed) > 0 {
		add(nil, verbs("create"), nil)
		add(n.installed, verbs("get patch"), verbs("patch"))
	}
	return all
}

func (n needs) onServices() (all []kube.Permission) {
	get := verbs("get")
	for _, namespace := range n.tappedIn {
		all = append(all, kube.Permission{Resource: "services", Namespace: namespace, Verbs: get})
	}
	for _, namespace := range n.convertedIn {
		all = append(all, kube.Permission{Resource: "services", Namespace: namespace, Verbs: get, Optional: get})
	}
	return all
}

// forRelay is what deploying and reaching the relay needs. Without a shared namespace
// those permissions cannot be for one, since each run makes its own.
func (n needs) forRelay() []kube.Permission {
	if n.relay == nil {
		return nil
	}
	namespace := n.relay.SharedNamespace
	all := []kube.Permission{
		{Group: rbacv1.GroupName, Resource: "clusterrolebindings", Verbs: verbs("create")},
		{Resource: "serviceaccounts", Namespace: namespace, Verbs: verbs("create")},
		{Resource: "services", Namespace: namespace, Verbs: verbs("create get")},
		{Resource: "pods", Namespace: namespace, Verbs: verbs("create get patch watch")},
	}
	makesNamespace := namespace == ""
	if makesNamespace {
		all = append(all, kube.Permission{Resource: "namespaces", Verbs: verbs("create")})
	}
	if pullSecrets := n.relay.PullSecrets; makesNamespace && len(pullSecrets) > 0 {
		read := kube.Permission{Resource: "secrets", Namespace: n.contextNamespace, Verbs: verbs("get")}
		read.Names = pullSecrets
		all = append(all, kube.Permission{Resource: "secrets", Verbs: verbs("create")}, read)
	}
	// A WebSocket stream needs get. Without it there is SPDY, which some proxies do not carry.
	stream := kube.Permission{Resource: "pods/exec", Namespace: namespace, Verbs: verbs("create get")}
	stream.Optional = verbs("get")
	if n.relay.Prebuilt {
		stream.Resource = "pods/portforward"
	}
	return append(all, stream)
}

// missingPermissions names what is missing, and ends with roles that have all that is needed.
func missingPermissions(user string, missing, needed []kube.Permission) error {
	var list strings.Builder
	for _, permission := range missing {
		resource := schema.GroupResource{Group: permission.Group, Resource: permission.Resource}
		fmt.Fprintf(&list, "\n  %s %s", strings.Join(permission.Verbs, ", "), resource)
		if permission.Namespace != metav1.NamespaceAll {
			list.WriteString(" in " + permission.Namespace)
		}
	}
	isForAllPods := func(permission kube.Permission) bool {
		return permission.Resource == "pods" && permission.Namespace == metav1.NamespaceAll
	}
	narrower := ""
	if slices.ContainsFunc(needed, isForAllPods) {
		narrower = "\nWith --relay-namespace NAME, the permissions to pods are for that namespace alone."
	}
	return fmt.Errorf("%s lacks these permissions, so nothing was created:%s\n"+
		"Try --sandbox, which needs none. "+
		"Or ask an administrator to apply the roles below, which have all that this run needs.\n"+
		"They are close to cluster-admin: "+
		"whoever may write a mutating webhook configuration can read and change any object.%s\n\n%s",
		user, &list, narrower, kube.RoleFor(user, needed))
}
