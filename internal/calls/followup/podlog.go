package followup

import (
	"context"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/backend"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/proxy"
)

const (
	maxPodLogs = 5
	// A log takes a moment to be written, and a crashed container longer to be replaced.
	logDelay     = 300 * time.Millisecond
	restartDelay = 2 * time.Second
)

// podLog looks for the trace of a tapped call in the log of the pods that serve it.
func (c *Checker) podLog(ctx context.Context, ex *proxy.Exchange, _ analyze.Report) *records.Update {
	client := c.cluster()
	pods := podsOf(ctx, client, ex.Hook)
	for _, delay := range []time.Duration{logDelay, restartDelay} {
		if timeouts.Sleep(ctx, delay) != nil {
			return nil
		}
		for _, pod := range pods[:min(len(pods), maxPodLogs)] {
			if trace, lines, ok := backend.LastTrace(ctx, client, &pod, time.Since(ex.Start)+timestampSlack); ok {
				f := findings.New(findings.Error, findings.HandlerPanic,
					"the installed webhook failed in pod %s/%s: %s", pod.Namespace, pod.Name, trace).
					Try("run the call against local code with whdev replay %d", ex.ID)
				return &records.Update{Findings: []findings.Finding{f}, Output: lines}
			}
		}
	}
	return nil
}

// podsOf returns none where it cannot tell: the call's own finding stands without the log.
func podsOf(ctx context.Context, client *kube.Client, hook proxy.Hook) (pods []corev1.Pod) {
	for _, ref := range servicesOf(ctx, client, hook) {
		if service, err := client.CoreV1().Services(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{}); err == nil {
			pods, _ = backend.Pods(ctx, client, service)
		}
	}
	return pods
}

// servicesOf may find two, since a mutating and a validating configuration can share their names.
func servicesOf(ctx context.Context, client *kube.Client, hook proxy.Hook) (refs []*admissionv1.ServiceReference) {
	installed, _ := inventory.Configurations(ctx, client)
	for _, configuration := range installed {
		for _, w := range configuration.Webhooks {
			if configuration.Name == hook.Configuration && w.Name == hook.Name && w.ClientConfig.Service != nil {
				refs = append(refs, w.ClientConfig.Service)
			}
		}
	}
	return refs
}
