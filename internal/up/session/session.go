// Package session is one generation of a run in a cluster: a registration, and the route that
// carries its calls. When a session breaks, the run closes it and starts another.
//
// A session starts with Plan, OpenRoute, Redirect and Register, in that order, and ends with Close.
package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/up/console"
	"github.com/whdev/whdev/internal/up/route"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

// undoPause is the pause between two tries at removing the session from the cluster.
const undoPause = 200 * time.Millisecond

// Options are what a session is given by its run.
type Options struct {
	// Planner has the session's client and generation.
	Planner planner.Planner
	// Advertise and Listen are the flags for the direct route.
	Advertise, Listen string
	CA                *certs.CA
	Proxy             *proxy.Proxy
	// LinkChanged is told when the tunnel drops, and when it is back.
	LinkChanged func(connected bool)

	Console *console.Console
	// ShowSteps prints the steps of the start, which a rebuild does not.
	ShowSteps bool
	// MakesNamespaces says that they come with the requests, so those that exist at the start tell nothing.
	MakesNamespaces bool
	Log             *zap.Logger
}

// Session is for one goroutine at a time.
type Session struct {
	Options
	// These are set by Plan.
	Facts   planner.Facts
	Desired registration.Desired
	route   route.Route
	// Remarks are the findings on the input that was last planned.
	Remarks []findings.Finding

	// These are set by OpenRoute.
	router       *router
	registration *registration.Registration

	traffic traffic
	// unreached are the webhooks that --tap all has left out, since the relay does not get to them.
	unreached []registration.LeftOut
}

// New returns a session that has changed nothing yet.
func New(options Options) *Session {
	options.Log = options.Log.With(zap.String("generation", options.Planner.Generation))
	options.Planner.Log = options.Log
	return &Session{Options: options}
}

func (s *Session) step(name, result string, start time.Time) {
	took := time.Since(start)
	s.Log.Info("step: "+name, zap.String("result", result), zap.Duration("took", took))
	if s.ShowSteps {
		s.Console.Step(name, result, took)
	}
}

// Plan checks the cluster, removes dead runs, decides what to register, and chooses the route.
func (s *Session) Plan(ctx context.Context, request planner.Request) error {
	start := time.Now()
	request, facts, err := s.preflight(ctx, request)
	if err != nil {
		return err
	}
	s.Facts, err = s.Planner.RemoveDeadRuns(ctx, facts)
	if err != nil {
		return err
	}
	s.Desired, err = s.decide(ctx, request, s.Facts)
	if err != nil {
		return err
	}
	s.step("cluster", fmt.Sprintf("context %s, as %s", s.Planner.Client.ContextName(), s.Facts.User), start)
	return s.chooseRoute(ctx)
}

// Replan decides what to register after a save. It leaves the registration as it is.
func (s *Session) Replan(ctx context.Context, request planner.Request) (registration.Desired, error) {
	request, facts, err := s.preflight(ctx, request)
	if err != nil {
		return registration.Desired{}, err
	}
	return s.decide(ctx, request, facts)
}

func (s *Session) preflight(ctx context.Context, request planner.Request) (planner.Request, planner.Facts, error) {
	request, err := planner.Resolve(ctx, s.Planner.Client, request)
	if err != nil {
		return request, planner.Facts{}, err
	}
	facts, err := s.Planner.Preflight(ctx, request)
	return request, facts, err
}

func (s *Session) decide(
	ctx context.Context,
	request planner.Request,
	facts planner.Facts,
) (registration.Desired, error) {
	desired, err := s.Planner.Decide(ctx, request, facts)
	s.remarkOnLeftOut(desired.LeftOut)
	if err == nil {
		desired.Intercepts = planner.Without(desired.Intercepts, s.unreached)
		s.remark(ctx, request, facts, desired)
	}
	return desired, err
}

// OpenRoute writes the undo plan, opens the route, and returns once a probe has come through it.
// From then on, lost is told when the session breaks.
func (s *Session) OpenRoute(ctx context.Context, lost func(error)) error {
	start := time.Now()
	if err := s.begin(ctx); err != nil {
		return err
	}
	go func() { lost(s.registration.Heartbeat(ctx)) }()

	steps, stepsCtx := errgroup.WithContext(ctx)
	steps.Go(func() error { return s.registration.PlaceProbe(stepsCtx) })
	steps.Go(func() error {
		if err := s.route.Open(stepsCtx, s.registration.Meta(), lost); err != nil {
			return err
		}
		return s.router.sendConfig(stepsCtx)
	})
	if err := steps.Wait(); err != nil {
		return err
	}
	if err := s.awaitProbe(ctx); err != nil {
		return err
	}
	s.step("route", s.route.String(), start)
	return nil
}

func (s *Session) chooseRoute(ctx context.Context) error {
	if s.Facts.Route == planner.Direct {
		direct, err := route.NewDirect(ctx, s.Advertise, s.Listen, s.handle)
		if err == nil {
			s.route = direct
		}
		return err
	}
	s.route = route.NewRelay(route.RelayOptions{
		Client:       s.Planner.Client,
		Pod:          s.Planner.Relay,
		Generation:   s.Planner.Generation,
		Architecture: s.Facts.Architecture,
		OpenShift:    s.Facts.Discovery.HasGroup("security.openshift.io"),
		Handle:       s.handle,
		Observe:      s.Proxy.Observe,
		Unobserved:   s.Proxy.Unobserved,
		LinkChanged:  s.LinkChanged,
		Console:      s.Console,
		Log:          s.Log,
	})
	return nil
}

