// Package up is "whdev up". It joins the parts of a run, and keeps them going until it is interrupted.
// Run has the start-up sequence on this machine, and serve.go the life of the run in its cluster.
//
// The parts know nothing of the run. Each is given what it needs in its options:
//
//   - input reads and watches the manifests;
//   - connection ties the run to its cluster;
//   - callpath takes calls to the local webhook, the records and the views;
//   - localwebhook has the webhook's certificates and process;
//   - launch gives that process its way to the cluster, and its pod's settings;
//   - session is one generation in the cluster, and route is how its calls arrive.
package up

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/base/cleanup"
	"github.com/whdev/whdev/internal/base/debuglog"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/sandbox"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration/watchdog"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/up/callpath"
	"github.com/whdev/whdev/internal/up/connection"
	"github.com/whdev/whdev/internal/up/console"
	"github.com/whdev/whdev/internal/up/input"
	"github.com/whdev/whdev/internal/up/launch"
	"github.com/whdev/whdev/internal/up/localwebhook"
	"github.com/whdev/whdev/internal/workload"
	"github.com/whdev/whdev/internal/workload/container"
)

// Environment is what a run gets from its command line, beside the options.
type Environment struct {
	Console *term.Console
	Stdin   io.Reader
	// Version is whdev's, for the debug log.
	Version string
	// Settings is the file that options may come from, and Reread reads them again.
	Settings string
	Reread   func() (Options, error)
	Driving
}

// run is the part of "whdev up" that lasts from start to exit. What it has in
// the cluster is a session, and can be replaced.
type run struct {
	options Options
	env     Environment
	id      string
	started time.Time
	// life ends after the clean-up, so that calls are answered until then.
	life   context.Context //nolint:containedctx // see above
	atExit cleanup.Stack

	console *console.Console
	log     *zap.Logger
	dir     state.Dir
	ca      *certs.CA

	input        *input.Input
	cluster      connection.Connection
	watchdog     *watchdog.Watchdog
	calls        *callpath.Path
	webhook      localwebhook.Webhook
	command      *localwebhook.Command // nil if the user starts the webhook
	launch       *launch.Launch        // nil if whdev gives the webhook nothing
	finder       *workload.Finder      // nil until it is needed
	container    *container.Spec       // nil without --workload
	sandbox      *sandbox.Sandbox      // nil without --sandbox
	inspectorURL string
}

// Run returns when ctx ends or the run fails, and has cleaned up by then.
func Run(ctx context.Context, options Options, env Environment) error {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	out := &console.Console{Console: env.Console}
	r := &run{
		options: options,
		env:     env,
		id:      state.NewRunID(),
		started: time.Now(),
		life:    life,
		console: out,
		log:     zap.NewNop(),
		input:   input.New(env.Stdin, env.Settings, out),
	}
	defer r.atExit.Run()

	steps := []func(context.Context) error{
		r.startWatchdog,
		r.generate,
		r.readInput,
		r.connect,
		r.resolveTargets,
		r.findWorkload,
		r.openState,
		r.startCallPath,
		r.prepareWebhook,
		r.startInspector,
		r.startSandbox,
		r.serve,
	}
	for _, step := range steps {
		err := step(ctx)
		interrupted := ctx.Err() != nil
		if interrupted && !errors.As(err, new(leftBehindError)) {
			r.log.Info("the run has ended after an interrupt")
			return nil
		}
		if err != nil {
			r.log.Error("the run has failed", errorField(err))
			return err
		}
	}
	return nil
}

// errorField keeps the command's arguments and output, which may hold secrets, out of the debug log.
func errorField(err error) zap.Field {
	if errors.As(err, new(localwebhook.CommandError)) {
		return zap.String("error", "the webhook's command or its build failed; the terminal has its output")
	}
	return zap.Error(err)
}

// generate comes first, since it may write the input.
func (r *run) generate(ctx context.Context) error {
	return r.options.Process.GenerateFirst(ctx, r.console, r.watchdog)
}

