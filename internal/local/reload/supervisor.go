// Package reload runs the user's webhook and keeps it current: it watches the
// tree, builds beside the running process, and swaps the two between calls.
package reload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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
	// drainLimit is the wait for calls in progress, and stopGrace that for SIGTERM to work.
	drainLimit, stopGrace = 5 * time.Second, 2 * time.Second
	// workLimit bounds a build, and a start, which may include one.
	workLimit = 30 * time.Minute
	// A start that takes slowStart is remarked on.
	slowStart = 3 * time.Second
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
	// Ended, if it is set, is told how a process ended by itself, and what it had last printed.
	Ended func(how string, lines []string)
	// Log, if it is set, gets each reload, build, start and exit, but no command line and no output.
	Log *zap.Logger
}

// Supervisor runs one webhook. Build, Start and KeepInBackground are called in
// that order, and the other methods at any time.
type Supervisor struct {
	Options
	env      []string
	output   recent
	stale    atomic.Pointer[string]
	state    atomic.Pointer[string]
	stopping atomic.Int64 // when a process was last told to stop, in Unix nanoseconds

	current recipe
	slot    int // of the binary that current runs
	tree    *process.Tree
	started time.Time
	advised bool
	// overtaken means that a save came while the process started, and calls are still held.
	overtaken bool
	eager     bool // crashes are expected, and no reason to back off
}

// New starts nothing, and holds calls until the first start.
func New(options Options) *Supervisor {
	s := &Supervisor{Options: options}
	s.stale.Store(new(""))
	s.state.Store(new("starting"))
	s.Proxy.Gate.Hold("is still starting")
	return s
}

// State says in a few words how the process is.
func (s *Supervisor) State() string { return *s.state.Load() }

// Stale says why the running code is not the saved code, or "" if it is.
func (s *Supervisor) Stale() string { return *s.stale.Load() }

// Consult adds to a call that went wrong what the process printed during it,
// or that whdev itself stopped the process.
func (s *Supervisor) Consult(ex *proxy.Exchange) {
	sent := ex.Start.Add(ex.Held)
	broke := ex.Failure != nil && (ex.Failure.Kind == proxy.Closed || ex.Failure.Kind == proxy.Died || ex.Failure.Kind == proxy.NotHTTP)
	if broke && s.stopping.Load() > sent.UnixNano() {
		ex.Failure = &proxy.Failure{Kind: proxy.Stopped, Detail: "for a reload"}
	} else if broke || analyze.IsRecoveredPanic(ex.Response.Body) || ex.Response.Status >= 500 && ex.Altered == "" {
		ex.Output = s.output.settled(sent)
	}
}

func (s *Supervisor) launch(argv, env []string, line func(string)) (*process.Tree, error) {
	command := exec.Command(argv[0], argv[1:]...) //nolint:noctx // the whole tree is stopped, by Stop
	command.Env = append(os.Environ(), env...)
	tree, err := process.Start(command, line)
	if err == nil {
		s.Tree(tree.ID(), true)
	}
	return tree, err
}

func (s *Supervisor) end(tree *process.Tree, grace time.Duration) error {
	defer s.Tree(tree.ID(), false)
	return tree.Stop(grace)
}

// next is the recipe for a build that leaves the running binary alone.
func (s *Supervisor) next() recipe {
	return recipeFor(s.Command, s.Options.Build, filepath.Join(s.Dir, fmt.Sprint("webhook-", 1-s.slot)))
}

// Builds reports whether there is a build apart from the start.
func (s *Supervisor) Builds() bool { return s.next().build != nil }

// Build makes the first version.
func (s *Supervisor) Build(ctx context.Context) error {
	if err := s.build(ctx, s.next()); err != nil {
		return fmt.Errorf("the build failed: %w; fix it and start again", err)
	}
	return nil
}

