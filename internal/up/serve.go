package up

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/ui/inspector"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/tunnel/wire"
)

// maxOutage is how long a run tries to get its cluster back.
const maxOutage = 12 * time.Hour

// leftBehindError is a clean-up that failed. It matters even after Ctrl-C.
type leftBehindError struct{ error }

// A run is rebuilt after an apply of its CRD, but not for maxApplies of them
// within applyPeriod: that is a tool which keeps the CRD in sync.
const maxApplies, applyPeriod = 3, time.Minute

// serve keeps a session in the cluster until ctx ends, or one ends for good.
func (r *run) serve(ctx context.Context) error {
	var lostAt time.Time
	for n, pause := 1, time.Duration(0); ; n++ {
		s := &session{run: r, client: r.client.Load(), generation: names.Generation(r.id, n)}
		wasReady, cause := r.inhabit(ctx, s, lostAt)
		if wasReady {
			lostAt, pause = time.Now(), 0
		}
		cause = r.limitApplies(cause)
		if ctx.Err() != nil || lostAt.IsZero() || registration.IsFinal(cause) || time.Since(lostAt) > maxOutage {
			return r.leave(s, cause, ctx.Err() != nil)
		}
		r.setStatus(func(status *inspector.Status) { status.Link = "rebuilding" })
		if wasReady {
			r.console.Warn("%v; rebuilding the run", cause)
		} else {
			r.notBackYet(cause)
		}
		_ = s.close(2 * time.Second) // the next session sweeps what is left
		if err := r.reconnect(ctx, &pause, lostAt); err != nil {
			return r.leave(&session{run: r, client: s.client}, err, ctx.Err() != nil)
		}
	}
}

func (r *run) notBackYet(cause error) {
	r.warnOnce("the run is not back yet, and whdev keeps trying: %v", cause)
}

// limitApplies makes the cause of a rebuild final, if it is one apply too many.
func (r *run) limitApplies(cause error) error {
	var applied *registration.AppliedError
	if !errors.As(cause, &applied) {
		return cause
	}
	r.applies = slices.DeleteFunc(r.applies, func(at time.Time) bool { return time.Since(at) > applyPeriod })
	r.applies = append(r.applies, time.Now())
	if len(r.applies) >= maxApplies {
		return applied.Repeated()
	}
	return cause
}

// reconnect returns once the run has a new client for its own cluster. The pause grows with each try.
func (r *run) reconnect(ctx context.Context, pause *time.Duration, lostAt time.Time) error {
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(*pause):
		}
		*pause = min(2**pause+time.Second/2, 5*time.Second)
		client, err := r.pin.Connect(ctx)
		switch {
		case err == nil:
			r.client.Store(client)
			r.pin.Kubeconfig = client.Kubeconfig
			r.guard.Registrations(r.pin, r.generations)
			r.renewKubeconfig()
			return nil
		case errors.Is(err, kube.ErrClusterReplaced):
			return fmt.Errorf("%w; the run ends, and has changed nothing in that one. If its own cluster still exists, run whdev down there", err)
		case time.Since(lostAt) > maxOutage:
			return err
		case ctx.Err() == nil:
			r.notBackYet(err)
		}
	}
}

func (r *run) leave(s *session, cause error, interrupted bool) error {
	start := time.Now()
	if interrupted {
		cause = nil
	}
	slow := time.AfterFunc(2*time.Second, func() { r.console.Say("cleaning up; Ctrl-C again leaves that to the watchdog and the relay") })
	defer slow.Stop()
	err := s.close(15 * time.Second)
	if err == nil {
		err = r.removeEarlier()
	}
	if err != nil {
		return errors.Join(cause, leftBehindError{fmt.Errorf("cleaning up: %w; whdev goes on trying in the background, and `whdev down` removes whatever stays", err)})
	}
	if s.registration != nil {
		r.console.Step("cleaned up", "the webhooks are removed", time.Since(start))
		for _, c := range s.desired.Conversions {
			if len(c.Serve) > 0 {
				r.console.Say("%s and its objects stay; %s. If kubectl asks for another, `kubectl api-resources` refreshes its cache",
					c.CRD, registration.ServesOnlyStorage)
			}
		}
	}
	return cause
}

