package harness

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// Up is a whdev that runs in the background.
type Up struct {
	*User
	Process *os.Process
	// Ready is set by User.Up.
	Ready struct{ Run, UI, Kubeconfig, EnvFile string }

	command *exec.Cmd
	exited  chan struct{}

	mu    sync.Mutex
	lines []string
	seen  int // the lines that Await has gone past
	calls []*records.Call
}

// Start runs whdev without waiting for anything.
func (u *User) Start(args ...string) *Up {
	u.Helper()
	return u.StartCommand(u.Command(context.Background(), u.Binary, args...))
}

// StartCommand runs any program in the background, and stops it after the test.
func (u *User) StartCommand(command *exec.Cmd) *Up {
	u.Helper()
	from, into, err := os.Pipe()
	u.Must(err)
	command.Stderr = into
	if command.Stdout == nil {
		command.Stdout = into
	}
	u.Must(command.Start())
	u.Must(into.Close())

	up := &Up{User: u, Process: command.Process, command: command, exited: make(chan struct{})}
	go up.follow(from)
	u.Cleanup(up.cleanUp)
	return up
}

// follow reads the output until the process has ended.
func (up *Up) follow(output io.ReadCloser) {
	defer close(up.exited)
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		up.read(output)
	}()
	_ = up.command.Wait() // Up.Wait reports the status
	select {
	case <-drained:
	case <-time.After(time.Second): // a child still has the pipe
	}
}

func (up *Up) cleanUp() {
	_ = up.Process.Signal(syscall.SIGTERM) // it may have ended
	select {
	case <-up.exited:
	case <-time.After(30 * time.Second):
		up.Error("it did not end on SIGTERM", up.Process.Kill())
	}
	output := up.Output()
	if strings.Contains(output, "DATA RACE") {
		up.Error("data race")
	}
	if up.Failed() {
		up.Logf("output of %s:\n%s", up.command.Args[1:], digest(output))
	}
}

// isNotice reports whether a line is the JSON form of a notice, which is also printed as text.
func isNotice(line string) bool { return strings.HasPrefix(line, `{"event":"notice"`) }

// digest shortens a run's output for the log of a failed test.
func digest(output string) string {
	const maxLines, maxWidth = 25, 700
	var kept []string
	for line := range strings.Lines(output) {
		if call, err := records.ParseCall([]byte(line)); err == nil && call.Event == "call" {
			kept = append(kept, fmt.Sprint("call ", call.ID, " ", call.Object(), " ", call.Verdict, " ", call.Findings))
		} else if !isNotice(line) {
			kept = append(kept, line[:min(len(line)-1, maxWidth)])
		}
	}
	return strings.Join(kept[max(0, len(kept)-maxLines):], "\n")
}

func (up *Up) read(from io.ReadCloser) {
	defer func() { _ = from.Close() }()
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, 64<<20)
	for lines.Scan() {
		up.keep(lines.Text())
	}
}

// keep stores a line, and the call or the update that it holds.
func (up *Up) keep(line string) {
	up.mu.Lock()
	defer up.mu.Unlock()
	up.lines = append(up.lines, line)

	if strings.HasPrefix(line, `{"event":"call"`) {
		if call, err := records.ParseCall([]byte(line)); err == nil {
			up.calls = append(up.calls, call)
		}
		return
	}
	var update records.Update
	if json.Unmarshal([]byte(line), &update) != nil || update.Event != "update" {
		return
	}
	if at := slices.IndexFunc(up.calls, func(c *records.Call) bool { return c.ID == update.ID }); at >= 0 {
		updated := *up.calls[at]
		updated.Apply(&update)
		up.calls[at] = &updated
	}
}

// StartUp starts "whdev up" with text output, and waits for nothing.
func (u *User) StartUp(flags ...string) *Up {
	u.Helper()
	return u.Start(append([]string{"up"}, flags...)...)
}

// Up starts "whdev up -o json", and waits until it is ready.
func (u *User) Up(args ...string) *Up {
	u.Helper()
	up := u.Start(append([]string{"up", "-o", "json"}, args...)...)
	up.AwaitReady()
	return up
}

// AwaitReady waits for the next ready event. A first build may take minutes.
func (up *Up) AwaitReady() {
	up.Helper()
	up.Must(json.Unmarshal([]byte(up.AwaitFor(BuildLimit, `{"event":"ready"`)), &up.Ready))
}

// Output is both streams so far.
func (up *Up) Output() string {
	up.mu.Lock()
	defer up.mu.Unlock()
	return strings.Join(up.lines, "\n") + "\n"
}

// Await returns the next line that has the text.
func (up *Up) Await(text string) string { up.Helper(); return up.AwaitFor(WaitLimit, text) }

// AwaitFor is Await with a limit of its own. It passes over notices, which are also there as text.
func (up *Up) AwaitFor(limit time.Duration, text string) string {
	up.Helper()
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		ended := up.Ended() // asked first, so that the last lines are not missed
		if line, found := up.advanceTo(text); found {
			return line
		}
		if ended {
			break
		}
	}
	up.Fatalf("no line with %q", text)
	return ""
}

// advanceTo goes through the lines not yet seen, up to the first that has the text.
func (up *Up) advanceTo(text string) (line string, found bool) {
	up.mu.Lock()
	defer up.mu.Unlock()
	for _, line := range up.lines[up.seen:] {
		up.seen++
		if strings.Contains(line, text) && !isNotice(line) {
			return line, true
		}
	}
	return "", false
}

// Calls are those so far, with their updates.
func (up *Up) Calls() []*records.Call {
	up.mu.Lock()
	defer up.mu.Unlock()
	return slices.Clone(up.calls)
}

// Call waits for a call that is as wanted.
func (up *Up) Call(what string, wanted func(*records.Call) bool) (call *records.Call) {
	up.Helper()
	up.Within(30*time.Second, "a call "+what, func() error {
		calls := up.Calls()
		at := slices.IndexFunc(calls, wanted)
		if at >= 0 {
			call = calls[at]
		}
		return Expect(at >= 0, "none among %d", len(calls))
	})
	return call
}

// CallFor waits for a call for the object of that name.
func (up *Up) CallFor(name string) *records.Call {
	up.Helper()
	return up.Call("for "+name, func(c *records.Call) bool { return c.Name == name })
}

// Finding waits for a call with a finding of that code.
func (up *Up) Finding(code findings.Code) findings.Finding {
	up.Helper()
	call := up.Call("with "+string(code), func(c *records.Call) bool { return findings.Has(c.Findings, code) })
	return call.Findings[slices.IndexFunc(call.Findings, func(f findings.Finding) bool { return f.Code == code })]
}

// Ended reports whether the process has.
func (up *Up) Ended() bool {
	select {
	case <-up.exited:
		return true
	default:
		return false
	}
}

// Wait fails the test unless the process ends with the status, which is -1 after a kill.
func (up *Up) Wait(status int) {
	up.Helper()
	select {
	case <-up.exited:
	case <-time.After(WaitLimit):
		up.Fatal("it has not ended")
	}
	if got := up.command.ProcessState.ExitCode(); got != status {
		up.Fatalf("it ended with status %d, want %d", got, status)
	}
}

// Stop is Ctrl-C.
func (up *Up) Stop() {
	up.Helper()
	up.Must(up.Process.Signal(os.Interrupt))
	up.Wait(0)
}
