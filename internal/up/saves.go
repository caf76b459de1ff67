package up

import (
	"context"
	"slices"
	"time"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/up/banner"
	"github.com/whdev/whdev/internal/up/session"
)

const (
	// writePause is the quiet that ends a save of several files, as by a generator.
	writePause = 100 * time.Millisecond
	// maxWritingTime is when an input that keeps being written is read as it is.
	maxWritingTime = 15 * time.Second
)

// applySave registers the saved input. A broken edit keeps the last good one.
func (r *run) applySave(ctx context.Context, s *session.Session) error {
	giveUp := time.Now().Add(maxWritingTime)
	for {
		mayWait := time.Now().Before(giveUp)
		quiet := writePause
		if slices.ContainsFunc(r.input.Files(), reload.IsBeingRewritten) {
			quiet = reload.RewriteLimit
		}
		if mayWait && r.isSavedWithin(ctx, quiet) {
			continue
		}

		start := time.Now()
		request, desired, err := r.replan(ctx, s)
		if err == nil {
			return r.register(ctx, s, request, desired, start)
		}
		if mayWait && r.isSavedWithin(ctx, reload.RewriteLimit) {
			continue
		}
		if ctx.Err() == nil {
			r.log.Warn("the saved input is not applied") // its error may quote whdev.yaml's command
			r.console.Warn("the saved change is not applied, and the last good registration stays: %v", err)
		}
		return nil
	}
}

// isSavedWithin waits for the next save of the input.
func (r *run) isSavedWithin(ctx context.Context, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return false
		case saved := <-r.input.Saves():
			if r.input.IsChangedBy(saved) {
				return true
			}
		}
	}
}

func (r *run) register(
	ctx context.Context,
	s *session.Session,
	request planner.Request,
	desired registration.Desired,
	start time.Time,
) error {
	r.options.Registered = request.Options
	r.input.Request = request
	if err := s.Update(ctx, desired); err != nil {
		return err
	}
	r.describe(s)
	took := words.Duration(time.Since(start))
	r.console.Say("the registration is updated and verified again, in %s: %s", took, banner.Summary(desired))
	return nil
}

func (r *run) replan(ctx context.Context, s *session.Session) (planner.Request, registration.Desired, error) {
	options, err := r.env.Reread()
	if err != nil {
		return planner.Request{}, registration.Desired{}, err
	}
	if r.options.needsRestart(options) {
		r.console.Warn("%s changes more than what is registered; start whdev again for the rest", r.env.Settings)
	}
	request, err := r.input.ReadAgain(ctx, options.Registered)
	if err != nil {
		return planner.Request{}, registration.Desired{}, err
	}
	desired, err := s.Replan(ctx, request)
	return request, desired, err
}
