package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/base/cleanup"
	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/cli/settings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/local/sandbox"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/registration/watchdog"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/up"
	"github.com/whdev/whdev/internal/up/console"
	"github.com/whdev/whdev/internal/up/launch"
	"github.com/whdev/whdev/internal/up/localwebhook"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/workload"
	"github.com/whdev/whdev/internal/workload/container"
	"github.com/whdev/whdev/proxy"
)

// commandRun stands for the run's id in the directory of a command that belongs to no run.
const commandRun = "command"

// webhookProcess is the COMMAND of replay, check or audit, with the flags that say where it runs and what it gets.
type webhookProcess struct {
	*app
	command   []string
	build     string
	certDir   string
	launch    launch.Flags
	selection kube.Selection
	sandbox   bool
	// readOnly, if it is set, is the cluster, and no flag lets the command write to it.
	readOnly *kube.Client

	// These are set by prepare. Client is nil without a cluster, and spec without --workload.
	cleaner *watchdog.Watchdog
	dir     state.Dir
	client  *kube.Client
	finder  workload.Finder
	spec    *container.Spec

	onStop cleanup.Stack
}

func (w *webhookProcess) define(flags *pflag.FlagSet) {
	certDirFlag(flags, &w.certDir)
	clusterFlags(flags, &w.selection)
	flags.StringVar(&w.build, "build", "", "a shell `command` that builds COMMAND first (automatic for go run)")
	podFlags(flags, &w.launch)
}

// defineWrites adds the flags of a command that needs no particular cluster.
func (w *webhookProcess) defineWrites(flags *pflag.FlagSet) {
	flags.BoolVar(&w.sandbox, "sandbox", false, "give COMMAND a throwaway local API server in place of a cluster")
	writesFlag(flags, &w.launch.Writes, "dry-run, and allow in a sandbox")
}

// processSettings are the flags, and the keys of whdev.yaml, that say how the command is built and started.
func processSettings() []string {
	return []string{"build", "workload", "container", "env", "arg", "kubeconfig-flag", "forward", "real-paths"}
}

// checkUnused refuses the flags of a command where there is none. Others are named flags that need one too.
func (w *webhookProcess) checkUnused(flags *pflag.FlagSet, others ...string) error {
	for _, name := range append([]string{"sandbox", "writes"}, processSettings()...) {
		if flags.Changed(name) {
			others = append(others, "--"+name)
		}
	}
	if len(others) > 0 && !w.isWanted() {
		return usagef("the webhook's command is needed for %s; put it after --", words.List(others))
	}
	return nil
}

func (w *webhookProcess) checkSandbox() error {
	if err := up.CheckSandbox(w.selection); w.sandbox && err != nil {
		return usageError{err}
	}
	return nil
}

func (w *webhookProcess) isWanted() bool { return len(w.command) > 0 }

// stop ends the command, and all that was started for it.
func (w *webhookProcess) stop() { w.onStop.Run() }

// prepare finds the command's cluster and its pod, whose port is a default for its address.
func (w *webhookProcess) prepare(cmd *cobra.Command, project planner.Request) (err error) {
	if err := inherit(cmd, processSettings()...); err != nil {
		return err
	}
	if cmd.Flags().Changed("workload") && w.launch.Workload == "" {
		w.dropInheritedPod(cmd.Flags())
	}
	if err := w.launch.Check(w.command); err != nil {
		return usageError{err}
	}
	if err := w.makeDirectory(); err != nil {
		return err
	}
	w.client, err = w.cluster(cmd, project.Input.CRDs)
	if err != nil {
		return err
	}
	if err := w.checkPodHasCluster(cmd.Flags()); err != nil {
		return err
	}
	return w.findPod(cmd.Context(), project)
}

// dropInheritedPod leaves out what whdev.yaml says of a pod that the command does not get.
func (w *webhookProcess) dropInheritedPod(flags *pflag.FlagSet) {
	w.launch.Workload = ""
	if !flags.Changed("container") {
		w.launch.Container = ""
	}
	if !flags.Changed("arg") {
		w.launch.Args = nil
	}
}

// checkPodHasCluster lets a project's command run in CI, which may lack the cluster that whdev.yaml counts on.
func (w *webhookProcess) checkPodHasCluster(flags *pflag.FlagSet) error {
	hasPods := w.client != nil && !w.sandbox
	switch {
	case flags.Changed("forward") && !hasPods:
		return errors.New("--forward needs a cluster with pods; name one with --context or --kubeconfig")
	case !hasPods:
		w.launch.Forwards = nil
	}
	switch {
	case w.client != nil || w.launch.Workload == "":
		return nil
	case flags.Changed("workload"):
		return errors.New("--workload needs a cluster for the pod's Secrets and ServiceAccount; name one, " +
			"or pass --sandbox")
	}
	w.say("Going on without the workload of %s, since there is no cluster; --sandbox gives it one.", settings.File)
	w.dropInheritedPod(flags)
	return nil
}

func (w *webhookProcess) makeDirectory() (err error) {
	w.cleaner, err = watchdog.Start()
	if err != nil {
		return err
	}
	w.onStop.Push(w.cleaner.Close)
	dir, err := os.MkdirTemp("", "whdev-command-")
	if err != nil {
		return err
	}
	w.cleaner.Temporary(dir)
	w.onStop.Push(func() { _ = os.RemoveAll(dir) }) // the watchdog tries too
	w.dir = state.Dir(dir)
	return private.MkdirAll(w.dir.Run(commandRun))
}

