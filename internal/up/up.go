package up

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/intervene"
	"github.com/whdev/whdev/internal/calls/pipeline"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/local/sandbox"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration/watchdog"
	"github.com/whdev/whdev/internal/ui/inspector"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/proxy"
)

// Environment is what a run gets from its command line, beside the options.
type Environment struct {
	Console *term.Console
	Stdin   io.Reader
	// Settings is the file that options may come from, and Reread reads them again.
	Settings string
	Reread   func() (Options, error)
}

// run is the part of "whdev up" that lasts from start to exit. What it has in
// the cluster is a session, and can be replaced.
type run struct {
	Options
	env     Environment
	console *term.Console
	id      string
	started time.Time
	dir     state.Dir
	// life ends after the clean-up, so that calls are answered until then.
	life     context.Context //nolint:containedctx // see above
	cleanups []func()

	reader manifests.Reader
	input  *manifests.Input
	edits  *reload.Watcher

	ca       *certs.CA
	hide     *redact.Redactor
	proxy    *proxy.Proxy
	pipeline *pipeline.Pipeline
	controls *intervene.Controls
	guard    *watchdog.Watchdog
	webhook  *localWebhook // nil without a command
	ui       string

	// pin is the run's cluster, and tags are the registrations that may be in it.
	pin         kube.Pin
	generations []string
	// applies are the times at which a CRD of the run was lately applied over.
	applies []time.Time

	client atomic.Pointer[kube.Client]
	said   sync.Map // what is said only once

	statusMu sync.Mutex
	status   inspector.Status
}

// Run returns when ctx ends or the run fails, and has cleaned up by then.
func Run(ctx context.Context, options Options, env Environment) error {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	r := &run{
		Options: options, env: env, console: env.Console, id: state.NewRunID(), started: time.Now(),
		life: life, reader: manifests.NewReader(env.Stdin).WithRemoteBases(), status: inspector.Status{Link: "starting"},
	}
	defer func() {
		for _, cleanup := range slices.Backward(r.cleanups) {
			cleanup()
		}
		end()
	}()
	for _, step := range []func(context.Context) error{r.readInput, r.connect, r.prepare, r.startSandbox, r.serve} {
		if err := step(ctx); err != nil && (ctx.Err() == nil || errors.As(err, new(leftBehindError))) {
			return err
		}
		if ctx.Err() != nil {
			break
		}
	}
	return nil
}

