package followup

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/proxy"
)

// podPolicies finds a patch that makes a pod break its namespace's rules.
func (c *Checker) podPolicies(ctx context.Context, _ *proxy.Exchange, report analyze.Report) *records.Update {
	var pod patchedPod
	if json.Unmarshal(report.Review.Object, &pod.before) != nil || json.Unmarshal(report.Patched, &pod.after) != nil {
		return nil
	}
	if bytes.Equal(jsondoc.Encode(pod.before.Spec), jsondoc.Encode(pod.after.Spec)) {
		return nil
	}

	client := c.cluster()
	name := report.Review.Namespace
	var all []findings.Finding
	if namespace, err := client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); err == nil {
		all = pod.securityFindings(namespace)
	}
	all = append(all, pod.quotaFindings(bindingQuotas(ctx, client, name))...)
	return updateWith(all...)
}

// patchedPod is a pod on either side of a patch. What was wrong with it before is not the patch's fault.
type patchedPod struct{ before, after corev1.Pod }

func (p *patchedPod) securityFindings(namespace *corev1.Namespace) []findings.Finding {
	privileged := api.LevelVersion{Level: api.LevelPrivileged, Version: api.LatestVersion()}
	defaults := api.Policy{Enforce: privileged, Audit: privileged, Warn: privileged}
	levels, _ := api.PolicyToEvaluate(namespace.Labels, defaults) // a bad label counts as restricted
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		return nil
	}

	judge := func(pod *corev1.Pod) policy.AggregateCheckResult {
		return policy.AggregateCheckResults(evaluator.EvaluatePod(levels.Enforce, &pod.ObjectMeta, &pod.Spec))
	}
	result := judge(&p.after)
	if result.Allowed || !judge(&p.before).Allowed {
		return nil
	}
	f := findings.New(findings.Error, findings.InjectedViolatesPolicy,
		"the patch makes the pod break Pod Security %q in namespace %s", levels.Enforce.Level, namespace.Name).
		Because("%s", result.ForbiddenDetail()).
		Try("give what you inject a securityContext that meets the level")
	return []findings.Finding{f}
}

// bindingQuotas returns a namespace's quotas, unless a LimitRange may fill in what a container lacks.
func bindingQuotas(ctx context.Context, client *kube.Client, namespace string) []corev1.ResourceQuota {
	quotas, err := client.CoreV1().ResourceQuotas(namespace).List(ctx, metav1.ListOptions{})
	if err != nil || len(quotas.Items) == 0 {
		return nil
	}
	ranges, err := client.CoreV1().LimitRanges(namespace).List(ctx, metav1.ListOptions{})
	if err != nil || len(ranges.Items) > 0 {
		return nil
	}
	return quotas.Items
}

func (p *patchedPod) quotaFindings(quotas []corev1.ResourceQuota) []findings.Finding {
	mustBeStated := []corev1.ResourceName{
		"cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory",
	}
	for _, quota := range quotas {
		if len(quota.Spec.Scopes) > 0 || quota.Spec.ScopeSelector != nil {
			continue // it may not apply to this pod
		}
		for _, counted := range mustBeStated {
			_, limited := quota.Spec.Hard[counted]
			container := containerWithout(&p.after, counted)
			if limited && container != "" && containerWithout(&p.before, counted) == "" {
				f := findings.New(findings.Error, findings.InjectedViolatesPolicy,
					"the injected container %s has no %s, which the quota %s demands", container, counted, quota.Name).
					Try("give what you inject requests and limits")
				return []findings.Finding{f}
			}
		}
	}
	return nil
}

// containerWithout names a container that does not state what a quota counts. A limit also stands for a request.
func containerWithout(pod *corev1.Pod, counted corev1.ResourceName) string {
	name, needsLimit := strings.CutPrefix(string(counted), "limits.")
	resource := corev1.ResourceName(strings.TrimPrefix(name, "requests."))
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		_, hasLimit := container.Resources.Limits[resource]
		_, hasRequest := container.Resources.Requests[resource]
		requestSuffices := hasRequest && !needsLimit
		if !hasLimit && !requestSuffices {
			return container.Name
		}
	}
	return ""
}
