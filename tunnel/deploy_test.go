package tunnel

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestDeployAdaptsThePodAndKeepsTheTokenAtHome(t *testing.T) {
	for name, test := range map[string]struct {
		options   PodOptions
		openShift bool
		// want has parts of each created object, by its resource.
		want, unwanted map[string]string
	}{
		"by default": {want: map[string]string{
			"pods":                `"runAsUser":65534`,
			"services":            `"targetPort":10250`,
			"namespaces":          `enforce":"restricted"`,
			"serviceaccounts":     `"namespace":"run"`,
			"clusterrolebindings": `"kind":"ServiceAccount","name":"run"`,
		}},
		"on the node's network": {
			options: PodOptions{HostNetwork: true},
			want: map[string]string{
				"pods": `"hostNetwork":true`, "services": `"targetPort":10270`, "namespaces": `enforce":"privileged"`,
			},
		},
		"prebuilt, in a shared namespace": {
			options:  PodOptions{Prebuilt: true, Image: "mine", SharedNamespace: "tools"},
			want:     map[string]string{"pods": `"image":"mine","command":["/whdev-relay"]`},
			unwanted: map[string]string{"namespaces": "{"},
		},
		"on OpenShift": {openShift: true, unwanted: map[string]string{"pods": "runAsUser"}},
	} {
		cluster := newFakeCluster(t, nil)
		r := NewRelay(cluster.relay(nil).cluster, test.options, "run")
		owner := Owner{Generation: "abc", Meta: metav1.ObjectMeta{Name: "run", Labels: map[string]string{"a": "b"}}}
		if err := r.Deploy(t.Context(), owner, test.openShift); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for resource, part := range test.want {
			if got := string(cluster.created[resource]); !strings.Contains(got, part) {
				t.Errorf("%s: no %s in %s", name, part, got)
			}
		}
		for resource, part := range test.unwanted {
			if got := string(cluster.created[resource]); strings.Contains(got, part) {
				t.Errorf("%s: %s in %s", name, part, got)
			}
		}
		args := r.pod.Spec.Containers[0].Args
		if !slices.Contains(args, "abc") || slices.Contains(args, fmt.Sprintf("%x", r.token)) {
			t.Errorf("%s: the arguments are %q", name, args)
		}
	}
}
