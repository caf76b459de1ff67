package kube

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	// IsStored says that a cluster keeps such objects, which can be written and listed. A review or a metric is none.
	IsStored bool
}

// IsNamespace reports whether the resource is that of the namespaces, or a subresource of it.
func (r Resource) IsNamespace() bool { return r.Group == "" && r.Resource == "namespaces" }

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
	failed, isPartial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !isPartial {
		return nil, fmt.Errorf("listing the cluster's resources: %w", err)
	}

	served := &Discovery{}
	for version := range failed {
		served.Unlisted = append(served.Unlisted, version.Group)
	}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, fmt.Errorf("listing the cluster's resources: %w", err)
		}
		for _, entry := range list.APIResources {
			served.Resources = append(served.Resources, resourceOf(version, entry))
		}
	}
	return served, nil
}

func resourceOf(version schema.GroupVersion, entry metav1.APIResource) Resource {
	name, subresource, _ := strings.Cut(entry.Name, "/")
	kind := version.WithKind(entry.Kind)
	if entry.Version != "" { // a subresource whose body is of another group, such as scale
		kind = schema.GroupVersionKind{Group: entry.Group, Version: entry.Version, Kind: entry.Kind}
	}
	isWritable := slices.Contains(entry.Verbs, "create") || slices.Contains(entry.Verbs, "update")
	return Resource{
		GroupVersionResource: version.WithResource(name),
		Subresource:          subresource,
		Kind:                 kind,
		Namespaced:           entry.Namespaced,
		IsStored:             isWritable && slices.Contains(entry.Verbs, "list"),
	}
}

// With returns what the cluster would serve with the CRDs installed.
func (d *Discovery) With(crds []apiextensionsv1.CustomResourceDefinition) *Discovery {
	with := &Discovery{Resources: slices.Clone(d.Resources), Unlisted: d.Unlisted}
	for _, crd := range crds {
		for _, version := range crd.Spec.Versions {
			if version.Served {
				with.Resources = append(with.Resources, customResources(crd.Spec, version)...)
			}
		}
	}
	return with
}

// customResources are the resource and the subresources of one version of a CRD.
func customResources(
	spec apiextensionsv1.CustomResourceDefinitionSpec,
	version apiextensionsv1.CustomResourceDefinitionVersion,
) []Resource {
	groupVersion := schema.GroupVersion{Group: spec.Group, Version: version.Name}
	main := Resource{
		GroupVersionResource: groupVersion.WithResource(spec.Names.Plural),
		Kind:                 groupVersion.WithKind(spec.Names.Kind),
		Namespaced:           spec.Scope == apiextensionsv1.NamespaceScoped,
	}
	resources := []Resource{main}
	if version.Subresources == nil {
		return resources
	}
	if version.Subresources.Status != nil {
		status := main
		status.Subresource = "status"
		resources = append(resources, status)
	}
	if version.Subresources.Scale != nil {
		scale := main
		scale.Subresource = "scale"
		scale.Kind = schema.GroupVersionKind{Group: "autoscaling", Version: "v1", Kind: "Scale"}
		resources = append(resources, scale)
	}
	return resources
}

// Find returns the first resource that is as wanted.
func (d *Discovery) Find(wanted func(Resource) bool) (Resource, bool) {
	if at := slices.IndexFunc(d.Resources, wanted); at >= 0 {
		return d.Resources[at], true
	}
	return Resource{}, false
}

// ForKind returns the main resource that holds a kind.
func (d *Discovery) ForKind(kind schema.GroupVersionKind) (Resource, bool) {
	return d.Find(func(r Resource) bool { return r.Subresource == "" && r.Kind == kind })
}

// HasGroup reports whether the cluster serves anything in an API group.
func (d *Discovery) HasGroup(group string) bool {
	_, ok := d.Find(func(r Resource) bool { return r.Group == group })
	return ok || slices.Contains(d.Unlisted, group)
}
