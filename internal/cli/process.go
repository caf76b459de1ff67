package cli

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
)

// exitGrace is how long a command gets after a signal. It is enough to stop a
// webhook's process, and ends one that waits on a pipe, which no signal interrupts.
const exitGrace = 3 * time.Second

// Main runs whdev with the process's arguments, streams and signals, and returns the
// exit status. Release is the version of a release build, and empty in any other.
func Main(release string) int {
	klog.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, exitOnNextInterrupt)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed stdout is then an error, and not the end

	a := &app{
		stdin:           os.Stdin,
		stdout:          os.Stdout,
		stderr:          os.Stderr,
		version:         versionOf(release),
		isKubectlPlugin: strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-"),
		starting: func(cmd *cobra.Command) {
			// A run and the helper processes have a cluster to clean up, and limits of their own.
			makesRun := cmd.Name() == "up" || cmd.Name() == "test"
			if !makesRun && !cmd.Hidden {
				context.AfterFunc(ctx, exitAfterGrace)
			}
		},
	}
	return a.execute(ctx, os.Args[1:])
}

// exitOnNextInterrupt lets only another Ctrl-C cut the clean-up short, since
// a closing terminal sends SIGHUP more than once.
func exitOnNextInterrupt() {
	again := make(chan os.Signal, 1)
	signal.Notify(again, os.Interrupt)
	<-again
	os.Exit(exitFailure)
}

func exitAfterGrace() { time.AfterFunc(exitGrace, func() { os.Exit(exitFailure) }) }