func (s *Supervisor) build(ctx context.Context, r recipe) error {
	if r.build == nil {
		return nil
	}
	var complaint atomic.Pointer[string]
	tree, err := s.launch(r.build, nil, func(line string) {
		s.Report.Output("build", line)
		if strings.Contains(line, ":") && !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "go: downloading") {
			complaint.CompareAndSwap(nil, &line)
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
	if err = s.end(tree, 50*time.Millisecond); err != nil && complaint.Load() != nil {
		return errors.New(words.Cut(*complaint.Load(), 160))
	}
	return err
}

// Start runs the first version with env added to whdev's own environment, and
// returns when it listens.
func (s *Supervisor) Start(ctx context.Context, env []string) error {
	s.env, s.current, s.slot = env, s.next(), 1-s.slot
	if _, err := s.start(ctx, nil); err != nil {
		return fmt.Errorf("the webhook %w", err)
	}
	return nil
}

// start returns when the process listens or has failed, or with a newer save.
// Its error completes "the webhook ...".
func (s *Supervisor) start(ctx context.Context, saves <-chan []string) (saved []string, err error) {
	s.started = time.Now()
	s.tree, err = s.launch(s.current.run, s.env, func(line string) {
		s.output.add(line)
		s.Report.Output("webhook", line)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot run: %w", err)
	}
	return s.await(ctx, saves)
}

// await is the part of start after the launch. It releases the held calls.
func (s *Supervisor) await(ctx context.Context, saves <-chan []string) (saved []string, err error) {
	s.overtaken = false
	address, remark := s.Proxy.Target.Address(), time.After(10*time.Second)
	for !s.Proxy.Check(ctx) {
		waited := time.Since(s.started)
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-s.tree.Exited():
			return nil, fmt.Errorf("ended before it listened on %s: %s", address, s.collect())
		case saved = <-saves:
			s.overtaken = true
			return saved, nil
		case <-remark:
			s.Report.Say("waiting for the command to listen on %s; if it uses another port, name that with --to", address)
		case <-time.After(min(2*time.Millisecond+waited/100, 25*time.Millisecond)):
		}
		if waited > workLimit {
			return nil, fmt.Errorf("did not listen on %s within %s", address, workLimit)
		}
	}
	if s.Stale() == "" {
		s.state.Store(new("running"))
	}
	s.Proxy.Gate.Release()
	return nil, nil
}

// collect clears up after a process that has ended, and says how it did.
func (s *Supervisor) collect() string {
	how := cmp.Or(s.end(s.tree, 0), errors.New("exit status 0")).Error()
	s.tree = nil
	lines := s.output.since(s.started)
	if at := slices.IndexFunc(lines, func(line string) bool {
		return strings.Contains(line, "tls.crt") && strings.Contains(line, "no such file")
	}); at >= 0 {
		s.Report.Finding(findings.New(findings.Error, findings.LocalNoCert, "the webhook looks for its certificate where whdev has not written it").
			Because("%s", words.Cut(lines[at], 300)).Try("pass that directory as --cert-dir, or have the webhook read $WHDEV_CERT_DIR"))
	}
	if trace, ok := analyze.ParseTrace(lines[max(0, len(lines)-100):]); ok {
		how += ", after " + trace.String()
	}
	if s.Ended != nil {
		s.Ended(how, lines)
	}
	return how
}

// Stop ends the process.
func (s *Supervisor) Stop() {
	if s.tree == nil {
		return
	}
	s.Proxy.Target.Forget()
	select {
	case <-s.tree.Exited():
		s.collect()
	default:
		s.stopping.Store(time.Now().UnixNano())
		_ = s.end(s.tree, stopGrace) // it was asked to end
		s.tree = nil
	}
}

func (s *Supervisor) keep(ctx context.Context, watcher *Watcher) {
	saves := watcher.Changes
	var retry <-chan time.Time
	backOff := time.Duration(0)
	for ctx.Err() == nil {
		var exited <-chan struct{}
		if s.tree != nil {
			exited = s.tree.Exited()
		}
		var saved []string
		var failure error
		select {
		case <-ctx.Done():
		case problem := <-watcher.Problems:
			s.Report.Warn("%v", problem)
		case saved = <-saves:
			backOff = 0
		case <-exited:
			if s.eager || time.Since(s.started) > 10*time.Second {
				backOff = 0
			}
			s.Proxy.Gate.Hold("is being restarted after a crash")
			how := s.collect()
			backOff = min(max(2*backOff, 50*time.Millisecond), 5*time.Second)
			s.state.Store(new("crashed: " + how))
			s.Report.Warn("the webhook ended (%s); restarting it in %s", how, backOff)
			retry = time.After(backOff)
		case <-retry:
			s.Proxy.Gate.Hold("is being restarted after a crash")
			saved, failure = s.start(ctx, saves)
		}
		for saved != nil && ctx.Err() == nil {
			saved, failure = s.reload(ctx, saved, saves)
		}
		if s.tree != nil {
			retry = nil
		}
		if failure != nil && ctx.Err() == nil {
			s.Stop()
			backOff = min(max(2*backOff, time.Second), 30*time.Second)
			s.state.Store(new(failure.Error()))
			s.Proxy.Gate.Refuse(failure.Error())
			s.Report.Warn("the webhook %v; trying again at the next save, or in %s", failure, backOff)
			retry = time.After(backOff)
		}
	}
}

// reload builds and swaps. If a newer save overtakes it, it returns that.
func (s *Supervisor) reload(ctx context.Context, saved []string, saves <-chan []string) (newer []string, err error) {
	begun, next := time.Now(), s.next()
	s.Report.Say("%s changed; reloading", describe(saved))
	s.state.Store(new("building"))
	building, cancel := context.WithCancel(ctx)
	defer cancel()
	built := make(chan error, 1)
	go func() { built <- s.build(building, next) }()
	select {
	case newer = <-saves:
		cancel()
		<-built
		return newer, nil
	case err = <-built:
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		s.stale.Store(new(err.Error()))
		s.state.Store(new("build failed: " + err.Error()))
		s.Report.Warn("the build failed; the old code goes on serving, and its answers say so")
		if s.overtaken {
			return s.await(ctx, saves)
		}
		return nil, nil
	}
	buildTook := time.Since(begun)
	s.Proxy.Gate.Hold("is still starting after a reload: it takes longer to start than a call may wait")
	draining, stopDraining := context.WithTimeout(ctx, drainLimit)
	defer stopDraining()
	s.Proxy.Gate.Drain(draining)
	s.Stop()
	s.current, s.slot = next, 1-s.slot
	s.stale.Store(new(""))
	if newer, err = s.start(ctx, saves); newer != nil || err != nil {
		return newer, err
	}
	s.reportReload(time.Since(begun), buildTook, time.Since(s.started))
	s.Reloaded()
	return nil, nil
}

func (s *Supervisor) reportReload(total, build, start time.Duration) {
	if s.Builds() {
		s.Report.Say("reloaded in %s (build %s, start %s)", words.Duration(total), words.Duration(build), words.Duration(start))
		return
	}
	s.Report.Say("reloaded in %s", words.Duration(total))
	if start > slowStart && !s.advised {
		s.advised = true
		faster := "whdev up --build 'BUILD COMMAND' -- PROGRAM"
		if _, err := os.Stat(filepath.Join("cmd", "main.go")); err == nil {
			faster = "whdev up -- go run ./cmd"
		}
		s.Report.Say("calls were held for all of that; to build while the old code serves, use: %s", faster)
	}
}

func describe(paths []string) string {
	first := paths[0]
	if here, err := os.Getwd(); err == nil {
		first = strings.TrimPrefix(first, here+string(filepath.Separator))
	}
	if len(paths) > 1 {
		return first + " and " + words.Count(len(paths)-1, "other file")
	}
	return first
}
