package reload

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/whdev/whdev/internal/base/words"
)

const (
	// drainLimit is the wait for calls in progress before a swap.
	drainLimit = 5 * time.Second
	// slowStart is a start that earns advice on how to reload faster.
	slowStart = 3 * time.Second

	// The pause before a restart doubles within these limits: after a crash, and after a failed start.
	minCrashPause   = 50 * time.Millisecond
	maxCrashPause   = 5 * time.Second
	minFailurePause = time.Second
	maxFailurePause = 30 * time.Second
	// A process that ran for healthyAfter begins the doubling anew.
	healthyAfter = 10 * time.Second

	// maxLoggedPaths keeps a switch of branches from filling the log.
	maxLoggedPaths = 20

	restartingAfterCrash = "is being restarted after a crash"
)

// restartTimer spaces out the restarts of a process that keeps failing.
type restartTimer struct {
	pause time.Duration
	// due is nil unless a restart is planned.
	due <-chan time.Time
	// refusal is what calls are told after a failed start.
	refusal string
}

func (t *restartTimer) plan(least, most time.Duration) {
	t.pause = min(max(2*t.pause, least), most)
	t.due = time.After(t.pause)
}

// keep reloads on each save and restarts after each crash, until ctx ends.
func (s *Supervisor) keep(ctx context.Context) {
	var restart restartTimer
	for ctx.Err() == nil {
		saved, failure := s.awaitEvent(ctx, &restart)
		for saved != nil && ctx.Err() == nil {
			restart.pause = 0
			saved, failure = s.reload(ctx, saved)
		}
		if s.tree != nil {
			restart.due = nil
		}
		if failure != nil && ctx.Err() == nil {
			s.onFailedStart(failure, &restart)
		}
	}
}

// awaitEvent handles the next thing that happens. It returns a save to reload for, or a failed start.
func (s *Supervisor) awaitEvent(ctx context.Context, restart *restartTimer) (saved []string, failure error) {
	s.sources.keepListed(ctx)
	select {
	case <-ctx.Done():
	case problem := <-s.sources.watcher.Problems:
		s.Report.Warn("%v", problem)
	case files := <-s.saves:
		return s.sources.note(ctx, files), nil
	case why := <-s.restarts:
		return s.restart(ctx, why)
	case <-s.exited():
		s.onCrash(restart)
	case <-restart.due:
		return s.startAgain(ctx)
	}
	return nil, nil
}

// startAgain follows a crash or a failed start.
func (s *Supervisor) startAgain(ctx context.Context) (saved []string, err error) {
	hadFailed := s.lastFailure != ""
	s.Proxy.Gate.Hold(restartingAfterCrash)
	saved, err = s.start(ctx)
	if hadFailed && saved == nil && err == nil {
		s.Report.Say("the webhook has started after all")
	}
	return saved, err
}

// Restart has the process replaced by one of the same code. It does not wait for that.
func (s *Supervisor) Restart(why string) {
	select {
	case s.restarts <- why:
	default: // one is due already
	}
}

func (s *Supervisor) restart(ctx context.Context, why string) (saved []string, err error) {
	begun := time.Now()
	s.Report.Say("%s; restarting the webhook", why)
	s.retire(ctx)
	saved, err = s.start(ctx)
	if saved == nil && err == nil {
		s.Report.Say("restarted in %s", words.Duration(time.Since(begun)))
	}
	return saved, err
}

// exited is closed when the process has ended. Without a process it blocks.
func (s *Supervisor) exited() <-chan struct{} {
	if s.tree == nil {
		return nil
	}
	return s.tree.Exited()
}

// onCrash holds calls, since the next process will most likely serve them.
func (s *Supervisor) onCrash(restart *restartTimer) {
	if s.ExpectsCrashes || time.Since(s.started) > healthyAfter {
		restart.pause = 0
	}
	s.Proxy.Gate.Hold(restartingAfterCrash)
	how := s.collectExit()
	restart.plan(minCrashPause, maxCrashPause)
	s.setState("crashed: " + how)
	s.Report.Warn("the webhook ended (%s); restarting it in %s", how, restart.pause)
}

// onFailedStart refuses calls, since only a save is likely to help.
func (s *Supervisor) onFailedStart(failure error, restart *restartTimer) {
	s.Stop()
	restart.plan(minFailurePause, maxFailurePause)
	if !errors.Is(failure, errSameFailure) {
		restart.refusal = failure.Error()
		s.setState(restart.refusal)
		s.Report.Warn("the webhook %v; trying again at the next save, or quietly in %s", failure, restart.pause)
	}
	s.Proxy.Gate.Refuse(restart.refusal)
}

