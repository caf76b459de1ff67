package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/local/realpaths"
	"github.com/whdev/whdev/internal/local/sandbox"
	"github.com/whdev/whdev/internal/registration/watchdog"
)

// The helpers are hidden commands that whdev starts as processes which outlive it. They
// end with their input, and not with a signal that is meant for every whdev.

func (a *app) newWatchdogHelper() *cobra.Command {
	return &cobra.Command{
		Use:    watchdog.Command,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return watchdog.Serve(context.WithoutCancel(cmd.Context()), a.stdin)
		},
	}
}

func (a *app) newSandboxHelper() *cobra.Command {
	var noManager bool
	cmd := &cobra.Command{
		Use:    sandbox.Command + " KUBECONFIG",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			return sandbox.Serve(args[0], !noManager, a.stdin, a.stdout)
		},
	}
	cmd.Flags().BoolVar(&noManager, sandbox.NoManagerFlag, false, "leave kube-controller-manager out")
	return cmd
}

// newRealPathsHelper does not outlive whdev: it becomes the user's command.
func (a *app) newRealPathsHelper() *cobra.Command {
	return &cobra.Command{
		Use:                realpaths.Command,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE:               func(_ *cobra.Command, args []string) error { return realpaths.Enter(args) },
	}
}
