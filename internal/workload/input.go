package workload

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/webhook/manifests"
)

// Manifests reads workloads, and what they refer to, from an input.
type Manifests struct {
	*manifests.Input
	// Namespace is where its objects would go that name none.
	Namespace string
}

func (m Manifests) workloads() (all []Workload) {
	for _, kind := range kinds() {
		for _, found := range manifests.ObjectsOf[object](m.Input, string(kind)) {
			ref := Ref{Kind: kind, Namespace: cmp.Or(found.Namespace, m.Namespace), Name: found.Name}
			// A kustomize patch has the name too, and no whole template.
			isRepeat := slices.ContainsFunc(all, func(other Workload) bool { return other.Ref == ref })
			if len(found.Spec.Template.Spec.Containers) > 0 && !isRepeat {
				all = append(all, Workload{Ref: ref, Template: found.Spec.Template})
			}
		}
	}
	return all
}

// serving returns the workloads behind the backends.
func (m Manifests) serving(backends []Backend) (found []Workload) {
	workloads := m.workloads()
	services := manifests.ObjectsOf[corev1.Service](m.Input, "Service")
	for _, backend := range backends {
		for _, service := range services {
			service.Namespace = cmp.Or(service.Namespace, m.Namespace)
			if service.Name == backend.Service && service.Namespace == backend.Namespace {
				found = append(found, selectedBy(&service, backend.Port, workloads)...)
			}
		}
	}
	return Distinct(found)
}

// withNamespaceOf knows that if a webhook's Service has no namespace in the input, as in a chart,
// then it and the other such objects go to the namespace that the webhook names.
func (m Manifests) withNamespaceOf(backends []Backend) Manifests {
	for _, object := range m.Objects {
		isItsService := func(backend Backend) bool { return object.Kind == "Service" && object.Name == backend.Service }
		if at := slices.IndexFunc(backends, isItsService); at >= 0 && object.Namespace == "" {
			m.Namespace = backends[at].Namespace
		}
	}
	return m
}

// Distinct keeps the first of each workload.
func Distinct(workloads []Workload) (kept []Workload) {
	for _, w := range workloads {
		if !slices.ContainsFunc(kept, func(other Workload) bool { return other.Ref == w.Ref }) {
			kept = append(kept, w)
		}
	}
	return kept
}
