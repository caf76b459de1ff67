// Command whdev sends a cluster's webhook calls to your machine, and explains each one.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/whdev/whdev/internal/ui/term"
)

// usageError ends the program with status 2.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// errFound ends the program with status 1, after the output has said why.
var errFound = errors.New("a problem was found")

// exitGrace is how long a command gets after a signal. It is enough to stop a
// webhook's process, and ends one that waits on a pipe, which no signal interrupts.
const exitGrace = 3 * time.Second

func main() { os.Exit(run()) }

func run() int {
	klog.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// Only another Ctrl-C cuts the clean-up short: a closing terminal sends SIGHUP more than once.
	context.AfterFunc(ctx, func() {
		again := make(chan os.Signal, 1)
		signal.Notify(again, os.Interrupt)
		<-again
		os.Exit(1)
	})
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed stdout is then an error, and not the end

	root, started := newRoot(), false
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		started = true
		if cmd.Name() != "up" && !cmd.Hidden { // those have a cluster to clean up, and limits of their own
			context.AfterFunc(ctx, func() { time.AfterFunc(exitGrace, func() { os.Exit(1) }) })
		}
	}
	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil || errors.Is(err, syscall.EPIPE) && errors.As(err, new(*fs.PathError)): // the reader of stdout has had enough
		return 0
	case errors.Is(err, errFound):
		return 1
	}
	fmt.Fprintln(os.Stderr, "whdev:", term.CleanLines(err.Error(), ""))
	if !started || errors.As(err, new(usageError)) {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", command.CommandPath())
		return 2
	}
	return 1
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "whdev",
		Short: "Develop Kubernetes admission and conversion webhooks on your own machine",
		Example: `  whdev up -- go run ./cmd                    # in a kubebuilder project
  whdev up --sandbox --mutate pods=/mutate    # with no cluster and no manifest
  whdev doctor                                # what is broken in this cluster?`,
		Version: versionLine(), SilenceErrors: true, SilenceUsage: true,
	}
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl whdev"}
	}
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Run:", []*cobra.Command{newUp(), newStatus(), newDown(), newCerts()}},
		{"Work on calls:", []*cobra.Command{newLogs(), newShow(), newReplay(), newCheck(), newUI()}},
		{"Diagnose:", []*cobra.Command{newDoctor(), newWhy()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			addCompletions(command)
			root.AddCommand(command)
		}
	}
	root.AddCommand(append(newHelpers(), newVersion())...)
	return root
}

// printing runs write with a printer on stdout, and reports a failed write.
func printing(output outputFormat, verbose bool, write func(p *term.Printer, flush func() error) error) error {
	out := bufio.NewWriterSize(os.Stdout, 64<<10)
	err := write(&term.Printer{Out: out, Style: term.StyleFor(os.Stdout), JSON: output.isJSON(), Verbose: verbose}, out.Flush)
	if flushErr := out.Flush(); err == nil && flushErr != nil {
		return fmt.Errorf("writing the output: %w", flushErr)
	}
	return err
}

// say writes progress.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, term.CleanLines(fmt.Sprintf(format, args...), "  "))
}
