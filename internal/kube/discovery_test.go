package kube

import (
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

const widgets = `
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
  - {name: v1, served: false}
  - {name: v2, served: true, subresources: {status: {}, scale: {}}}`

func TestResourcesHaveTheirPathsAndKinds(t *testing.T) {
	var crd apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal([]byte(widgets), &crd); err != nil {
		t.Fatal(err)
	}
	builtIn := BuiltIn()
	discovery := builtIn.With([]apiextensionsv1.CustomResourceDefinition{crd})
	const inShop = "/apis/example.com/v2/namespaces/shop/widgets"
	for name, want := range map[string]string{
		"pods":              "Pod at /api/v1/namespaces/shop/pods",
		"pods/exec":         "Pod at /api/v1/namespaces/shop/pods",
		"nodes/status":      "Node at /api/v1/nodes",
		"bindings":          "Binding at /api/v1/namespaces/shop/bindings",
		"deployments":       "Deployment at /apis/apps/v1/namespaces/shop/deployments",
		"clusterroles":      "ClusterRole at /apis/rbac.authorization.k8s.io/v1/clusterroles",
		"widgets":           "Widget at " + inShop,
		"widgets/status":    "Widget at " + inShop,
		"widgets/scale":     "Scale at " + inShop,
		"configmaps/status": "",
		"scales":            "",
	} {
		got := ""
		if resource, found := discovery.Find(func(r Resource) bool { return r.Name() == name }); found {
			got = resource.Kind.Kind + " at " + resource.Path("shop")
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}

	if _, found := discovery.ForKind(
		schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"},
	); found {
		t.Error("a version that is not served is found")
	}
	if builtIn.HasGroup("example.com") || !discovery.HasGroup("example.com") ||
		!builtIn.HasGroup("authorization.k8s.io") {
		t.Error("the groups are wrong")
	}
}

func TestASubresourceMayHaveAKindOfAnotherGroup(t *testing.T) {
	entry := metav1.APIResource{Name: "deployments/scale", Group: "autoscaling", Version: "v1", Kind: "Scale"}
	scale := resourceOf(schema.GroupVersion{Group: "apps", Version: "v1"}, entry)
	if scale.Group != "apps" || scale.Subresource != "scale" || scale.Kind.String() != "autoscaling/v1, Kind=Scale" {
		t.Errorf("got %+v", scale)
	}
}
