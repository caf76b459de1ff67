package records

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/whdev/whdev/internal/base/backlog"
	"github.com/whdev/whdev/internal/base/words"
)

// segmentName holds the id of the call at which a file was started.
const (
	// segmentName holds the id of the call at which a file was started.
	segmentName = "calls-%09d.jsonl"

	// maxQueued bounds the lines that wait for the disk, and chunkBytes is about what one write takes.
	maxQueued  = 32 << 20
	chunkBytes = 256 << 10

	closeTimeout = 2 * time.Second
	warnEvery    = 10 * time.Second
)

// Limits cap a run's files. When it has Segments of them, the oldest goes.
type Limits struct {
	SegmentBytes int64
	Segments     int
}

// DefaultLimits keep 512 MiB, which is over 100,000 calls for pods.
func DefaultLimits() Limits { return Limits{SegmentBytes: 16 << 20, Segments: 32} }

type segment struct {
	path  string
	first int
}

// segments lists a run's files, oldest first.
func segments(runDir string) (all []segment) {
	entries, _ := os.ReadDir(runDir) // a directory that is gone has none
	for _, entry := range entries {
		s := segment{path: filepath.Join(runDir, entry.Name())}
		if _, err := fmt.Sscanf(entry.Name(), segmentName, &s.first); err == nil {
			all = append(all, s)
		}
	}
	return all
}

// Writer appends to a run's files, off the caller's path.
type Writer struct {
	dir    string
	limits Limits
	warn   func(string)
	queue  *backlog.Queue[entry]

	file   *os.File
	size   int64
	newest int // the highest id so far
	// torn says that a failed write may have left half a line.
	torn bool

	// lost counts the records that were not saved since the last warning.
	lost          int
	lostWhy       string
	warnedAt      time.Time
	warnedOfLimit bool
}

type entry struct {
	id   int
	line []byte
}

// NewWriter writes into a run's directory. Warn is told of records that were lost.
func NewWriter(runDir string, limits Limits, warn func(string)) *Writer {
	w := &Writer{dir: runDir, limits: limits, warn: warn}
	w.queue = backlog.New(maxQueued, w.write)
	return w
}

// Call records a call.
func (w *Writer) Call(c *Call) {
	line := c.Line()
	w.queue.Add(entry{id: c.ID, line: line}, len(line)) // the pipeline reports a call that comes too late
}

// Update records an update.
func (w *Writer) Update(u *Update) {
	line := Line(u)
	w.queue.Add(entry{id: u.ID, line: line}, len(line))
}

// Close writes what is queued, unless the disk takes too long.
func (w *Writer) Close() {
	if !w.queue.Close(closeTimeout) {
		w.warn("the last calls may not be recorded: the disk is too slow")
		return
	}
	w.reportLoss()
	if w.file != nil {
		_ = w.file.Close() // every write was checked
	}
}

func (w *Writer) write(batch []entry, dropped int) {
	if dropped > 0 {
		w.lose(dropped, "the disk is too slow")
	}

	for len(batch) > 0 {
		var chunk []byte
		n := 0
		for n < len(batch) && len(chunk) < chunkBytes {
			chunk = append(chunk, batch[n].line...)
			n++
		}
		if err := w.append(chunk, batch[0].id); err != nil {
			w.lose(n, err.Error())
		}
		w.newest = max(w.newest, batch[n-1].id)
		batch = batch[n:]
	}

	if time.Since(w.warnedAt) > warnEvery {
		w.reportLoss()
	}
}

func (w *Writer) lose(records int, why string) {
	w.lost += records
	w.lostWhy = why
}

func (w *Writer) reportLoss() {
	if w.lost > 0 {
		w.warn(fmt.Sprintf("%s not saved (%s); calls are still answered", words.Count(w.lost, "record"), w.lostWhy))
		w.lost = 0
		w.warnedAt = time.Now()
	}
}

func (w *Writer) append(lines []byte, firstID int) error {
	if w.file == nil || w.size >= w.limits.SegmentBytes {
		if err := w.rotate(max(firstID, w.newest+1)); err != nil {
			return err
		}
	}
	if w.torn {
		lines = append([]byte{'\n'}, lines...)
	}

	n, err := w.file.Write(lines)
	w.size += int64(n)
	w.torn = err != nil
	return err
}

// rotate starts the next file.
func (w *Writer) rotate(first int) (err error) {
	if w.file != nil {
		_ = w.file.Close() // every write was checked
	}
	w.makeRoom()

	path := filepath.Join(w.dir, fmt.Sprintf(segmentName, first))
	w.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	w.size = 0
	return err
}

// makeRoom removes the oldest file of a run that is at its limit.
func (w *Writer) makeRoom() {
	all := segments(w.dir)
	if len(all) < w.limits.Segments {
		return
	}
	if err := os.Remove(all[0].path); err != nil || w.warnedOfLimit {
		return
	}

	w.warnedOfLimit = true
	limit := w.limits.SegmentBytes * int64(w.limits.Segments)
	w.warn(fmt.Sprintf("this run's records have reached %d MiB; the oldest calls make way from now on", limit>>20))
}
