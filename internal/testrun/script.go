package testrun

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/local/process"
	"github.com/whdev/whdev/internal/ui/term"
)

const (
	// scriptGrace is the wait for SIGTERM to end the script.
	scriptGrace = 2 * time.Second
	// signalStatus and a signal's number make the status of a script that it has ended, as in a shell.
	signalStatus = 128
)

// runScript returns the script's exit status. With Watch it restores the sandbox for the next round.
func (r *round) runScript(life, stop context.Context) (status int, err error) {
	if r.Watch {
		snapshot, err := r.Sandbox.Snapshot(life)
		if err != nil {
			return 0, err
		}
		defer func() { _, _ = snapshot.Restore(life) }() // the next round's snapshot would fail too
	}
	r.view.showsFaults.Store(true)
	defer r.view.showsFaults.Store(false)

	start := time.Now()
	status, err = r.execute(stop)
	if err != nil {
		return 0, err
	}
	r.Calls.Pipeline.AwaitExplained(life)

	result := cases.Result{File: "--exec", Status: cases.Passed, Took: records.Milliseconds(time.Since(start))}
	if status != 0 {
		result.Status = cases.Failed
		result.Problem = fmt.Sprint("the script ended with status ", status)
	}
	if r.view.hasShownFault.Swap(false) {
		result.Note = "calls have failed or have an error finding, as shown above; the script alone decides the status"
	}
	r.report(result)
	return status, nil
}

func (r *round) execute(ctx context.Context) (status int, err error) {
	shell := process.Shell(r.Script)
	script := exec.Command(shell[0], shell[1:]...) //nolint:noctx // Stop ends it, with its children
	script.Stdout = r.streams.Out
	script.Stderr = r.streams.Err
	// With the second, an envtest suite takes this API server in place of starting one.
	script.Env = append(os.Environ(), "KUBECONFIG="+r.Kubeconfig, "USE_EXISTING_CLUSTER=true")

	r.console.Print(func(*term.Printer) {}) // what is queued comes before the script's output
	tree, err := process.StartAsItIs(script)
	if err != nil {
		return 0, fmt.Errorf("--exec: %w", err)
	}
	r.Watchdog.Tree(tree.ID(), true)
	defer r.Watchdog.Tree(tree.ID(), false)
	select {
	case <-tree.Exited():
		return statusOf(tree.Stop(scriptGrace))
	case <-ctx.Done():
		_ = tree.Stop(scriptGrace)
		return 0, errInterrupted
	}
}

func statusOf(ending error) (int, error) {
	exit, hasExited := errors.AsType[*exec.ExitError](ending)
	if !hasExited {
		return 0, ending
	}
	if status, isKnown := exit.Sys().(syscall.WaitStatus); isKnown && status.Signaled() {
		return signalStatus + int(status.Signal()), nil
	}
	return exit.ExitCode(), nil
}
