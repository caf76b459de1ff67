// Package workload finds the Deployment, StatefulSet or DaemonSet whose pods serve a webhook, in a
// cluster or in manifests, and reads what those pods refer to.
//
// A Finder returns the Workload. A Store reads its ConfigMaps and Secrets, and an Account gets tokens
// for its ServiceAccount. Package container turns all that into the settings of a local process.
package workload

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/whdev/whdev/internal/base/words"
)

// defaultContainer is the annotation by which kubectl chooses a pod's container.
const defaultContainer = "kubectl.kubernetes.io/default-container"

// Workload makes the pods of a webhook.
type Workload struct {
	Ref
	Template corev1.PodTemplateSpec
	// Installed says that it was read from the cluster, and not from the input.
	Installed bool
	// HasPods and HasReadyPods are never true of the input's.
	HasPods, HasReadyPods bool

	// Service and TargetPort are how the API server reaches its pods. They are empty if that is not known.
	Service    string
	TargetPort intstr.IntOrString
}

// object is what the three kinds have in common.
type object struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct{ Template corev1.PodTemplateSpec }
	Status            struct{ Replicas, ReadyReplicas, CurrentNumberScheduled, NumberReady int32 }
}

func (o object) installedAs(kind Kind) Workload {
	return Workload{
		Ref:          Ref{Kind: kind, Namespace: o.Namespace, Name: o.Name},
		Template:     o.Spec.Template,
		Installed:    true,
		HasPods:      o.Status.Replicas > 0 || o.Status.CurrentNumberScheduled > 0,
		HasReadyPods: o.Status.ReadyReplicas > 0 || o.Status.NumberReady > 0,
	}
}

// ServiceAccount is the name of the pods' own.
func (w Workload) ServiceAccount() string {
	pod := w.Template.Spec
	return cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount, "default")
}

// isSelectedBy reports whether a Service leads to the workload's pods.
func (w Workload) isSelectedBy(service *corev1.Service) bool {
	selector := labels.Set(service.Spec.Selector)
	hasLabels := len(selector) > 0 && selector.AsSelector().Matches(labels.Set(w.Template.Labels))
	return hasLabels && service.Namespace == w.Namespace
}

// behind is the workload as one port of a Service reaches it.
func (w Workload) behind(service *corev1.Service, number int32) Workload {
	w.Service = service.Name
	if port, found := ServicePort(service, intstr.FromInt32(number)); found {
		w.TargetPort = TargetPort(port)
	}
	return w
}

// ServicePort finds a TCP port of a Service by its number or its name.
func ServicePort(service *corev1.Service, wanted intstr.IntOrString) (corev1.ServicePort, bool) {
	for _, port := range service.Spec.Ports {
		isTCP := cmp.Or(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP
		isWanted := wanted == intstr.FromInt32(port.Port) || wanted == intstr.FromString(port.Name)
		if isTCP && isWanted {
			return port, true
		}
	}
	return corev1.ServicePort{}, false
}

// TargetPort applies the default.
func TargetPort(port corev1.ServicePort) intstr.IntOrString {
	return cmp.Or(port.TargetPort, intstr.FromInt32(port.Port))
}

// ContainerPort is the number that a targetPort has in a pod, or 0 if its name leads to none.
func ContainerPort(pod *corev1.PodSpec, target intstr.IntOrString) int32 {
	if target.Type == intstr.Int {
		return target.IntVal
	}
	for _, container := range slices.Concat(pod.Containers, pod.InitContainers) {
		for _, port := range container.Ports {
			if port.Name == target.StrVal {
				return port.ContainerPort
			}
		}
	}
	return 0
}

// Port is where the webhook listens in its pod, or 0 if that is not known.
func (w Workload) Port() int32 { return ContainerPort(&w.Template.Spec, w.TargetPort) }

// Container returns the one of that name. Without a name, it is the one that declares the
// webhook's port, or else the one that kubectl would choose.
func (w Workload) Container(name string) (corev1.Container, error) {
	all := w.Template.Spec.Containers
	if len(all) == 0 {
		return corev1.Container{}, fmt.Errorf("%s has no containers", w.Describe())
	}
	if name != "" {
		return w.containerNamed(name)
	}

	isWebhooks := func(port corev1.ContainerPort) bool { return port.ContainerPort == w.Port() }
	for _, container := range all {
		if slices.ContainsFunc(container.Ports, isWebhooks) {
			return container, nil
		}
	}
	if container, err := w.containerNamed(w.Template.Annotations[defaultContainer]); err == nil {
		return container, nil
	}
	return all[0], nil
}

func (w Workload) containerNamed(name string) (corev1.Container, error) {
	var known []string
	for _, container := range w.Template.Spec.Containers {
		if container.Name == name {
			return container, nil
		}
		known = append(known, container.Name)
	}
	return corev1.Container{}, fmt.Errorf("%s has no container %s; it has %s", w.Describe(), name, words.List(known))
}
