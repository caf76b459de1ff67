package up

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/up/callpath"
	"github.com/whdev/whdev/internal/up/session"
)

const (
	reconcileInterval = 2 * time.Second
	renewInterval     = time.Minute

	// rebuildCleanUp is how long a broken session tries to remove itself. The next one removes the rest.
	rebuildCleanUp = 2 * time.Second
	// exitCleanUp is how long the last session tries, before it leaves that to the watchdog and the relay.
	exitCleanUp = 15 * time.Second
	// slowCleanUp is when the user is told that they need not wait.
	slowCleanUp = 2 * time.Second
)

// leftBehindError is a clean-up that failed. It is reported even after Ctrl-C.
type leftBehindError struct{ error }

// serve keeps a session in the cluster until ctx ends, or one ends for good.
// A session that breaks after the run was first ready is replaced by a new generation.
func (r *run) serve(ctx context.Context) error {
	if r.command != nil {
		r.atExit.Push(r.command.Stop) // before a sandbox goes
	}
	r.atExit.Push(r.calls.EndShadow) // while the command still runs
	var rebuilds rebuilds
	for n := 1; ; n++ {
		s := r.newSession(n)
		wasReady, cause := r.runSession(ctx, s, rebuilds.lostAt)
		final := rebuilds.judge(cause, wasReady)
		if r.isDriven() {
			final = cause
		}
		if ctx.Err() != nil || final != nil {
			return r.leave(ctx, s, final)
		}

		r.log.Warn("rebuilding the run", zap.Bool("wasReady", wasReady), errorField(cause))
		r.calls.SetLink(callpath.Rebuilding)
		if wasReady {
			r.console.Warn("%v; rebuilding the run", cause)
		} else {
			r.warnNotBackYet(cause)
		}
		_ = r.closeSession(s, rebuildCleanUp)
		if err := r.reconnect(ctx, &rebuilds); err != nil {
			return r.leave(ctx, nil, err)
		}
	}
}

func (r *run) newSession(n int) *session.Session {
	return session.New(session.Options{
		Planner: planner.Planner{
			Client:        r.cluster.Client(),
			VerifyCluster: r.cluster.Verify,
			Local:         r.dir,
			Generation:    names.Generation(r.id, n),
			Sandbox:       r.options.Sandbox,
			Route:         r.options.Route,
			Advertised:    r.options.Advertise != "",
			Relay:         r.options.Relay,
			Report:        r.console,
		},
		Advertise:       r.options.Advertise,
		Listen:          r.options.Listen,
		CA:              r.ca,
		Proxy:           r.calls.Proxy,
		LinkChanged:     r.linkChanged,
		Console:         r.console,
		ShowSteps:       n == 1,
		MakesNamespaces: r.isDriven(),
		Log:             r.log,
	})
}

func (r *run) linkChanged(connected bool) {
	if connected {
		r.calls.SetLink(callpath.Connected)
	} else {
		r.calls.SetLink(callpath.Reconnecting)
	}
}

// runSession starts a session and maintains it, and returns why it ended.
// LostAt is when the session before it broke, and zero for the first.
func (r *run) runSession(ctx context.Context, s *session.Session, lostAt time.Time) (wasReady bool, cause error) {
	ctx, lost := context.WithCancelCause(ctx)
	defer lost(nil)
	if err := r.startSession(ctx, s, lost); err != nil {
		lost(err) // an earlier cause wins
		return false, context.Cause(ctx)
	}
	s.Log.Info("the run is ready", zap.Stringer("scope", s.Desired.Scope))
	switch {
	case r.isDriven():
		r.describe(s)
	case lostAt.IsZero():
		r.announceStart(ctx, s)
	default:
		r.announceRebuild(s, lostAt)
	}
	if lostAt.IsZero() && !r.options.Sandbox {
		r.atExit.Push(s.RepairCRDs(r.life))
	}

	for ctx.Err() == nil {
		r.startDriver(s)
		if err := r.maintain(ctx, s); err != nil {
			lost(err)
		}
		r.stopDriver()
	}
	return true, context.Cause(ctx)
}

