package followup

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/backend"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/proxy"
)

// podPolicies finds a patch that makes a pod break its namespace's rules.
func (c *Checker) podPolicies(ctx context.Context, _ *proxy.Exchange, report analyze.Report) *records.Update {
	var before, after corev1.Pod
	if json.Unmarshal(report.Review.Object, &before) != nil || json.Unmarshal(report.Patched, &after) != nil || jsonEqual(before.Spec, after.Spec) {
		return nil
	}
	client, namespace := c.cluster(), report.Review.Namespace
	return found(slices.Concat(podSecurity(ctx, client, namespace, &before, &after), quota(ctx, client, namespace, &before, &after))...)
}

func jsonEqual(a, b corev1.PodSpec) bool {
	x, errA := json.Marshal(a)
	y, errB := json.Marshal(b)
	return errA == nil && errB == nil && bytes.Equal(x, y)
}

func podSecurity(ctx context.Context, client *kube.Client, name string, before, after *corev1.Pod) []findings.Finding {
	namespace, err := client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	open := api.LevelVersion{Level: api.LevelPrivileged, Version: api.LatestVersion()}
	levels, _ := api.PolicyToEvaluate(namespace.Labels, api.Policy{Enforce: open, Audit: open, Warn: open}) // a bad label counts as restricted
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		return nil
	}
	judge := func(pod *corev1.Pod) policy.AggregateCheckResult {
		return policy.AggregateCheckResults(evaluator.EvaluatePod(levels.Enforce, &pod.ObjectMeta, &pod.Spec))
	}
	if result := judge(after); !result.Allowed && judge(before).Allowed {
		return []findings.Finding{findings.New(findings.Error, findings.InjectedViolatesPolicy, "the patch makes the pod break Pod Security %q in namespace %s", levels.Enforce.Level, name).
			Because("%s", result.ForbiddenDetail()).Try("give what you inject a securityContext that meets the level")}
	}
	return nil
}

func quota(ctx context.Context, client *kube.Client, namespace string, before, after *corev1.Pod) []findings.Finding {
	quotas, err := client.CoreV1().ResourceQuotas(namespace).List(ctx, metav1.ListOptions{})
	if err != nil || len(quotas.Items) == 0 {
		return nil
	}
	// A LimitRange fills in what an injected container lacks.
	if ranges, err := client.CoreV1().LimitRanges(namespace).List(ctx, metav1.ListOptions{}); err != nil || len(ranges.Items) > 0 {
		return nil
	}
	for _, quota := range quotas.Items {
		for _, needed := range []corev1.ResourceName{"cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"} {
			_, limited := quota.Spec.Hard[needed]
			if name := lacking(after, needed); limited && len(quota.Spec.Scopes) == 0 && quota.Spec.ScopeSelector == nil && name != "" && lacking(before, needed) == "" {
				return []findings.Finding{findings.New(findings.Error, findings.InjectedViolatesPolicy, "the injected container %s has no %s, which the quota %s demands", name, needed, quota.Name).
					Try("give what you inject requests and limits")}
			}
		}
	}
	return nil
}

// lacking names a container that does not state what a quota counts.
func lacking(pod *corev1.Pod, counted corev1.ResourceName) string {
	name := counted[strings.LastIndex(string(counted), ".")+1:]
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		_, hasLimit := container.Resources.Limits[name]
		_, hasRequest := container.Resources.Requests[name]
		if !hasLimit && (!hasRequest || strings.HasPrefix(string(counted), "limits.")) {
			return container.Name
		}
	}
	return ""
}

// podLog looks for the trace of a tapped call in the log of the pods that serve it.
func (c *Checker) podLog(ctx context.Context, ex *proxy.Exchange, _ analyze.Report) *records.Update {
	client := c.cluster()
	installed, _ := inventory.Configurations(ctx, client) // the call's own finding stands without the log
	var pods []corev1.Pod
	for _, configuration := range installed {
		for _, webhook := range configuration.Webhooks {
			if service := webhook.ClientConfig.Service; configuration.Name == ex.Hook.Configuration && webhook.Name == ex.Hook.Name && service != nil {
				if found, err := client.CoreV1().Services(service.Namespace).Get(ctx, service.Name, metav1.GetOptions{}); err == nil {
					pods, _ = backend.Pods(ctx, client, found) // as above
				}
			}
		}
	}
	// A log takes a moment to be written, and a crashed container to be replaced.
	for _, pause := range []time.Duration{300 * time.Millisecond, 2 * time.Second} {
		time.Sleep(pause)
		for _, pod := range pods[:min(len(pods), 5)] {
			if trace, lines, ok := backend.LastTrace(ctx, client, &pod, time.Since(ex.Start)+2*time.Second); ok {
				f := findings.New(findings.Error, findings.HandlerPanic, "the installed webhook failed in pod %s/%s: %s", pod.Namespace, pod.Name, trace).
					Try("run the call against local code with whdev replay %d", ex.ID)
				return &records.Update{Findings: []findings.Finding{f}, Output: lines}
			}
		}
	}
	return nil
}
