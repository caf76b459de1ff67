package tunnel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// fakeCluster is an API server in memory with one pod. Like whdev's own role, it allows no list.
type fakeCluster struct {
	t *testing.T
	// pod is what a get returns, or nil for a 404.
	pod *corev1.Pod
	// watches answer one watch each. Any further one stays silent.
	watches []http.HandlerFunc

	mu       sync.Mutex
	requests []string
	// created has the body of each create, by the path's last part.
	created map[string][]byte
}

func newFakeCluster(t *testing.T, pod *corev1.Pod, watches ...http.HandlerFunc) *fakeCluster {
	t.Helper()
	return &fakeCluster{t: t, pod: pod, watches: watches, created: map[string][]byte{}}
}

// relay returns one that has just created its pod, at resourceVersion 1.
func (c *fakeCluster) relay(log *zap.Logger) *Relay {
	config := &rest.Config{Host: "http://cluster.invalid", Transport: c, QPS: -1}
	config.ContentType = "application/json"
	r := NewRelay(Cluster{Client: kubernetes.NewForConfigOrDie(config), Log: log}, PodOptions{}, "run")
	r.pod = pendingPod("1")
	return r
}

func (c *fakeCluster) RoundTrip(r *http.Request) (*http.Response, error) {
	handle := c.handlerFor(r)
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	handle(w, r)
	return w.Result(), r.Context().Err()
}

func (c *fakeCluster) handlerFor(r *http.Request) http.HandlerFunc {
	c.mu.Lock()
	defer c.mu.Unlock()
	query := r.URL.Query()
	last := r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]
	switch {
	case r.Method == http.MethodPost:
		body, _ := io.ReadAll(r.Body)
		c.created[last] = body
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }
	case query.Has("watch") && query.Get("fieldSelector") == "metadata.name=run":
		c.requests = append(c.requests, "watch "+query.Get("resourceVersion"))
		if len(c.watches) == 0 {
			return func(http.ResponseWriter, *http.Request) { <-r.Context().Done() }
		}
		next := c.watches[0]
		c.watches = c.watches[1:]
		return next
	case last != "run":
		return refuse(apierrors.NewForbidden(corev1.Resource(last), "", errors.New("no list")))
	}

	c.requests = append(c.requests, strings.ToLower(r.Method))
	if c.pod == nil {
		return refuse(apierrors.NewNotFound(corev1.Resource("pods"), "run"))
	}
	return func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(c.pod) }
}

func statusOf(err *apierrors.StatusError) metav1.Status {
	status := err.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return status
}

func refuse(err *apierrors.StatusError) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(int(err.Status().Code))
		_ = json.NewEncoder(w).Encode(statusOf(err))
	}
}

// events is a watch that sends an event for each object, and is then closed.
func events[T any](kind string, objects ...T) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, object := range objects {
			encoded, _ := json.Marshal(object)
			_, _ = fmt.Fprintf(w, `{"type":%q,"object":%s}`, kind, encoded)
		}
	}
}

func modified(pods ...*corev1.Pod) http.HandlerFunc { return events("MODIFIED", pods...) }

func pendingPod(version string) *corev1.Pod {
	return &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: "run", ResourceVersion: version},
	}
}

func podIn(version string, state corev1.ContainerState) *corev1.Pod {
	pod := pendingPod(version)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "relay", Image: "busybox", State: state}}
	return pod
}

func runningPod() *corev1.Pod {
	return podIn("99", corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})
}

func waitingPod(version, reason string) *corev1.Pod {
	return podIn(version, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: "why"}})
}

func unscheduledPod(version, message string) *corev1.Pod {
	pod := pendingPod(version)
	pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: message},
	}
	return pod
}

func TestWaitRunning(t *testing.T) {
	tooOld := apierrors.NewResourceExpired("too old resource version")
	expired := events("ERROR", statusOf(tooOld))
	refusedPod := pendingPod("2")
	refusedPod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfcpu"}
	crashedPod := podIn("2", corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 127}})
	const tainted = "1 node had untolerated taint"
	type watches = []http.HandlerFunc

	for name, test := range map[string]struct {
		watches watches
		current *corev1.Pod
		// requests are those that the API server gets, and stuck the causes that are reported.
		requests, stuck, problem string
	}{
		"it starts": {
			watches:  watches{modified(waitingPod("2", "ContainerCreating"), runningPod())},
			requests: "watch 1",
		},
		"a closed watch is resumed": {
			watches:  watches{modified(pendingPod("5")), modified(runningPod())},
			requests: "watch 1, watch 5",
		},
		"a 410 hides that it runs": {watches: watches{expired}, current: runningPod(), requests: "watch 1, get"},
		"a 410 hides its deletion": {watches: watches{expired}, requests: "watch 1, get", problem: "was deleted"},
		"after a 410 the watch goes on from the present": {
			watches:  watches{expired, modified(runningPod())},
			current:  pendingPod("50"),
			requests: "watch 1, get, watch 50",
		},
		"the 410 is the watch's own status": {
			watches:  watches{refuse(tooOld)},
			current:  runningPod(),
			requests: "watch 1, get",
		},
		"the watch is forbidden": {
			watches:  watches{refuse(apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no")))},
			requests: "watch 1",
			problem:  "watching the relay pod: pods is forbidden",
		},
		"a taint is tolerated once": {
			watches:  watches{modified(unscheduledPod("2", tainted), unscheduledPod("3", tainted), runningPod())},
			current:  pendingPod("2"),
			requests: "watch 1, patch",
			stuck:    "the relay pod cannot be scheduled: " + tainted,
		},
		"each cause is told once": {
			watches:  watches{modified(waitingPod("2", "A"), waitingPod("3", "A"), waitingPod("4", "B"), runningPod())},
			requests: "watch 1",
			stuck:    "A: why, B: why",
		},
		"it is deleted": {watches: watches{events("DELETED", pendingPod("2"))}, problem: "was deleted"},
		"it is refused": {watches: watches{modified(refusedPod)}, problem: "the node refused the relay pod: OutOfcpu"},
		"it crashes":    {watches: watches{modified(crashedPod)}, problem: "exited with status 127"},
		"it has no image": {
			watches: watches{modified(waitingPod("2", "ErrImagePull"))},
			problem: "cannot pull the image busybox: why",
		},
		"nothing happens": {requests: "watch 1", problem: "did not start within 3m0s: no node has taken the pod"},
	} {
		synctest.Test(t, func(t *testing.T) {
			cluster := newFakeCluster(t, test.current, test.watches...)
			var stuck []string
			err := cluster.relay(nil).WaitRunning(t.Context(), func(cause string) { stuck = append(stuck, cause) })
			synctest.Wait()

			if (err == nil) != (test.problem == "") || !strings.Contains(fmt.Sprint(err), test.problem) {
				t.Errorf("%s: got %v, want %q", name, err, test.problem)
			}
			if got := strings.Join(cluster.requests, ", "); test.requests != "" && got != test.requests {
				t.Errorf("%s: the requests were %q", name, got)
			}
			if got := strings.Join(stuck, ", "); got != test.stuck {
				t.Errorf("%s: it reported %q", name, got)
			}
		})
	}
}

func TestWaitRunningEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, io.EOF)
		defer cancel()
		if err := newFakeCluster(t, nil).relay(nil).WaitRunning(ctx, nil); !errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
	})
}
