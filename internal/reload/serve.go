package reload

import (
	"context"
	"fmt"
	"os"

	"github.com/whdev/whdev/proxy"
)

// CheckFree fails if the address that a command should listen on is taken.
func CheckFree(ctx context.Context, target *proxy.Target) error {
	if target.Listening(ctx) {
		return fmt.Errorf("something already listens on %s, where the command should; stop it, choose another port with --to, or leave the command out", target.Address())
	}
	return nil
}

// Serve builds and runs a webhook until stop. It restarts it at once after a
// crash, and does not reload it.
func Serve(ctx context.Context, options Options, env []string) (s *Supervisor, stop func(), err error) {
	if err := CheckFree(ctx, options.Proxy.Target); err != nil {
		return nil, nil, err
	}
	if options.Dir, err = os.MkdirTemp("", "whdev-build-"); err != nil {
		return nil, nil, err
	}
	s = New(options)
	s.eager = true
	if err = s.Build(ctx); err == nil {
		err = s.Start(ctx, env)
	}
	halt := s.Stop
	if err == nil {
		halt = s.KeepInBackground(ctx, &Watcher{})
	}
	stop = func() {
		halt()
		_ = os.RemoveAll(options.Dir) // it is a temporary folder
	}
	if err != nil {
		stop()
	}
	return s, stop, err
}

// KeepInBackground reloads on each save and restarts after each crash, until
// stop, which also stops the process.
func (s *Supervisor) KeepInBackground(ctx context.Context, watcher *Watcher) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.keep(ctx, watcher)
	}()
	return func() {
		cancel()
		<-done
		s.Stop()
	}
}
