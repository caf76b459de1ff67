package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"time"
)

const (
	// AnyStatus lets a command end with whatever status.
	AnyStatus = -1

	// scriptLimit leaves a script time to compile with an empty cache.
	scriptLimit = 20 * time.Minute
)

// Command prepares a program to run as the user.
func (u *User) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, program, args...)
	command.Dir = u.Dir
	command.Env = append(os.Environ(), u.Env...)
	command.WaitDelay = time.Second
	return command
}

// Shell runs a script that must succeed, and returns its output.
func (u *User) Shell(script string) string {
	u.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), scriptLimit)
	defer cancel()
	output, err := u.Command(ctx, "sh", "-ec", script).CombinedOutput()
	if err != nil {
		u.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// Result is what a command printed.
type Result struct {
	Stdout, Stderr string
}

// All is both streams.
func (r Result) All() string { return r.Stdout + r.Stderr }

// Run runs whdev, which must end with the given status.
func (u *User) Run(status int, args ...string) Result {
	u.Helper()
	return u.Pipe("", status, args...)
}

// UpFails runs "whdev up", which must end with status 1, and returns its error output.
func (u *User) UpFails(flags ...string) string {
	u.Helper()
	return u.Run(1, append([]string{"up"}, flags...)...).Stderr
}

// Pipe is Run with standard input.
func (u *User) Pipe(stdin string, status int, args ...string) Result {
	u.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*WaitLimit)
	defer cancel()
	var stdout, stderr bytes.Buffer
	command := u.Command(ctx, u.Binary, args...)
	command.Stdin = strings.NewReader(stdin)
	command.Stdout = &stdout
	command.Stderr = &stderr

	err := command.Run()
	if command.ProcessState == nil {
		u.Fatalf("starting whdev: %v", err)
	}
	result := Result{Stdout: stdout.String(), Stderr: stderr.String()}
	wrongStatus := status != AnyStatus && command.ProcessState.ExitCode() != status
	if wrongStatus || strings.Contains(result.Stderr, "DATA RACE") {
		u.Fatalf("whdev %s: %v, want status %d\n%s", strings.Join(args, " "), err, status, result.All())
	}
	return result
}

// Lines decodes output with one object a line.
func Lines[T any](u *User, output string) (all []T) {
	u.Helper()
	for line := range strings.Lines(output) {
		var one T
		u.Must(json.Unmarshal([]byte(line), &one))
		all = append(all, one)
	}
	return all
}
