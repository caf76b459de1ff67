package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/backend"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/workload"
)

// recentCrash is how long a crash is worth reporting.
const recentCrash = 24 * time.Hour

// examineServer checks the pods and NetworkPolicies behind a Service.
func (c *clusterSnapshot) examineServer(ctx context.Context, s *server) {
	if !s.hasSelector() {
		c.examineEndpoints(ctx, s)
		return
	}

	c.examinePods(ctx, s)
	if !s.looksWhole() {
		return
	}
	policies, err := c.client.NetworkingV1().NetworkPolicies(s.service.Namespace).List(ctx, metav1.ListOptions{})
	if err == nil { // otherwise the dry run tells whether calls get through
		s.checkNetworkPolicies(policies.Items)
	}
}

func (c *clusterSnapshot) examineEndpoints(ctx context.Context, s *server) {
	ofService := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + s.service.Name}
	list, err := c.client.DiscoveryV1().EndpointSlices(s.service.Namespace).List(ctx, ofService)
	if err != nil {
		s.note(notChecked("the endpoints of "+s.name(), err))
		return
	}

	hasEndpoints := func(slice discoveryv1.EndpointSlice) bool { return len(slice.Endpoints) > 0 }
	if !slices.ContainsFunc(list.Items, hasEndpoints) {
		s.note(findings.New(findings.Error, findings.BackendNotReady, "%s has no selector and no endpoints", s.name()).
			Try("select the webhook's pods"))
	}
}

func (c *clusterSnapshot) examinePods(ctx context.Context, s *server) {
	pods, err := backend.Pods(ctx, c.client, s.service)
	if err != nil {
		s.note(notChecked("the pods of "+s.name(), err))
		return
	}
	pods = keep(pods, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodSucceeded
	})
	if len(pods) == 0 {
		s.workloads = c.deploymentsOf(ctx, s.service)
		s.note(findings.New(findings.Error, findings.BackendNotReady,
			"%s has no endpoints: no pod has the labels %s", s.name(), labels.Set(s.service.Spec.Selector)).
			Try("scale the webhook up or correct the selector; see %s",
				c.kubectl("-n", s.service.Namespace, "get", "events")))
		return
	}

	for _, pod := range pods {
		s.workloads = append(s.workloads, workloadOf(&pod))
	}
	withPort := keep(pods, func(pod corev1.Pod) bool { return s.targetPort(&pod.Spec) != 0 })
	ready := keep(withPort, workload.IsReady)
	crash, crashed := c.lastCrash(ctx, pods, len(ready) == 0)

	switch {
	case len(ready) > 0:
		c.shakeHands(ctx, s, ready)
		if crashed {
			s.note(crash)
		}
	case crashed:
		s.note(crash)
	case len(withPort) == 0:
		s.note(s.unnamedPort())
	default:
		pod := &pods[0]
		s.note(findings.New(findings.Error, findings.BackendNotReady, "%s has no ready pod", s.name()).
			Because("%s: %s", pod.Name, waitingFor(pod)).
			Try("%s", c.kubectl("-n", pod.Namespace, "describe", "pod", pod.Name)))
	}
}

// deploymentsOf returns the Deployments that should have the Service's pods.
func (c *clusterSnapshot) deploymentsOf(ctx context.Context, service *corev1.Service) []Workload {
	deployments, err := c.client.AppsV1().Deployments(service.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}

	var all []Workload
	for _, deployment := range deployments.Items {
		workload := Workload{ObjectMeta: deployment.ObjectMeta}
		workload.Spec.Template = deployment.Spec.Template
		all = append(all, workload)
	}
	return selectedBy(service, all)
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

// lastCrash describes a container that has lately crashed. Down says that no pod is ready.
func (c *clusterSnapshot) lastCrash(ctx context.Context, pods []corev1.Pod, down bool) (findings.Finding, bool) {
	for _, pod := range pods {
		ended, restarts := recentEnd(&pod, down)
		if ended == nil {
			continue
		}

		logs := c.kubectl("-n", pod.Namespace, "logs", pod.Name, "--previous")
		f := findings.New(findings.Warning, findings.WebhookPodCrashing,
			"the pod %s has crashed (%s, exit status %d, %s)",
			pod.Name, ended.Reason, ended.ExitCode, words.Count(restarts, "restart")).
			Try("%s; to catch the call that does it, use whdev up --tap", logs)
		if trace, _, ok := backend.LastTrace(ctx, c.client, &pod, 0); ok {
			f.Cause = trace.String()
		}
		if down {
			f.Severity = findings.Error
		}
		return f, true
	}
	return findings.Finding{}, false
}

// recentEnd returns how one of the pod's containers has lately ended, or nil. Status 0 counts only with evenClean.
func recentEnd(pod *corev1.Pod, evenClean bool) (_ *corev1.ContainerStateTerminated, restarts int) {
	for _, status := range pod.Status.ContainerStatuses {
		ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		if ended == nil || time.Since(ended.FinishedAt.Time) > recentCrash {
			continue
		}
		if ended.ExitCode != 0 || evenClean {
			return ended, int(status.RestartCount)
		}
	}
	return nil, 0
}
