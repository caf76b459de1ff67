package doctor

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/backend"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/webhook/match"
)

// server is what stands behind one port of a Service.
type server struct {
	service *corev1.Service
	port    corev1.ServicePort
	// workloads are the input's, or a cluster's pods.
	workloads []Workload
	// chain is the certificate that it serves, or will.
	chain []*x509.Certificate
	found []findings.Finding
}

func (s *server) add(f findings.Finding) { s.found = append(s.found, f) }

func (s *server) name() string { return "the Service " + s.service.Name }

// server examines a backend once, however many webhooks share it.
func (w *world) server(ctx context.Context, service *corev1.Service, port corev1.ServicePort) *server {
	once, _ := w.backends.LoadOrStore(fmt.Sprint(service.Namespace, "/", service.Name, ":", port.Port), sync.OnceValue(func() *server {
		s := &server{service: service, port: port}
		if w.client == nil {
			w.examineWorkloads(s)
		} else {
			w.examinePods(ctx, s)
		}
		if !findings.HasError(s.found) && len(s.workloads) > 0 {
			s.found = append(s.found, blockingPolicies(s, w.policies(ctx, service.Namespace))...)
		}
		return s
	}))
	return once.(func() *server)() //nolint:forcetypeassert // it was stored just above
}

// targetPort is the container's port, or 0 if a name leads to none.
func (s *server) targetPort(pod *corev1.PodSpec) int32 {
	target := s.port.TargetPort
	if target.Type == intstr.Int {
		return cmp.Or(target.IntVal, s.port.Port)
	}
	for _, port := range declaredPorts(pod) {
		if port.Name == target.StrVal {
			return port.ContainerPort
		}
	}
	return 0
}

func declaredPorts(pod *corev1.PodSpec) (ports []corev1.ContainerPort) {
	for _, container := range slices.Concat(pod.Containers, pod.InitContainers) {
		ports = append(ports, container.Ports...)
	}
	return ports
}

func (s *server) unnamedPort() findings.Finding {
	return findings.New(findings.Error, findings.WrongPort, "%s has the targetPort %q, and no container has a port of that name", s.name(), s.port.TargetPort.StrVal).
		Try("name the container's port, or give targetPort as a number")
}

func (w *world) examineWorkloads(s *server) {
	s.workloads = selected(s.service, w.workloads)
	serving := slices.DeleteFunc(slices.Clone(s.workloads), func(one Workload) bool { return s.targetPort(&one.Spec.Template.Spec) == 0 })
	hasEndpoints := slices.ContainsFunc(w.input.Objects, func(o manifests.Object) bool { return strings.HasPrefix(o.Kind, "Endpoint") })
	switch {
	case len(s.service.Spec.Selector) == 0 && !hasEndpoints:
		s.add(findings.New(findings.Error, findings.BackendNotReady, "%s has no selector, so it has no endpoints", s.name()).Try("select the webhook's pods"))
	case len(w.workloads) == 0 || len(s.service.Spec.Selector) == 0:
	case len(s.workloads) == 0:
		s.add(findings.New(findings.Error, findings.BackendNotReady, "%s selects %s, and no pod template in the input has those labels", s.name(), labels.Set(s.service.Spec.Selector)).
			Try("make the selector and the template's labels agree"))
	case len(serving) == 0:
		s.add(s.unnamedPort())
	case len(serving) > 1:
		var names []string
		for _, one := range serving {
			names = append(names, one.Name)
		}
		s.add(findings.New(findings.Warning, findings.ServiceSelectsWrongPods, "%s selects the pods of %s", s.name(), words.List(names)).
			Because("a share of the calls goes to each").Try("select on a label that only the webhook's pods have"))
	default:
		w.examineTemplate(s, serving[0])
	}
}

func (w *world) examineTemplate(s *server, workload Workload) {
	pod := &workload.Spec.Template.Spec
	target, declared := s.targetPort(pod), declaredPorts(pod)
	if len(declared) > 0 && !slices.ContainsFunc(declared, func(p corev1.ContainerPort) bool { return p.ContainerPort == target }) {
		s.add(findings.New(findings.Warning, findings.WrongPort, "%s sends calls to port %d, and %s declares %d", s.name(), target, workload.Name, declared[0].ContainerPort).
			Try("set targetPort to the port that the webhook listens on"))
	}
	if *cmp.Or(workload.Spec.Replicas, new(int32(1))) == 0 {
		s.add(findings.New(findings.Warning, findings.BackendNotReady, "%s has 0 replicas", workload.Name).Try("scale it up"))
	} else if !slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PreStop != nil }) {
		s.add(findings.New(findings.Advice, findings.ShutdownRace, "it has no preStop delay, so calls can fail during a rollout").
			Try("sleep a few seconds in preStop, and run two replicas").About(strings.ToLower(workload.Kind) + "/" + workload.Name))
	}
	s.chain = w.mountedCertificate(workload)
}

