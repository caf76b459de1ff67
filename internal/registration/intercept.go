package registration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/cluster"
	"github.com/whdev/whdev/internal/manifests"
	"github.com/whdev/whdev/internal/match"
	"github.com/whdev/whdev/internal/runs"
	"github.com/whdev/whdev/internal/scope"
	"github.com/whdev/whdev/internal/undo"
	"github.com/whdev/whdev/tunnel/wire"
)

// claim is the annotation by which a run holds a scope on an installed configuration.
type claim struct {
	Version int         `json:"version"`
	Scope   scope.Scope `json:"scope"`
	Only    []string    `json:"only,omitempty"`
}

func (r *Registration) claimName() string { return undo.ClaimPrefix + r.plan.Tag }

// Conflict reports another run's claim on some of the same requests.
func (i Intercept) Conflict(within scope.Scope, catalog *cluster.Catalog, ownID string) error {
	for _, key := range slices.Sorted(maps.Keys(i.Original.Annotations)) {
		tag, ok := strings.CutPrefix(key, undo.ClaimPrefix)
		if !ok || runs.IDOf(tag) == ownID {
			continue
		}
		var other claim
		readable := json.Unmarshal([]byte(i.Original.Annotations[key]), &other) == nil && other.Version == undo.Version
		for _, webhook := range i.Original.Webhooks {
			if !i.takes(&webhook) || !(Intercept{Only: other.Only}).takes(&webhook) {
				continue
			}
			if !readable || match.Collide(webhook.Rules, within, webhook.Rules, other.Scope, catalog) {
				return &StoppedError{fmt.Sprintf("run %s already intercepts %s for %s; choose another namespace with -n, or ask its owner to end it",
					runs.IDOf(tag), &i.Original, other.Scope)}
			}
		}
	}
	return nil
}

// claim checks for conflicts and records the run's scope in one write.
func (r *Registration) claim(ctx context.Context, i Intercept) error {
	write, done := finishing(ctx)
	defer done()
	err := undo.Edit(write, r.client.API, i.Original.Ref().Path(), func(current *manifests.Configuration) ([]undo.Op, error) {
		r.mu.Lock()
		_, twinned := r.written[i.undo(r.plan.Tag).TwinRef()]
		r.mu.Unlock()
		if twinned { // a claim that has gone since is follow's to report
			return nil, nil
		}
		i.Original = *current
		if err := i.Conflict(r.wanted.Scope, r.wanted.Catalog, runs.IDOf(r.plan.Tag)); err != nil {
			return nil, err
		}
		return annotate(current.Annotations, r.claimName(), runs.Encode(claim{undo.Version, r.wanted.Scope, i.Only})), nil
	})
	if err != nil && !IsFinal(err) {
		return fmt.Errorf("claiming %s: %w", &i.Original, err)
	}
	return err
}

func annotate(existing map[string]string, key, value string) []undo.Op {
	if existing == nil {
		return []undo.Op{undo.Set("/metadata/annotations", map[string]string{key: value})}
	}
	return []undo.Op{undo.Set(undo.AnnotationPath(key), value)}
}

var errEdited = errors.New("it keeps being edited")

// follow makes the twin match the original, and then excludes the scope from
// each webhook that the twin covers.
func (r *Registration) follow(ctx context.Context, i Intercept) (err error) {
	for range 10 {
		if err = r.followOnce(ctx, i); !errors.Is(err, errEdited) {
			break
		}
	}
	if err != nil && !IsFinal(err) {
		return fmt.Errorf("intercepting %s: %w", &i.Original, err)
	}
	return err
}

