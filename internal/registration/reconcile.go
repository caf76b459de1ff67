package registration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/webhook"
)

const (
	reconcileTimeout = 10 * time.Second
	// cleanUpTime is how long the relay or the watchdog takes from undoing an edit to deleting the run's objects.
	cleanUpTime = time.Second / 2
)

// Edits signals each change to an object that the run has edited, until ctx ends.
func (r *Registration) Edits(ctx context.Context) <-chan struct{} {
	edits := make(chan struct{}, 1)
	signal := func(metav1.ObjectMeta, bool) {
		select {
		case edits <- struct{}{}:
		default: // one signal stands for any number of changes
		}
	}
	for _, intercept := range r.desired.Intercepts {
		step := r.undoOf(intercept)
		configurations := admissionv1.SchemeGroupVersion.WithResource(step.Original.Resource)
		go r.client.Watch(ctx, configurations, step.Original.Name, signal)
		go r.client.Watch(ctx, configurations, step.Copy, signal)
	}
	crds := apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")
	for _, conversion := range r.desired.Conversions {
		go r.client.Watch(ctx, crds, conversion.CRD, signal)
	}
	return edits
}

// Reconcile follows other writers' edits. It returns an error when the registration
// is no longer whole, and nil when it is or the cluster cannot be asked.
func (r *Registration) Reconcile(ctx context.Context) error {
	if err := r.keepConfigurations(ctx); err != nil {
		return err
	}
	for _, conversion := range r.desired.Conversions {
		if err := r.keepRedirect(ctx, conversion); err != nil {
			return err
		}
	}
	return nil
}

func (r *Registration) keepConfigurations(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	if err := r.checkNothingDeleted(ctx); err != nil {
		return err
	}
	var problems []error
	for _, intercept := range r.desired.Intercepts {
		problems = append(problems, r.syncIntercept(ctx, intercept))
	}
	for _, problem := range problems {
		var reverted *revertedError
		if errors.As(problem, &reverted) {
			return cmp.Or(r.checkNoCleanUp(ctx), overwrittenBy(reverted.what, reverted.manager()))
		}
		if IsFinal(problem) || errors.Is(problem, errOptionalGone) {
			return problem
		}
	}
	return nil
}

// checkNoCleanUp follows the loss of an edit. It fails if that was the start of the run's own
// clean-up, by the relay or the watchdog, which looks like another writer's revert at first.
func (r *Registration) checkNoCleanUp(ctx context.Context) error {
	_ = timeouts.Sleep(ctx, cleanUpTime) // the edit is gone, whether or not ctx has ended
	return r.checkNothingDeleted(ctx)
}

// checkNothingDeleted names an object of the run's that someone has deleted.
func (r *Registration) checkNothingDeleted(ctx context.Context) error {
	for _, kind := range webhook.Kinds() {
		if !slices.Contains(r.kinds, kind) {
			continue
		}
		existing, err := r.listOwn(ctx, kind)
		if err != nil {
			return nil //nolint:nilerr // the next Reconcile asks again
		}
		for written := range r.written {
			isOfKind := written == names.RefOf(kind, written.Name)
			if isOfKind && !existing[written.Name] {
				return fmt.Errorf("configuration %s was deleted", written.Name)
			}
		}
	}
	if relay := r.endpoint.Service; relay != nil {
		if _, err := serviceOf(ctx, r.client, relay); apierrors.IsNotFound(err) {
			return errors.New("the relay's Service was deleted")
		}
	}
	return nil
}

// listOwn returns the names of the run's configurations of a kind that are not being deleted.
func (r *Registration) listOwn(ctx context.Context, kind string) (map[string]bool, error) {
	selector := names.GenerationLabel + "=" + r.plan.Generation
	request := r.client.Request(http.MethodGet, collectionOf(kind)).Param("labelSelector", selector)
	list, err := kube.ListMetadata(ctx, request)
	if err != nil {
		return nil, err
	}
	existing := map[string]bool{}
	for _, item := range list.Items {
		existing[item.Name] = item.DeletionTimestamp == nil
	}
	return existing, nil
}