func (r *run) atExit(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

// firstTime keeps a rebuild or a saved manifest from repeating a remark.
func (r *run) firstTime(remark string) bool {
	_, said := r.said.LoadOrStore(remark, true)
	return !said
}

func (r *run) warnOnce(format string, args ...any) {
	if r.firstTime(fmt.Sprintf(format, args...)) {
		r.console.Warn(format, args...)
	}
}

func (r *run) readInput(ctx context.Context) error {
	read := make(chan error, 1)
	go func() { // standard input may never end
		var err error
		r.input, err = r.load(r.Registered)
		read <- err
	}()
	select {
	case err := <-read:
		if err == nil && len(r.input.Sources) > 0 {
			r.console.Step("input", words.List(r.input.Sources), time.Since(r.started))
		}
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// load reads the manifests, and refuses what is wrong with them in any cluster.
func (r *run) load(options Registered) (*manifests.Input, error) {
	sources, takesInstalled := options.Sources, len(options.Intercept)+len(options.Tap) > 0
	if !takesInstalled {
		var err error
		if sources, err = sources.OrProject(); err != nil {
			return &manifests.Input{}, err
		}
	}
	input, err := r.reader.Load(sources)
	if err != nil || takesInstalled {
		return input, err
	}
	selection, err := input.Select(options.Only)
	if err == nil && len(selection.Configurations)+len(selection.Converted) == 0 {
		err = input.NoWebhooks()
	}
	return input, err
}

func (r *run) connect(context.Context) error {
	if r.Sandbox {
		return nil
	}
	client, err := kube.Connect(r.Cluster)
	if errors.Is(err, kube.ErrNoCluster) {
		return fmt.Errorf("%w, or try the webhook on a throwaway API server with --sandbox", err)
	}
	r.client.Store(client)
	return err
}

// prepare sets up everything on this machine.
func (r *run) prepare(ctx context.Context) (err error) {
	if r.dir, err = state.Locate(); err != nil {
		return err
	}
	release, err := r.dir.Begin(r.id)
	if err != nil {
		return err
	}
	r.atExit(release)
	r.atExit(startDebugLog(filepath.Join(r.dir.Run(r.id), "debug.log")))
	go func() { _ = records.Prune(r.dir, time.Now()) }() // the next run tries again
	if r.guard, err = watchdog.Start(); err != nil {
		return err
	}
	r.atExit(r.guard.Close)
	if r.ca, err = certs.LoadCA(r.dir.CA(), time.Now()); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{r.startPipeline, r.prepareWebhook, r.startInspector, r.watchInput} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) startPipeline(context.Context) error {
	target, err := proxy.ParseTarget(r.To, r.ca.PEM)
	if err != nil {
		return err
	}
	fault, err := intervene.ParseFault(r.Fault)
	if err != nil {
		return err
	}
	if !r.ShowSecrets {
		r.hide = redact.New()
		target.Witness = r.hide.Witness
		r.atExit(r.hide.Flush)
	}
	r.controls = intervene.New(r.hide)
	r.controls.Set(intervene.Rule{Fault: fault})
	writer := records.NewWriter(r.dir.Run(r.id), records.DefaultLimits(), func(text string) { r.console.Warn("%s", text) })
	r.atExit(writer.Close)
	r.pipeline = pipeline.New(r.life, pipeline.Options{
		Run: r.id, Redactor: r.hide, Target: target, Sinks: []pipeline.Sink{writer, r.console},
		Cluster: r.client.Load, Say: r.console.Say, Warn: r.console.Warn,
	})
	r.atExit(r.pipeline.Close)
	r.proxy = proxy.New(r.life, target, proxy.Stages{Arrived: r.pipeline.Arrived, Intervene: r.controls.Intervene, Reply: r.pipeline.Reply})
	return nil
}

func (r *run) startInspector(context.Context) error {
	if r.UI == "off" {
		return nil
	}
	live := &inspector.Live{Controls: r.controls, Redactor: r.hide, Status: func() inspector.Status {
		r.statusMu.Lock()
		status := r.status
		r.statusMu.Unlock()
		if r.webhook != nil {
			status.Build = r.webhook.State()
		}
		return status
	}}
	if r.webhook != nil {
		live.Consult = r.webhook.Consult
	}
	server, err := inspector.Start(r.UI, inspector.Options{Dir: r.dir, Run: r.id, Target: r.proxy.Target, Live: live})
	if err == nil {
		r.ui = server.URL
		r.atExit(server.Close)
	}
	return err
}

func (r *run) setStatus(change func(*inspector.Status)) {
	r.statusMu.Lock()
	defer r.statusMu.Unlock()
	change(&r.status)
}

// watchInput is not worth failing a run for.
func (r *run) watchInput(context.Context) (err error) {
	if r.edits, err = reload.NewWatcher(r.life, nil); err != nil {
		r.console.Warn("saved manifests will not be noticed: %v", err)
		r.edits = &reload.Watcher{}
		return nil
	}
	r.watchFiles(r.input)
	return nil
}

func (r *run) watchFiles(input *manifests.Input) {
	files := append(slices.Clone(input.Files), r.env.Settings)
	if err := r.edits.Add(files...); err != nil {
		r.warnOnce("saved manifests will not be noticed: %v", err)
	}
}

func (r *run) startSandbox(ctx context.Context) error {
	if !r.Sandbox {
		return nil
	}
	start := time.Now()
	r.Cluster.Kubeconfig = filepath.Join(r.dir.Run(r.id), "kubeconfig")
	stop, err := sandbox.Start(ctx, r.Cluster.Kubeconfig)
	if err != nil {
		return err
	}
	r.atExit(stop)
	client, err := kube.Connect(r.Cluster)
	if err == nil {
		r.client.Store(client)
		r.console.Step("sandbox", "a throwaway API server at "+client.Config.Host, time.Since(start))
	}
	return err
}

// certDir is absolute, since the webhook may change its working directory.
func (r *run) certDir() string {
	dir := cmp.Or(r.CertDir, certs.DefaultDir())
	if here, err := os.Getwd(); err == nil && !filepath.IsAbs(dir) {
		return filepath.Join(here, dir)
	}
	return dir
}
