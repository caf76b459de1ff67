package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/local/sandbox"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/watchdog"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

// commandFlags say where the COMMAND of replay or check runs.
type commandFlags struct {
	certDir   string
	selection kube.Selection
	sandbox   bool
	writes    gateway.Writes

	cleanups []func()
}

func writesFlag(flags *pflag.FlagSet, writes *gateway.Writes, byDefault string) {
	flags.Var(writes, "writes", "what COMMAND may do to the cluster: allow, or dry-run to change nothing (default "+byDefault+")")
}

func (o *commandFlags) define(f *pflag.FlagSet) {
	certDirFlag(f, &o.certDir)
	clusterFlags(f, &o.selection)
	f.BoolVar(&o.sandbox, "sandbox", false, "give COMMAND a throwaway local API server in place of a cluster")
	writesFlag(f, &o.writes, "dry-run, and allow in a sandbox")
}

func (o *commandFlags) validate(flags *pflag.FlagSet, command []string) error {
	if len(command) == 0 && slices.ContainsFunc([]string{"sandbox", "writes", "context", "kubeconfig"}, flags.Changed) {
		return usagef("--sandbox, --writes, --context and --kubeconfig are for the webhook's command; put that after --")
	}
	if o.sandbox && o.selection != (kube.Selection{}) {
		return usagef("--sandbox is a cluster of its own; leave out --context and --kubeconfig")
	}
	return nil
}

func (o *commandFlags) atStop(cleanup func()) { o.cleanups = append(o.cleanups, cleanup) }

// stop ends the command, and all that was started for it.
func (o *commandFlags) stop() {
	for _, cleanup := range slices.Backward(o.cleanups) {
		cleanup()
	}
}

// start runs the command until stop, which must follow even after an error.
func (o *commandFlags) start(cmd *cobra.Command, command []string, player *replay.Player, crds []webhook.CRD, verbose bool) error {
	ctx := cmd.Context()
	if err := reload.CheckFree(ctx, player.Target); err != nil {
		return err
	}
	receipt, err := ensureCerts(o.certDir)
	if err != nil {
		return err
	}
	watchman, err := watchdog.Start()
	if err != nil {
		return err
	}
	o.atStop(watchman.Close)
	dir, err := os.MkdirTemp("", "whdev-command-")
	if err != nil {
		return err
	}
	watchman.Temporary(dir)
	o.atStop(func() { _ = os.RemoveAll(dir) }) // the watchdog tries too
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := o.writeKubeconfig(cmd, kubeconfig, crds); err != nil {
		return err
	}
	report := &quiet{verbose: verbose}
	player.Target.Witness = player.Redactor.Witness
	o.atStop(player.Redactor.Flush)
	supervisor, halt, err := reload.Serve(ctx, reload.Options{
		Command: command, Dir: dir, Proxy: proxy.New(ctx, player.Target, proxy.Stages{}), Tree: watchman.Tree,
		Report: reload.Redacting(report, player.Redactor), Ended: func(how string, lines []string) {
			report.ended(player.Redactor.Text(how), player.Redactor.Lines(lines))
		},
	}, append(reload.Environment(receipt.Dir, player.Target), gateway.Environment(kubeconfig)...))
	if err != nil {
		return err
	}
	o.atStop(halt)
	player.Consult = supervisor.Consult
	return nil
}

// writeKubeconfig never leaves the command to find a cluster by itself.
func (o *commandFlags) writeKubeconfig(cmd *cobra.Command, path string, crds []webhook.CRD) error {
	named := o.selection != kube.Selection{}
	if !named {
		if err := inherit(cmd, "sandbox"); err != nil {
			return err
		}
	}
	var client *kube.Client
	var err error
	if o.sandbox {
		client, err = o.startSandbox(cmd.Context(), path+".sandbox", crds)
	} else {
		client, err = connect(cmd, &o.selection)
	}
	if err != nil && (named || o.sandbox) {
		return err
	}
	if err != nil { // most webhooks need none, and a CI machine has none
		if !errors.Is(err, kube.ErrNoCluster) {
			say("The command gets no cluster: %v", err)
		}
		return private.WriteFile(path, []byte("apiVersion: v1\nkind: Config\n"))
	}
	if o.writes == gateway.Allow || o.writes == "" && o.sandbox {
		return private.WriteFile(path, client.Kubeconfig)
	}
	ca, err := loadCA()
	if err != nil {
		return err
	}
	server, err := gateway.Start(cmd.Context(), ca, func() *kube.Client { return client })
	if err != nil {
		return err
	}
	o.atStop(server.Close)
	say("The command can read context %s; its writes there become dry runs.", client.Selection.Context)
	return private.WriteFile(path, server.Kubeconfig)
}

func (o *commandFlags) startSandbox(ctx context.Context, kubeconfig string, crds []webhook.CRD) (*kube.Client, error) {
	stop, err := sandbox.Start(ctx, kubeconfig)
	if err != nil {
		return nil, err
	}
	o.atStop(stop)
	client, err := kube.Connect(kube.Selection{Kubeconfig: kubeconfig})
	if err != nil {
		return nil, err
	}
	say("The command has a throwaway API server at %s.", client.Config.Host)
	_, err = registration.InstallCRDs(ctx, client, crds, true, nil)
	return client, err
}

// quiet shows a build's output, and the webhook's own only on request or when
// it dies, since a check makes it print a trace for each variant.
type quiet struct {
	verbose bool
	// endings are those that were shown.
	endings []string
}

func (q *quiet) Say(format string, args ...any) { say(format, args...) }
func (q *quiet) Warn(string, ...any)            {}
func (q *quiet) Finding(f findings.Finding)     { (&term.Printer{Out: os.Stderr}).Finding(f, "") }

func (q *quiet) Output(from, line string) {
	if q.verbose || from == "build" {
		say("%s | %s", from, line)
	}
}

// ended shows the last lines once for each way of ending.
func (q *quiet) ended(how string, lines []string) {
	const shown = 20
	if q.verbose || len(lines) == 0 || slices.Contains(q.endings, how) {
		return
	}
	q.endings = append(q.endings, how)
	say("The webhook ended (%s). Its last lines:\n%s", how, strings.Join(lines[max(0, len(lines)-shown):], "\n"))
}
