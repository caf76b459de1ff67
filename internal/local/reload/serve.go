package reload

import (
	"context"
	"fmt"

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
	s = New(options)
	s.expectsCrashes = true
	if err := s.Build(ctx); err != nil {
		return nil, nil, err
	}
	if err := s.Start(ctx, env); err != nil {
		s.Stop()
		return nil, nil, err
	}
	return s, s.KeepInBackground(ctx, &Watcher{}), nil
}

// KeepInBackground reloads on each save and restarts after each crash, until
// stop, which also stops the process.
func (s *Supervisor) KeepInBackground(ctx context.Context, watcher *Watcher) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.sources = newSources(s.Options, watcher)
		s.keep(ctx)
	}()
	return func() {
		cancel()
		<-done
		s.Stop()
	}
}
