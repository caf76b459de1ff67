package cli

import (
	"context"
	"errors"

	"github.com/whdev/whdev/internal/cli/settings"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/up"
)

// runLive gives a run its console, and ends it when that breaks. Read returns the flags as they now are.
func (a *app) runLive(
	ctx context.Context,
	read func() (*upFlags, error),
	run func(context.Context, *upFlags, up.Environment) error,
) error {
	flags, err := read()
	if err != nil {
		return err
	}
	console := term.NewConsole(a.stdout, a.stderr, flags.output.isJSON(), flags.output.verbose)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		<-console.Broken()
		cancel()
	}()

	err = run(ctx, flags, up.Environment{
		Console:  console,
		Stdin:    a.stdin,
		Version:  a.version,
		Settings: settings.File,
		Reread: func() (up.Options, error) {
			again, err := read()
			if err != nil {
				return up.Options{}, err
			}
			return again.Options, nil
		},
	})
	console.Close()
	if lost := console.Err(); lost != nil && errors.As(err, new(statusError)) {
		return lost
	}
	return errors.Join(err, console.Err())
}
