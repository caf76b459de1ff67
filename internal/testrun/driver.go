package testrun

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"

	"github.com/whdev/whdev/internal/base/cleanup"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/up"
)

// driver starts and stops the rounds.
type driver struct {
	view
	suite suite
	// life ends with the run, which end brings about.
	life context.Context //nolint:containedctx // rounds are started by the run's events
	end  func()

	// turn is held while a round is started or stopped. Ready is nil while the run allows none.
	turn      sync.Mutex
	ready     *up.Ready
	stopRound func()

	mu      sync.Mutex
	verdict error
}

func (d *driver) run(ctx context.Context, options up.Options, env up.Environment) error {
	found, err := cases.Find(d.suite.Paths, d.suite.notCases)
	if err != nil {
		return err
	}
	if d.suite.Watch {
		if err := d.watchCases(ctx); err != nil {
			return err
		}
	}

	namespaces := systemNamespacesIn(found.Cases)
	inSandbox := func(options up.Options) up.Options {
		options.Registered.AllNamespaces = true
		options.Registered.Namespaces = namespaces
		return options
	}
	reread := env.Reread
	env.Reread = func() (up.Options, error) {
		again, err := reread()
		return inSandbox(again), err
	}
	env.Driving = up.Driving{Driver: d, Once: !d.suite.Watch, IsOwnFile: d.suite.ownFiles()}
	return up.Run(ctx, inSandbox(options), env)
}

// ownFiles returns a test for the report, the cases and their expected files. The webhook's code may lie among them.
func (f Flags) ownFiles() func(path string) bool {
	isCaseFile := cases.FilesAt(f.Paths)
	report, _ := filepath.Abs(f.JUnit) // without a report it is a directory, and so no file's path
	return func(path string) bool { return path == report || isCaseFile(path) }
}

// systemNamespacesIn are those that a run's scope must name, if it is to take in all that a deployment's would.
func systemNamespacesIn(files []string) []string {
	namespaces := scope.SystemNamespaces()
	for _, file := range files {
		steps, _ := cases.Read(file) // the round reports the error
		for _, step := range steps {
			if step.Kind.Kind == "Namespace" {
				namespaces = append(namespaces, step.Name)
			}
			namespaces = append(namespaces, step.Namespace)
		}
	}
	return slices.DeleteFunc(namespaces, func(name string) bool { return !scope.IsSystem(name) })
}

func (d *driver) watchCases(ctx context.Context) error {
	watcher, err := reload.NewWatcher(ctx, nil)
	if err != nil {
		return err
	}
	if d.suite.JUnit != "" {
		watcher.Skip(d.suite.JUnit)
	}
	if err := watcher.Add(cases.Watched(d.suite.Paths)...); err != nil {
		return err
	}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case problem := <-watcher.Problems:
				d.console.Warn("%v", problem)
			case saved := <-watcher.Changes:
				if cases.AreChangedBy(saved) {
					d.restart()
				}
			}
		}
	}()
	return nil
}

// Start is up.Driver's.
func (d *driver) Start(ready up.Ready) {
	d.turn.Lock()
	defer d.turn.Unlock()
	d.ready = &ready
	d.replaceRound()
}

// Stop is up.Driver's.
func (d *driver) Stop() {
	d.turn.Lock()
	defer d.turn.Unlock()
	d.ready = nil
	d.replaceRound()
}

// Reloaded is up.Driver's.
func (d *driver) Reloaded() { go d.restart() }

func (d *driver) restart() {
	d.turn.Lock()
	defer d.turn.Unlock()
	d.replaceRound()
}

// replaceRound ends the one in progress after its case, and starts another if the run allows it.
func (d *driver) replaceRound() {
	if d.stopRound != nil {
		d.stopRound()
		d.stopRound = nil
	}
	if d.ready == nil || d.life.Err() != nil {
		return
	}
	ready := *d.ready
	d.setVerdict(errInterrupted)
	d.stopRound = cleanup.Go(d.life, func(ctx context.Context) { d.runRound(ctx, ready) })
}

func (d *driver) runRound(ctx context.Context, ready up.Ready) {
	verdict := (&round{suite: &d.suite, Ready: ready}).run(d.life, ctx)
	if ctx.Err() != nil {
		return
	}
	d.setVerdict(verdict)
	if !d.suite.Watch {
		d.end()
		return
	}
	if verdict != nil && !errors.As(verdict, new(FailedError)) {
		d.console.Warn("%v", verdict)
	}
	d.console.Say("waiting for a save; Ctrl-C ends")
}

func (d *driver) setVerdict(verdict error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.verdict = verdict
}

func (d *driver) lastVerdict() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.verdict
}
