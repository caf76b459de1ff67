package registration

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

// An intercept has two parts. The intercepting copy is a configuration of the run's own that takes
// the requests in scope. The exclusion is a matchCondition that keeps those requests from the
// installed webhooks. The copy is verified before the exclusion is added, so no request skips both.

// maxSyncTries is how often the installed configuration may change under one sync.
const maxSyncTries = 10

var (
	errEdited = errors.New("it keeps being edited")
	// errOptionalGone has the run rebuilt without a configuration that it can do without.
	errOptionalGone = errors.New("it was deleted")
)

func (r *Registration) undoOf(intercept Intercept) undo.Intercept {
	return undo.NewIntercept(intercept.Original.Ref(), r.plan.Generation)
}

// syncIntercept makes the intercepting copy match the installed configuration, and
// then adds the exclusion to each webhook that the copy covers.
func (r *Registration) syncIntercept(ctx context.Context, intercept Intercept) error {
	var err error
	for range maxSyncTries {
		err = r.syncInterceptOnce(ctx, intercept)
		if !errors.Is(err, errEdited) {
			break
		}
	}
	return whileDoing("intercepting "+intercept.Original.String(), err)
}

func (r *Registration) syncInterceptOnce(ctx context.Context, intercept Intercept) error {
	installed, err := kube.Get[webhook.Configuration](ctx, r.client, intercept.Original.Ref().Path())
	if apierrors.IsNotFound(err) && intercept.isOptional() {
		return errOptionalGone
	}
	if apierrors.IsNotFound(err) {
		return stopf("%s was deleted, so there is nothing to intercept", &intercept.Original)
	}
	if err != nil {
		return err
	}
	lacking, err := r.lackingExclusion(intercept, installed)
	if err != nil {
		return err
	}

	taken := intercept.takenOf(*installed)
	r.addHooks(&taken, intercept)
	if intercept.Tap {
		if err := r.setUpstreams(ctx, &taken); err != nil {
			return err
		}
	}
	if err := r.put(ctx, r.interceptingCopy(intercept, *installed)); err != nil {
		return err
	}
	if len(lacking) == 0 {
		return nil
	}
	if err := r.verify(ctx); err != nil {
		return err
	}
	return r.exclude(ctx, installed, lacking)
}

// lackingExclusion returns the indexes of the webhooks that the run moves and that have no exclusion
// yet. It fails if someone has taken the claim or an exclusion away.
func (r *Registration) lackingExclusion(intercept Intercept, installed *webhook.Configuration) ([]int, error) {
	reverted := &revertedError{what: installed.String(), object: installed.ObjectMeta}
	if _, isClaimed := installed.Annotations[r.claimName()]; !isClaimed {
		return nil, reverted
	}
	isExclusion := func(condition admissionv1.MatchCondition) bool { return condition.Name == r.claimName() }
	var lacking []int
	for at, entry := range installed.Webhooks {
		if !intercept.moves(&entry) || slices.ContainsFunc(entry.MatchConditions, isExclusion) {
			continue
		}
		if hadExclusion := r.excluded[r.endpoint.pathOfWebhook(installed, &entry)]; hadExclusion {
			return nil, reverted
		}
		lacking = append(lacking, at)
	}
	return lacking, nil
}

// exclude adds the exclusion to the webhooks at the given indexes, unless the configuration has
// changed since the version that the intercepting copy was made from.
func (r *Registration) exclude(ctx context.Context, installed *webhook.Configuration, indexes []int) error {
	exclusion := admissionv1.MatchCondition{
		Name:       r.claimName(),
		Expression: "!(" + r.desired.Scope.Expression(r.desired.SharedNamespace) + ")",
	}
	addExclusions := func(current *webhook.Configuration) (ops []rawclient.Op, _ error) {
		if current.ResourceVersion != installed.ResourceVersion {
			return nil, errEdited
		}
		for _, at := range indexes {
			conditions := append(current.Webhooks[at].MatchConditions, exclusion)
			ops = append(ops, rawclient.Set(fmt.Sprintf("/webhooks/%d/matchConditions", at), conditions))
		}
		return ops, nil
	}
	write, cancel := withWriteGrace(ctx)
	defer cancel()
	if err := rawclient.Edit(write, r.client.API, installed.Ref().Path(), addExclusions); err != nil {
		return err
	}
	for _, at := range indexes {
		r.excluded[r.endpoint.pathOfWebhook(installed, &installed.Webhooks[at])] = true
	}
	r.log.Info("excluded the scope", zap.Stringer("from", installed.Ref()), zap.Int("webhooks", len(indexes)))
	return nil
}

// interceptingCopy has no ownerReference, since it must outlive the exclusion whatever else is deleted.
func (r *Registration) interceptingCopy(intercept Intercept, installed webhook.Configuration) webhook.Configuration {
	step := r.undoOf(intercept)
	ownPlan := undo.Plan{Version: undo.Version, Generation: r.plan.Generation, Intercepts: []undo.Intercept{step}}
	made := webhook.NewConfiguration(installed.Kind, installed.Name)
	for _, entry := range intercept.moved().takenOf(installed).Webhooks {
		if intercept.takes(&entry) {
			entry = r.desired.pointedAt(r.endpoint, &installed, entry, intercept.Tap)
		}
		made.Webhooks = append(made.Webhooks, r.desired.withinScope(entry)...)
	}
	made.ObjectMeta = metav1.ObjectMeta{
		Name:        step.Copy,
		Labels:      names.Labels(r.plan.Generation),
		Finalizers:  []string{names.InterceptFinalizer},
		Annotations: map[string]string{names.PlanAnnotation: string(rawclient.Encode(ownPlan))},
	}
	return made
}