// cluster is nil if the user has asked for none and there is none: most webhooks need no cluster.
func (w *webhookProcess) cluster(cmd *cobra.Command, crds []webhook.CRD) (*kube.Client, error) {
	if w.readOnly != nil {
		return w.readOnly, nil
	}
	if !slices.ContainsFunc(clusterChoices(), cmd.Flags().Changed) {
		if err := errors.Join(inherit(cmd, "sandbox"), w.checkSandbox()); err != nil {
			return nil, err
		}
	}
	if w.sandbox {
		return w.startSandbox(cmd.Context(), crds)
	}
	wasAskedFor := !w.selection.IsZero()
	client, err := connect(cmd, &w.selection)
	if err == nil || wasAskedFor {
		return client, err
	}
	if !errors.Is(err, kube.ErrNoCluster) {
		w.say("The command gets no cluster: %v", err)
	}
	return nil, nil
}

func (w *webhookProcess) startSandbox(ctx context.Context, crds []webhook.CRD) (*kube.Client, error) {
	kubeconfig := filepath.Join(string(w.dir), "kubeconfig.sandbox")
	started, err := sandbox.Start(ctx, kubeconfig, w.say)
	if err != nil {
		return nil, err
	}
	w.onStop.Push(started.Stop)
	client, err := kube.Connect(kube.Selection{Kubeconfig: kubeconfig})
	if err != nil {
		return nil, err
	}
	w.say("The command has a throwaway API server at %s.", client.Config.Host)
	_, err = registration.Installer{Client: client, Sandbox: true}.Install(ctx, crds)
	return client, err
}

// findPod asks the cluster nothing unless a flag needs the pod or its Services.
func (w *webhookProcess) findPod(ctx context.Context, project planner.Request) (err error) {
	installedIn := w.client
	if w.sandbox {
		installedIn = nil
	}
	if installedIn == nil || !w.launch.AreUsed() {
		project.Intercept = nil
	}
	project, err = planner.Resolve(ctx, installedIn, project)
	if err != nil {
		return err
	}
	w.finder, err = launch.Locate(ctx, installedIn, project, project.Input)
	if err != nil || w.launch.Workload == "" {
		return err
	}
	spec, err := w.launch.FindContainer(ctx, w.finder)
	if err != nil {
		return fmt.Errorf("%w; --workload=false runs the command without it", err)
	}
	w.spec = &spec
	return nil
}

// podPort is where the command will listen with its pod's settings, or "".
func (w *webhookProcess) podPort() string {
	if w.spec == nil {
		return ""
	}
	return launch.PortOf(*w.spec, w.command)
}

// start runs the prepared command for a player, until stop.
func (w *webhookProcess) start(ctx context.Context, player *replay.Player, verbose bool) error {
	if err := reload.CheckFree(ctx, player.Target); err != nil {
		return err
	}
	certDir := localwebhook.Webhook{CertDir: w.certDir}.Dir()
	redactor := player.Redactor
	player.Target.Witness = redactor.Witness
	w.onStop.Push(redactor.Flush)
	given, err := w.prepareLaunch(ctx, player, certDir)
	if err != nil {
		return err
	}

	report := &quietReport{app: w.app, verbose: verbose}
	supervisor, halt, err := reload.Serve(ctx, reload.Options{
		Command: w.command,
		Build:   w.build,
		Dir:     string(w.dir),
		Proxy:   proxy.New(ctx, player.Target, proxy.Stages{}),
		Tree:    w.cleaner.Tree,
		Report:  reload.Redacting(report, redactor),
		Adapt:   given.Adapt,
		Ended: func(how string, lines []string) {
			report.ended(redactor.Text(how), redactor.Lines(lines))
			given.Ended(how, lines)
		},
	}, reload.Environment(certDir, player.Target))
	if err != nil {
		return err
	}
	w.onStop.Push(halt)
	player.Consult = supervisor.Consult
	return nil
}

// prepareLaunch gives the command its certificate, its way to the cluster, and its pod's settings.
func (w *webhookProcess) prepareLaunch(
	ctx context.Context, player *replay.Player, certDir string,
) (*launch.Launch, error) {
	ca, err := loadCA()
	if err != nil {
		return nil, err
	}
	if _, err := ca.Ensure(certDir, time.Now()); err != nil {
		return nil, err
	}
	flags := w.launch
	if w.sandbox {
		flags.Writes = cmp.Or(flags.Writes, gateway.Allow)
	}
	flags.Writes = cmp.Or(flags.Writes, gateway.DryRun)
	if flags.Writes == gateway.DryRun && w.client != nil {
		w.say("The command can read context %s; its writes there become dry runs.", w.client.ContextName())
	}

	remarks := term.NewConsole(w.stderr, w.stderr, false, false)
	w.onStop.Push(remarks.Close)
	given := launch.New(launch.Options{
		Flags:       flags,
		Command:     w.command,
		Spec:        w.spec,
		Sandbox:     w.sandbox,
		NeverWrites: w.readOnly != nil,
		RunID:       commandRun,
		Dir:         w.dir,
		CA:          ca,
		CertDir:     certDir,
		Target:      player.Target,
		Cluster:     func() *kube.Client { return w.client },
		Watchdog:    w.cleaner,
		Redactor:    player.Redactor,
		Console:     &console.Console{Console: remarks},
		Restart:     func(string) {}, // all the calls go to a webhook with the same settings, unless it crashes
	})
	w.onStop.Push(given.Close)
	return given, given.Prepare(ctx, w.finder)
}
