package registration

import (
	"context"
	"errors"

	"go.uber.org/zap"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/registration/owner"
)

// maxRefusals is after how many 401s in a row the credentials count as expired. After
// the first, client-go asks a credential plugin again by itself.
const maxRefusals = 2

// Heartbeat shows that the run is alive until ctx ends. It returns early, with the cause,
// when the owner ClusterRole is gone or stopped, or the credentials have expired.
func (r *Registration) Heartbeat(ctx context.Context) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	checkOwner := func(role metav1.ObjectMeta, deleted bool) {
		if user := owner.StoppedBy(role); user != "" {
			end(stopf("%s ended this run with whdev down", user))
		} else if deleted {
			end(errors.New("the run was removed from the cluster"))
		}
	}
	go r.client.Watch(ctx, rbacv1.SchemeGroupVersion.WithResource("clusterroles"), r.owner.Name(), checkOwner)

	refusals := 0
	beat := func(ctx context.Context) (done bool, _ error) {
		role, err := r.owner.Beat(ctx)
		if err != nil && ctx.Err() == nil {
			r.log.Warn("a heartbeat failed", zap.Error(err))
		}
		checkOwner(role, apierrors.IsNotFound(err))
		if apierrors.IsUnauthorized(err) {
			refusals++
		} else {
			refusals = 0
		}
		if refusals == maxRefusals {
			end(errors.New("the credentials have expired"))
		}
		return false, nil
	}
	_ = wait.PollUntilContextCancel(ctx, timeouts.Heartbeat, false, beat) // only ctx ends it
	return context.Cause(ctx)
}
