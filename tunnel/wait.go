package tunnel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// startTimeout leaves an autoscaler time to add a node.
const startTimeout = 3 * time.Minute

// WaitRunning returns once the relay's container runs. Whenever the pod is
// held up by something new, stuck is told what.
func (r *Relay) WaitRunning(ctx context.Context, stuck func(cause string)) error {
	deadline, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	pods := r.cluster.Client.CoreV1().Pods(r.Namespace)
	cause, tolerant := "", false
	for deadline.Err() == nil {
		changes, err := pods.Watch(deadline, metav1.ListOptions{FieldSelector: "metadata.name=" + r.Name, ResourceVersion: r.pod.ResourceVersion})
		if err != nil {
			return fmt.Errorf("watching the relay pod: %w", err)
		}
		for change := range changes.ResultChan() {
			pod, ok := change.Object.(*corev1.Pod)
			if !ok {
				break
			}
			r.pod = pod
			now, err := r.holdUp(change.Type == watch.Deleted)
			if err != nil || r.running() {
				changes.Stop()
				return err
			}
			// Tainted nodes are for when no other will do.
			if strings.Contains(now, "untolerated taint") && !tolerant {
				tolerant = true
				patch := `[{"op":"add","path":"/spec/tolerations/-","value":{"operator":"Exists","effect":"NoSchedule"}}]`
				if _, err := pods.Patch(deadline, r.Name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{}); err == nil {
					continue
				}
			}
			if now != "" && now != cause {
				cause = now
				stuck(cause)
			}
		}
		changes.Stop()
		time.Sleep(100 * time.Millisecond)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("the relay pod did not start within %s: %s", startTimeout, cmp.Or(cause, r.Waiting(ctx)))
}

// Waiting says what the cluster last reported about a pod that is not running.
func (r *Relay) Waiting(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	events, err := r.cluster.Client.CoreV1().Events(r.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=Pod,involvedObject.name=" + r.Name})
	if err != nil || len(events.Items) == 0 {
		return "no node has taken the pod; is a scheduler running? For an API server without nodes use --route direct"
	}
	return events.Items[len(events.Items)-1].Message
}

func (r *Relay) running() bool {
	return slices.ContainsFunc(r.pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.Name == containerName && s.State.Running != nil
	})
}

// holdUp returns what the pod waits for, or an error if waiting will not help.
func (r *Relay) holdUp(deleted bool) (string, error) {
	status := r.pod.Status
	if deleted || r.pod.DeletionTimestamp != nil {
		return "", errors.New("the relay pod was deleted while it started")
	}
	if status.Phase == corev1.PodFailed {
		return "", fmt.Errorf("the node refused the relay pod: %s %s", status.Reason, status.Message)
	}
	for _, condition := range status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "the relay pod cannot be scheduled: " + condition.Message, nil
		}
	}
	for _, container := range status.ContainerStatuses {
		if ended := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated); ended != nil {
			return "", fmt.Errorf("the relay's container exited with status %d: %s %s; check --relay-image and --relay-port", ended.ExitCode, ended.Reason, ended.Message)
		}
		waiting := container.State.Waiting
		switch {
		case waiting == nil || waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing":
		case strings.Contains(waiting.Reason, "Image"):
			return "", fmt.Errorf("the node cannot pull the image %s: %s; name a mirror with --relay-image, and its credentials with --relay-pull-secret",
				container.Image, waiting.Message)
		default:
			return waiting.Reason + ": " + waiting.Message, nil
		}
	}
	return "", nil
}