func (w *world) examinePods(ctx context.Context, s *server) {
	pods, err := backend.Pods(ctx, w.client, s.service)
	if err != nil {
		s.add(notChecked("the pods of "+s.name(), err))
		return
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded
	})
	var ready []corev1.Pod
	for _, pod := range pods {
		if s.workloads = append(s.workloads, workloadOf(&pod)); isReady(&pod) && s.targetPort(&pod.Spec) != 0 {
			ready = append(ready, pod)
		}
	}
	crash, crashed := w.lastCrash(ctx, pods, len(ready) == 0)
	switch {
	case len(s.service.Spec.Selector) == 0:
		w.examineEndpoints(ctx, s)
	case len(pods) == 0:
		s.workloads = w.absentWorkloads(ctx, s.service)
		s.add(findings.New(findings.Error, findings.BackendNotReady, "%s has no endpoints: no pod has the labels %s", s.name(), labels.Set(s.service.Spec.Selector)).
			Try("scale the webhook up or correct the selector; see %s", w.kubectl("-n", s.service.Namespace, "get", "events")))
	case crashed && len(ready) == 0:
		s.add(crash)
	case !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return s.targetPort(&pod.Spec) != 0 }):
		s.add(s.unnamedPort())
	case len(ready) == 0:
		s.add(findings.New(findings.Error, findings.BackendNotReady, "%s has no ready pod", s.name()).Because("%s: %s", pods[0].Name, waitingFor(&pods[0])).
			Try("%s", w.kubectl("-n", pods[0].Namespace, "describe", "pod", pods[0].Name)))
	default:
		if w.shakeHands(ctx, s, ready); crashed {
			s.add(crash)
		}
	}
}

// absentWorkloads are the Deployments that should have the Service's pods.
func (w *world) absentWorkloads(ctx context.Context, service *corev1.Service) (all []Workload) {
	deployments, err := w.client.AppsV1().Deployments(service.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	for _, deployment := range deployments.Items {
		one := Workload{ObjectMeta: deployment.ObjectMeta}
		one.Spec.Template = deployment.Spec.Template
		all = append(all, one)
	}
	return selected(service, all)
}

func (w *world) examineEndpoints(ctx context.Context, s *server) {
	all, err := w.client.DiscoveryV1().EndpointSlices(s.service.Namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + s.service.Name})
	if err != nil {
		s.add(notChecked("the endpoints of "+s.name(), err))
	} else if !slices.ContainsFunc(all.Items, func(slice discoveryv1.EndpointSlice) bool { return len(slice.Endpoints) > 0 }) {
		s.add(findings.New(findings.Error, findings.BackendNotReady, "%s has no selector and no endpoints", s.name()).Try("select the webhook's pods"))
	}
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

func waitingFor(pod *corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil {
			return strings.TrimSpace(waiting.Reason + " " + waiting.Message)
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Status == corev1.ConditionFalse && condition.Message != "" {
			return condition.Message
		}
	}
	return string(pod.Status.Phase)
}

// lastCrash describes a container that has crashed within a day.
func (w *world) lastCrash(ctx context.Context, pods []corev1.Pod, down bool) (findings.Finding, bool) {
	for _, pod := range pods {
		for _, status := range pod.Status.ContainerStatuses {
			ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
			if ended == nil || ended.ExitCode == 0 && !down || time.Since(ended.FinishedAt.Time) > 24*time.Hour {
				continue
			}
			f := findings.New(findings.Warning, findings.WebhookPodCrashing, "the pod %s has crashed (%s, exit status %d, %s)",
				pod.Name, ended.Reason, ended.ExitCode, words.Count(int(status.RestartCount), "restart")).
				Try("%s; to catch the call that does it, use whdev up --tap", w.kubectl("-n", pod.Namespace, "logs", pod.Name, "--previous"))
			if trace, _, ok := backend.LastTrace(ctx, w.client, &pod, 0); ok {
				f.Cause = trace.String()
			}
			if down {
				f.Severity = findings.Error
			}
			return f, true
		}
	}
	return findings.Finding{}, false
}

// blockingPolicies finds NetworkPolicies that select the pods and open no way to their port.
func blockingPolicies(s *server, policies []networkingv1.NetworkPolicy) []findings.Finding {
	pod := &s.workloads[0].Spec.Template
	target := s.targetPort(&pod.Spec)
	opens := func(port networkingv1.NetworkPolicyPort) bool {
		return port.Port == nil || port.Port.IntVal <= target && target <= *cmp.Or(port.EndPort, &port.Port.IntVal) ||
			slices.ContainsFunc(declaredPorts(&pod.Spec), func(p corev1.ContainerPort) bool {
				return p.Name != "" && p.Name == port.Port.StrVal && p.ContainerPort == target
			})
	}
	var names []string
	for _, policy := range policies {
		if !match.Selects(&policy.Spec.PodSelector, pod.Labels) || len(policy.Spec.PolicyTypes) > 0 && !slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			continue
		}
		if slices.ContainsFunc(policy.Spec.Ingress, func(rule networkingv1.NetworkPolicyIngressRule) bool {
			return len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, opens)
		}) {
			return nil
		}
		names = append(names, policy.Name)
	}
	if len(names) == 0 {
		return nil
	}
	return []findings.Finding{findings.New(findings.Warning, findings.UnreachableTimeout, "the NetworkPolicy %s selects the webhook's pods, and none admits port %d", words.List(names), target).
		Because("where policies are enforced, the API server's calls time out").Try("allow ingress to port %d, which is the targetPort and not the Service's", target)}
}
