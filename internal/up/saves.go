package up

import (
	"context"
	"time"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/up/banner"
	"github.com/whdev/whdev/internal/up/session"
)

// applySave registers the saved input. A broken edit keeps the last good one.
func (r *run) applySave(ctx context.Context, s *session.Session) error {
	start := time.Now()
	request, desired, err := r.replan(ctx, s)
	if err != nil {
		if ctx.Err() == nil {
			r.log.Warn("the saved input is not applied") // its error may quote whdev.yaml's command
			r.console.Warn("the saved change is not applied, and the last good registration stays: %v", err)
		}
		return nil
	}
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
	request, err := r.input.ReadAgain(options.Registered)
	if err != nil {
		return planner.Request{}, registration.Desired{}, err
	}
	desired, err := s.Replan(ctx, request)
	return request, desired, err
}
