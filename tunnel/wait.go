package tunnel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

const (
	// startTimeout leaves an autoscaler time to add a node.
	startTimeout = 3 * time.Minute
	// rewatchEvery is the pause after a 410. A pod that has long been unchanged has a resourceVersion
	// that is itself too old, and is then read this often until it changes.
	rewatchEvery = 500 * time.Millisecond
	eventsLimit  = 5 * time.Second
)

var errDeleted = errors.New("the relay pod was deleted while it started")

// WaitRunning returns once the relay's container runs. Whenever the pod is
// held up by something new, stuck is told what.
//
// It gets and watches the one pod. An informer would also need the permission to list.
func (r *Relay) WaitRunning(ctx context.Context, stuck func(cause string)) error {
	limited, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	began := time.Now()
	start := &podStart{relay: r, stuck: stuck}

	err := wait.PollUntilContextCancel(limited, rewatchEvery, true, start.follow)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case limited.Err() != nil:
		err = fmt.Errorf("the relay pod did not start within %s: %s", startTimeout, cmp.Or(start.cause, r.Waiting(ctx)))
	}
	r.log.Info("relay: waiting for the pod to run", zap.Duration("took", time.Since(began)), zap.Error(err))
	return err
}

// podStart is what is known of a pod that does not run yet.
type podStart struct {
	relay *Relay
	stuck func(cause string)
	// cause is the last one that stuck was told.
	cause           string
	triedToleration bool
}

// follow watches until the pod runs or fails. If the API server no longer has the changes since
// the pod was last seen, which it says with a 410, it reads the pod afresh for the next watch.
func (s *podStart) follow(ctx context.Context) (running bool, err error) {
	err = s.watch(ctx)
	if !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
		return err == nil, err
	}

	r := s.relay
	pod, err := r.cluster.Client.CoreV1().Pods(r.Namespace).Get(ctx, r.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, errDeleted
	}
	if err != nil {
		return false, fmt.Errorf("reading the relay pod: %w", err)
	}
	return s.judge(ctx, pod)
}

// watch returns nil once the pod runs. It resumes a watch that the API server closes.
func (s *podStart) watch(parent context.Context) error {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	r := s.relay
	open := func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		options.FieldSelector = "metadata.name=" + r.Name
		changes, err := r.cluster.Client.CoreV1().Pods(r.Namespace).Watch(ctx, options)
		if err != nil { // which the retry watcher would try again for ever, in silence
			fail(fmt.Errorf("watching the relay pod: %w", err))
		}
		return changes, err
	}
	isRunning := func(event watch.Event) (bool, error) {
		pod, isPod := event.Object.(*corev1.Pod)
		switch {
		case !isPod:
			return false, fmt.Errorf("watching the relay pod: %w", apierrors.FromObject(event.Object))
		case event.Type == watch.Deleted:
			return false, errDeleted
		}
		return s.judge(ctx, pod)
	}

	_, err := watchtools.Until(ctx, r.pod.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: open}, isRunning)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// judge takes the pod's latest state, and deals with whatever holds it up.
func (s *podStart) judge(ctx context.Context, pod *corev1.Pod) (running bool, err error) {
	s.relay.pod = pod
	obstacle, err := obstacleOf(pod)
	if err != nil {
		return false, err
	}
	if isRunning(pod) {
		return true, nil
	}

	// Tainted nodes are for when no other will do.
	if obstacle.isTaint && !s.triedToleration {
		s.triedToleration = true
		if s.relay.tolerateTaints(ctx) == nil {
			return false, nil
		}
	}
	if obstacle.text != "" && obstacle.text != s.cause {
		s.cause = obstacle.text
		s.stuck(s.cause)
	}
	return false, nil
}

func (r *Relay) tolerateTaints(ctx context.Context) error {
	const patch = `[{"op":"add","path":"/spec/tolerations/-","value":{"operator":"Exists","effect":"NoSchedule"}}]`
	pods := r.cluster.Client.CoreV1().Pods(r.Namespace)
	_, err := pods.Patch(ctx, r.Name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	r.log.Info("relay: tolerating taints", zap.Error(err))
	return err
}

// Waiting says what the cluster last reported about a pod that is not running.
func (r *Relay) Waiting(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, eventsLimit)
	defer cancel()
	aboutThePod := metav1.ListOptions{FieldSelector: "involvedObject.kind=Pod,involvedObject.name=" + r.Name}
	events, err := r.cluster.Client.CoreV1().Events(r.Namespace).List(ctx, aboutThePod)
	if err != nil || len(events.Items) == 0 {
		return "no node has taken the pod; is a scheduler running? For an API server without nodes use --route direct"
	}
	return events.Items[len(events.Items)-1].Message
}

func isRunning(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == containerName && status.State.Running != nil
	})
}

// obstacle is what a pod waits for. Its text is empty if the pod is making progress.
type obstacle struct {
	text string
	// isTaint means that the scheduler has passed over a node for its taint.
	isTaint bool
}

// obstacleOf reads the scheduler's and the kubelet's words. It returns an error if waiting will not help.
func obstacleOf(pod *corev1.Pod) (obstacle, error) {
	status := pod.Status
	if pod.DeletionTimestamp != nil {
		return obstacle{}, errDeleted
	}
	if status.Phase == corev1.PodFailed {
		return obstacle{}, fmt.Errorf("the node refused the relay pod: %s %s", status.Reason, status.Message)
	}
	for _, condition := range status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return obstacle{
				text:    "the relay pod cannot be scheduled: " + condition.Message,
				isTaint: strings.Contains(condition.Message, "untolerated taint"),
			}, nil
		}
	}
	for _, container := range status.ContainerStatuses {
		text, err := containerObstacle(container)
		if err != nil || text != "" {
			return obstacle{text: text}, err
		}
	}
	return obstacle{}, nil
}

func containerObstacle(container corev1.ContainerStatus) (string, error) {
	if ended := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated); ended != nil {
		return "", fmt.Errorf("the relay's container exited with status %d: %s %s; "+
			"check --relay-image and --relay-port", ended.ExitCode, ended.Reason, ended.Message)
	}
	waiting := container.State.Waiting
	if waiting == nil || waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing" {
		return "", nil
	}
	if strings.Contains(waiting.Reason, "Image") {
		return "", fmt.Errorf("the node cannot pull the image %s: %s; name a mirror with --relay-image, "+
			"and its credentials with --relay-pull-secret", container.Image, waiting.Message)
	}
	return waiting.Reason + ": " + waiting.Message, nil
}
