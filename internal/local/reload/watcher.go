package reload

import (
	"bytes"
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
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
)

const (
	// A save is over when its events pause for settle, or have gone on for maxSettle.
	settle, maxSettle = 25 * time.Millisecond, time.Second
	// A file over maxHashed is compared by size and time.
	maxHashed = 2 << 20
	// A file is binary if its first sniffed bytes have a NUL.
	sniffed = 512
)

// Watcher reports files whose content has changed. The zero Watcher reports none.
type Watcher struct {
	// Changes delivers the paths of each save. Problems delivers what ends no watch.
	Changes  <-chan []string
	Problems <-chan error

	events *fsnotify.Watcher
	seed   maphash.Seed
	here   string

	mu      sync.Mutex
	ignorer ignorer
	roots   []string
	named   map[string]bool   // files that are watched whatever they are
	skipped []string          // paths that are not, with what is under them
	folders map[string]string // the root of each directory that is watched whole
	content map[string]uint64
}

// NewWatcher watches nothing until Add. Ignore holds patterns as in a
// .gitignore in the working directory.
func NewWatcher(ctx context.Context, ignore []string) (*Watcher, error) {
	here, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	events, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, explainLimit(err, here)
	}
	changes, problems := make(chan []string), make(chan error, 1)
	w := &Watcher{
		Changes: changes, Problems: problems, events: events, seed: maphash.MakeSeed(), here: here,
		ignorer: ignorer{patterns(strings.Fields(alwaysIgnored), "root"), patterns(ignore, here), map[string][]gitignore.Pattern{}},
		named:   map[string]bool{}, folders: map[string]string{}, content: map[string]uint64{},
	}
	go w.run(ctx, changes, problems)
	return w, nil
}

func explainLimit(err error, folder string) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EMFILE) {
		return fmt.Errorf("watching %s: the system's limit on watched directories is reached; watch less with --watch or --ignore, or raise it "+
			"(Linux: sysctl fs.inotify.max_user_watches and max_user_instances; macOS: ulimit -n)", folder)
	}
	return fmt.Errorf("watching %s: %w", folder, err)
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
		if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
			if !slices.Contains(w.roots, path) {
				w.roots = append(w.roots, path)
				w.ignorer.loadAbove(path)
				err = w.scan(path, path, func(string) {})
			}
		} else {
			target, _ := filepath.EvalSymlinks(path) // empty for one that is not there yet
			for _, file := range []string{path, cmp.Or(target, path)} {
				if !w.named[file] {
					w.named[file], err = true, errors.Join(err, w.watchAround(file))
					w.look(file)
				}
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// watchAround watches a file's directory, since editors save by renaming, and the
// directories above it within the working directory, since a render may make it anew.
func (w *Watcher) watchAround(file string) error {
	folder := filepath.Dir(file)
	if strings.HasPrefix(folder, w.here+string(filepath.Separator)) {
		return errors.Join(w.watchAround(folder), w.watch(folder))
	}
	return w.watch(folder)
}

func (w *Watcher) watch(folder string) error {
	if err := w.events.Add(folder); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return explainLimit(err, folder)
	}
	return nil
}

func (w *Watcher) leftOut(root, path string, isDir bool) bool {
	return slices.Contains(w.skipped, path) || w.ignorer.ignores(root, path, isDir)
}

// scan watches a directory before it lists it, so that no new file is missed.
func (w *Watcher) scan(root, folder string, changed func(string)) error {
	if err := w.watch(folder); err != nil {
		return err
	}
	w.folders[folder] = root
	entries, _ := os.ReadDir(folder) // it may be gone again, or not the user's to read
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".gitignore" }) {
		w.ignorer.load(folder)
	}
	for _, entry := range entries {
		switch path := filepath.Join(folder, entry.Name()); {
		case w.leftOut(root, path, entry.IsDir()):
		case entry.IsDir():
			if err := w.scan(root, path, changed); err != nil {
				return err
			}
		case w.look(path):
			changed(path)
		}
	}
	return nil
}

// look reports whether a file differs from when it was last looked at.
func (w *Watcher) look(path string) bool {
	was, known := w.content[path]
	now, counts := w.fingerprint(path)
	if !counts {
		delete(w.content, path)
		return known
	}
	w.content[path] = now
	return !known || was != now
}