// setGenerations tells the watchdog which registrations may be in the cluster.
func (r *run) setGenerations(generations []string) {
	r.generations = generations
	r.guard.Registrations(r.pin, generations)
}

func (r *run) forgetGeneration(generation string) {
	r.setGenerations(slices.DeleteFunc(slices.Clone(r.generations), func(other string) bool { return other == generation }))
}

// removeEarlier is a last try at what earlier sessions could not remove.
func (r *run) removeEarlier() (all error) {
	ctx, cancel := context.WithTimeout(r.life, 3*time.Second)
	defer cancel()
	for _, generation := range r.generations {
		err := undo.Carry(ctx, r.client.Load().API, generation, undo.Plan.Execute)
		if err == nil {
			r.forgetGeneration(generation)
		}
		all = errors.Join(all, err)
	}
	return all
}

// inhabit establishes a session and keeps it. It returns why it ended.
func (r *run) inhabit(parent context.Context, s *session, lostAt time.Time) (wasReady bool, cause error) {
	ctx, lost := context.WithCancelCause(parent)
	defer lost(nil)
	if err := s.establish(ctx, lost); err != nil {
		lost(err)
		return false, context.Cause(ctx)
	}
	r.announce(ctx, s, lostAt)
	if lostAt.IsZero() && !r.Sandbox {
		r.repairCRDs(s.client)
	}
	for ctx.Err() == nil {
		if err := r.keep(ctx, s); err != nil {
			lost(err)
		}
	}
	return true, context.Cause(ctx)
}

// keep returns nil after it has changed what is registered.
func (r *run) keep(parent context.Context, s *session) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	edits, tend, renew := s.registration.Edits(ctx), time.Tick(2*time.Second), time.Tick(time.Minute)
	for {
		var err error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-edits:
			err = s.registration.Reconcile(ctx)
		case <-tend:
			err = s.registration.Reconcile(ctx)
		case <-renew:
			if r.renew(); s.pair.Due(time.Now()) {
				err = s.configure(ctx, func(*wire.Config) {})
			}
		case saved := <-r.edits.Changes:
			if r.concernsInput(saved) {
				return r.reapply(ctx, s)
			}
		}
		if err != nil {
			return err
		}
	}
}

// concernsInput leaves out the other files of a directory that was given with -f.
func (r *run) concernsInput(saved []string) bool {
	return slices.ContainsFunc(saved, func(path string) bool {
		return manifests.IsManifestName(path) || slices.ContainsFunc(r.input.Files, func(file string) bool { return filepath.Base(file) == filepath.Base(path) })
	})
}

// reapply registers the saved input. A broken edit keeps the last good one.
func (r *run) reapply(ctx context.Context, s *session) error {
	start := time.Now()
	next, input, desired, err := r.reconsider(ctx, s)
	if err != nil {
		if ctx.Err() == nil {
			r.console.Warn("the saved change is not applied, and the last good registration stays: %v", err)
		}
		return nil
	}
	r.Registered, r.input = next, input
	if !s.registration.CanBecome(desired) {
		return errors.New("what is intercepted has changed")
	}
	if err := s.registration.Update(ctx, desired); err != nil {
		return err
	}
	s.desired = desired
	r.describe(s)
	r.console.Say("the registration is updated and proven again, in %s: %s", words.Duration(time.Since(start)), summary(desired))
	return nil
}

func (r *run) reconsider(ctx context.Context, s *session) (next Registered, input *manifests.Input, desired registration.Desired, err error) {
	options, err := r.env.Reread()
	if err != nil {
		return next, nil, desired, err
	}
	if r.Sandbox {
		options.Cluster = r.Cluster
	}
	if r.needsRestart(options) {
		r.console.Warn("%s changes more than what is registered; start whdev again for the rest", r.env.Settings)
	}
	next = options.Registered
	input, err = r.load(next)
	if r.watchFiles(input); err != nil {
		return next, nil, desired, err
	}
	facts, err := r.preflight(ctx, s.client, next, input)
	if err == nil {
		desired, err = (&decision{Registered: next, facts: facts, run: r, client: s.client, input: input, generation: s.generation}).make(ctx)
	}
	return next, input, desired, err
}