func (r *run) readInput(ctx context.Context) error {
	start := time.Now()
	if err := r.input.ReadFirst(ctx, r.options.Registered); err != nil {
		return err
	}
	if sources := r.input.Request.Input.Sources; len(sources) > 0 {
		r.console.Step("input", words.List(sources), time.Since(start))
	}
	if !r.env.Once {
		r.input.Watch(r.life)
	}
	return nil
}

func (r *run) connect(context.Context) error {
	if r.options.Sandbox {
		return nil
	}
	err := r.cluster.Connect(r.options.Cluster)
	if errors.Is(err, kube.ErrNoCluster) {
		return fmt.Errorf("%w, or try the webhook on a throwaway API server with --sandbox", err)
	}
	return err
}

// openState makes the run's directory with its debug log, and loads the CA.
func (r *run) openState(context.Context) (err error) {
	r.dir, err = state.Locate()
	if err != nil {
		return err
	}
	release, err := r.dir.Begin(r.id)
	if err != nil {
		return err
	}
	r.atExit.Push(release)

	log := debuglog.Open(r.debugLogPath())
	log.CaptureClientGo()
	r.atExit.Push(log.Close)
	r.log = log.Logger
	r.watchdog.LogTo(r.debugLogPath())
	r.log.Info("the run starts", zap.String("run", r.id), zap.String("whdev", r.env.Version))

	r.ca, err = certs.LoadCA(r.dir.CA(), time.Now())
	return err
}

func (r *run) debugLogPath() string { return filepath.Join(r.dir.Run(r.id), debuglog.File) }

func (r *run) startWatchdog(context.Context) (err error) {
	r.watchdog, err = watchdog.Start()
	if err != nil {
		return err
	}
	r.atExit.Push(r.watchdog.Close)
	r.cluster.Watchdog = r.watchdog
	return nil
}

func (r *run) startCallPath(context.Context) (err error) {
	flags := r.options.Calls
	flags.To = r.address()
	r.calls, err = callpath.Start(r.life, callpath.Options{
		Flags:   flags,
		RunID:   r.id,
		Dir:     r.dir,
		CA:      r.ca.PEM,
		Cluster: r.cluster.Client,
		Console: r.console,
		View:    r.env.Driver,
	})
	if err != nil {
		return err
	}
	r.atExit.Push(r.calls.Close)
	return nil
}

// prepareWebhook claims the address, writes the certificates, and starts the first build.
func (r *run) prepareWebhook(ctx context.Context) error {
	r.webhook = localwebhook.Webhook{Proxy: r.calls.Proxy, CA: r.ca, CertDir: r.options.CertDir, Console: r.console}
	if r.options.OnlyTaps() {
		return nil
	}
	release, err := r.webhook.Prepare(r.id)
	if err != nil {
		return err
	}
	r.atExit.Push(release)
	if r.options.hasCommand() || r.options.Launch.AreUsed() {
		r.newLaunch()
	}
	if !r.options.hasCommand() {
		return nil
	}
	r.command, err = localwebhook.NewCommand(ctx, localwebhook.CommandOptions{
		CommandFlags:   r.options.Process,
		Webhook:        r.webhook,
		RunID:          r.id,
		Dir:            r.dir,
		Manifests:      r.notCode(),
		IsNotCode:      r.env.IsOwnFile,
		Once:           r.env.Once,
		Reloaded:       r.reloaded,
		ExpectsCrashes: r.isDriven(),
		Calls:          r.calls,
		Launch:         r.launch,
		Watchdog:       r.watchdog,
		Log:            r.log,
	})
	if err != nil {
		return err
	}
	r.atExit.Push(r.command.Close)
	return nil
}

func (r *run) startInspector(context.Context) error {
	url, stop, err := r.calls.StartInspector()
	if err != nil {
		return err
	}
	r.inspectorURL = url
	r.atExit.Push(stop)
	return nil
}

// notCode are the files whose save is no reason to reload the process.
func (r *run) notCode() []string {
	if envFile := r.launch.EnvFile(); envFile != "" {
		return append(r.input.Files(), envFile)
	}
	return r.input.Files()
}
