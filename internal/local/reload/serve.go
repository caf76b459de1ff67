package reload

import (
	"context"
	"fmt"

	"github.com/whdev/whdev/internal/base/cleanup"
	"github.com/whdev/whdev/proxy"
)

// CheckFree fails if the address that a command should listen on is taken.
func CheckFree(ctx context.Context, target *proxy.Target) error {
	if target.Listening(ctx) {
		return fmt.Errorf("something already listens on %s, where the command should; "+
			"stop it, choose another port with --to, or leave the command out", target.Address())
	}
	return nil
}

// Serve builds and runs a webhook until stop. It restarts it at once after a
// crash, and does not reload it.
func Serve(ctx context.Context, options Options, env []string) (s *Supervisor, stop func(), err error) {
	options.ExpectsCrashes = true
	s = New(options)
	if err := s.Build(ctx); err != nil {
		return nil, nil, err
	}
	if err := s.Start(ctx, env); err != nil {
		s.Stop()
		return nil, nil, err
	}
	s.Follow(&Watcher{})
	return s, s.KeepInBackground(ctx), nil
}

// Follow takes the watched files as they are now for those that the generator last saw. It comes
// before KeepInBackground, and best before Build, during which the user may go on editing.
func (s *Supervisor) Follow(watcher *Watcher) { s.sources = newSources(s.Options, watcher) }

// KeepInBackground reloads on each save and restarts after each crash, until
// stop, which also stops the process.
func (s *Supervisor) KeepInBackground(ctx context.Context) (stop func()) {
	stopKeeping := cleanup.Go(ctx, func(ctx context.Context) {
		s.saves = s.sources.watcher.Changes
		s.keep(ctx)
	})
	return func() {
		stopKeeping()
		s.Stop()
	}
}
