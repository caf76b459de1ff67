package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/local/sandbox"
	"github.com/whdev/whdev/internal/registration/watchdog"
)

// newHelpers are the processes that whdev starts to outlive it. They end with
// their input, and not with a signal meant for every whdev.
func newHelpers() []*cobra.Command {
	return []*cobra.Command{
		{Use: watchdog.Command, Hidden: true, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			return watchdog.Serve(context.WithoutCancel(cmd.Context()), os.Stdin)
		}},
		{Use: sandbox.Command + " KUBECONFIG", Hidden: true, Args: cobra.ExactArgs(1), RunE: func(_ *cobra.Command, args []string) error {
			return sandbox.Serve(args[0], os.Stdin, os.Stdout)
		}},
	}
}
