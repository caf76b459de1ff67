// Package cli has whdev's commands and flags. Each command has a file of its name, with a struct for
// its flags, a constructor, and a method that hands the work to another package and prints the result.
// Nothing outside this package reads a flag, and nothing but Main touches the process's streams.
//
// To add a flag, define it in its command's constructor, or in upflags.go for "whdev up". A flag of
// "up" is a key of whdev.yaml too, and its value goes into a field of up.Options. Then run
// "make docs". To add a command, list it in root.go and give it a transcript in testdata/script.
package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/ui/term"
)

// The exit statuses.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

// outputBuffer makes printing many calls take few writes.
const outputBuffer = 64 << 10

// usageError ends the program with exitUsage.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// statusError ends the program with that status, after the output has said why.
type statusError int

func (e statusError) Error() string { return fmt.Sprint("exit status ", int(e)) }

// errFound is for a command that has found a problem.
const errFound = statusError(exitFailure)

// app is what the commands get from the process.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	version        string
	// isKubectlPlugin says that the program was started as "kubectl whdev".
	isKubectlPlugin bool
	// starting is told of the command that is about to run.
	starting func(*cobra.Command)
}

// execute runs a command line, prints its error, and returns the exit status.
func (a *app) execute(ctx context.Context, args []string) int {
	root := a.newRoot()
	root.SetArgs(args)
	root.SetIn(a.stdin)
	help := &checkedWriter{Writer: a.stdout}
	root.SetOut(help)
	root.SetErr(a.stderr)
	hasStarted := false // any error before that is in the command line
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		hasStarted = true
		a.starting(cmd)
	}

	command, err := root.ExecuteContextC(ctx)
	if help.err != nil {
		hasStarted = true
		err = fmt.Errorf("writing the output: %w", help.err)
	}
	status, isReported := errors.AsType[statusError](err)
	switch {
	case isReported:
		return int(status)
	case err == nil || isClosedOutput(err):
		return exitOK
	}
	a.printErr("whdev: %s\n", term.CleanLines(err.Error(), ""))
	if !hasStarted || errors.As(err, new(usageError)) {
		a.printErr("See '%s --help'.\n", command.CommandPath())
		return exitUsage
	}
	return exitFailure
}

// checkedWriter keeps the first error, which cobra drops when it prints help.
type checkedWriter struct {
	io.Writer
	err error
}

func (w *checkedWriter) Write(text []byte) (int, error) {
	written, err := w.Writer.Write(text)
	w.err = cmp.Or(w.err, err)
	return written, err
}

// isClosedOutput reports whether the reader of stdout has had enough, as head does.
func isClosedOutput(err error) bool {
	return errors.Is(err, syscall.EPIPE) && errors.As(err, new(*fs.PathError))
}

// printErr writes to stderr, whose own failure there is no place to report.
func (a *app) printErr(format string, args ...any) { _, _ = fmt.Fprintf(a.stderr, format, args...) }

// say writes a line of progress.
func (a *app) say(format string, args ...any) {
	a.printErr("%s\n", term.CleanLines(fmt.Sprintf(format, args...), "  "))
}

// printer is a term.Printer on a buffered stdout.
type printer struct {
	*term.Printer
	// flush shows what was printed so far.
	flush func() error
}

// print runs write with a printer, and reports a failed write.
func (a *app) print(output outputFlags, write func(printer) error) error {
	buffer := bufio.NewWriterSize(a.stdout, outputBuffer)
	out := &term.Printer{Out: buffer, Style: term.StyleFor(a.stdout), JSON: output.isJSON(), Verbose: output.verbose}
	err := write(printer{Printer: out, flush: buffer.Flush})
	flushErr := buffer.Flush()
	if err == nil && flushErr != nil {
		return fmt.Errorf("writing the output: %w", flushErr)
	}
	return err
}
