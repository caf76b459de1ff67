package inventory

import (
	"context"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration/owner"
	"github.com/whdev/whdev/internal/registration/undo"
)

// Run is one generation of a run that is in a cluster.
type Run struct {
	owner.Record
	Generation string
	Started    time.Time
	// Age is by the API server's clock.
	Age   time.Duration
	Alive bool

	// evident is what the run's objects and edits themselves say must be undone.
	evident undo.Plan
}

// ID is the run's.
func (r Run) ID() string { return names.RunID(r.Generation) }

func runOf(role metav1.ObjectMeta, now time.Time, local state.Dir) Run {
	run := Run{
		Record:     owner.RecordOf(role),
		Generation: names.GenerationIn(role.Labels),
		Started:    role.CreationTimestamp.Time,
		Age:        max(0, now.Sub(role.CreationTimestamp.Time)),
	}
	isBeating := now.Sub(owner.LastBeat(role)) <= timeouts.RunDead
	hasEndedHere := local.Liveness(run.ID()) == state.Ended
	run.Alive = isBeating && !hasEndedHere
	return run
}

// IsGone reports whether the API server says that a generation has no owner ClusterRole.
func IsGone(ctx context.Context, client *kube.Client, generation string) bool {
	_, err := undo.Load(ctx, client.API, generation)
	return rawclient.HasCode(err, http.StatusNotFound)
}

// Remove undoes a run. If the run is alive, its "whdev up" ends and names the user. Remove
// returns what the run's plan names without owning it, which stays.
func (r Run) Remove(ctx context.Context, client *kube.Client, user string) (foreign []string, err error) {
	plan, err := undo.Load(ctx, client.API, r.Generation)
	if rawclient.HasCode(err, http.StatusNotFound) {
		plan = undo.Plan{Generation: r.Generation}
	} else if err != nil {
		return nil, fmt.Errorf("removing run %s: %w", r.ID(), err)
	}
	if r.Alive {
		err := owner.MarkStopped(ctx, client, r.Generation, user)
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	if err := plan.With(r.evident).Execute(ctx, client.API); err != nil {
		return nil, fmt.Errorf("removing run %s: %w", r.ID(), err)
	}
	_, foreign = plan.Own()
	return foreign, nil
}
