// Package backend looks at the pods behind an installed webhook.
package backend

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/kube"
)

// Only the end of a log is read.
const (
	maxLogLines = 200
	maxLogBytes = 1 << 20
)

// Pods lists the pods that a Service selects.
func Pods(ctx context.Context, client *kube.Client, service *corev1.Service) ([]corev1.Pod, error) {
	if len(service.Spec.Selector) == 0 {
		return nil, nil
	}

	selected := metav1.ListOptions{LabelSelector: labels.Set(service.Spec.Selector).String()}
	pods, err := client.CoreV1().Pods(service.Namespace).List(ctx, selected)
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

// LastTrace finds the latest stack trace in the logs of a pod's containers and
// of their predecessors, no older than age unless that is 0. It also returns that log's end.
func LastTrace(
	ctx context.Context, client *kube.Client, pod *corev1.Pod, age time.Duration,
) (analyze.Trace, []string, bool) {
	for _, container := range pod.Spec.Containers {
		for _, previous := range []bool{false, true} {
			options := logOptions(container.Name, previous, age)
			log, err := client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
			if err != nil {
				continue
			}

			lines := strings.Split(strings.TrimSpace(string(log)), "\n")
			if trace, ok := analyze.ParseTrace(lines); ok {
				return trace, lines, true
			}
		}
	}
	return analyze.Trace{}, nil, false
}

func logOptions(container string, previous bool, age time.Duration) *corev1.PodLogOptions {
	options := &corev1.PodLogOptions{
		Container:  container,
		Previous:   previous,
		TailLines:  new(int64(maxLogLines)),
		LimitBytes: new(int64(maxLogBytes)),
	}
	if age != 0 {
		options.SinceSeconds = new(int64(age.Seconds()) + 1)
	}
	return options
}