func (r *Registration) followOnce(ctx context.Context, i Intercept) error {
	original, err := cluster.Get[manifests.Configuration](ctx, r.client, i.Original.Ref().Path())
	if apierrors.IsNotFound(err) {
		return &StoppedError{fmt.Sprintf("%s was deleted, so there is nothing to intercept", &i.Original)}
	}
	if err != nil {
		return err
	}
	open, err := r.unexcluded(i, original)
	if err != nil {
		return err
	}
	taken := Wanted{Intercepts: []Intercept{{*original, i.Only, i.Tap}}}.Configurations()[0]
	r.route(&taken, i.Tap)
	if i.Tap {
		if err := r.passOn(ctx, &taken); err != nil {
			return err
		}
	}
	twin := r.twinOf(taken, i)
	if err := r.put(ctx, twin); err != nil || len(open) == 0 {
		return err
	}
	if err := r.prove(ctx); err != nil {
		return err
	}
	write, done := finishing(ctx)
	defer done()
	exclusion := admissionv1.MatchCondition{Name: r.claimName(), Expression: "!(" + r.wanted.Scope.Expression(r.wanted.SharedNamespace) + ")"}
	err = undo.Edit(write, r.client.API, original.Ref().Path(), func(current *manifests.Configuration) (ops []undo.Op, _ error) {
		if current.ResourceVersion != original.ResourceVersion {
			return nil, errEdited
		}
		for _, at := range open {
			ops = append(ops, undo.Set(fmt.Sprintf("/webhooks/%d/matchConditions", at), append(current.Webhooks[at].MatchConditions, exclusion)))
		}
		return ops, nil
	})
	for _, at := range open {
		r.excluded[r.endpoint.pathOf(HookOf(original, &original.Webhooks[at]))] = err == nil
	}
	return err
}

// unexcluded returns the indexes of the webhooks that still lack the exclusion.
// It fails if someone has taken the claim or an exclusion away.
func (r *Registration) unexcluded(i Intercept, original *manifests.Configuration) (open []int, err error) {
	_, intact := original.Annotations[r.claimName()]
	for at, webhook := range original.Webhooks {
		if i.takes(&webhook) && !slices.ContainsFunc(webhook.MatchConditions, func(m admissionv1.MatchCondition) bool { return m.Name == r.claimName() }) {
			open = append(open, at)
			intact = intact && !r.excluded[r.endpoint.pathOf(HookOf(original, &webhook))]
		}
	}
	if !intact {
		return nil, &revertedError{what: original.String(), object: original.ObjectMeta}
	}
	return open, nil
}

// twinOf has no owner, since it must outlive the exclusion whatever else is deleted.
func (r *Registration) twinOf(taken manifests.Configuration, i Intercept) manifests.Configuration {
	twin, part := r.wanted.copyOf(taken, r.endpoint, i.Tap), i.undo(r.plan.Tag)
	twin.ObjectMeta = metav1.ObjectMeta{
		Name: part.Twin, Labels: undo.Labels(r.plan.Tag), Finalizers: []string{undo.TwinFinalizer},
		Annotations: map[string]string{undo.PlanAnnotation: runs.Encode(undo.Plan{Version: undo.Version, Tag: r.plan.Tag, Intercepts: []undo.Intercept{part}})},
	}
	return twin
}

// passOn has the relay send a tapped configuration's calls to its own servers.
func (r *Registration) passOn(ctx context.Context, c *manifests.Configuration) error {
	upstreams := map[string]wire.Upstream{}
	maps.Copy(upstreams, r.upstreams)
	for _, webhook := range c.Webhooks {
		to := webhook.ClientConfig
		var service *corev1.Service
		if to.Service != nil {
			var err error
			if service, err = serviceOf(ctx, r.client, to.Service); err != nil {
				return fmt.Errorf("finding the Service of %s: %w; try `whdev doctor %s`", webhook.Name, err, c.Name)
			}
		}
		upstreams[r.endpoint.pathOf(HookOf(c, &webhook))] = upstreamOf(to, service)
	}
	if reflect.DeepEqual(upstreams, r.upstreams) {
		return nil
	}
	if err := r.router.Configure(ctx, func(config *wire.Config) { config.Upstreams = upstreams }); err != nil {
		return &StoppedError{fmt.Sprintf("cannot tap %s: %v; try `whdev doctor %s`", c, err, c.Name)}
	}
	r.upstreams = upstreams
	return nil
}
