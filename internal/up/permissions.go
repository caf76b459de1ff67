package up

import (
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/tunnel"
)

// permissions are all that a run with these options needs.
func (r *run) permissions(ctx context.Context, client *kube.Client, options Registered, input *manifests.Input, route string) []kube.Permission {
	needs := registration.Needs{Converted: options.interceptedCRDs()}
	interceptsWebhooks := len(options.Intercept) > len(needs.Converted)
	needs.Intercepts = interceptsWebhooks || len(options.Tap) > 0
	selection, _ := input.Select(options.Only) // its errors are reported where the input is read
	for _, crd := range selection.Converted {
		needs.Converted = append(needs.Converted, crd.Name)
	}
	needs.Converted = sortedSet(needs.Converted)
	if options.InstallCRDs || r.Sandbox {
		for _, crd := range input.CRDs {
			needs.Installed = append(needs.Installed, crd.Name)
		}
	}
	needs.TappedIn = tappedNamespaces(ctx, client, options.Tap)
	needs.ConvertedIn = converterNamespaces(ctx, client, needs.Converted)
	if route == Relay {
		return append(needs.Permissions(), relayPermissions(r.Relay, client.Namespace)...)
	}
	return needs.Permissions()
}

func sortedSet(crdNames []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(crdNames)))
}

// tappedNamespaces hold the Services of the named configurations.
func tappedNamespaces(ctx context.Context, client *kube.Client, crdNames []string) (namespaces []string) {
	if len(crdNames) == 0 {
		return nil
	}
	installed, err := inventory.Configurations(ctx, client)
	if err != nil {
		return []string{metav1.NamespaceAll}
	}
	for _, c := range installed {
		for _, wh := range c.Webhooks {
			if service := wh.ClientConfig.Service; service != nil && slices.ContainsFunc(crdNames, c.IsNamed) {
				namespaces = append(namespaces, service.Namespace)
			}
		}
	}
	return sortedSet(namespaces)
}

// converterNamespaces hold the Services of the named CRDs' conversion webhooks. Where a
// CRD cannot be read, or that namespace does not exist, no Role can be for it.
func converterNamespaces(ctx context.Context, client *kube.Client, crdNames []string) (namespaces []string) {
	for _, name := range crdNames {
		crd, err := kube.Get[webhook.CRD](ctx, client, names.CRDsPath+"/"+name)
		if err != nil {
			return []string{metav1.NamespaceAll}
		}
		converter, _ := webhook.ConversionClientConfig(registration.BeforeRedirect(crd))
		if converter.Service == nil {
			continue
		}
		if _, err := client.CoreV1().Namespaces().Get(ctx, converter.Service.Namespace, metav1.GetOptions{}); err != nil {
			return []string{metav1.NamespaceAll}
		}
		namespaces = append(namespaces, converter.Service.Namespace)
	}
	return sortedSet(namespaces)
}

// missingPermissions crdNames what is missing, and ends with a role that has all that is needed.
func missingPermissions(user string, missing, all []kube.Permission) error {
	var list strings.Builder
	for _, permission := range missing {
		fmt.Fprintf(&list, "\n  %s %s", strings.Join(permission.Verbs, ", "), strings.TrimSuffix(permission.Resource+"."+permission.Group, "."))
		if permission.Namespace != metav1.NamespaceAll {
			list.WriteString(" in " + permission.Namespace)
		}
	}
	narrower := ""
	if slices.ContainsFunc(all, func(permission kube.Permission) bool {
		return permission.Resource == "pods" && permission.Namespace == metav1.NamespaceAll
	}) {
		narrower = "\nWith --relay-namespace NAME, the permissions to pods are for that namespace alone."
	}
	return fmt.Errorf("%s lacks these permissions, so nothing was created:%s\n"+
		"Try --sandbox, which needs none. Or ask an administrator to apply the roles below, which have all that this run needs.\n"+
		"They are close to cluster-admin: whoever may write a mutating webhook configuration can read and change any object.%s\n\n%s",
		user, &list, narrower, kube.RoleFor(user, all))
}

// relayPermissions are what deploying and reaching the relay needs. Without a shared
// namespace they cannot be for one, since each run makes its own.
func relayPermissions(o tunnel.PodOptions, contextNamespace string) []kube.Permission {
	in, create, get := o.SharedNamespace, []string{"create"}, []string{"get"}
	permissions := []kube.Permission{
		{Group: rbacv1.GroupName, Resource: "clusterrolebindings", Verbs: create},
		{Resource: "serviceaccounts", Namespace: in, Verbs: create},
		{Resource: "services", Namespace: in, Verbs: []string{"create", "get"}},
		{Resource: "pods", Namespace: in, Verbs: []string{"create", "get", "patch", "watch"}},
	}
	if in == "" {
		permissions = append(permissions, kube.Permission{Resource: "namespaces", Verbs: create})
	}
	if in == "" && len(o.PullSecrets) > 0 {
		permissions = append(permissions, kube.Permission{Resource: "secrets", Verbs: create},
			kube.Permission{Resource: "secrets", Namespace: contextNamespace, Names: o.PullSecrets, Verbs: get})
	}
	way := "pods/exec"
	if o.Prebuilt {
		way = "pods/portforward"
	}
	// A WebSocket stream needs get. Without it there is SPDY, which some proxies do not carry.
	return append(permissions, kube.Permission{Resource: way, Namespace: in, Verbs: []string{"create", "get"}, Optional: get})
}
