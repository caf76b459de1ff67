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

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
	"github.com/whdev/whdev/tunnel/wire"
)

// claim is the annotation by which a run holds a scope on an installed configuration.
type claim struct {
	Version int         `json:"version"`
	Scope   scope.Scope `json:"scope"`
	Only    []string    `json:"only,omitempty"`
}

func (r *Registration) claimName() string { return names.ClaimPrefix + r.plan.Generation }

// Conflict reports another run's claim on some of the same requests.
func (i Intercept) Conflict(within scope.Scope, discovery *kube.Discovery, ownID string) error {
	for _, key := range slices.Sorted(maps.Keys(i.Original.Annotations)) {
		generation, ok := strings.CutPrefix(key, names.ClaimPrefix)
		if !ok || names.RunID(generation) == ownID {
			continue
		}
		var other claim
		readable := json.Unmarshal([]byte(i.Original.Annotations[key]), &other) == nil && other.Version == undo.Version
		for _, wh := range i.Original.Webhooks {
			if !i.takes(&wh) || !(Intercept{Only: other.Only}).takes(&wh) {
				continue
			}
			if !readable || match.Collide(wh.Rules, within, wh.Rules, other.Scope, discovery) {
				return &StoppedError{fmt.Sprintf("run %s already intercepts %s for %s; choose another namespace with -n, or ask its owner to end it",
					names.RunID(generation), &i.Original, other.Scope)}
			}
		}
	}
	return nil
}

// claim checks for conflicts and records the run's scope in one write.
func (r *Registration) claim(ctx context.Context, i Intercept) error {
	write, done := finishing(ctx)
	defer done()
	err := rawclient.Edit(write, r.client.API, i.Original.Ref().Path(), func(current *webhook.Configuration) ([]rawclient.Op, error) {
		r.mu.Lock()
		_, twinned := r.written[i.undo(r.plan.Generation).CopyRef()]
		r.mu.Unlock()
		if twinned { // a claim that has gone since is follow's to report
			return nil, nil
		}
		i.Original = *current
		if err := i.Conflict(r.desired.Scope, r.desired.Discovery, names.RunID(r.plan.Generation)); err != nil {
			return nil, err
		}
		return annotate(current.Annotations, r.claimName(), inventory.Encode(claim{undo.Version, r.desired.Scope, i.Only})), nil
	})
	if err != nil && !IsFinal(err) {
		return fmt.Errorf("claiming %s: %w", &i.Original, err)
	}
	return err
}

func annotate(existing map[string]string, key, value string) []rawclient.Op {
	if existing == nil {
		return []rawclient.Op{rawclient.Set("/metadata/annotations", map[string]string{key: value})}
	}
	return []rawclient.Op{rawclient.Set(rawclient.AnnotationPath(key), value)}
}

var errEdited = errors.New("it keeps being edited")

// follow makes the intercepting copy match the original, and then excludes the scope from
// each webhook that the intercepting copy covers.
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
	original, err := kube.Get[webhook.Configuration](ctx, r.client, i.Original.Ref().Path())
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
	taken := Desired{Intercepts: []Intercept{{*original, i.Only, i.Tap}}}.Configurations()[0]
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
	if err := r.verify(ctx); err != nil {
		return err
	}
	write, done := finishing(ctx)
	defer done()
	exclusion := admissionv1.MatchCondition{Name: r.claimName(), Expression: "!(" + r.desired.Scope.Expression(r.desired.SharedNamespace) + ")"}
	err = rawclient.Edit(write, r.client.API, original.Ref().Path(), func(current *webhook.Configuration) (ops []rawclient.Op, _ error) {
		if current.ResourceVersion != original.ResourceVersion {
			return nil, errEdited
		}
		for _, at := range open {
			ops = append(ops, rawclient.Set(fmt.Sprintf("/webhooks/%d/matchConditions", at), append(current.Webhooks[at].MatchConditions, exclusion)))
		}
		return ops, nil
	})
	for _, at := range open {
		r.excluded[r.endpoint.pathOf(webhook.HookOf(original, &original.Webhooks[at]))] = err == nil
	}
	return err
}

// unexcluded returns the indexes of the webhooks that still lack the exclusion.
// It fails if someone has taken the claim or an exclusion away.
func (r *Registration) unexcluded(i Intercept, original *webhook.Configuration) (open []int, err error) {
	_, intact := original.Annotations[r.claimName()]
	for at, wh := range original.Webhooks {
		if i.takes(&wh) && !slices.ContainsFunc(wh.MatchConditions, func(m admissionv1.MatchCondition) bool { return m.Name == r.claimName() }) {
			open = append(open, at)
			intact = intact && !r.excluded[r.endpoint.pathOf(webhook.HookOf(original, &wh))]
		}
	}
	if !intact {
		return nil, &revertedError{what: original.String(), object: original.ObjectMeta}
	}
	return open, nil
}

// twinOf has no owner, since it must outlive the exclusion whatever else is deleted.
func (r *Registration) twinOf(taken webhook.Configuration, i Intercept) webhook.Configuration {
	twin, part := r.desired.copyOf(taken, r.endpoint, i.Tap), i.undo(r.plan.Generation)
	twin.ObjectMeta = metav1.ObjectMeta{
		Name: part.Copy, Labels: names.Labels(r.plan.Generation), Finalizers: []string{names.InterceptFinalizer},
		Annotations: map[string]string{names.PlanAnnotation: inventory.Encode(undo.Plan{Version: undo.Version, Generation: r.plan.Generation, Intercepts: []undo.Intercept{part}})},
	}
	return twin
}

// passOn has the relay send a tapped configuration's calls to its own servers.
func (r *Registration) passOn(ctx context.Context, c *webhook.Configuration) error {
	upstreams := map[string]wire.Upstream{}
	maps.Copy(upstreams, r.upstreams)
	for _, wh := range c.Webhooks {
		to := wh.ClientConfig
		var service *corev1.Service
		if to.Service != nil {
			var err error
			if service, err = serviceOf(ctx, r.client, to.Service); err != nil {
				return fmt.Errorf("finding the Service of %s: %w; try `whdev doctor %s`", wh.Name, err, c.Name)
			}
		}
		upstreams[r.endpoint.pathOf(webhook.HookOf(c, &wh))] = upstreamOf(to, service)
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
