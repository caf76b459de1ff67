package kube

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

const clusterScopedKinds = `Namespace Node PersistentVolume ComponentStatus ClusterRole ClusterRoleBinding
StorageClass VolumeAttachment CSIDriver CSINode VolumeAttributesClass PriorityClass RuntimeClass IngressClass
IPAddress ServiceCIDR CertificateSigningRequest ClusterTrustBundle FlowSchema PriorityLevelConfiguration
DeviceClass DeviceTaintRule ResourceSlice StorageVersion StorageVersionMigration
MutatingWebhookConfiguration ValidatingWebhookConfiguration
ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding MutatingAdmissionPolicy MutatingAdmissionPolicyBinding`

// BuiltIn is what Kubernetes itself serves, as far as that can be told without
// a cluster. It also has versions that a given cluster no longer serves.
func BuiltIn() *Discovery {
	builtIn := &Discovery{Unlisted: []string{
		"apiextensions.k8s.io", "apiregistration.k8s.io", "authentication.k8s.io", "authorization.k8s.io",
	}}
	clusterScoped := strings.Fields(clusterScopedKinds)
	for kind, goType := range scheme.Scheme.AllKnownTypes() {
		if !hasResource(kind, goType) {
			continue
		}
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		subresources := append(subresourcesOf(resource.Resource), "")
		if _, hasStatus := goType.FieldByName("Status"); hasStatus {
			subresources = append(subresources, "status")
		}
		for _, subresource := range subresources {
			builtIn.Resources = append(builtIn.Resources, Resource{
				GroupVersionResource: resource,
				Subresource:          subresource,
				Kind:                 kind,
				Namespaced:           !slices.Contains(clusterScoped, kind.Kind),
			})
		}
	}
	// The shortest version is the stable one, which hints should name.
	slices.SortFunc(builtIn.Resources, func(a, b Resource) int {
		return cmp.Or(
			cmp.Compare(len(a.Version), len(b.Version)),
			cmp.Compare(a.String()+a.Subresource, b.String()+b.Subresource),
		)
	})
	return builtIn
}

// hasResource tells the kinds that are served at a path of their own from lists, options and
// the bodies of subresources.
func hasResource(kind schema.GroupVersionKind, goType reflect.Type) bool {
	if _, isObject := goType.FieldByName("ObjectMeta"); !isObject {
		return false
	}
	hasList := scheme.Scheme.Recognizes(kind.GroupVersion().WithKind(kind.Kind + "List"))
	return hasList || kind.Kind == "Binding"
}

// subresourcesOf lists those of a built-in resource, apart from status.
func subresourcesOf(resource string) []string {
	switch resource {
	case "pods":
		return strings.Fields("attach binding ephemeralcontainers eviction exec log portforward proxy resize")
	case "services", "nodes":
		return []string{"proxy"}
	case "namespaces":
		return []string{"finalize"}
	case "serviceaccounts":
		return []string{"token"}
	case "certificatesigningrequests":
		return []string{"approval"}
	case "deployments", "replicasets", "statefulsets", "replicationcontrollers":
		return []string{"scale"}
	}
	return nil
}

// GoType is the struct of a built-in kind, or nil.
func GoType(kind schema.GroupVersionKind) reflect.Type { return scheme.Scheme.AllKnownTypes()[kind] }

// IsPosted reports whether a request to a subresource creates something, and does not update the object.
func IsPosted(subresource string) bool {
	return slices.Contains([]string{"eviction", "binding", "token"}, subresource)
}

// IsConnect reports whether a subresource is a stream, which admission sees as the operation CONNECT.
func IsConnect(subresource string) bool {
	return slices.Contains([]string{"exec", "attach", "portforward", "proxy"}, subresource)
}
