package localwebhook

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/whdev/whdev/internal/base/cleanup"
	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration/watchdog"
	"github.com/whdev/whdev/internal/up/callpath"
)

// CommandOptions are what a Command is given by its run.
type CommandOptions struct {
	CommandFlags
	Webhook Webhook
	RunID   string
	Dir     state.Dir
	// Manifests are the run's input. Saving one changes the registration, and not the process.
	Manifests []string
	// IsNotCode, if it is set, tells other files whose save reloads nothing. With Once, no save does.
	IsNotCode func(path string) bool
	Once      bool
	// Reloaded is called when new code serves.
	Reloaded func()
	// ExpectsCrashes restarts the process at once, however often it crashes.
	ExpectsCrashes bool
	Calls          *callpath.Path
	Launch         Launch
	Watchdog       *watchdog.Watchdog
	Log            *zap.Logger
}

// Launch is what the process gets beside its code.
type Launch interface {
	// Adapt may change the process's arguments and environment, before each start.
	Adapt(*exec.Cmd)
	// Ended is told how a process ended by itself, and what it had last printed.
	Ended(how string, lines []string)
}

// CommandError is a failure of the user's command or its build. Its text may quote either.
type CommandError struct{ error }

func (e CommandError) Unwrap() error { return e.error }

// Command is the user's process. It is built while the cluster is prepared, so NewCommand
// comes early and Start late. Stop and then Close end it.
type Command struct {
	supervisor *reload.Supervisor
	options    CommandOptions
	saves      *reload.Watcher
	// built gets the result of the first build.
	built   chan error
	running bool
	// onStop is for what Start has started, and onClose for the rest.
	onStop, onClose cleanup.Stack
}

// NewCommand starts the first build in the background.
func NewCommand(ctx context.Context, options CommandOptions) (*Command, error) {
	calls := options.Calls
	if err := reload.CheckFree(ctx, calls.Proxy.Target); err != nil {
		return nil, err
	}
	muted, err := options.muted()
	if err != nil {
		return nil, err
	}
	c := &Command{options: options, built: make(chan error, 1)}
	untilClose, cancel := context.WithCancel(context.WithoutCancel(ctx))
	saves, err := options.newWatcher(untilClose)
	if err != nil {
		cancel()
		return nil, err
	}
	c.onClose.Push(cancel)
	c.saves = saves
	c.saves.Skip(slices.DeleteFunc(slices.Clone(options.Manifests), reload.IsDirectory)...)
	c.saves.Skip(string(options.Dir), options.Webhook.Dir())
	c.saves.SkipFiles(options.IsNotCode)

	binaries := filepath.Join(options.Dir.Run(options.RunID), "bin")
	c.onClose.Push(func() { _ = os.RemoveAll(binaries) }) // pruning takes what is left
	c.supervisor = reload.New(reload.Options{
		Command:         options.Command,
		Build:           options.Build,
		Generate:        options.Generate,
		Manifests:       options.Manifests,
		OnlyBuildInputs: len(options.Watch) == 0 && !options.Once,
		Mute:            muted,
		Dir:             binaries,
		Proxy:           calls.Proxy,
		Report:          reload.Redacting(options.Webhook.Console, calls.Redactor),
		Tree:            options.Watchdog.Tree,
		Reloaded:        options.Reloaded,
		ExpectsCrashes:  options.ExpectsCrashes,
		Adapt:           options.Launch.Adapt,
		Ended:           options.Launch.Ended,
		Log:             options.Log,
	})
	calls.SetCommand(c.supervisor)
	c.onClose.Push(cleanup.Go(ctx, func(ctx context.Context) { c.built <- c.firstBuild(ctx) }))
	return c, nil
}

func (o CommandOptions) newWatcher(ctx context.Context) (*reload.Watcher, error) {
	if o.Once {
		return &reload.Watcher{}, nil
	}
	return reload.NewWatcher(ctx, o.Ignore)
}

func (c *Command) firstBuild(ctx context.Context) error {
	start := time.Now()
	watched, err := c.options.watchedPaths()
	if err != nil {
		return err
	}
	if err := c.saves.Add(watched...); err != nil {
		return err
	}
	c.supervisor.Follow(c.saves)
	if err := c.supervisor.Build(ctx); err != nil {
		return CommandError{err}
	}
	if c.supervisor.Builds() {
		c.options.Webhook.Console.Step("build", "done", time.Since(start))
	}
	return nil
}

// watchedPaths are those whose change reloads the process.
func (f CommandFlags) watchedPaths() ([]string, error) {
	for _, path := range f.Watch {
		if _, err := os.Stat(path); err != nil {
			return nil, fmt.Errorf("--watch: %w", err)
		}
	}
	if len(f.Watch) > 0 {
		return f.Watch, nil
	}
	program := f.Command[0]
	isBuiltElsewhere := f.Build == "" && strings.ContainsAny(program, `/\`)
	if isBuiltElsewhere {
		return []string{".", program}, nil
	}
	return []string{"."}, nil
}

// Start returns once the process listens, and from then on reloads it on each save.
// It does nothing if the process is running.
func (c *Command) Start(ctx context.Context) error {
	if c.running {
		return nil
	}
	select {
	case err := <-c.built:
		if err != nil {
			return err
		}
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	start := time.Now()
	webhook := c.options.Webhook
	env := reload.Environment(webhook.Dir(), webhook.Proxy.Target)
	if err := c.supervisor.Start(ctx, env); err != nil {
		c.supervisor.Stop()
		return CommandError{err}
	}
	c.running = true
	listens := fmt.Sprintf("%s listens on %s", strings.Join(c.options.Command, " "), webhook.Proxy.Target.Address())
	webhook.Console.Step("webhook", listens, time.Since(start))
	// The process outlasts ctx, so that it answers calls during a rebuild and the clean-up.
	c.onStop.Push(c.supervisor.KeepInBackground(context.WithoutCancel(ctx)))
	return nil
}

// Restart swaps the process for one of the same code, and tells the user why, as in "the pod's env changed".
// It does not wait, and does nothing before Start or after Stop. Any goroutine may call it.
func (c *Command) Restart(why string) { c.supervisor.Restart(why) }

// Stop ends the process.
func (c *Command) Stop() { c.onStop.Run() }

// Close ends the build and the watching, and deletes the binaries.
func (c *Command) Close() { c.onClose.Run() }
