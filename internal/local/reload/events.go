package reload

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
)

// A save is over when its events pause for savePause, or have gone on for maxSave.
const (
	savePause = 25 * time.Millisecond
	maxSave   = time.Second
)

// save collects the events that belong together.
type save struct {
	touched map[string]bool
	began   time.Time
	over    *time.Timer
}

func (s *save) touch(paths ...string) {
	if len(s.touched) == 0 {
		s.began = time.Now()
	}
	for _, path := range paths {
		s.touched[path] = true
	}
	s.over.Reset(min(savePause, maxSave-time.Since(s.began)))
}

// run turns events into batches of changed files. A batch grows until someone takes it.
func (w *Watcher) run(ctx context.Context, changes chan<- []string, problems chan<- error) {
	defer func() { _ = w.events.Close() }()
	current := &save{touched: map[string]bool{}, over: time.NewTimer(maxSave)}
	current.over.Stop()
	var batch, emptied []string
	var lookAgain <-chan time.Time
	examine := func() {
		err := w.examine(current.touched, func(path string) { batch = append(batch, path) })
		clear(current.touched)
		if err != nil && len(problems) == 0 {
			problems <- err
		}
		batch = union(batch)
		if more := w.takeEmptied(); more != nil {
			emptied = union(emptied, more)
			lookAgain = time.After(RewriteLimit)
		}
	}
	for {
		var deliver chan<- []string // nil, which blocks, while there is no batch
		if len(batch) > 0 {
			deliver = changes
		}
		select {
		case <-ctx.Done():
			return
		case event := <-w.events.Events:
			if event.Op != fsnotify.Chmod {
				current.touch(event.Name)
			}
		case <-w.events.Errors: // events were lost, so everything is looked at again
			current.touch(w.addedPaths()...)
		case <-lookAgain:
			current.touch(emptied...)
			emptied = nil
		case <-current.over.C:
			examine()
		case answer := <-w.settle: // events may still be on their way
			current.touch(w.addedPaths()...)
			examine()
			answer <- batch
			batch = nil
		case deliver <- batch:
			batch = nil
		}
	}
}

// union is the sorted set of the lists' paths, and nil if there are none.
func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

func (w *Watcher) addedPaths() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Concat(w.roots, slices.Collect(maps.Keys(w.named)))
}

// examine turns the paths of some events into the files that have changed.
func (w *Watcher) examine(touched map[string]bool, changed func(string)) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A moved directory must lose its old watches before it gets new ones.
	for path := range touched {
		if _, wasDir := w.rootOf[path]; wasDir {
			w.forget(path, changed)
		}
		for file := range w.named {
			if isBelow(file, path) {
				touched[file] = true
				err = errors.Join(err, w.watchAround(file))
			}
		}
	}

	for _, path := range slices.Sorted(maps.Keys(touched)) {
		err = errors.Join(err, w.examinePath(path, changed))
	}
	return err
}

func (w *Watcher) examinePath(path string, changed func(string)) error {
	parent := filepath.Dir(path)
	root, inTree := w.rootOf[parent]
	isRoot := slices.Contains(w.roots, path)
	if isRoot {
		root = path
		inTree = true
	}
	if inTree && filepath.Base(path) == ".gitignore" {
		w.ignorer.load(parent)
		return w.scan(root, parent, func(string) {})
	}

	info, err := os.Lstat(path)
	isDir := err == nil && info.IsDir()
	wasAdded := isRoot || w.named[path]
	isInWatchedTree := inTree && !w.isLeftOut(root, path, isDir)
	if !wasAdded && !isInWatchedTree {
		return nil
	}
	if isDir {
		return w.scan(root, path, changed)
	}
	if w.hasChanged(path) {
		changed(path)
	}
	return nil
}

// forget notes the files that went with a directory, and drops its watches.
func (w *Watcher) forget(dir string, changed func(string)) {
	for path := range w.content {
		if isBelow(path, dir) && w.hasChanged(path) {
			changed(path)
		}
	}
	for path := range w.rootOf {
		if path != dir && !isBelow(path, dir) {
			continue
		}
		delete(w.rootOf, path)
		if _, err := os.Stat(path); err != nil {
			_ = w.events.Remove(path) // a deleted directory's watch has gone by itself
		}
	}
}
