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
	Ready struct{ Run, UI, Kubeconfig string }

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

// StartCommand runs any program so, and stops it after the test.
func (u *User) StartCommand(command *exec.Cmd) *Up {
	u.Helper()
	up := &Up{User: u, command: command, exited: make(chan struct{})}
	from, into, err := os.Pipe()
	u.Must(err)
	if command.Stderr = into; command.Stdout == nil {
		command.Stdout = into
	}
	u.Must(command.Start())
	u.Must(into.Close())
	up.Process = command.Process
	go func() {
		read := make(chan struct{})
		go func() { up.read(from); close(read) }()
		_ = command.Wait() // Wait reports the status
		select {
		case <-read:
		case <-time.After(time.Second):
		}
		close(up.exited)
	}()
	u.Cleanup(func() {
		_ = up.Process.Signal(syscall.SIGTERM) // it may have ended
		select {
		case <-up.exited:
		case <-time.After(30 * time.Second):
			u.Error("it did not end on SIGTERM", up.Process.Kill())
		}
		output := up.Output()
		if strings.Contains(output, "DATA RACE") {
			u.Error("data race")
		}
		if u.Failed() {
			u.Logf("output of %s:\n%s", command.Args[1:], digest(output))
		}
	})
	return up
}

func digest(output string) string {
	var kept []string
	for line := range strings.Lines(output) {
		if call, err := records.ParseCall([]byte(line)); err == nil && call.Event == "call" {
			kept = append(kept, fmt.Sprint("call ", call.ID, " ", call.Object(), " ", call.Verdict, " ", call.Findings))
		} else if !strings.HasPrefix(line, `{"event":"notice"`) {
			kept = append(kept, line[:min(len(line)-1, 700)])
		}
	}
	return strings.Join(kept[max(0, len(kept)-25):], "\n")
}

func (up *Up) read(from io.ReadCloser) {
	defer func() { _ = from.Close() }()
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, 64<<20)
	for lines.Scan() {
		up.mu.Lock()
		up.lines = append(up.lines, lines.Text())
		var update records.Update
		if strings.HasPrefix(lines.Text(), `{"event":"call"`) {
			if call, err := records.ParseCall(lines.Bytes()); err == nil {
				up.calls = append(up.calls, call)
			}
		} else if json.Unmarshal(lines.Bytes(), &update) == nil && update.Event == "update" {
			if at := slices.IndexFunc(up.calls, func(c *records.Call) bool { return c.ID == update.ID }); at >= 0 {
				updated := *up.calls[at]
				updated.Apply(&update)
				up.calls[at] = &updated
			}
		}
		up.mu.Unlock()
	}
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
	up.Must(json.Unmarshal([]byte(up.AwaitFor(15*time.Minute, `{"event":"ready"`)), &up.Ready))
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
		ended := up.Ended()
		up.mu.Lock()
		for up.seen < len(up.lines) {
			line := up.lines[up.seen]
			if up.seen++; strings.Contains(line, text) && !strings.HasPrefix(line, `{"event":"notice"`) {
				up.mu.Unlock()
				return line
			}
		}
		up.mu.Unlock()
		if ended {
			break
		}
	}
	up.Fatalf("no line with %q", text)
	return ""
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

// Kill is kill -9. With its watchdog, only the relay and "whdev down" are left to clean up.
func (up *Up) Kill(withWatchdog bool) {
	if withWatchdog {
		up.SignalGuard(syscall.SIGKILL)
	}
	_ = up.Process.Kill() // it may have ended by itself
	<-up.exited
}
