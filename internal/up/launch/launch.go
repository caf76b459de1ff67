// Package launch gives the user's command what it needs beside its code: its way to the cluster, the
// Services that it reaches, and with --workload the variables, arguments, files and identity of its pod.
//
// Locate and Flags.FindContainer come first, since the pod decides the webhook's port. Prepare then sets
// everything up and keeps it current, and Adapt applies it to each start of the process.
package launch

import (
	"context"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/base/cleanup"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration/watchdog"
	"github.com/whdev/whdev/internal/up/console"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/workload"
	"github.com/whdev/whdev/internal/workload/container"
	"github.com/whdev/whdev/proxy"
)

// Options are what a Launch is given by its run.
type Options struct {
	Flags
	// Command is empty if the user starts the webhook.
	Command []string
	// Spec is nil without --workload.
	Spec *container.Spec
	// Alongside lets the command write although its Deployment runs. Intercepts says that the run takes
	// webhooks which are installed.
	Alongside, Intercepts, Sandbox bool
	// NeverWrites says that the user has no --writes to choose with.
	NeverWrites bool
	// MayPause says that PauseWrites will be called, unless the user has chosen with --writes.
	MayPause bool

	RunID   string
	Dir     state.Dir
	CA      *certs.CA
	CertDir string
	Target  *proxy.Target
	// Cluster returns nil if there is none, which only a command without Spec and Forwards can do with.
	Cluster  func() *kube.Client
	Watchdog *watchdog.Watchdog
	Redactor *redact.Redactor
	Console  *console.Console
	// Restart replaces the process, and says why.
	Restart func(why string)
}

// Launch belongs to one goroutine until Prepare has returned. From then on, its own goroutine
// keeps it current, and the exported methods may be called at any time.
type Launch struct {
	options Options
	// life ends with Close.
	life    context.Context //nolint:containedctx // the process outlasts each session
	cleanup cleanup.Stack

	finder      workload.Finder
	controllers []workload.Workload
	access      access
	forwards    []container.Forward
	pod         *pod // nil without --workload
	paths       paths

	// next is nil until Prepare has succeeded.
	next atomic.Pointer[start]
	// saved is the input after a save, until it has been followed.
	saved atomic.Pointer[manifests.Input]
	// changed has a signal while something may have to be followed.
	changed chan struct{}
}

// New returns a Launch that has changed nothing yet.
func New(options Options) *Launch {
	life, end := context.WithCancel(context.Background())
	l := &Launch{options: options, life: life, changed: make(chan struct{}, 1)}
	l.cleanup.Push(end)
	return l
}

// IsPrepared reports whether Prepare has succeeded.
func (l *Launch) IsPrepared() bool { return l.next.Load() != nil }

// Prepare is called once, before the process first starts.
func (l *Launch) Prepare(ctx context.Context, finder workload.Finder) error {
	began := time.Now()
	l.finder = finder
	l.removeCredentialsAtExit()
	if l.options.Spec != nil {
		l.pod = newPod(*l.options.Spec, l.options)
	}
	l.supplySandbox(ctx)
	steps := []func(context.Context) error{l.decideWrites, l.startForwards, l.openAccess, l.compose}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if l.pod != nil {
		l.options.Console.Step("workload", l.receipt(), time.Since(began))
	}
	l.cleanup.Push(cleanup.Go(l.life, l.follow))
	return nil
}

// removeCredentialsAtExit holds however the run ends.
func (l *Launch) removeCredentialsAtExit() {
	o := l.options
	o.Watchdog.Temporary(o.Dir.CommandKubeconfig(o.RunID))
	o.Watchdog.Temporary(o.Dir.PodFiles(o.RunID))
	l.cleanup.Push(func() { o.Dir.RemoveCredentials(o.RunID) })
}

// Adapt changes the webhook's process before it starts.
func (l *Launch) Adapt(command *exec.Cmd) {
	next := l.next.Load()
	command.Env = append(command.Env, next.env...)
	for _, arg := range next.args {
		command.Args = append(command.Args, arg.Value)
	}
	if len(next.plan.Binds) > 0 && command.Err == nil {
		command.Err = next.plan.Wrap(command)
	}
}

// InputSaved hands on the project as it now is.
func (l *Launch) InputSaved(project *manifests.Input) {
	l.saved.Store(project)
	l.Refresh()
}

// Refresh has everything looked at again soon, as after the run has got new credentials.
func (l *Launch) Refresh() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// Close deletes the command's credentials and files, and closes its ways to the cluster.
func (l *Launch) Close() { l.cleanup.Run() }