// fingerprint does not count what is missing, what is taken for build output
// because it is binary, or whdev's own redirected output.
func (w *Watcher) fingerprint(path string) (uint64, bool) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return 0, false
	}
	for _, own := range []*os.File{os.Stdout, os.Stderr} {
		if ownInfo, err := own.Stat(); err == nil && os.SameFile(info, ownInfo) {
			return 0, false
		}
	}
	file, err := os.Open(path)
	if err != nil {
		return 0, false
	}
	defer func() { _ = file.Close() }()
	length := info.Size()
	if length > maxHashed {
		length = sniffed
	}
	data := make([]byte, length)
	n, _ := file.ReadAt(data, 0) // a file that shrinks meanwhile has another event coming
	if bytes.IndexByte(data[:min(n, sniffed)], 0) >= 0 && !w.named[path] {
		return 0, false
	}
	if info.Size() > maxHashed {
		return maphash.Comparable(w.seed, [2]int64{info.Size(), info.ModTime().UnixNano()}), true
	}
	return maphash.Bytes(w.seed, data[:n]), true
}

// examine turns the paths of some events into the files that have changed.
func (w *Watcher) examine(touched map[string]bool, changed func(string)) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A moved directory must lose its old watches before it gets new ones.
	for path := range touched {
		if _, wasFolder := w.folders[path]; wasFolder {
			w.forget(path, changed)
		}
		for file := range w.named {
			if strings.HasPrefix(file, path+string(filepath.Separator)) {
				touched[file], err = true, errors.Join(err, w.watchAround(file))
			}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(touched)) {
		root, inTree := w.folders[filepath.Dir(path)]
		if slices.Contains(w.roots, path) {
			root, inTree = path, true
		}
		info, statErr := os.Lstat(path)
		switch isDir := statErr == nil && info.IsDir(); {
		case inTree && filepath.Base(path) == ".gitignore":
			w.ignorer.load(filepath.Dir(path))
			err = errors.Join(err, w.scan(root, filepath.Dir(path), func(string) {}))
		case !w.named[path] && (!inTree || path != root && w.leftOut(root, path, isDir)):
		case isDir:
			err = errors.Join(err, w.scan(root, path, changed))
		case w.look(path):
			changed(path)
		}
	}
	return err
}

// forget notes the files that went with a directory.
func (w *Watcher) forget(folder string, changed func(string)) {
	prefix := folder + string(filepath.Separator)
	for path := range w.content {
		if strings.HasPrefix(path, prefix) && w.look(path) {
			changed(path)
		}
	}
	for path := range w.folders {
		if path != folder && !strings.HasPrefix(path, prefix) {
			continue
		}
		delete(w.folders, path)
		if _, err := os.Stat(path); err != nil {
			_ = w.events.Remove(path) // a deleted directory's watch has gone by itself
		}
	}
}

func (w *Watcher) run(ctx context.Context, changes chan<- []string, problems chan<- error) {
	defer func() { _ = w.events.Close() }()
	touched, changed := map[string]bool{}, map[string]bool{}
	var first time.Time
	quiet := time.NewTimer(time.Hour)
	touch := func(path string) {
		if len(touched) == 0 {
			first = time.Now()
		}
		touched[path] = true
		quiet.Reset(min(settle, maxSettle-time.Since(first)))
	}
	var deliver chan<- []string
	var batch []string
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-w.events.Events:
			if event.Op != fsnotify.Chmod {
				touch(event.Name)
			}
		case <-w.events.Errors: // events were lost, so everything is looked at again
			w.mu.Lock()
			for _, path := range slices.Concat(w.roots, slices.Collect(maps.Keys(w.named))) {
				touch(path)
			}
			w.mu.Unlock()
		case <-quiet.C:
			if err := w.examine(touched, func(path string) { changed[path] = true }); err != nil && len(problems) == 0 {
				problems <- err
			}
			if clear(touched); len(changed) > 0 {
				deliver, batch = changes, slices.Sorted(maps.Keys(changed))
			}
		case deliver <- batch:
			deliver, changed = nil, map[string]bool{}
		}
	}
}
