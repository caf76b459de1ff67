package doctor

import (
	"crypto/x509"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/cert"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// examineServer checks the input's workloads and NetworkPolicies behind a Service.
func (m *manifestSnapshot) examineServer(s *server) {
	m.examineWorkloads(s)
	if s.looksWhole() {
		policies := manifests.ObjectsOf[networkingv1.NetworkPolicy](m.input, "NetworkPolicy")
		s.checkNetworkPolicies(keep(policies, func(policy networkingv1.NetworkPolicy) bool {
			return sameNamespace(policy.Namespace, s.service.Namespace)
		}))
	}
}

func (m *manifestSnapshot) examineWorkloads(s *server) {
	if !s.hasSelector() {
		isEndpoints := func(object manifests.Object) bool { return strings.HasPrefix(object.Kind, "Endpoint") }
		if !slices.ContainsFunc(m.input.Objects, isEndpoints) {
			s.note(findings.New(findings.Error, findings.BackendNotReady,
				"%s has no selector, so it has no endpoints", s.name()).
				Try("select the webhook's pods"))
		}
		return
	}
	if len(m.workloads) == 0 {
		return // they are installed apart
	}

	s.workloads = selectedBy(s.service, m.workloads)
	serving := keep(s.workloads, func(workload Workload) bool {
		return s.targetPort(&workload.Spec.Template.Spec) != 0
	})
	switch {
	case len(s.workloads) == 0:
		s.note(findings.New(findings.Error, findings.BackendNotReady,
			"%s selects %s, and no pod template in the input has those labels",
			s.name(), labels.Set(s.service.Spec.Selector)).
			Try("make the selector and the template's labels agree"))
	case len(serving) == 0:
		s.note(s.unnamedPort())
	case len(serving) > 1:
		var names []string
		for _, workload := range serving {
			names = append(names, workload.Name)
		}
		s.note(findings.New(findings.Warning, findings.ServiceSelectsWrongPods,
			"%s selects the pods of %s", s.name(), words.List(names)).
			Because("a share of the calls goes to each").
			Try("select on a label that only the webhook's pods have"))
	default:
		s.checkTemplate(serving[0])
		s.certificates = m.mountedCertificates(serving[0])
	}
}

func (s *server) checkTemplate(workload Workload) {
	pod := &workload.Spec.Template.Spec
	target := s.targetPort(pod)
	declared := declaredPorts(pod)
	isTarget := func(port corev1.ContainerPort) bool { return port.ContainerPort == target }
	if len(declared) > 0 && !slices.ContainsFunc(declared, isTarget) {
		s.note(findings.New(findings.Warning, findings.WrongPort,
			"%s sends calls to port %d, and %s declares %d",
			s.name(), target, workload.Name, declared[0].ContainerPort).
			Try("set targetPort to the port that the webhook listens on"))
	}

	hasPreStop := func(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PreStop != nil }
	switch {
	case workload.Spec.Replicas != nil && *workload.Spec.Replicas == 0:
		s.note(findings.New(findings.Warning, findings.BackendNotReady, "%s has 0 replicas", workload.Name).
			Try("scale it up"))
	case !slices.ContainsFunc(pod.Containers, hasPreStop):
		s.note(findings.New(findings.Advice, findings.ShutdownRace,
			"it has no preStop delay, so calls can fail during a rollout").
			Try("sleep a few seconds in preStop, and run two replicas").
			About(strings.ToLower(workload.Kind) + "/" + workload.Name))
	}
}

// mountedCertificates are those in a Secret of the input that the workload mounts.
func (m *manifestSnapshot) mountedCertificates(workload Workload) []*x509.Certificate {
	for _, secret := range manifests.ObjectsOf[corev1.Secret](m.input, "Secret") {
		mountsIt := func(v corev1.Volume) bool { return v.Secret != nil && v.Secret.SecretName == secret.Name }
		if !slices.ContainsFunc(workload.Spec.Template.Spec.Volumes, mountsIt) {
			continue
		}

		pem := append(secret.Data[corev1.TLSCertKey], secret.StringData[corev1.TLSCertKey]...)
		if chain, err := cert.ParseCertsPEM(pem); err == nil {
			return chain
		}
	}
	return nil
}
