// Package registration puts a run's webhooks into a cluster, verifies that they are in force,
// keeps them there, and takes them out again.
//
// A Desired says what the run should have; package planner works it out. A Registration's life is
// Begin, PlaceProbe and AwaitProbe, Redirect, Register, then Reconcile and Update any number of
// times, and last Withdraw and End.
//
// To add an object to what a run puts in a cluster:
//
//  1. Create it. The relay's objects are in package tunnel. Any other goes in Register, which runs
//     again at each Update, so allow for it existing. Give it the metadata of owner.Role.Owned.
//  2. Give it a step in the undo plan, as package undo describes, and list it in Desired.Plan. The
//     ownerReference alone is enough only for the relay's objects: a sandbox has no garbage collector.
//  3. Add the user's permission for it to planner/permissions.go and docs/clusters.md, and run
//     "make transcripts".
//  4. Add its kind to runObjectPaths in e2e/harness, so that the tests of every ending look for it.
package registration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/owner"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// remoteConnections is on how many connections a remote cluster is verified, since
	// a load balancer may give each of them another API server.
	remoteConnections = 3
	// writeGrace is how long a write may go on after its context has ended.
	writeGrace = 2 * time.Second
)

// Router is told where calls should go before the API server sends any.
type Router interface {
	// SetHooks gives the webhook behind each path.
	SetHooks(map[string]proxy.Hook)
	// Configure fails unless the route reaches the servers that it is to pass calls on to.
	Configure(ctx context.Context, change func(*wire.Config)) error
}

// Options are what stays the same for a Registration's life.
type Options struct {
	Client     *kube.Client
	Generation string
	// Machine and Route are for other users to read.
	Machine, Route string
	Endpoint       Endpoint
	Router         Router
	Log            *zap.Logger
	// Say, if it is set, tells the user of an edit that was made again.
	Say func(format string, args ...any)
}

// Registration is what one generation of a run has in a cluster. Apart from
// AnswerProbe and Heartbeat, its methods are for one goroutine at a time.
type Registration struct {
	client   *kube.Client
	endpoint Endpoint
	router   Router
	log      *zap.Logger
	say      func(format string, args ...any)
	// connections are client, and others that may meet other API servers.
	connections []*kube.Client

	owner  *owner.Role
	record owner.Record
	probe  *probe

	desired Desired
	// plan undoes all that was ever desired, and kinds have ever had a probe.
	plan  undo.Plan
	kinds []string

	// These are by the path that the API server calls.
	hooks     map[string]proxy.Hook
	upstreams map[string]wire.Upstream
	splits    map[string]wire.Split
	// excluded holds the installed webhooks that have got the run's exclusion.
	excluded map[string]bool
	reverts  reverts

	mu sync.Mutex
	// written has the webhooks of each of the run's configurations, as JSON.
	written map[names.Ref]string
}

// Begin writes the owner ClusterRole with its undo plan, and nothing else.
func Begin(ctx context.Context, options Options, desired Desired) (*Registration, error) {
	connections, err := connectionsFor(options.Client)
	if err != nil {
		return nil, err
	}
	r := &Registration{
		client:      options.Client,
		endpoint:    options.Endpoint,
		router:      options.Router,
		log:         options.Log,
		say:         options.Say,
		reverts:     reverts{},
		connections: connections,
		record:      owner.Record{Machine: options.Machine, Route: options.Route, Scope: desired.Scope},
		desired:     desired,
		plan:        desired.Plan(options.Generation),
		kinds:       desired.kinds(),
		hooks:       map[string]proxy.Hook{},
		splits:      map[string]wire.Split{},
		excluded:    map[string]bool{},
		written:     map[names.Ref]string{},
	}
	write, cancel := withWriteGrace(ctx)
	defer cancel()
	r.owner, err = owner.Create(write, r.client, r.record, r.plan)
	if err != nil {
		return nil, err
	}
	r.log.Info("wrote the undo plan", planFields(r.plan)...)
	r.probe = newProbe(r.owner, r.endpoint)
	return r, nil
}

func connectionsFor(client *kube.Client) ([]*kube.Client, error) {
	connections := []*kube.Client{client}
	for !client.IsLoopback() && len(connections) < remoteConnections {
		fresh, err := client.Fresh()
		if err != nil {
			return nil, err
		}
		connections = append(connections, fresh)
	}
	return connections, nil
}

// withWriteGrace returns a context that ends a moment after ctx, so that a write
// which is under way has landed before the clean-up starts.
func withWriteGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	write, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(writeGrace, cancel) })
	return write, func() {
		stop()
		cancel()
	}
}

func planFields(plan undo.Plan) []zap.Field {
	var intercepted []fmt.Stringer
	for _, intercept := range plan.Intercepts {
		intercepted = append(intercepted, intercept.Original)
	}
	return []zap.Field{
		zap.Stringers("configurations", plan.Configurations),
		zap.Stringers("intercepted", intercepted),
		zap.Strings("crds", plan.CRDs),
	}
}

