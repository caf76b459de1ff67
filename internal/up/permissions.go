package up

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/cluster"
	"github.com/whdev/whdev/internal/manifests"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/undo"
)

// rights are all that a run with these options needs.
func (r *run) rights(ctx context.Context, client *cluster.Client, options Registered, input *manifests.Input, route string) []cluster.Right {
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
		return append(needs.Rights(), r.Relay.Rights(client.Namespace)...)
	}
	return needs.Rights()
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// tappedNamespaces hold the Services of the named configurations.
func tappedNamespaces(ctx context.Context, client *cluster.Client, names []string) (namespaces []string) {
	if len(names) == 0 {
		return nil
	}
	installed, err := manifests.Installed(ctx, client)
	if err != nil {
		return []string{metav1.NamespaceAll}
	}
	for _, c := range installed {
		for _, webhook := range c.Webhooks {
			if service := webhook.ClientConfig.Service; service != nil && slices.ContainsFunc(names, c.IsNamed) {
				namespaces = append(namespaces, service.Namespace)
			}
		}
	}
	return sortedSet(namespaces)
}

// converterNamespaces hold the Services of the named CRDs' converters. Where a
// CRD cannot be read, or that namespace does not exist, no Role can be for it.
func converterNamespaces(ctx context.Context, client *cluster.Client, names []string) (namespaces []string) {
	for _, name := range names {
		crd, err := cluster.Get[manifests.CRD](ctx, client, undo.CRDsPath+"/"+name)
		if err != nil {
			return []string{metav1.NamespaceAll}
		}
		converter, _ := manifests.Converter(registration.BeforeRedirect(crd))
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

// missingRights names what is missing, and ends with a role that has all that is needed.
func missingRights(user string, missing, all []cluster.Right) error {
	var list strings.Builder
	for _, right := range missing {
		fmt.Fprintf(&list, "\n  %s %s", strings.Join(right.Verbs, ", "), strings.TrimSuffix(right.Resource+"."+right.Group, "."))
		if right.Namespace != metav1.NamespaceAll {
			list.WriteString(" in " + right.Namespace)
		}
	}
	narrower := ""
	if slices.ContainsFunc(all, func(right cluster.Right) bool {
		return right.Resource == "pods" && right.Namespace == metav1.NamespaceAll
	}) {
		narrower = "\nWith --relay-namespace NAME, the rights to pods are for that namespace alone."
	}
	return fmt.Errorf("%s lacks these rights, so nothing was created:%s\n"+
		"Try --sandbox, which needs none. Or ask an administrator to apply the roles below, which have all that this run needs.\n"+
		"They are close to cluster-admin: whoever may write a mutating webhook configuration can read and change any object.%s\n\n%s",
		user, &list, narrower, cluster.RoleFor(user, all))
}
