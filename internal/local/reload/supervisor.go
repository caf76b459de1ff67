// Package reload runs the user's webhook and keeps it current: it watches the
// tree, builds beside the running process, and swaps the two between calls.
//
// A Watcher reports saves. A Supervisor, from New, builds and starts the command, and its
// KeepInBackground acts on those saves and on crashes. Serve does all that for a command that is
// never reloaded.
package reload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/whdev/whdev/internal/base/words"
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
	// remarkAfter is when whdev says that the command has yet to listen.
	remarkAfter = 10 * time.Second

	// traceLines is how much of a dead process's output is searched for a trace.
	traceLines = 100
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

// Supervisor runs one webhook. Build, Start and KeepInBackground are called in
// that order, and the other methods at any time.
type Supervisor struct {
	Options
	output recentOutput
	stale  atomic.Pointer[string]
	state  atomic.Pointer[string]
	// restarts holds the reason for a restart that is due.
	restarts chan string
	// When a process was last told to stop, and when one last ended by itself, in Unix nanoseconds.
	stoppedAt, diedAt atomic.Int64

	// The other fields belong to one goroutine at a time.
	env     []string
	current recipe
	slot    int           // 0 or 1: which of two binaries current runs
	tree    *process.Tree // nil while no process runs
	started time.Time
	// startInterrupted means that a save came while the process started, so calls are still held.
	startInterrupted bool
	// expectsCrashes means that a crash is no reason to back off.
	expectsCrashes bool
	// advisedOnSpeed means that the user has been told how to reload faster.
	advisedOnSpeed bool
}

// New starts nothing, and holds calls until the first start.
func New(options Options) *Supervisor {
	if options.Log == nil {
		options.Log = zap.NewNop()
	}
	s := &Supervisor{Options: options, restarts: make(chan string, 1)}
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

// launch starts a process tree. Role is "build" or "webhook".
func (s *Supervisor) launch(role string, argv, env []string, line func(string)) (*process.Tree, error) {
	command := exec.Command(argv[0], argv[1:]...) //nolint:noctx // the whole tree is stopped, by end
	command.Env = append(os.Environ(), env...)
	if role == "webhook" && s.Adapt != nil {
		s.Adapt(command)
	}
	tree, err := process.Start(command, func(text string) {
		line(text)
		s.Report.Output(role, text)
	})
	if err != nil {
		// The error quotes the command, whose first word may be a misplaced NAME=SECRET.
		s.Log.Info(role+": cannot start", zap.Bool("notFound", errors.Is(err, exec.ErrNotFound)))
		return nil, err
	}
	s.Log.Info(role+": started", zap.Int("pid", tree.ID()))
	s.Tree(tree.ID(), true)
	return tree, nil
}

// end stops what launch started, and returns how its command ended.
func (s *Supervisor) end(role string, tree *process.Tree, grace time.Duration) error {
	defer s.Tree(tree.ID(), false)
	err := tree.Stop(grace)
	s.Log.Info(role+": ended", zap.Int("pid", tree.ID()), zap.Error(err))
	return err
}

// nextRecipe is for a build that leaves the running binary alone.
func (s *Supervisor) nextRecipe() recipe {
	binary := filepath.Join(s.Dir, fmt.Sprint("webhook-", 1-s.slot))
	return recipeFor(s.Command, s.Options.Build, binary)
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
	if err := s.build(ctx); err != nil {
		return fmt.Errorf("the build failed: %w; fix it and start again", err)
	}
	return nil
}

// build runs the next recipe's. Its error is the compiler's first, where it can tell that.
func (s *Supervisor) build(ctx context.Context) error {
	command := s.nextRecipe().build
	if command == nil {
		return nil
	}
	var firstError atomic.Pointer[string]
	tree, err := s.launch("build", command, nil, func(line string) {
		if isCompilerError(line) {
			firstError.CompareAndSwap(nil, &line)
		}
	})
	if err != nil {
		return err
	}

	select {
	case <-tree.Exited():
	case <-ctx.Done():
	case <-time.After(workLimit):
	}
	err = s.end("build", tree, buildGrace)
	if line := firstError.Load(); err != nil && line != nil {
		return errors.New(words.Cut(*line, maxCompilerError))
	}
	return err
}

// isCompilerError takes a line with a colon, as in FILE:LINE, other than Go's headings and progress.
func isCompilerError(line string) bool {
	return strings.Contains(line, ":") && !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "go: downloading")
}

