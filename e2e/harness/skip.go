package harness

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/whdev/whdev/internal/base/words"
)

func maySkip() bool { return os.Getenv(noSkipVariable) != "1" }

// Need skips the test unless the programs are on PATH.
func (u *User) Need(programs ...string) {
	u.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			u.Missing(program)
		}
	}
}

// Missing skips the test for want of a program, or fails it where nothing may be skipped.
func (u *User) Missing(program string) {
	u.Helper()
	if !maySkip() {
		u.Fatalf("%s is not installed, and %s forbids a skip", program, noSkipVariable)
	}
	suite.skipped.skip(u.TB, program+" is not installed")
}

// skipLog counts the skipped tests by their reasons.
type skipLog struct {
	mu       sync.Mutex
	byReason map[string]int
}

func (l *skipLog) skip(tb testing.TB, reason string) {
	tb.Helper()
	l.mu.Lock()
	if l.byReason == nil {
		l.byReason = map[string]int{}
	}
	l.byReason[reason]++
	l.mu.Unlock()
	tb.Skip(reason)
}

// report prints what was skipped. Without -v, "go test ./..." hides the output of a package that
// passes, so then it writes to the terminal, if there is one.
func (l *skipLog) report() {
	var text strings.Builder
	for _, reason := range slices.Sorted(maps.Keys(l.byReason)) {
		fmt.Fprintf(&text, "e2e: skipped %s: %s\n", words.Count(l.byReason[reason], "test"), reason)
	}

	output := os.Stdout
	if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		defer func() { _ = terminal.Close() }()
		if !testing.Verbose() && !testing.Short() {
			output = terminal
		}
	}
	_, _ = output.WriteString(text.String())
}
