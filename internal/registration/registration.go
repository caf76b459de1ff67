package registration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

// Router is told where calls should go before the API server sends any.
type Router struct {
	Hooks func(map[string]proxy.Hook)
	// Configure fails unless the route reaches the servers that it is to pass calls on to.
	Configure func(ctx context.Context, change func(*wire.Config)) error
}

// Registration is what one run has in a cluster under one tag. Apart from
// AnswerProbe and Heartbeat, its methods are for one goroutine at a time.
type Registration struct {
	client   *kube.Client
	clients  []*kube.Client // client, and others that may meet other API servers
	owner    *inventory.OwnerRole
	record   inventory.Record
	endpoint Endpoint
	router   Router
	probe    *probe

	desired   Desired
	plan      undo.Plan // everything that was ever wanted
	kinds     []string
	hooks     map[string]proxy.Hook
	upstreams map[string]wire.Upstream
	splits    map[string]wire.Split
	// excluded holds the webhooks that carry the run's exclusion, by their hook's path.
	excluded map[string]bool

	mu      sync.Mutex
	written map[names.Ref]string // the webhooks of each configuration, encoded
}

// Begin writes the owner ClusterRole with its undo plan, and nothing else.
func Begin(ctx context.Context, client *kube.Client, generation string, record inventory.Record, desired Desired, endpoint Endpoint, router Router) (*Registration, error) {
	r := &Registration{
		client: client, clients: []*kube.Client{client}, record: record, endpoint: endpoint, router: router,
		desired: desired, plan: desired.Plan(generation), kinds: desired.kinds(),
		hooks: map[string]proxy.Hook{}, excluded: map[string]bool{}, written: map[names.Ref]string{}, splits: map[string]wire.Split{},
	}
	r.record.Scope = desired.Scope
	// A load balancer may give each connection another API server.
	for !client.IsLoopback() && len(r.clients) < 3 {
		fresh, err := client.Fresh()
		if err != nil {
			return nil, err
		}
		r.clients = append(r.clients, fresh)
	}
	write, done := finishing(ctx)
	defer done()
	var err error
	if r.owner, err = inventory.Create(write, client, r.record, r.plan); err != nil {
		return nil, err
	}
	r.probe = &probe{owner: r.owner, endpoint: endpoint}
	return r, nil
}

// finishing outlasts ctx by a moment, so that a write which is under way has
// landed before the clean-up starts.
func finishing(ctx context.Context) (context.Context, func()) {
	write, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(2*time.Second, cancel) })
	return write, func() { stop(); cancel() }
}

func each[T any](items []T, do func(T) error) error {
	var all errgroup.Group
	all.SetLimit(16)
	for _, item := range items {
		all.Go(func() error { return do(item) })
	}
	return all.Wait()
}

// Meta is the metadata for the relay's objects.
func (r *Registration) Meta() metav1.ObjectMeta { return r.owner.Meta(r.owner.Name()) }

// AnswerProbe answers a request if it is a probe's.
func (r *Registration) AnswerProbe(request wire.Request) (wire.Response, bool) {
	return r.probe.answer(request)
}

// Register writes the copies and the intercepts, and proves that they are in force.
func (r *Registration) Register(ctx context.Context) error {
	copies := make([]webhook.Configuration, len(r.desired.Copies))
	for i, c := range r.desired.Copies {
		copies[i] = r.desired.copyOf(c, r.endpoint, false)
		copies[i].ObjectMeta = r.owner.Meta(names.CopyName(c.Name, r.plan.Generation))
		r.route(&c, false)
	}
	if err := each(copies, func(c webhook.Configuration) error { return r.put(ctx, c) }); err != nil {
		return err
	}
	for _, intercept := range r.desired.Intercepts {
		if err := r.claim(ctx, intercept); err != nil {
			return err
		}
		if err := r.follow(ctx, intercept); err != nil {
			return err
		}
	}
	return r.verify(ctx)
}

// copyOf points a configuration's webhooks at the run, within its scope.
func (w Desired) copyOf(c webhook.Configuration, endpoint Endpoint, tap bool) webhook.Configuration {
	made := webhook.NewConfiguration(c.Kind, c.Name)
	for _, wh := range c.Webhooks {
		wh.ClientConfig = endpoint.clientConfig(endpoint.pathOf(webhook.HookOf(&c, &wh)))
		others := slices.DeleteFunc(slices.Clone(wh.MatchConditions), func(m admissionv1.MatchCondition) bool {
			return strings.HasPrefix(m.Name, names.ClaimPrefix) || m.Name == names.ScopeCondition
		})
		wh.MatchConditions = append(others, admissionv1.MatchCondition{Name: names.ScopeCondition, Expression: w.Scope.Expression(w.SharedNamespace)})
		if w.Timeout != 0 && !tap {
			wh.TimeoutSeconds = &w.Timeout
		}
		made.Webhooks = append(made.Webhooks, w.Scope.Narrow(wh)...)
	}
	return made
}

