package kube

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/whdev/whdev/internal/base/timeouts"
)

// Resource is one resource, or subresource, at one version.
type Resource struct {
	schema.GroupVersionResource
	Subresource string
	Kind        schema.GroupVersionKind
	Namespaced  bool
}

// Name is the resource as a rule spells it, such as "pods/status".
func (r Resource) Name() string { return path.Join(r.Resource, r.Subresource) }

// Path is where the API serves the collection, in one namespace or in all.
func (r Resource) Path(namespace string) string {
	base := "/apis/" + r.Group
	if r.Group == "" {
		base = "/api"
	}
	if r.Namespaced && namespace != "" {
		return path.Join(base, r.Version, "namespaces", namespace, r.Resource)
	}
	return path.Join(base, r.Version, r.Resource)
}

// Discovery lists what a cluster serves.
type Discovery struct {
	Resources []Resource
	// Unlisted are the groups whose resources could not be listed.
	Unlisted []string
}

// Discover asks the API server what it serves.
func (c *Client) Discover(ctx context.Context) (*Discovery, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	_, lists, err := discovery.ToDiscoveryInterfaceWithContext(c.Discovery()).ServerGroupsAndResourcesWithContext(ctx)
	served := &Discovery{}
	if failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err); partial {
		for version := range failed {
			served.Unlisted = append(served.Unlisted, version.Group)
		}
	} else if err != nil {
		return nil, fmt.Errorf("listing the cluster's resources: %w", err)
	}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, fmt.Errorf("listing the cluster's resources: %w", err)
		}
		for _, entry := range list.APIResources {
			name, subresource, _ := strings.Cut(entry.Name, "/")
			kind := version.WithKind(entry.Kind)
			if entry.Version != "" {
				kind.Group, kind.Version = entry.Group, entry.Version
			}
			served.Resources = append(served.Resources, Resource{version.WithResource(name), subresource, kind, entry.Namespaced})
		}
	}
	return served, nil
}

// With returns the catalog as it would be with the CRDs installed.
func (c *Discovery) With(crds []apiextensionsv1.CustomResourceDefinition) *Discovery {
	with := &Discovery{Resources: slices.Clone(c.Resources), Unlisted: c.Unlisted}
	for _, crd := range crds {
		for _, version := range crd.Spec.Versions {
			if !version.Served {
				continue
			}
			gv := schema.GroupVersion{Group: crd.Spec.Group, Version: version.Name}
			main := Resource{gv.WithResource(crd.Spec.Names.Plural), "", gv.WithKind(crd.Spec.Names.Kind), crd.Spec.Scope == apiextensionsv1.NamespaceScoped}
			status, scale := main, main
			status.Subresource = "status"
			scale.Subresource, scale.Kind = "scale", schema.GroupVersionKind{Group: "autoscaling", Version: "v1", Kind: "Scale"}
			with.Resources = append(with.Resources, main)
			if version.Subresources != nil && version.Subresources.Status != nil {
				with.Resources = append(with.Resources, status)
			}
			if version.Subresources != nil && version.Subresources.Scale != nil {
				with.Resources = append(with.Resources, scale)
			}
		}
	}
	return with
}

// Find returns the first resource that is as wanted.
func (c *Discovery) Find(wanted func(Resource) bool) (Resource, bool) {
	if at := slices.IndexFunc(c.Resources, wanted); at >= 0 {
		return c.Resources[at], true
	}
	return Resource{}, false
}

// ForKind returns the main resource that holds a kind.
func (c *Discovery) ForKind(kind schema.GroupVersionKind) (Resource, bool) {
	return c.Find(func(r Resource) bool { return r.Subresource == "" && r.Kind == kind })
}

// HasGroup reports whether the cluster serves anything in an API group.
func (c *Discovery) HasGroup(group string) bool {
	_, ok := c.Find(func(r Resource) bool { return r.Group == group })
	return ok || slices.Contains(c.Unlisted, group)
}
