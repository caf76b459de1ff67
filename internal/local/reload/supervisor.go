// Package reload runs the user's webhook and keeps it current: it watches the
// tree, builds beside the running process, and swaps the two between calls.
//
// A Watcher reports saves. A Supervisor, from New, builds and starts the command, and its
// KeepInBackground acts on those saves and on crashes. Serve does all that for a command that is
// never reloaded.
package reload

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/local/process"
	"github.com/whdev/whdev/proxy"
)

const (
	// stopGrace is the wait for SIGTERM to end the webhook, and buildGrace that for a build.
	stopGrace  = 2 * time.Second
	buildGrace = 50 * time.Millisecond
	// workLimit bounds a build, and a start, which may include one.
	workLimit = 30 * time.Minute

	// These limit a quoted line of output.
	maxCompilerError = 160
	maxCause         = 300
)

// Reporter shows what the supervisor does.
type Reporter interface {
	Say(format string, args ...any)
	Warn(format string, args ...any)
	Finding(findings.Finding)
	Output(from, line string)
}

// Options describe the webhook's process.
type Options struct {
	Command []string
	// Build is a script. "go run" needs none.
	Build string
	// Generate is a script that writes code and manifests. It runs before a build, if a save calls for that.
	Generate string
	// Manifests are files that a generator may write.
	Manifests []string
	// OnlyBuildInputs passes over saves that a Go program's build does not read.
	OnlyBuildInputs bool
	// ExpectsCrashes means that a crash is no reason to back off.
	ExpectsCrashes bool
	// Mute, if it is set, matches the lines of the webhook's output that are not shown.
	Mute *regexp.Regexp
	// Dir takes the binaries that whdev builds.
	Dir    string
	Proxy  *proxy.Proxy
	Report Reporter
	// Tree is told of each process tree that starts or has stopped.
	Tree func(id int, running bool)
	// Reloaded is called when new code serves.
	Reloaded func()
	// Adapt, if it is set, may change the webhook's process before each start. A build stays as it is.
	Adapt func(*exec.Cmd)
	// Ended, if it is set, is told how a process ended by itself, and what it had last printed.
	Ended func(how string, lines []string)
	// Log, if it is set, gets each reload, build, start and exit, but no command line and no output.
	Log *zap.Logger
}

// Supervisor runs one webhook. Follow, Build, Start and KeepInBackground are called in
// that order, and the other methods at any time.
type Supervisor struct {
	launcher
	output recentOutput
	stale  atomic.Pointer[string]
	state  atomic.Pointer[string]
	// restarts holds the reason for a restart that is due.
	restarts chan string
	// When a process was last told to stop, and when one last ended by itself, in Unix nanoseconds.
	stoppedAt, diedAt atomic.Int64

	// The other fields belong to one goroutine at a time.
	sources *sources
	// saves is nil, which blocks, until KeepInBackground.
	saves <-chan []string
	// goFlags is the go command's GOFLAGS, for a command that is "go run".
	goFlags string
	env     []string
	current recipe
	slot    int           // 0 or 1: which of two binaries current runs
	tree    *process.Tree // nil while no process runs
	started time.Time
	// startInterrupted means that a save came while the process started, so calls are still held.
	startInterrupted bool
	// owesGenerating means that the generator has yet to succeed on what is saved.
	owesGenerating bool
	// lastFailure stands for how the last start failed, while that is being tried again.
	lastFailure string
	// advisedOnSpeed means that the user has been told how to reload faster.
	advisedOnSpeed bool
}

// New starts nothing, and holds calls until the first start.
func New(options Options) *Supervisor {
	s := &Supervisor{launcher: newLauncher(options), restarts: make(chan string, 1)}
	s.stale.Store(new(""))
	s.setState("starting")
	s.Proxy.Gate.Hold("is still starting")
	return s
}

// State says in a few words how the process is.
func (s *Supervisor) State() string { return *s.state.Load() }

func (s *Supervisor) setState(state string) { s.state.Store(&state) }

// Stale says why the running code is not the saved code, or "" if it is.
func (s *Supervisor) Stale() string { return *s.stale.Load() }

// Consult adds to a call that went wrong what the process printed during it,
// and whether the process died or whdev itself stopped it.
func (s *Supervisor) Consult(ex *proxy.Exchange) {
	sent := ex.Start.Add(ex.Held)
	brokeOff := isBrokenOff(ex.Failure)
	if brokeOff && s.stoppedAt.Load() > sent.UnixNano() {
		ex.Failure = &proxy.Failure{Kind: proxy.Stopped, Detail: "for a reload"}
		return
	}
	isOwnServerError := ex.Response.Status >= 500 && ex.Altered == ""
	if brokeOff || isOwnServerError || analyze.IsRecoveredPanic(ex.Response.Body) {
		ex.Output = s.output.sinceOnceQuiet(sent)
	}
	// The proxy tells a death by the closed port, which a quick restart may have opened again.
	if brokeOff && ex.Failure.Kind == proxy.Closed && s.diedAt.Load() > sent.UnixNano() {
		ex.Failure = &proxy.Failure{Kind: proxy.Died, Detail: ex.Failure.Detail}
	}
}

// isBrokenOff reports whether the webhook got a call, and dropped it.
func isBrokenOff(failure *proxy.Failure) bool {
	if failure == nil {
		return false
	}
	return failure.Kind == proxy.Closed || failure.Kind == proxy.Died || failure.Kind == proxy.NotHTTP
}

// nextRecipe is for a build that leaves the running binary alone.
func (s *Supervisor) nextRecipe() recipe {
	binary := filepath.Join(s.Dir, fmt.Sprint("webhook-", 1-s.slot))
	return recipeFor(s.Command, s.Options.Build, binary, s.goFlags)
}

// adoptNextRecipe makes the last build the one that is started from now on.
func (s *Supervisor) adoptNextRecipe() {
	s.current = s.nextRecipe()
	s.slot = 1 - s.slot
}

// Builds reports whether there is a build apart from the start.
func (s *Supervisor) Builds() bool { return s.nextRecipe().build != nil }

// Build makes the first version.
func (s *Supervisor) Build(ctx context.Context) error {
	if _, _, isGoRun := splitGoRun(s.Command); isGoRun {
		flags, _ := askGo(ctx, s.Command[0], "env", "GOFLAGS") // the build will tell what is wrong
		s.goFlags = string(flags)
	}
	if err := s.build(ctx); err != nil {
		return fmt.Errorf("the build failed: %w; fix it and start again", err)
	}
	return nil
}

// build runs the next recipe's.
func (s *Supervisor) build(ctx context.Context) error {
	command := s.nextRecipe().build
	if command == nil {
		return nil
	}
	return s.runStep(ctx, buildRole, command)
}

// Stop ends the process.
func (s *Supervisor) Stop() {
	if s.tree == nil {
		return
	}
	s.Proxy.Target.Forget()
	select {
	case <-s.tree.Exited():
		s.collectExit()
	default:
		s.stoppedAt.Store(time.Now().UnixNano())
		_ = s.end(webhookRole, s.tree, stopGrace) // it was asked to end
		s.tree = nil
	}
}
