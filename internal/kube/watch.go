package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"
)

// rewatchPause is the pause before a watch that has ended is opened again.
const rewatchPause = 2 * time.Second

// Watch calls changed with each version of a cluster-scoped object, the deleted one included, until
// ctx ends. It needs no permission to list, and so can miss versions while the connection is down:
// callers also poll.
func (c *Client) Watch(
	ctx context.Context,
	resource schema.GroupVersionResource,
	name string,
	changed func(object metav1.ObjectMeta, deleted bool),
) {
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
		events, err := c.metadata.Resource(resource).Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: name}))
		if err == nil {
			_, _ = watchtools.UntilWithoutRetry(ctx, events, report) // however it ends, the next one follows
		}
	}, rewatchPause)
}