// route adds a configuration's hooks. Old ones stay, since calls to them may be on their way.
func (r *Registration) route(c *webhook.Configuration, tap bool) {
	for _, wh := range c.Webhooks {
		hook := webhook.HookOf(c, &wh)
		hook.Tapped = tap
		r.hooks[r.endpoint.pathOf(hook)] = hook
	}
	r.router.Hooks(maps.Clone(r.hooks))
}

// put creates a configuration, or replaces its webhooks if they have changed.
func (r *Registration) put(ctx context.Context, c webhook.Configuration) error {
	webhooks := inventory.Encode(c.Webhooks)
	r.mu.Lock()
	was, exists := r.written[c.Ref()]
	r.mu.Unlock()
	if ctx.Err() != nil || was == webhooks {
		return context.Cause(ctx)
	}
	request := r.client.Request(http.MethodPost, ref(c.Kind, "").Path()).Body([]byte(inventory.Encode(c)))
	if exists {
		request = r.client.Request(http.MethodPatch, c.Ref().Path()).SetHeader("Content-Type", string(types.MergePatchType)).
			Body([]byte(`{"webhooks":` + webhooks + `}`))
	}
	write, done := finishing(ctx)
	defer done()
	if _, err := kube.Into[metav1.PartialObjectMetadata](write, request); err != nil {
		return fmt.Errorf("writing %s: %w", &c, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.written[c.Ref()] = webhooks
	return nil
}

// Validate has the API server check the copies, and stores nothing.
func (w Desired) Validate(ctx context.Context, client *kube.Client) error {
	return each(w.Copies, func(c webhook.Configuration) error {
		trial := w.copyOf(c, Endpoint{URL: "https://localhost", Prefix: "/"}, false)
		trial.Name = names.CopyName(c.Name, "trial")
		_, err := kube.Send(ctx, client.Request(http.MethodPost, ref(c.Kind, "").Path()).Param("dryRun", metav1.DryRunAll), &trial)
		if err != nil {
			return fmt.Errorf("%s: the API server refuses %s: %s", c.Source, &c, strings.ReplaceAll(err.Error(), trial.Name, c.Name))
		}
		return nil
	})
}

// CanBecome reports whether Update can make the change in place. An exclusion
// and its intercepting copy cannot change their scope in one step.
func (r *Registration) CanBecome(desired Desired) bool {
	same := func(a, b Intercept) bool {
		return a.Original.Ref() == b.Original.Ref() && a.Tap == b.Tap && slices.Equal(a.Only, b.Only)
	}
	return slices.EqualFunc(r.desired.Intercepts, desired.Intercepts, same) && (len(desired.Intercepts) == 0 || r.desired.Scope.Equal(desired.Scope))
}

// Update changes the registration in place, and proves it again.
func (r *Registration) Update(ctx context.Context, desired Desired) error {
	was, next := r.desired.Plan(r.plan.Generation), desired.Plan(r.plan.Generation)
	plan := r.plan.With(next)
	r.record.Scope = desired.Scope
	if err := r.owner.Update(ctx, r.record, plan); err != nil {
		return err
	}
	r.plan, r.desired, r.kinds = plan, desired, append(r.kinds, without(desired.kinds(), r.kinds)...)
	dropped := undo.Plan{Generation: plan.Generation, CRDs: without(was.CRDs, next.CRDs), Configurations: without(was.Configurations, append(next.Configurations, r.probes()...))}
	if err := dropped.Revert(ctx, r.client.API); err != nil {
		return err
	}
	for _, gone := range dropped.Configurations {
		delete(r.written, gone)
	}
	if err := r.Convert(ctx); err != nil {
		return err
	}
	return r.Register(ctx)
}

func without[T comparable](all, unwanted []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return slices.Contains(unwanted, item) })
}

func (r *Registration) probes() (refs []names.Ref) {
	for _, kind := range r.kinds {
		refs = append(refs, ref(kind, r.owner.Name()))
	}
	return refs
}

// Withdraw takes the run out of every request's path. While calls still reach
// the laptop (linked), it waits until the API server has seen that.
func (r *Registration) Withdraw(ctx context.Context, linked bool) error {
	first := r.plan
	first.Configurations = without(first.Configurations, r.probes())
	if err := first.Revert(ctx, r.client.API); err != nil {
		return err
	}
	if err := (undo.Plan{Generation: r.plan.Generation, Configurations: r.probes()}).Revert(ctx, r.client.API); err != nil || !linked {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	// The deletions stand whether or not this sees them.
	_ = r.probe.await(ctx, r.clients, r.kinds, func(arrived int, err error) bool {
		answered := err == nil || errors.As(err, new(*apierrors.StatusError))
		return arrived == 0 && answered
	})
	return nil
}

// End deletes the owner ClusterRole, and with it the relay. Withdraw comes first.
func (r *Registration) End(ctx context.Context) error {
	for _, client := range r.clients[1:] {
		client.Close()
	}
	return undo.Plan{Generation: r.plan.Generation}.Execute(ctx, r.client.API)
}

// StoppedError ends a run for good, where any other error has it rebuilt.
type StoppedError struct{ Reason string }

func (e *StoppedError) Error() string { return e.Reason }

// IsFinal reports whether err is a StoppedError.
func IsFinal(err error) bool { return errors.As(err, new(*StoppedError)) }
