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

const clusterScopedKinds = `Namespace Node PersistentVolume ComponentStatus ClusterRole ClusterRoleBinding StorageClass VolumeAttachment CSIDriver CSINode
VolumeAttributesClass PriorityClass RuntimeClass IngressClass IPAddress ServiceCIDR CertificateSigningRequest ClusterTrustBundle FlowSchema
PriorityLevelConfiguration DeviceClass DeviceTaintRule ResourceSlice StorageVersion StorageVersionMigration MutatingWebhookConfiguration ValidatingWebhookConfiguration
ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding MutatingAdmissionPolicy MutatingAdmissionPolicyBinding`

// BuiltIn is what Kubernetes itself serves, as far as that can be told without
// a cluster. It also has versions that a given cluster no longer serves.
func BuiltIn() *Discovery {
	subresources := map[string]string{
		"pods":     "attach binding ephemeralcontainers eviction exec log portforward proxy resize",
		"services": "proxy", "nodes": "proxy", "namespaces": "finalize", "serviceaccounts": "token", "certificatesigningrequests": "approval",
		"deployments": "scale", "replicasets": "scale", "statefulsets": "scale", "replicationcontrollers": "scale",
	}
	served := &Discovery{Unlisted: []string{"apiextensions.k8s.io", "apiregistration.k8s.io", "authentication.k8s.io", "authorization.k8s.io"}}
	for kind, goType := range scheme.Scheme.AllKnownTypes() {
		if _, isObject := goType.FieldByName("ObjectMeta"); !isObject || kind.Kind != "Binding" && !scheme.Scheme.Recognizes(kind.GroupVersion().WithKind(kind.Kind+"List")) {
			continue
		}
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		names := append(strings.Fields(subresources[resource.Resource]), "")
		if _, ok := goType.FieldByName("Status"); ok {
			names = append(names, "status")
		}
		for _, name := range names {
			served.Resources = append(served.Resources, Resource{resource, name, kind, !slices.Contains(strings.Fields(clusterScopedKinds), kind.Kind)})
		}
	}
	// The shortest version is the stable one, which hints should name.
	slices.SortFunc(served.Resources, func(a, b Resource) int {
		return cmp.Or(cmp.Compare(len(a.Version), len(b.Version)), cmp.Compare(a.String()+a.Subresource, b.String()+b.Subresource))
	})
	return served
}

// GoType is the struct of a built-in kind, or nil.
func GoType(kind schema.GroupVersionKind) reflect.Type { return scheme.Scheme.AllKnownTypes()[kind] }

// IsConnect reports whether a subresource is a stream, which admission sees as the operation CONNECT.
func IsConnect(subresource string) bool {
	return slices.Contains([]string{"exec", "attach", "portforward", "proxy"}, subresource)
}
