// Package launch gives the user's command what it needs beside its code: its way to the cluster.
package launch

import (
	"context"
	"os"
	"os/exec"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/base/cleanup"
	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/registration/watchdog"
	"github.com/whdev/whdev/internal/up/console"
)

// Flags are those of "whdev up" that say what the command gets.
type Flags struct {
	Writes gateway.Writes
}

// Options are what a Launch is given by its run.
type Options struct {
	Flags
	Kubeconfig string
	CA         *certs.CA
	Cluster    func() *kube.Client
	Watchdog   *watchdog.Watchdog
	Console    *console.Console
}

// Launch is prepared once, and then adapts each start of the command.
type Launch struct {
	Options
	prepared bool
	env      []string
	cleanup  cleanup.Stack
}

// WillStartWriting reports whether the process is yet to start, and may then change the cluster.
func (l *Launch) WillStartWriting() bool { return !l.prepared && l.Writes != gateway.DryRun }

// Prepare gives the command one kubeconfig.
func (l *Launch) Prepare(ctx context.Context) error {
	if l.prepared {
		return nil
	}
	l.prepared = true
	kubeconfig := l.Cluster().Kubeconfig
	if l.Writes == gateway.DryRun {
		server, err := gateway.Start(ctx, l.CA, l.Cluster)
		if err != nil {
			return err
		}
		l.cleanup.Push(server.Close)
		kubeconfig = server.Kubeconfig
	}
	if kubeconfig == nil { // the command has the same pod's credentials as whdev
		return nil
	}
	l.Watchdog.Temporary(l.Kubeconfig)
	l.cleanup.Push(func() { _ = os.Remove(l.Kubeconfig) }) // the watchdog tries too
	l.env = gateway.Environment(l.Kubeconfig)
	return private.WriteFile(l.Kubeconfig, kubeconfig)
}

// Adapt changes the webhook's process before it starts.
func (l *Launch) Adapt(command *exec.Cmd) { command.Env = append(command.Env, l.env...) }

// Ended is told of a process that has ended by itself.
func (l *Launch) Ended(string, []string) {}

// RenewKubeconfig hands new credentials on to the command, for its next start.
func (l *Launch) RenewKubeconfig() {
	kubeconfig := l.Cluster().Kubeconfig
	if l.Writes == gateway.DryRun || kubeconfig == nil {
		return
	}
	if err := private.WriteFile(l.Kubeconfig, kubeconfig); err != nil {
		l.Console.WarnOnce("the command keeps its old credentials: %v", err)
	}
}

// Close deletes the command's credentials.
func (l *Launch) Close() { l.cleanup.Run() }
