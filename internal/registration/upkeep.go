package registration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
)

// Heartbeat shows that the run is alive until ctx ends. It returns early, with
// the cause, when the owner ClusterRole is gone or stopped, or the credentials have expired.
func (r *Registration) Heartbeat(ctx context.Context) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	look := func(owner metav1.ObjectMeta, deleted bool) {
		if by := inventory.StoppedBy(owner); by != "" {
			end(&StoppedError{by + " ended this run with whdev down"})
		} else if deleted {
			end(errors.New("the run was removed from the cluster"))
		}
	}
	go r.client.Watch(ctx, names.ClusterRolesPath+"/"+r.owner.Name(), look)
	for refusals := 0; ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(inventory.BeatEvery):
		}
		owner, err := r.owner.Beat(ctx)
		look(owner, apierrors.IsNotFound(err))
		// After one refusal client-go asks a credential plugin again by itself.
		if !apierrors.IsUnauthorized(err) {
			refusals = 0
		} else if refusals++; refusals == 2 {
			end(errors.New("the credentials have expired"))
		}
	}
}

// Edits signals each change to an object that the run has edited, until ctx ends.
func (r *Registration) Edits(ctx context.Context) <-chan struct{} {
	edits := make(chan struct{}, 1)
	var paths []string
	for _, i := range r.desired.Intercepts {
		paths = append(paths, i.Original.Ref().Path(), i.undo(r.plan.Generation).CopyRef().Path())
	}
	for _, c := range r.desired.Conversions {
		paths = append(paths, names.CRDsPath+"/"+c.CRD)
	}
	for _, path := range paths {
		go r.client.Watch(ctx, path, func(metav1.ObjectMeta, bool) {
			select {
			case edits <- struct{}{}:
			default:
			}
		})
	}
	return edits
}

// revertedError is an edit of the run's that is no longer there.
type revertedError struct {
	what   string
	object metav1.ObjectMeta
	// applied says that a server-side apply, such as an upgrade's, has replaced the edit.
	applied bool
}

// AppliedError reports that a server-side apply has replaced the run's edit to
// a CRD. The run can be rebuilt on what was applied.
type AppliedError struct{ what, manager string }

func (e *AppliedError) Error() string {
	return fmt.Sprintf("field manager %q has applied %s", e.manager, e.what)
}

// Repeated is the error for a run that it keeps happening to.
func (e *AppliedError) Repeated() error { return doesNotFight(e.what, e.manager) }

func doesNotFight(what, manager string) error {
	return &StoppedError{fmt.Sprintf("whdev's edit to %s is gone: field manager %q rewrote it, and whdev does not fight; "+
		"have that tool ignore the edit, or use --sandbox", what, manager)}
}

func (e *revertedError) Error() string { return "whdev's edit to " + e.what + " is gone" }

// Reconcile follows other writers' edits. It returns an error when the registration
// is no longer whole, and nil when it is or the cluster cannot be asked.
func (r *Registration) Reconcile(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := r.missing(ctx); err != nil {
		return err
	}
	var problems []error
	for _, intercept := range r.desired.Intercepts {
		problems = append(problems, r.follow(ctx, intercept))
	}
	for _, conversion := range r.desired.Conversions {
		problems = append(problems, r.stillRedirected(ctx, conversion))
	}
	for _, err := range problems {
		var reverted *revertedError
		if errors.As(err, &reverted) {
			// The run's own clean-up, by the relay or the watchdog, looks the same at first.
			time.Sleep(time.Second / 2)
			if err := r.missing(ctx); err != nil {
				return err
			}
			manager := kube.LastWriter(reverted.object, names.FieldManager)
			if reverted.applied {
				return &AppliedError{reverted.what, manager}
			}
			return doesNotFight(reverted.what, manager)
		}
		if IsFinal(err) {
			return err
		}
	}
	return nil
}

// missing names an object of the run's that someone has deleted.
func (r *Registration) missing(ctx context.Context) error {
	for _, kind := range webhook.Kinds() {
		if !slices.Contains(r.kinds, kind) {
			continue
		}
		all := ref(kind, "")
		list, err := kube.ListMetadata(ctx, r.client.Request(http.MethodGet, all.Path()).Param("labelSelector", names.GenerationLabel+"="+r.plan.Generation))
		if err != nil {
			return nil //nolint:nilerr // the next look will tell
		}
		there := map[string]bool{}
		for _, item := range list.Items {
			there[item.Name] = item.DeletionTimestamp == nil
		}
		for written := range r.written {
			if written.Resource == all.Resource && !there[written.Name] {
				return fmt.Errorf("configuration %s was deleted", written.Name)
			}
		}
	}
	if service := r.endpoint.Service; service != nil {
		if _, err := r.client.CoreV1().Services(service.Namespace).Get(ctx, service.Name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return errors.New("the relay's Service was deleted")
		}
	}
	return nil
}