// reload generates, builds and swaps. If a newer save overtakes it, it returns that.
func (s *Supervisor) reload(ctx context.Context, saved []string) (newer []string, err error) {
	begun := time.Now()
	s.Log.Info("reload", zap.Int("files", len(saved)), zap.Strings("changed", saved[:min(len(saved), maxLoggedPaths)]))
	if s.needsSwap() {
		s.Report.Say("%s changed; reloading", describe(saved))
	} else {
		s.Report.Say("%s changed; generating", describe(saved))
	}

	step := "--generate"
	generateTook, err := s.generate(ctx, saved)
	if err == nil && !s.needsSwap() {
		s.stale.Store(new(""))
		s.setState("running")
		s.Report.Say("generated in %s; the code is as it was, so the process goes on", words.Duration(generateTook))
		return nil, nil
	}
	if err == nil {
		step = "the build"
		newer, err = s.buildUnlessSaved(ctx)
	}
	switch {
	case newer != nil:
		return newer, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return s.keepOldCode(ctx, step, err)
	}
	buildTook := time.Since(begun) - generateTook

	newer, err = s.swap(ctx)
	if newer != nil {
		return newer, nil
	}
	defer s.remarkOnManifests()
	if err != nil {
		return nil, err
	}
	s.reportReload(time.Since(begun), generateTook, buildTook)
	s.Reloaded()
	return nil, nil
}

// needsSwap is false while the process serves the code that a build would give.
func (s *Supervisor) needsSwap() bool {
	return s.sources.needsBuild || s.tree == nil || s.startInterrupted
}

// buildUnlessSaved gives the build up when a newer save comes, and returns that.
func (s *Supervisor) buildUnlessSaved(ctx context.Context) (newer []string, err error) {
	s.setState("building")
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	built := make(chan error, 1)
	go func() { built <- s.build(ctx) }()
	for newer == nil {
		select {
		case files := <-s.saves:
			newer = s.sources.note(ctx, files)
		case err = <-built:
			return nil, err
		}
	}
	cancel()
	<-built
	return newer, nil
}

// keepOldCode follows a failed step. If the old code was still starting, calls wait for that.
func (s *Supervisor) keepOldCode(ctx context.Context, step string, failure error) ([]string, error) {
	s.stale.Store(new(failure.Error()))
	s.setState("build failed: " + failure.Error())
	s.Report.Warn("%s failed; the old code goes on serving, and its answers say so", step)
	s.remarkOnManifests()
	if s.startInterrupted {
		return s.awaitListening(ctx)
	}
	return nil, nil
}

// swap replaces the process with the new build.
func (s *Supervisor) swap(ctx context.Context) (newer []string, err error) {
	s.retire(ctx)
	s.adoptNextRecipe()
	s.sources.needsBuild = false
	s.stale.Store(new(""))
	return s.start(ctx)
}

// retire holds new calls, lets the running ones finish, and stops the process.
func (s *Supervisor) retire(ctx context.Context) {
	s.Proxy.Gate.Hold("is still starting after a reload: it takes longer to start than a call may wait")
	draining, cancel := context.WithTimeout(ctx, drainLimit)
	defer cancel()
	s.Proxy.Gate.Drain(draining)
	s.Stop()
	s.lastFailure = ""
}

func (s *Supervisor) reportReload(total, generate, build time.Duration) {
	start := time.Since(s.started)
	var steps []string
	if generate > 0 {
		steps = append(steps, "generate "+words.Duration(generate))
	}
	if s.Builds() {
		steps = append(steps, "build "+words.Duration(build))
	}
	if steps != nil {
		steps = append(steps, "start "+words.Duration(start))
		s.Report.Say("reloaded in %s (%s)", words.Duration(total), strings.Join(steps, ", "))
		return
	}
	s.Report.Say("reloaded in %s", words.Duration(total))
	if start <= slowStart || s.advisedOnSpeed {
		return
	}

	s.advisedOnSpeed = true
	faster := "whdev up --build 'BUILD COMMAND' -- PROGRAM"
	if _, err := os.Stat(filepath.Join("cmd", "main.go")); err == nil {
		faster = "whdev up -- go run ./cmd"
	}
	s.Report.Say("calls were held for all of that; to build while the old code serves, use: %s", faster)
}

// describe names the first of some files, and counts the others.
func describe(paths []string) string {
	first := shortPath(paths[0])
	if len(paths) > 1 {
		return first + " and " + words.Count(len(paths)-1, "other file")
	}
	return first
}

// shortPath leaves the working directory out of a text that starts with a path in it.
func shortPath(text string) string {
	workDir, err := os.Getwd()
	if err != nil {
		return text
	}
	return strings.TrimPrefix(text, workDir+string(filepath.Separator))
}
