// Package input reads a run's manifests, and notices when they or the settings file are saved.
package input

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/up/console"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// renderLimit bounds the reading of a saved input, during which the run does not reconcile.
const renderLimit = 3 * time.Minute

// Input is for one goroutine at a time.
type Input struct {
	reader   manifests.Reader
	settings string
	console  *console.Console
	watcher  *reload.Watcher
	// lastRead has the files of the latest reading, good or not.
	lastRead *manifests.Input
	// Request is the last good one.
	Request planner.Request
}

// New returns an Input that has read nothing yet. Settings is the name of whdev.yaml.
func New(stdin io.Reader, settings string, out *console.Console) *Input {
	return &Input{reader: manifests.NewReader(stdin).RunningProject(), settings: settings, console: out}
}

// ReadFirst has no time limit, since a program may take long to write to standard input.
func (in *Input) ReadFirst(ctx context.Context, options planner.Options) (err error) {
	in.Request, err = in.readUntilDone(ctx, options)
	return err
}

// ReadAgain also watches the files that the input now has, since their next save may mend an error.
func (in *Input) ReadAgain(ctx context.Context, options planner.Options) (planner.Request, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, renderLimit, fmt.Errorf("it is not rendered within %s", renderLimit))
	defer cancel()
	request, err := in.readUntilDone(ctx, options)
	in.watchFiles(in.lastRead.Files)
	return request, err
}

// readUntilDone can be interrupted, although standard input and the programs that render cannot.
func (in *Input) readUntilDone(ctx context.Context, options planner.Options) (planner.Request, error) {
	var request planner.Request
	var loaded *manifests.Input
	done := make(chan error, 1)
	go func() {
		var err error
		request, loaded, err = in.read(options)
		done <- err
	}()
	select {
	case err := <-done:
		in.lastRead = loaded
		return request, err
	case <-ctx.Done():
		return planner.Request{}, context.Cause(ctx)
	}
}

func (in *Input) read(options planner.Options) (_ planner.Request, loaded *manifests.Input, err error) {
	sources := options.Sources
	if err := sources.CheckSources(); err != nil {
		return planner.Request{}, &manifests.Input{}, err
	}
	if !options.TakesInstalled() {
		sources, err = sources.OrProject()
		if err != nil {
			return planner.Request{}, &manifests.Input{}, err
		}
	}
	loaded, err = in.reader.Load(sources)
	if err != nil {
		return planner.Request{}, loaded, err
	}
	request, err := planner.NewRequest(options, loaded)
	return request, loaded, err
}

// Watch starts noticing saves. A run goes on without that.
func (in *Input) Watch(ctx context.Context) {
	watcher, err := reload.NewWatcher(ctx, nil)
	if err != nil {
		in.console.Warn("saved manifests will not be noticed: %v", err)
		return
	}
	in.watcher = watcher
	in.watchFiles(in.Request.Input.Files)
}

func (in *Input) watchFiles(files []string) {
	if err := in.watcher.Add(append(slices.Clone(files), in.settings)...); err != nil {
		in.console.WarnOnce("saved manifests will not be noticed: %v", err)
	}
}

// Files are the last good input's, and the settings file.
func (in *Input) Files() []string { return append(slices.Clone(in.Request.Input.Files), in.settings) }

// Saves gets the paths of each save. Without a watcher it gets nothing.
func (in *Input) Saves() <-chan []string {
	if in.watcher == nil {
		return nil
	}
	return in.watcher.Changes
}

// IsChangedBy leaves out the other files of a directory that was given with -f.
func (in *Input) IsChangedBy(saved []string) bool {
	return slices.ContainsFunc(saved, func(path string) bool {
		hasSameName := func(file string) bool { return filepath.Base(file) == filepath.Base(path) }
		files := slices.Concat(in.Request.Input.Files, in.lastRead.Files)
		return manifests.IsManifestName(path) || slices.ContainsFunc(files, hasSameName) || in.lastRead.IsInChart(path)
	})
}

// Project is the loaded input. For a run that names none, as an intercept may, it is the project in the
// working directory, whose manager the run starts all the same. It is empty if there is no such project.
func (in *Input) Project() *manifests.Input {
	project, err := in.Request.OrProject()
	if in.Request.Empty() && err == nil {
		loaded, _ := in.reader.Load(project) // what was read until an error still serves
		return loaded
	}
	return cmp.Or(in.Request.Input, &manifests.Input{})
}
