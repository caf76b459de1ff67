// Package testrun is "whdev test". It has package up make a run in a sandbox, and drives that: Run starts
// a round when the run is ready, and with Watch another after each save. A round plays each case, compares
// it with its expected file and restores the sandbox. Then it runs the user's script.
package testrun

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/whdev/whdev/internal/up"
)

// Flags are those that "whdev test" has beside up's.
type Flags struct {
	// Paths have the cases. They are empty for a run with only a script.
	Paths  []string
	Script string
	Update bool
	Watch  bool
	JUnit  string
	// Verbose shows each call, and the webhook's output.
	Verbose bool
}

// Check finds flags that do not go together.
func (f Flags) Check() error {
	switch {
	case f.Update && f.Watch:
		return errors.New("with --watch, --update would accept whatever each save does; use one at a time")
	case f.Update && len(f.Paths) == 0:
		return errors.New("--update is for cases; name their files or directories beside --exec")
	}
	return nil
}

// Streams are the script's.
type Streams struct{ Out, Err io.Writer }

// FailedError ends the program with a status, after the output has said why.
type FailedError struct{ Status int }

func (e FailedError) Error() string {
	return fmt.Sprint("the tests have failed with status ", e.Status)
}

var errInterrupted = errors.New("interrupted before the tests had ended")

// Run returns nil only if the last round has passed.
func Run(ctx context.Context, flags Flags, options up.Options, env up.Environment, streams Streams) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	d := &driver{
		suite: suite{
			Flags:    flags,
			streams:  streams,
			console:  env.Console,
			notCases: append(slices.Clone(options.Registered.Files), env.Settings, flags.JUnit),
		},
		view:    view{console: env.Console, isVerbose: flags.Verbose},
		life:    ctx,
		end:     end,
		verdict: errInterrupted,
	}
	d.suite.view = &d.view

	err := d.run(ctx, options, env)
	if err == nil {
		err = d.lastVerdict()
	}
	isReported := err == nil || errors.As(err, new(FailedError))
	if !isReported {
		return errors.Join(err, flags.writeJUnit(append(d.suite.results, resultOfError(err))))
	}
	return err
}
