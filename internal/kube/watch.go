package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/whdev/whdev/internal/base/timeouts"
)

const (
	// rewatchPause is the pause before a watch that has ended is opened again.
	rewatchPause = 2 * time.Second
	// forbiddenPause keeps a user who may not watch from filling the audit log.
	forbiddenPause = time.Minute
)

// Watch is WatchIn for a cluster-scoped object.
func (c *Client) Watch(
	ctx context.Context,
	resource schema.GroupVersionResource,
	name string,
	changed func(object metav1.ObjectMeta, deleted bool),
) {
	c.WatchIn(ctx, resource, types.NamespacedName{Name: name}, changed)
}

// WatchIn calls changed with each version of an object, the deleted one included, until ctx ends. It
// needs no permission to list, and so can miss versions while the connection is down: callers also poll.
func (c *Client) WatchIn(
	ctx context.Context,
	resource schema.GroupVersionResource,
	watched types.NamespacedName,
	changed func(object metav1.ObjectMeta, deleted bool),
) {
	objects := c.metadata.Resource(resource).Namespace(watched.Namespace)
	report := func(event watch.Event) (done bool, _ error) {
		if event.Type == watch.Error {
			return true, apierrors.FromObject(event.Object)
		}
		if object, isObject := event.Object.(*metav1.PartialObjectMetadata); isObject {
			changed(object.ObjectMeta, event.Type == watch.Deleted)
		}
		return false, nil
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		// Without a resourceVersion a watch starts from the current state, so it is never too old.
		events, err := objects.Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: watched.Name}))
		if apierrors.IsForbidden(err) {
			_ = timeouts.Sleep(ctx, forbiddenPause)
		}
		if err == nil {
			_, _ = watchtools.UntilWithoutRetry(ctx, events, report) // however it ends, the next one follows
		}
	}, rewatchPause)
}
