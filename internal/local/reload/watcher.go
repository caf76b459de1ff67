package reload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/fsnotify/fsnotify"
)

// Watcher reports files whose content has changed. The zero Watcher reports none.
type Watcher struct {
	// Changes delivers the paths of each save. Problems delivers errors after which it goes on.
	Changes  <-chan []string
	Problems <-chan error

	// settle takes requests for all that has changed and is not yet delivered.
	settle chan chan<- []string

	events  *fsnotify.Watcher
	seed    maphash.Seed
	workDir string
	// ownOutput is taken once, since os.Stderr is set aside while kustomize renders.
	ownOutput []*os.File

	mu        sync.Mutex
	ignorer   ignorer
	roots     []string        // the directories that were added
	named     map[string]bool // the files that were added, which no pattern ignores
	skipped   []string        // paths that are left out, with what is under them
	isSkipped func(path string) bool
	rootOf    map[string]string // for each directory that is watched whole
	content   map[string]uint64 // each file's fingerprint
	emptied   []string          // the files that are being rewritten, and will be looked at again
}

// NewWatcher watches nothing until Add. Ignore holds patterns as in a
// .gitignore in the working directory.
func NewWatcher(ctx context.Context, ignore []string) (*Watcher, error) {
	workDir, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	events, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, explainLimit(err, workDir)
	}
	changes := make(chan []string)
	problems := make(chan error, 1)
	w := &Watcher{
		Changes:   changes,
		Problems:  problems,
		settle:    make(chan chan<- []string),
		events:    events,
		seed:      maphash.MakeSeed(),
		workDir:   workDir,
		ownOutput: []*os.File{os.Stdout, os.Stderr},
		ignorer:   newIgnorer(ignore, workDir),
		named:     map[string]bool{},
		rootOf:    map[string]string{},
		content:   map[string]uint64{},
	}
	go w.run(ctx, changes, problems)
	return w, nil
}

func explainLimit(err error, dir string) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EMFILE) {
		return fmt.Errorf("watching %s: the system's limit on watched directories is reached; "+
			"watch less with --watch or --ignore, or raise it "+
			"(Linux: sysctl fs.inotify.max_user_watches and max_user_instances; macOS: ulimit -n)", dir)
	}
	return fmt.Errorf("watching %s: %w", dir, err)
}

// Skip leaves out files and directories.
func (w *Watcher) Skip(paths ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, path := range paths {
		if path, err := filepath.Abs(path); err == nil && !slices.Contains(w.skipped, path) {
			w.skipped = append(w.skipped, path)
		}
	}
}

// SkipFiles leaves out those of whose absolute path a function is true. It may be nil.
func (w *Watcher) SkipFiles(isSkipped func(path string) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.isSkipped = isSkipped
}

// Add watches directories with all that is in them, and files, which need not exist yet.
func (w *Watcher) Add(paths ...string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.events == nil {
		return nil
	}
	for _, path := range paths {
		path, err := filepath.Abs(path)
		if err != nil {
			return err
		}
		add := w.addFile
		if IsDirectory(path) {
			add = w.addRoot
		}
		if err := add(path); err != nil {
			return err
		}
	}
	return nil
}

// addBuildInputs watches files that a build reads, whatever they are, unless the user's patterns ignore them.
func (w *Watcher) addBuildInputs(files []string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var err error
	for _, file := range files {
		_, isWatched := w.content[file]
		if !isWatched && !w.ignorer.userIgnores(file) {
			err = errors.Join(err, w.addFile(file))
		}
	}
	return err
}

// files are those that are watched.
func (w *Watcher) files() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.content))
}

// takePending returns at once the changes that would come later, and does not deliver them again.
func (w *Watcher) takePending(ctx context.Context) []string {
	if w.settle == nil {
		return nil
	}
	answer := make(chan []string, 1)
	select {
	case w.settle <- answer:
		return <-answer
	case <-ctx.Done():
		return nil
	}
}

func (w *Watcher) addRoot(dir string) error {
	if slices.Contains(w.roots, dir) {
		return nil
	}
	w.roots = append(w.roots, dir)
	w.ignorer.loadAbove(dir)
	return w.scan(dir, dir, func(string) {})
}

// addFile also watches the file that a link leads to.
func (w *Watcher) addFile(path string) (err error) {
	target, _ := filepath.EvalSymlinks(path) // empty for one that is not there yet
	for _, file := range []string{path, cmp.Or(target, path)} {
		if w.named[file] {
			continue
		}
		w.named[file] = true
		err = errors.Join(err, w.watchAround(file))
		w.hasChanged(file) // which takes its first fingerprint
	}
	return err
}

// isBelow reports whether path lies somewhere in dir.
func isBelow(path, dir string) bool { return strings.HasPrefix(path, dir+string(filepath.Separator)) }

// watchAround watches a file's directory, since editors save by renaming. Within the working directory
// it also watches those above, since a tool that renders manifests may delete them and make them anew.
func (w *Watcher) watchAround(file string) error {
	dir := filepath.Dir(file)
	if isBelow(dir, w.workDir) {
		return errors.Join(w.watchAround(dir), w.watch(dir))
	}
	return w.watch(dir)
}

func (w *Watcher) watch(dir string) error {
	err := w.events.Add(dir)
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return explainLimit(err, dir)
}

func (w *Watcher) isLeftOut(root, path string, isDir bool) bool {
	isSkippedFile := !isDir && w.isSkipped != nil && w.isSkipped(path)
	return isSkippedFile || slices.Contains(w.skipped, path) || w.ignorer.ignores(root, path, isDir)
}

// scan watches a directory before it lists it, so that no new file is missed.
func (w *Watcher) scan(root, dir string, changed func(string)) error {
	if err := w.watch(dir); err != nil {
		return err
	}
	w.rootOf[dir] = root
	entries, _ := os.ReadDir(dir) // it may be gone again, or not the user's to read
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == ".gitignore" }) {
		w.ignorer.load(dir)
	}

	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case w.isLeftOut(root, path, entry.IsDir()):
		case entry.IsDir():
			if err := w.scan(root, path, changed); err != nil {
				return err
			}
		case w.hasChanged(path):
			changed(path)
		}
	}
	return nil
}