// Start runs the first version with env added to whdev's own environment, and
// returns when it listens.
func (s *Supervisor) Start(ctx context.Context, env []string) error {
	s.env = env
	s.adoptNextRecipe()
	if _, err := s.start(ctx, nil); err != nil {
		return fmt.Errorf("the webhook %w", err)
	}
	return nil
}

// start returns when the process listens or has failed, or with a newer save.
// Its error completes "the webhook ...".
func (s *Supervisor) start(ctx context.Context, saves <-chan []string) (saved []string, err error) {
	select {
	case <-s.restarts: // this start is the one that was asked for
	default:
	}
	s.started = time.Now()
	s.tree, err = s.launch("webhook", s.current.run, s.env, s.output.add)
	if err != nil {
		return nil, fmt.Errorf("cannot run: %w", err)
	}
	return s.awaitListening(ctx, saves)
}

// awaitListening is the part of start after the launch. It releases the held calls.
func (s *Supervisor) awaitListening(ctx context.Context, saves <-chan []string) (saved []string, err error) {
	s.startInterrupted = false
	address := s.Proxy.Target.Address()
	remark := time.After(remarkAfter)
	for !s.Proxy.Check(ctx) {
		waited := time.Since(s.started)
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-s.tree.Exited():
			return nil, fmt.Errorf("ended before it listened on %s: %s", address, s.collectExit())
		case saved = <-saves:
			s.startInterrupted = true
			return saved, nil
		case <-remark:
			s.Report.Say("waiting for the command to listen on %s; "+
				"if it uses another port, name that with --to", address)
		case <-time.After(listenPollAfter(waited)):
		}
		if waited > workLimit {
			return nil, fmt.Errorf("did not listen on %s within %s", address, workLimit)
		}
	}

	s.Log.Info("webhook: listens", zap.Duration("after", time.Since(s.started)))
	if s.Stale() == "" {
		s.setState("running")
	}
	s.Proxy.Gate.Release()
	return nil, nil
}

// listenPollAfter is the pause between two looks at the port. It adds about a hundredth to a start.
func listenPollAfter(waited time.Duration) time.Duration {
	const least, most = 2 * time.Millisecond, 25 * time.Millisecond
	return min(least+waited/100, most)
}

// collectExit clears up after a process that has ended by itself, and says how it did.
func (s *Supervisor) collectExit() string {
	s.diedAt.Store(time.Now().UnixNano())
	exit := s.end("webhook", s.tree, 0)
	s.tree = nil
	how := cmp.Or(exit, errors.New("exit status 0")).Error()

	lines := s.output.since(s.started)
	s.reportMissingCertificate(lines)
	if trace, ok := analyze.ParseTrace(lines[max(0, len(lines)-traceLines):]); ok {
		how += ", after " + trace.String()
	}
	if s.Ended != nil {
		s.Ended(how, lines)
	}
	return how
}

func (s *Supervisor) reportMissingCertificate(output []string) {
	for _, line := range output {
		if strings.Contains(line, "tls.crt") && strings.Contains(line, "no such file") {
			const message = "the webhook looks for its certificate where whdev has not written it"
			s.Report.Finding(findings.New(findings.Error, findings.LocalNoCert, message).
				Because("%s", words.Cut(line, maxCause)).
				Try("pass that directory as --cert-dir, or have the webhook read $WHDEV_CERT_DIR"))
			return
		}
	}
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
		_ = s.end("webhook", s.tree, stopGrace) // it was asked to end
		s.tree = nil
	}
}
