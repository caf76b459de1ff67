package up

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/tunnel/wire"
)

// session is one registration of a run with its route. When it breaks, the
// run closes it and makes another.
type session struct {
	run        *run
	client     *kube.Client
	generation string
	facts      facts
	desired    registration.Desired

	route        route
	host         string
	registration *registration.Registration
	traffic      traffic

	mu     sync.Mutex // orders the changes to config
	pair   certs.Pair
	config wire.Config
}

// step shows the steps of the first start only.
func (s *session) step(name, result string, start time.Time) {
	if s.generation == s.run.id {
		s.run.console.Step(name, result, time.Since(start))
	}
}

func (s *session) handle(request wire.Request, link time.Duration) wire.Response {
	if response, ok := s.registration.AnswerProbe(request); ok {
		return response
	}
	s.traffic.begin()
	defer s.traffic.end()
	return s.run.proxy.Handle(request, link)
}

// establish returns once the webhooks are proven. From the moment that there
// is an owner ClusterRole, lost is told when the session breaks.
func (s *session) establish(ctx context.Context, lost func(error)) (err error) {
	r, start := s.run, time.Now()
	if s.facts, err = r.preflight(ctx, s.client, r.Registered, r.input); err != nil {
		return err
	}
	if err := r.sweep(ctx, s.client, &s.facts, s.generation); err != nil {
		return err
	}
	if s.desired, err = (&decision{Registered: r.Registered, facts: s.facts, run: r, client: s.client, input: r.input, generation: s.generation}).make(ctx); err != nil {
		return err
	}
	s.step("cluster", fmt.Sprintf("context %s, as %s", s.client.Selection.Context, s.facts.user), start)
	if err := s.openRoute(ctx, lost); err != nil {
		return err
	}
	// A manager may list its own CRD before it listens, and that must reach it.
	if err := s.registration.Convert(ctx); err != nil {
		return err
	}
	if err := r.startWebhook(ctx); err != nil {
		return err
	}
	start = time.Now()
	if err := s.registration.Register(ctx); err != nil {
		return err
	}
	s.step("webhooks", "registered, and proven by a dry run through the API server", start)
	return nil
}

func (s *session) openRoute(ctx context.Context, lost func(error)) (err error) {
	r, start := s.run, time.Now()
	if s.facts.route == Relay {
		s.route = newRelayRoute(s)
	} else if direct, err := newDirectRoute(ctx, s); err == nil {
		s.route = direct
	} else {
		return err
	}
	var endpoint registration.Endpoint
	endpoint, s.host = s.route.endpoint()
	endpoint.Prefix, endpoint.CA = secretPrefix(), r.ca.PEM
	s.config.Prefix = endpoint.Prefix
	machine, _ := os.Hostname() // it is only for others to read
	r.setGenerations(append(r.generations, s.generation))
	s.registration, err = registration.Begin(ctx, s.client, s.generation, inventory.Record{Machine: machine, Route: s.facts.route}, s.desired, endpoint, registration.Router{
		Hooks: r.proxy.SetHooks, Configure: s.configure,
	})
	if err != nil {
		return err
	}
	go func() { lost(s.registration.Heartbeat(ctx)) }()
	steps, stepsCtx := errgroup.WithContext(ctx)
	steps.Go(func() error { return s.registration.PlaceProbe(stepsCtx) })
	steps.Go(func() error {
		if err := s.route.open(stepsCtx, lost); err != nil {
			return err
		}
		return s.configure(stepsCtx, func(*wire.Config) {})
	})
	if err := steps.Wait(); err != nil {
		return err
	}
	explain := func(cause *registration.UnreachableError) error {
		return fmt.Errorf("%w; %s", cause, s.route.unreachable(cause.Failure))
	}
	err = s.registration.AwaitProbe(ctx, func(cause *registration.UnreachableError) { r.console.Warn("still waiting: %v", explain(cause)) })
	if cause := new(registration.UnreachableError); errors.As(err, &cause) {
		return explain(cause)
	}
	if err == nil {
		s.step("route", s.route.String(), start)
	}
	return err
}

// configure changes the route's settings, with a new certificate if that is due.
func (s *session) configure(ctx context.Context, change func(*wire.Config)) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pair.CertPEM == nil || s.pair.Due(time.Now()) {
		if s.pair, err = s.run.ca.Issue(time.Now(), s.host); err != nil {
			return err
		}
	}
	s.config.CertPEM, s.config.KeyPEM = s.pair.CertPEM, s.pair.KeyPEM
	next := s.config
	change(&next)
	if err := s.route.configure(ctx, next); err != nil {
		return err
	}
	s.config = next
	return nil
}

// close takes the session out of the cluster, trying for as long as patience.
func (s *session) close(timeouts time.Duration) (err error) {
	defer s.client.Close()
	if s.route == nil {
		return nil
	}
	if s.registration == nil {
		s.route.close(false)
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeouts)
	defer cancel()
	err = undo.Retry(ctx, 200*time.Millisecond, func() error { return s.registration.Withdraw(ctx, s.route.linked()) })
	if err == nil && s.route.linked() && !s.run.Sandbox {
		s.traffic.drain(ctx, len(s.desired.Intercepts)+len(s.desired.Conversions) > 0)
	}
	s.route.close(err == nil)
	if err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), timeouts) // the calls may have used up the first
		defer cancel()
		err = undo.Retry(ctx, 200*time.Millisecond, func() error { return s.registration.End(ctx) })
	}
	if err == nil {
		s.run.forgetGeneration(s.generation)
	}
	return err
}
