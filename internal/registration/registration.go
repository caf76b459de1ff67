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

	"github.com/whdev/whdev/internal/cluster"
	"github.com/whdev/whdev/internal/manifests"
	"github.com/whdev/whdev/internal/runs"
	"github.com/whdev/whdev/internal/scope"
	"github.com/whdev/whdev/internal/undo"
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
	client   *cluster.Client
	clients  []*cluster.Client // client, and others that may meet other API servers
	anchor   *runs.Anchor
	record   runs.Record
	endpoint Endpoint
	router   Router
	probe    *probe

	wanted    Wanted
	plan      undo.Plan // everything that was ever wanted
	kinds     []string
	hooks     map[string]proxy.Hook
	upstreams map[string]wire.Upstream
	splits    map[string]wire.Split
	// excluded holds the webhooks that carry the run's exclusion, by their hook's path.
	excluded map[string]bool

	mu      sync.Mutex
	written map[undo.Ref]string // the webhooks of each configuration, encoded
}

// Begin writes the anchor with its undo plan, and nothing else.
func Begin(ctx context.Context, client *cluster.Client, tag string, record runs.Record, wanted Wanted, endpoint Endpoint, router Router) (*Registration, error) {
	r := &Registration{
		client: client, clients: []*cluster.Client{client}, record: record, endpoint: endpoint, router: router,
		wanted: wanted, plan: wanted.Plan(tag), kinds: wanted.kinds(),
		hooks: map[string]proxy.Hook{}, excluded: map[string]bool{}, written: map[undo.Ref]string{}, splits: map[string]wire.Split{},
	}
	r.record.Scope = wanted.Scope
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
	if r.anchor, err = runs.Create(write, client, r.record, r.plan); err != nil {
		return nil, err
	}
	r.probe = &probe{anchor: r.anchor, endpoint: endpoint}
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
func (r *Registration) Meta() metav1.ObjectMeta { return r.anchor.Meta(r.anchor.Name()) }

// AnswerProbe answers a request if it is a probe's.
func (r *Registration) AnswerProbe(request wire.Request) (wire.Response, bool) {
	return r.probe.answer(request)
}

// Register writes the copies and the intercepts, and proves that they are in force.
func (r *Registration) Register(ctx context.Context) error {
	copies := make([]manifests.Configuration, len(r.wanted.Copies))
	for i, c := range r.wanted.Copies {
		copies[i] = r.wanted.copyOf(c, r.endpoint, false)
		copies[i].ObjectMeta = r.anchor.Meta(undo.CopyName(c.Name, r.plan.Tag))
		r.route(&c, false)
	}
	if err := each(copies, func(c manifests.Configuration) error { return r.put(ctx, c) }); err != nil {
		return err
	}
	for _, intercept := range r.wanted.Intercepts {
		if err := r.claim(ctx, intercept); err != nil {
			return err
		}
		if err := r.follow(ctx, intercept); err != nil {
			return err
		}
	}
	return r.prove(ctx)
}

// copyOf points a configuration's webhooks at the run, within its scope.
func (w Wanted) copyOf(c manifests.Configuration, endpoint Endpoint, tap bool) manifests.Configuration {
	made := manifests.NewConfiguration(c.Kind, c.Name)
	for _, webhook := range c.Webhooks {
		webhook.ClientConfig = endpoint.clientConfig(endpoint.pathOf(HookOf(&c, &webhook)))
		others := slices.DeleteFunc(slices.Clone(webhook.MatchConditions), func(m admissionv1.MatchCondition) bool {
			return strings.HasPrefix(m.Name, undo.ClaimPrefix) || m.Name == scope.ConditionName
		})
		webhook.MatchConditions = append(others, admissionv1.MatchCondition{Name: scope.ConditionName, Expression: w.Scope.Expression(w.SharedNamespace)})
		if w.Timeout != 0 && !tap {
			webhook.TimeoutSeconds = &w.Timeout
		}
		made.Webhooks = append(made.Webhooks, w.Scope.Narrow(webhook)...)
	}
	return made
}

// route adds a configuration's hooks. Old ones stay, since calls to them may be on their way.
func (r *Registration) route(c *manifests.Configuration, tap bool) {
	for _, webhook := range c.Webhooks {
		hook := HookOf(c, &webhook)
		hook.Tapped = tap
		r.hooks[r.endpoint.pathOf(hook)] = hook
	}
	r.router.Hooks(maps.Clone(r.hooks))
}

// put creates a configuration, or replaces its webhooks if they have changed.
func (r *Registration) put(ctx context.Context, c manifests.Configuration) error {
	webhooks := runs.Encode(c.Webhooks)
	r.mu.Lock()
	was, exists := r.written[c.Ref()]
	r.mu.Unlock()
	if ctx.Err() != nil || was == webhooks {
		return context.Cause(ctx)
	}
	request := r.client.Request(http.MethodPost, ref(c.Kind, "").Path()).Body([]byte(runs.Encode(c)))
	if exists {
		request = r.client.Request(http.MethodPatch, c.Ref().Path()).SetHeader("Content-Type", string(types.MergePatchType)).
			Body([]byte(`{"webhooks":` + webhooks + `}`))
	}
	write, done := finishing(ctx)
	defer done()
	if _, err := cluster.Into[metav1.PartialObjectMetadata](write, request); err != nil {
		return fmt.Errorf("writing %s: %w", &c, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.written[c.Ref()] = webhooks
	return nil
}

// Validate has the API server check the copies, and stores nothing.
func (w Wanted) Validate(ctx context.Context, client *cluster.Client) error {
	return each(w.Copies, func(c manifests.Configuration) error {
		trial := w.copyOf(c, Endpoint{URL: "https://localhost", Prefix: "/"}, false)
		trial.Name = undo.CopyName(c.Name, "trial")
		_, err := cluster.Send(ctx, client.Request(http.MethodPost, ref(c.Kind, "").Path()).Param("dryRun", metav1.DryRunAll), &trial)
		if err != nil {
			return fmt.Errorf("%s: the API server refuses %s: %s", c.Source, &c, strings.ReplaceAll(err.Error(), trial.Name, c.Name))
		}
		return nil
	})
}

// CanBecome reports whether Update can make the change in place. An exclusion
// and its twin cannot change their scope in one step.
func (r *Registration) CanBecome(wanted Wanted) bool {
	same := func(a, b Intercept) bool {
		return a.Original.Ref() == b.Original.Ref() && a.Tap == b.Tap && slices.Equal(a.Only, b.Only)
	}
	return slices.EqualFunc(r.wanted.Intercepts, wanted.Intercepts, same) && (len(wanted.Intercepts) == 0 || r.wanted.Scope.Equal(wanted.Scope))
}

// Update changes the registration in place, and proves it again.
func (r *Registration) Update(ctx context.Context, wanted Wanted) error {
	was, next := r.wanted.Plan(r.plan.Tag), wanted.Plan(r.plan.Tag)
	plan := r.plan.With(next)
	r.record.Scope = wanted.Scope
	if err := r.anchor.Update(ctx, r.record, plan); err != nil {
		return err
	}
	r.plan, r.wanted, r.kinds = plan, wanted, append(r.kinds, without(wanted.kinds(), r.kinds)...)
	dropped := undo.Plan{Tag: plan.Tag, CRDs: without(was.CRDs, next.CRDs), Configurations: without(was.Configurations, append(next.Configurations, r.probes()...))}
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

func (r *Registration) probes() (refs []undo.Ref) {
	for _, kind := range r.kinds {
		refs = append(refs, ref(kind, r.anchor.Name()))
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
	if err := (undo.Plan{Tag: r.plan.Tag, Configurations: r.probes()}).Revert(ctx, r.client.API); err != nil || !linked {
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

// End deletes the anchor, and with it the relay. Withdraw comes first.
func (r *Registration) End(ctx context.Context) error {
	for _, client := range r.clients[1:] {
		client.Close()
	}
	return undo.Plan{Tag: r.plan.Tag}.Execute(ctx, r.client.API)
}

// StoppedError ends a run for good, where any other error has it rebuilt.
type StoppedError struct{ Reason string }

func (e *StoppedError) Error() string { return e.Reason }

// IsFinal reports whether err is a StoppedError.
func IsFinal(err error) bool { return errors.As(err, new(*StoppedError)) }