// startSession is the start-up sequence in the cluster.
func (r *run) startSession(ctx context.Context, s *session.Session, lost func(error)) error {
	if err := s.Plan(ctx, r.input.Request); err != nil {
		return err
	}
	awaitLaunch, err := r.prepareLaunch(ctx, lost)
	if err != nil {
		return err
	}
	if !r.options.Sandbox { // which goes with all that is in it
		r.cluster.Add(s.Planner.Generation)
	}
	if err := s.OpenRoute(ctx, lost); err != nil {
		lost(err)
	}
	awaitLaunch()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// A manager may list its own custom resources before it listens, so conversions come before the process.
	if err := s.Redirect(ctx); err != nil {
		return err
	}
	if r.command != nil {
		if err := r.command.Start(ctx); err != nil {
			return err
		}
	}
	return s.Register(ctx)
}

// maintain keeps a session true to the cluster and to the saved input. It returns nil after
// a save, since the session may then have other objects to watch.
func (r *run) maintain(ctx context.Context, s *session.Session) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	edits := s.Edits(ctx)
	reconcile := time.Tick(reconcileInterval)
	renew := time.Tick(renewInterval)
	for {
		var err error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-edits:
			err = s.Reconcile(ctx)
		case <-reconcile:
			err = s.Reconcile(ctx)
		case <-renew:
			if !r.options.OnlyTaps() {
				r.webhook.RenewCertificate()
			}
			err = s.RenewCertificate(ctx)
		case saved := <-r.input.Saves():
			if r.input.IsChangedBy(saved) {
				r.log.Info("the input was saved", zap.Strings("paths", saved))
				r.stopDriver()
				defer r.followSave()
				return r.applySave(ctx, s)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (r *run) warnNotBackYet(cause error) {
	r.console.WarnOnce("the run is not back yet, and whdev keeps trying: %v", cause)
}

// reconnect returns once the run has a new client for its own cluster.
func (r *run) reconnect(ctx context.Context, rebuilds *rebuilds) error {
	for {
		if err := rebuilds.pause(ctx); err != nil {
			return err
		}
		err := r.cluster.Reconnect(ctx)
		if err == nil {
			break
		}
		r.log.Warn("the cluster is not reached", zap.Error(err))
		switch {
		case errors.Is(err, kube.ErrClusterReplaced):
			return fmt.Errorf("%w; the run ends, and has changed nothing in that one. "+
				"If its own cluster still exists, run whdev down there", err)
		case rebuilds.hasTakenTooLong():
			return err
		case ctx.Err() == nil:
			r.warnNotBackYet(err)
		}
	}
	if r.launch != nil {
		r.launch.Refresh()
	}
	return nil
}

func (r *run) closeSession(s *session.Session, limit time.Duration) error {
	err := s.Close(limit)
	if err == nil && s.HasWritten() {
		r.cluster.Forget(s.Planner.Generation)
	}
	return err
}

// leave takes the run out of the cluster, and returns the run's error. Last is nil between two sessions.
func (r *run) leave(ctx context.Context, last *session.Session, cause error) error {
	start := time.Now()
	if interrupted := ctx.Err() != nil; interrupted {
		cause = nil
	}
	r.log.Info("cleaning up", errorField(cause))
	remark := time.AfterFunc(slowCleanUp, func() {
		r.console.Say("cleaning up; Ctrl-C again leaves that to the watchdog and the relay")
	})
	defer remark.Stop()

	var err error
	if last != nil {
		err = r.closeSession(last, exitCleanUp)
	}
	if err == nil {
		err = r.cluster.RemoveLeftovers()
	}
	if err != nil {
		return errors.Join(cause, leftBehindError{fmt.Errorf("cleaning up: %w; "+
			"whdev goes on trying in the background, and `whdev down` removes whatever stays", err)})
	}
	if last != nil && last.HasWritten() && !r.isDriven() {
		r.announceEnd(last.Desired, time.Since(start))
	}
	return cause
}