// Meta is the metadata for the relay's objects.
func (r *Registration) Meta() metav1.ObjectMeta { return r.owner.Owned(r.owner.Name()) }

// Register writes the copies and the intercepts, and verifies that they are in force.
func (r *Registration) Register(ctx context.Context) error {
	var copies []webhook.Configuration
	for _, given := range r.desired.Copies {
		made := r.desired.copyOf(given, r.endpoint, false)
		made.ObjectMeta = r.owner.Owned(names.CopyName(given.Name, r.plan.Generation))
		copies = append(copies, made)
		r.addHooks(&given, Intercept{})
	}
	err := parallel.FirstError(copies, func(made webhook.Configuration) error { return r.put(ctx, made) })
	if err != nil {
		return err
	}
	for _, intercept := range r.desired.Intercepts {
		if err := r.claim(ctx, intercept); err != nil {
			return err
		}
		if err := r.syncIntercept(ctx, intercept); err != nil {
			return err
		}
	}
	return r.verify(ctx)
}

// addHooks routes a configuration's calls. Old hooks stay, since calls to them may be on their way.
// How is the zero Intercept for a copy.
func (r *Registration) addHooks(c *webhook.Configuration, how Intercept) {
	for _, entry := range c.Webhooks {
		hook := webhook.HookOf(c, &entry)
		hook.Tapped = how.Tap
		hook.Shadowed = how.Shadows(entry.Name)
		hook.CopyTimeout = time.Duration(r.desired.Timeout) * time.Second
		r.hooks[r.endpoint.pathOf(hook)] = hook
	}
	r.router.SetHooks(maps.Clone(r.hooks))
}

// CanBecome reports whether Update can make the change in place. An exclusion
// and its intercepting copy cannot change their scope in one step.
func (r *Registration) CanBecome(next Desired) bool {
	if !slices.EqualFunc(r.desired.Intercepts, next.Intercepts, Intercept.takesTheSameAs) {
		return false
	}
	return len(next.Intercepts) == 0 || r.desired.Scope.Equal(next.Scope)
}

// Update changes the registration in place, and verifies it again.
func (r *Registration) Update(ctx context.Context, next Desired) error {
	generation := r.plan.Generation
	before := r.desired.Plan(generation)
	after := next.Plan(generation)

	// The undo plan is written before the change.
	plan := r.plan.With(after)
	r.record.Scope = next.Scope
	if err := r.owner.Update(ctx, r.record, plan); err != nil {
		return err
	}
	r.log.Info("wrote the undo plan", planFields(plan)...)
	r.plan = plan
	r.desired = next
	r.kinds = append(r.kinds, without(next.kinds(), r.kinds)...)

	dropped := undo.Plan{
		Generation:     generation,
		Configurations: without(before.Configurations, slices.Concat(after.Configurations, r.probes())),
		CRDs:           without(before.CRDs, after.CRDs),
	}
	if err := r.revert(ctx, "what the saved input no longer has", dropped); err != nil {
		return err
	}
	for _, gone := range dropped.Configurations {
		delete(r.written, gone)
	}
	if err := r.Redirect(ctx); err != nil {
		return err
	}
	return r.Register(ctx)
}

func without[T comparable](all, unwanted []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return slices.Contains(unwanted, item) })
}

// Withdraw takes the run out of every request's path. If calls still reach the
// laptop (connected), it waits until the API server has seen that.
func (r *Registration) Withdraw(ctx context.Context, connected bool) error {
	webhooks := r.plan
	webhooks.Configurations = without(webhooks.Configurations, r.probes())
	if err := r.revert(ctx, "the webhooks", webhooks); err != nil {
		return err
	}
	// The probes go last, so that once they are silent all else is gone too.
	probes := undo.Plan{Generation: r.plan.Generation, Configurations: r.probes()}
	if err := r.revert(ctx, "the probes", probes); err != nil {
		return err
	}
	if connected {
		r.awaitProbesGone(ctx)
	}
	return nil
}

// End deletes the owner ClusterRole, and with it the relay. Withdraw comes first.
func (r *Registration) End(ctx context.Context) error {
	for _, extra := range r.connections[1:] {
		extra.Close()
	}
	err := undo.Plan{Generation: r.plan.Generation}.Execute(ctx, r.client.API)
	r.logUndo("the owner ClusterRole", err)
	return err
}

func (r *Registration) revert(ctx context.Context, what string, part undo.Plan) error {
	err := part.Revert(ctx, r.client.API)
	r.logUndo(what, err, planFields(part)...)
	return err
}

func (r *Registration) logUndo(what string, err error, fields ...zap.Field) {
	if err != nil {
		r.log.Warn("could not remove "+what, append(fields, zap.Error(err))...)
		return
	}
	r.log.Info("removed "+what, fields...)
}
