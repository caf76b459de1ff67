package reload

import (
	"bytes"
	"hash/maphash"
	"io/fs"
	"os"
	"time"
)

const (
	// A file over maxHashed is compared by size and time.
	maxHashed = 2 << 20
	// A file is binary if its first sniffLength bytes have a NUL.
	sniffLength = 512
	// RewriteLimit is how long a file that is empty or does not parse is taken for half written.
	RewriteLimit = 3 * time.Second
)

// hasChanged reports whether a file differs from when this was last asked about it.
func (w *Watcher) hasChanged(path string) bool {
	before, wasKnown := w.content[path]
	if wasKnown && IsBeingRewritten(path) {
		w.emptied = union(w.emptied, []string{path})
		return false
	}
	now, counts := w.fingerprint(path)
	if !counts {
		delete(w.content, path)
		return wasKnown
	}
	w.content[path] = now
	return !wasKnown || before != now
}

// IsBeingRewritten reports whether a file has just been emptied, as by a tool that will now write it anew.
func IsBeingRewritten(path string) bool {
	info, err := os.Stat(path)
	isEmpty := err == nil && info.Mode().IsRegular() && info.Size() == 0
	return isEmpty && time.Since(info.ModTime()).Abs() < RewriteLimit
}

// takeEmptied returns the files whose change was put off because they were being rewritten.
func (w *Watcher) takeEmptied() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	emptied := w.emptied
	w.emptied = nil
	return emptied
}

// fingerprint does not count what is missing, what is taken for build output
// because it is binary, or whdev's own redirected output.
func (w *Watcher) fingerprint(path string) (hash uint64, counts bool) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || w.isOwnOutput(info) {
		return 0, false
	}
	file, err := os.Open(path)
	if err != nil {
		return 0, false
	}
	defer func() { _ = file.Close() }()

	isLarge := info.Size() > maxHashed
	length := info.Size()
	if isLarge {
		length = sniffLength
	}
	data := make([]byte, length)
	n, _ := file.ReadAt(data, 0) // a file that shrinks meanwhile has another event coming
	isBinary := bytes.IndexByte(data[:min(n, sniffLength)], 0) >= 0
	if isBinary && !w.named[path] {
		return 0, false
	}

	if isLarge {
		return maphash.Comparable(w.seed, [2]int64{info.Size(), info.ModTime().UnixNano()}), true
	}
	return maphash.Bytes(w.seed, data[:n]), true
}

func (w *Watcher) isOwnOutput(info fs.FileInfo) bool {
	for _, own := range w.ownOutput {
		if ownInfo, err := own.Stat(); err == nil && os.SameFile(info, ownInfo) {
			return true
		}
	}
	return false
}
