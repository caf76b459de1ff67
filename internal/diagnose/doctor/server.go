package doctor

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook/match"
	"github.com/whdev/whdev/internal/workload"
)

// Workload makes pods.
type Workload struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int32
		Template corev1.PodTemplateSpec
	}
}

func workloadOf(pod *corev1.Pod) Workload {
	workload := Workload{TypeMeta: metav1.TypeMeta{Kind: "Pod"}, ObjectMeta: pod.ObjectMeta}
	workload.Spec.Template = corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	return workload
}

// selectedBy returns the workloads whose pods the Service selects.
func selectedBy(service *corev1.Service, workloads []Workload) []Workload {
	if len(service.Spec.Selector) == 0 {
		return nil
	}
	selector := labels.Set(service.Spec.Selector).AsSelector()
	return keep(workloads, func(workload Workload) bool {
		inNamespace := sameNamespace(workload.Namespace, service.Namespace)
		return inNamespace && selector.Matches(labels.Set(workload.Spec.Template.Labels))
	})
}

// server is what stands behind one port of a Service, or behind a url. The zero server is unknown.
type server struct {
	service *corev1.Service
	port    corev1.ServicePort
	// workloads are the input's, or a cluster's pods.
	workloads []Workload
	// certificates are the chain that it serves, or will.
	certificates []*x509.Certificate
	observations []observation
}

// serverBehind notes in w what is wrong behind its Service, which may be nil.
// It calls examine once for each port, however many webhooks share that.
func (s *snapshot) serverBehind(w *examinedWebhook, service *corev1.Service, examine func(*server)) *server {
	if service == nil {
		return &server{}
	}
	port, ok := w.port(service)
	if !ok {
		return &server{}
	}

	key := fmt.Sprintf("%s/%s:%d", service.Namespace, service.Name, port.Port)
	behind := s.servers.get(key, func() *server {
		fresh := &server{service: service, port: port}
		examine(fresh)
		return fresh
	})
	w.observe(behind.observations...)
	return behind
}

func (s *server) note(f findings.Finding) {
	s.observations = append(s.observations, observation{Finding: f})
}

// looksWhole reports whether it has pods, and no error so far.
func (s *server) looksWhole() bool {
	isError := func(o observation) bool { return o.Severity == findings.Error }
	return len(s.workloads) > 0 && !slices.ContainsFunc(s.observations, isError)
}

func (s *server) name() string { return "the Service " + s.service.Name }

func (s *server) hasSelector() bool { return len(s.service.Spec.Selector) > 0 }

// targetPort is the container's port, or 0 if a name leads to none.
func (s *server) targetPort(pod *corev1.PodSpec) int32 {
	return workload.ContainerPort(pod, workload.TargetPort(s.port))
}

func declaredPorts(pod *corev1.PodSpec) (ports []corev1.ContainerPort) {
	for _, container := range slices.Concat(pod.Containers, pod.InitContainers) {
		ports = append(ports, container.Ports...)
	}
	return ports
}

func (s *server) unnamedPort() findings.Finding {
	return findings.New(findings.Error, findings.WrongPort,
		"%s has the targetPort %q, and no container has a port of that name", s.name(), s.port.TargetPort.StrVal).
		Try("name the container's port, or give targetPort as a number")
}

// checkNetworkPolicies notes policies that select the pods, if none of them opens a way to their port.
func (s *server) checkNetworkPolicies(policies []networkingv1.NetworkPolicy) {
	pod := &s.workloads[0].Spec.Template
	target := s.targetPort(&pod.Spec)
	admitsTarget := func(rule networkingv1.NetworkPolicyIngressRule) bool {
		opensTarget := func(port networkingv1.NetworkPolicyPort) bool { return opens(port, &pod.Spec, target) }
		return len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, opensTarget)
	}

	var blocking []string
	for _, policy := range policies {
		types := policy.Spec.PolicyTypes
		limitsIngress := len(types) == 0 || slices.Contains(types, networkingv1.PolicyTypeIngress)
		if !limitsIngress || !match.Selects(&policy.Spec.PodSelector, pod.Labels) {
			continue
		}
		if slices.ContainsFunc(policy.Spec.Ingress, admitsTarget) {
			return
		}
		blocking = append(blocking, policy.Name)
	}

	if len(blocking) > 0 {
		s.note(findings.New(findings.Warning, findings.UnreachableTimeout,
			"the NetworkPolicy %s selects the webhook's pods, and none admits port %d", words.List(blocking), target).
			Because("where policies are enforced, the API server's calls time out").
			Try("allow ingress to port %d, which is the targetPort and not the Service's", target))
	}
}

// opens reports whether a policy's port, which is a range of numbers or a name, includes target.
func opens(port networkingv1.NetworkPolicyPort, pod *corev1.PodSpec, target int32) bool {
	if port.Port == nil {
		return true
	}

	first := port.Port.IntVal
	last := *cmp.Or(port.EndPort, &first)
	if first <= target && target <= last {
		return true
	}
	return slices.ContainsFunc(declaredPorts(pod), func(declared corev1.ContainerPort) bool {
		return declared.Name != "" && declared.Name == port.Port.StrVal && declared.ContainerPort == target
	})
}