func (s *Session) begin(ctx context.Context) (err error) {
	endpoint, host := s.route.Endpoint()
	endpoint.Prefix = registration.NewPrefix()
	endpoint.CA = s.CA.PEM
	s.router = &router{Proxy: s.Proxy, route: s.route, ca: s.CA, host: host}
	s.router.config.Prefix = endpoint.Prefix

	machine, _ := os.Hostname() // it is only for others to read
	s.registration, err = registration.Begin(ctx, registration.Options{
		Client:     s.Planner.Client,
		Generation: s.Planner.Generation,
		Machine:    machine,
		Route:      string(s.Facts.Route),
		Endpoint:   endpoint,
		Router:     s.router,
		Say:        s.Console.Say,
		Log:        s.Log,
	}, s.Desired)
	return err
}

func (s *Session) awaitProbe(ctx context.Context) error {
	explain := func(cause *registration.UnreachableError) error {
		return fmt.Errorf("%w; %s", cause, s.route.Explain(cause.Failure))
	}
	err := s.registration.AwaitProbe(ctx, func(cause *registration.UnreachableError) {
		s.Console.Warn("still waiting: %v", explain(cause))
	})
	var cause *registration.UnreachableError
	if errors.As(err, &cause) {
		return explain(cause)
	}
	return err
}

func (s *Session) handle(request wire.Request, roundTrip time.Duration) wire.Response {
	if response, isProbe := s.registration.AnswerProbe(request); isProbe {
		return response
	}
	s.traffic.begin()
	defer s.traffic.end()
	return s.Proxy.Handle(request, roundTrip)
}

// Redirect sends the desired conversions to the run.
func (s *Session) Redirect(ctx context.Context) error { return s.registration.Redirect(ctx) }

// Register returns once the admission webhooks are in force.
func (s *Session) Register(ctx context.Context) error {
	start := time.Now()
	if err := s.leaveOutUnreached(ctx); err != nil {
		return err
	}
	if err := s.registration.Register(ctx); err != nil {
		return err
	}
	s.step("webhooks", "registered, and verified by a dry run through the API server", start)
	return nil
}

// leaveOutUnreached keeps one webhook that cannot be tapped from ending a run that taps all.
func (s *Session) leaveOutUnreached(ctx context.Context) error {
	s.unreached = s.registration.TryOptionalTaps(ctx)
	if ctx.Err() != nil || len(s.unreached) == 0 {
		return context.Cause(ctx)
	}
	s.remarkOnLeftOut(s.unreached)
	s.Desired.Intercepts = planner.Without(s.Desired.Intercepts, s.unreached)
	if !s.Desired.NeedsWebhook() && len(s.Desired.Intercepts) == 0 {
		return planner.ErrNothingToTap
	}
	s.registration.KeepIntercepts(s.Desired.Intercepts)
	return nil
}

// Edits signals each change to an object that the session has edited, until ctx ends.
func (s *Session) Edits(ctx context.Context) <-chan struct{} { return s.registration.Edits(ctx) }

// Reconcile follows other writers' edits, and fails when the session is no longer whole.
func (s *Session) Reconcile(ctx context.Context) error { return s.registration.Reconcile(ctx) }

// RenewCertificate replaces the route's certificate if that is due.
func (s *Session) RenewCertificate(ctx context.Context) error {
	if !s.router.isCertificateDue() {
		return nil
	}
	return s.router.sendConfig(ctx)
}

// Update changes what is registered. After an error the session must be replaced.
func (s *Session) Update(ctx context.Context, desired registration.Desired) error {
	if !s.registration.CanBecome(desired) {
		return errors.New("what is intercepted has changed")
	}
	if err := s.registration.Update(ctx, desired); err != nil {
		return err
	}
	s.Desired = desired
	return nil
}

// HasWritten reports whether the session got as far as its owner ClusterRole.
func (s *Session) HasWritten() bool { return s.registration != nil }

// Close takes the session out of the cluster. Each of its two writing steps is tried for as long as limit.
func (s *Session) Close(limit time.Duration) error {
	defer s.Planner.Client.Close()
	if !s.HasWritten() {
		if s.route != nil {
			s.route.Close(false)
		}
		return nil
	}
	err := s.withdraw(limit)
	s.route.Close(err == nil)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return undo.Retry(ctx, undoPause, func() error { return s.registration.End(ctx) })
}

// withdraw takes the webhooks out, and answers the calls that are still on their way.
func (s *Session) withdraw(limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	err := undo.Retry(ctx, undoPause, func() error { return s.registration.Withdraw(ctx, s.route.Connected()) })
	if err == nil && s.route.Connected() && !s.Planner.Sandbox {
		s.traffic.drain(ctx, s.Desired.EditsInstalled())
	}
	return err
}
