package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/base/cleanup"
	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/local/sandbox"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/watchdog"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/up"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

// emptyKubeconfig names no cluster.
const emptyKubeconfig = "apiVersion: v1\nkind: Config\n"

// webhookProcess is the COMMAND of replay or check, with the flags that say where it runs.
type webhookProcess struct {
	*app
	command   []string
	certDir   string
	selection kube.Selection
	sandbox   bool
	writes    gateway.Writes

	onStop cleanup.Stack
}

func (w *webhookProcess) define(flags *pflag.FlagSet) {
	certDirFlag(flags, &w.certDir)
	clusterFlags(flags, &w.selection)
	flags.BoolVar(&w.sandbox, "sandbox", false, "give COMMAND a throwaway local API server in place of a cluster")
	writesFlag(flags, &w.writes, "dry-run, and allow in a sandbox")
}

// setCommand takes what follows "--", and refuses flags that do not go with it.
func (w *webhookProcess) setCommand(flags *pflag.FlagSet, command []string) error {
	w.command = command
	given := w.selection.FlagNames()
	for _, name := range []string{"sandbox", "writes"} {
		if flags.Changed(name) {
			given = append(given, "--"+name)
		}
	}
	if len(given) > 0 && !w.isWanted() {
		return usagef("the webhook's command is needed for %s; put it after --", words.List(given))
	}
	return w.checkSandbox()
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

// start runs the command for a player, until stop.
func (w *webhookProcess) start(cmd *cobra.Command, player *replay.Player, crds []webhook.CRD, verbose bool) error {
	ctx := cmd.Context()
	if err := reload.CheckFree(ctx, player.Target); err != nil {
		return err
	}
	receipt, err := ensureCerts(w.certDir)
	if err != nil {
		return err
	}
	cleaner, err := watchdog.Start()
	if err != nil {
		return err
	}
	w.onStop.Push(cleaner.Close)
	dir, err := os.MkdirTemp("", "whdev-command-")
	if err != nil {
		return err
	}
	cleaner.Temporary(dir)
	w.onStop.Push(func() { _ = os.RemoveAll(dir) }) // the watchdog tries too

	kubeconfig, err := w.kubeconfig(cmd, dir, crds)
	if err != nil {
		return err
	}
	kubeconfigPath := filepath.Join(dir, "kubeconfig")
	if err := private.WriteFile(kubeconfigPath, kubeconfig); err != nil {
		return err
	}

	redactor := player.Redactor
	player.Target.Witness = redactor.Witness
	w.onStop.Push(redactor.Flush)
	report := &quietReport{app: w.app, verbose: verbose}
	env := append(reload.Environment(receipt.Dir, player.Target), gateway.Environment(kubeconfigPath)...)
	supervisor, halt, err := reload.Serve(ctx, reload.Options{
		Command: w.command,
		Dir:     dir,
		Proxy:   proxy.New(ctx, player.Target, proxy.Stages{}),
		Tree:    cleaner.Tree,
		Report:  reload.Redacting(report, redactor),
		Ended:   func(how string, lines []string) { report.ended(redactor.Text(how), redactor.Lines(lines)) },
	}, env)
	if err != nil {
		return err
	}
	w.onStop.Push(halt)
	player.Consult = supervisor.Consult
	return nil
}

// kubeconfig is the command's. It gets one even without a cluster, so that it does not find one by itself.
func (w *webhookProcess) kubeconfig(cmd *cobra.Command, dir string, crds []webhook.CRD) ([]byte, error) {
	client, err := w.cluster(cmd, dir, crds)
	if err != nil {
		return nil, err
	}
	if client == nil {
		return []byte(emptyKubeconfig), nil
	}
	allowsByDefault := w.writes == "" && w.sandbox
	if w.writes == gateway.Allow || allowsByDefault {
		return client.Kubeconfig, nil
	}

	ca, err := loadCA()
	if err != nil {
		return nil, err
	}
	options := gateway.Options{CA: ca, Cluster: func() *kube.Client { return client }}
	server, err := gateway.Start(cmd.Context(), options)
	if err != nil {
		return nil, err
	}
	w.onStop.Push(server.Close)
	w.say("The command can read context %s; its writes there become dry runs.", client.ContextName())
	return server.Kubeconfig, nil
}

// cluster is nil if the user has asked for none and there is none: most webhooks need no cluster.
func (w *webhookProcess) cluster(cmd *cobra.Command, dir string, crds []webhook.CRD) (*kube.Client, error) {
	if !slices.ContainsFunc(clusterChoices(), cmd.Flags().Changed) {
		if err := errors.Join(inherit(cmd, "sandbox"), w.checkSandbox()); err != nil {
			return nil, err
		}
	}
	if w.sandbox {
		return w.startSandbox(cmd.Context(), dir, crds)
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

func (w *webhookProcess) startSandbox(ctx context.Context, dir string, crds []webhook.CRD) (*kube.Client, error) {
	kubeconfig := filepath.Join(dir, "kubeconfig.sandbox")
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

// quietReport shows a build's output, and the webhook's own only on request or when
// it dies, since a check makes it print a trace for each variant.
type quietReport struct {
	*app
	verbose bool
	// endings are those that were shown.
	endings []string
}

func (q *quietReport) Say(format string, args ...any) { q.say(format, args...) }
func (q *quietReport) Warn(string, ...any)            {}

func (q *quietReport) Finding(finding findings.Finding) {
	(&term.Printer{Out: q.stderr}).Finding(finding, "")
}

func (q *quietReport) Output(from, line string) {
	if q.verbose || from == "build" {
		q.say("%s | %s", from, line)
	}
}

// ended shows the last lines once for each way of ending.
func (q *quietReport) ended(how string, lines []string) {
	const shown = 20
	if q.verbose || len(lines) == 0 || slices.Contains(q.endings, how) {
		return
	}
	q.endings = append(q.endings, how)
	last := lines[max(0, len(lines)-shown):]
	q.say("The webhook ended (%s). Its last lines:\n%s", how, strings.Join(last, "\n"))
}
