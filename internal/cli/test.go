package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/testrun"
	"github.com/whdev/whdev/internal/up"
	"github.com/whdev/whdev/internal/up/callpath"
)

type testCommand struct {
	*app
	flags testrun.Flags
	// ofUp are the flags that the command has from "whdev up".
	ofUp *pflag.FlagSet
}

// flagsFromUp say what the webhook is and how it runs. The others are about a cluster, or a live run.
func flagsFromUp() []string {
	return []string{
		"filename", "values", "set", "release", "mutate", "validate", "review-version", "only",
		"to", "cert-dir", "build", "generate", "ignore", "mute",
		"writes", "workload", "container", "env", "arg", "kubeconfig-flag", "real-paths",
		"timeout", "output", "verbose", "show-secrets",
	}
}

func (a *app) newTest() *cobra.Command {
	c := &testCommand{app: a, ofUp: pflag.NewFlagSet("up", pflag.ContinueOnError)}
	cmd := &cobra.Command{
		Use:   "test [PATH...] [flags] [-- COMMAND...]",
		Short: "Run cases through a throwaway API server, and compare with what is expected",
		Long: `Start a sandbox and the webhook, apply each case at PATH, and stop. A case is a manifest NAME.yaml, and
NAME.expected.yaml says what it leads to. The default PATH is ` + cases.DefaultDir + `, and none with --exec.
The status is 1 if a case differs, lacks its expected file or has an error finding, and if there is no case.`,
		Example: `  whdev test --update -- go run ./cmd
  whdev test cases --junit report.xml -f ./chart -- python app.py
  whdev test --exec 'go test ./test/...' -- go run ./cmd`,
		RunE: c.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&c.flags.Update, "update", false, "write what happens into the expected files, and keep their masks")
	flags.BoolVar(&c.flags.Watch, "watch", false, "stay, and run again when the code, a manifest or a case is saved")
	flags.StringVar(&c.flags.JUnit, "junit", "", "write a JUnit report to this `file`")
	flags.StringVar(&c.flags.Script, "exec", "", "run this shell `script` with KUBECONFIG set, and end with its status")

	new(upFlags).define().VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(flagsFromUp(), flag.Name) {
			c.ofUp.AddFlag(flag)
			flags.AddFlag(flag)
		}
	})
	flags.Lookup("verbose").Usage = "also print each call, and the webhook's output"
	flags.Lookup("writes").Usage = "what COMMAND may do to the sandbox: allow or dry-run " +
		"(default allow, and dry-run while cases run)"
	return cmd
}

func (c *testCommand) run(cmd *cobra.Command, args []string) error {
	paths, command := splitCommand(cmd, args)
	if err := c.takePaths(cmd.Flags(), paths); err != nil {
		return err
	}
	if err := c.flags.BeginJUnit(); err != nil {
		return err
	}
	read := func() (*upFlags, error) { return c.readOptions(command) }
	return c.runLive(cmd.Context(), read, c.test)
}

func (c *testCommand) test(ctx context.Context, flags *upFlags, env up.Environment) error {
	c.flags.Verbose = flags.output.verbose
	streams := testrun.Streams{Out: c.stdout, Err: c.stderr}
	if flags.output.isJSON() {
		streams.Out = c.stderr
	}
	err := testrun.Run(ctx, c.flags, flags.Options, env, streams)
	if failed, isReported := errors.AsType[testrun.FailedError](err); isReported {
		return statusError(failed.Status)
	}
	return err
}

// takePaths tells them from the values of --timeout and --workload, which arrive as arguments too.
func (c *testCommand) takePaths(flags *pflag.FlagSet, args []string) error {
	var values []string
	for _, arg := range args {
		isValue := flags.Changed(optionalFlagFor(arg))
		if isValue {
			values = append(values, arg)
		} else {
			c.flags.Paths = append(c.flags.Paths, arg)
		}
	}
	if name, found := flagThatTookTheDashes(flags); found {
		return usagef("--%s needs a value, and has taken the -- for it", name)
	}
	if flags.Changed("exec") && c.flags.Script == "" {
		return usagef("--exec needs a script")
	}
	if len(c.flags.Paths) == 0 && c.flags.Script == "" {
		c.flags.Paths = []string{cases.DefaultDir}
	}
	if err := c.flags.Check(); err != nil {
		return usageError{err}
	}
	return takeOptionalValues(c.ofUp, values)
}

// readOptions are those of an "up" in a sandbox, which takes from whdev.yaml only what this command has.
func (c *testCommand) readOptions(command []string) (*upFlags, error) {
	given := pflag.NewFlagSet("given", pflag.ContinueOnError)
	given.AddFlagSet(c.ofUp)
	fixed := &upFlags{}
	fixed.define().VisitAll(func(flag *pflag.Flag) {
		// The file's "watch" has paths, and it cannot hold a hidden flag.
		isLeftOut := given.Lookup(flag.Name) == nil && flag.Name != "watch" && !flag.Hidden
		if isLeftOut {
			flag.Changed = true // so that the file does not set it
			given.AddFlag(flag)
		}
	})
	fixed.Sandbox = true
	fixed.Calls.UI = callpath.NoInspector

	options, err := readUpFlags(given, command)
	if err != nil {
		return nil, err
	}
	if !options.output.verbose {
		options.Process.MuteAll()
	}
	return options, nil
}
