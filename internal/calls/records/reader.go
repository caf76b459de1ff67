package records

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/whdev/whdev/internal/local/state"
)

const (
	readBuffer = 256 << 10
	maxLine    = 512 << 20
	// followPoll is how often Follow looks for more.
	followPoll = 100 * time.Millisecond
)

// Reader reads one run's files, also while they are being written.
type Reader struct {
	dir state.Dir
	run string
	// position is after the last whole line that was read.
	position
}

type position struct {
	// segment is the id in the file's name.
	segment int
	offset  int64
}

// NewReader starts at the oldest record that is kept.
func NewReader(dir state.Dir, run string) *Reader { return &Reader{dir: dir, run: run} }

// NewRecentReader starts near the end.
func NewRecentReader(dir state.Dir, run string) *Reader {
	r := NewReader(dir, run)
	if all := segments(dir.Run(run)); len(all) > 1 {
		r.segment = all[len(all)-2].first
	}
	return r
}

// Entry is a recorded call whose large parts have not been parsed.
type Entry struct {
	*Summary
	line    []byte
	updated bool
}

// Line is the call as one line of JSON. It is valid only during the visit.
func (e Entry) Line() []byte {
	if !e.updated {
		return append(e.line, '\n')
	}

	line := bytes.TrimSuffix(Line(e.Summary), []byte("}\n"))
	largeParts := e.line[bytes.Index(e.line, []byte(requestKey)):]
	line = append(line, largeParts...)
	return append(line, '\n')
}

// Load returns the whole call. It works only during the visit.
func (e Entry) Load() (*Call, error) {
	call, err := ParseCall(e.line)
	if err != nil {
		return nil, fmt.Errorf("the record of call %d is damaged: %w", e.ID, err)
	}
	call.Summary = *e.Summary
	return call, nil
}

// errStop ends a scan early.
var errStop = errors.New("stop")

// scan visits each whole line from the reader's position on.
func (r *Reader) scan(visit func(line []byte) error) error {
	for _, file := range segments(r.dir.Run(r.run)) {
		if file.first < r.segment {
			continue
		}
		if file.first > r.segment {
			r.position = position{segment: file.first}
		}
		err := r.scanFile(file.path, visit)
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // the writer may have just removed it
			return err
		}
	}
	return nil
}

func (r *Reader) scanFile(path string, visit func([]byte) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if _, err := file.Seek(r.offset, io.SeekStart); err != nil {
		return err
	}

	lines := bufio.NewScanner(file)
	lines.Buffer(make([]byte, readBuffer), maxLine)
	lines.Split(wholeLines)
	for lines.Scan() {
		r.offset += int64(len(lines.Bytes())) + 1
		if err := visit(lines.Bytes()); err != nil {
			return err
		}
	}
	return lines.Err()
}

// wholeLines leaves a last line without its newline: it is being written, or was torn by a crash.
func wholeLines(data []byte, _ bool) (advance int, line []byte, err error) {
	if end := bytes.IndexByte(data, '\n'); end >= 0 {
		return end + 1, data[:end], nil
	}
	return 0, nil, nil
}

// Read visits the calls from the reader's position to the end, each with its
// updates applied. Updates to calls that an earlier Read visited go to late.
func (r *Reader) Read(visit func(Entry) error, late func(*Update)) error {
	// An update comes after its call, so a first pass collects them.
	updates, end, err := r.peekUpdates()
	if err != nil || r.position == end {
		return err
	}

	err = r.scan(func(line []byte) error {
		if err := visitCall(line, &updates, visit); err != nil {
			return err
		}
		if r.position == end { // what was written since the first pass is for the next Read
			return errStop
		}
		return nil
	})
	if err != nil && !errors.Is(err, errStop) {
		return err
	}

	for _, id := range updates.order {
		for _, u := range updates.take(id) {
			late(u)
		}
	}
	return nil
}

type pendingUpdates struct {
	byCall map[int][]*Update
	// order has the id of each update's call, as they were written.
	order []int
}

func (p *pendingUpdates) take(id int) []*Update {
	updates := p.byCall[id]
	delete(p.byCall, id)
	return updates
}

// peekUpdates reads the updates up to the end, and does not move the reader.
func (r *Reader) peekUpdates() (updates pendingUpdates, end position, err error) {
	updates.byCall = map[int][]*Update{}
	ahead := *r
	err = ahead.scan(func(line []byte) error {
		if u := parseUpdate(line); u != nil {
			updates.byCall[u.ID] = append(updates.byCall[u.ID], u)
			updates.order = append(updates.order, u.ID)
		}
		return nil
	})
	return updates, ahead.position, err
}

// visitCall passes over a line that is no call.
func visitCall(line []byte, pending *pendingUpdates, visit func(Entry) error) error {
	call, err := summaryOf(line)
	if call == nil {
		return err
	}

	updates := pending.take(call.ID)
	for _, u := range updates {
		call.Apply(u)
	}
	return visit(Entry{Summary: &call.Summary, line: line, updated: len(updates) > 0})
}

// summaryOf returns nil for a line that is no call, or that was torn.
func summaryOf(line []byte) (*Call, error) {
	isWholeCall := bytes.HasPrefix(line, []byte(callPrefix)) && bytes.HasSuffix(line, []byte("}}"))
	if !isWholeCall || !bytes.Contains(line, []byte(requestKey)) {
		return nil, nil
	}

	call, err := parseSummary(line)
	if errors.As(err, new(VersionError)) {
		return nil, err
	}
	if err != nil {
		return nil, nil //nolint:nilerr // a torn line is not an error
	}
	return call, nil
}

func parseUpdate(line []byte) *Update {
	var u Update
	if !bytes.HasPrefix(line, []byte(updatePrefix)) || json.Unmarshal(line, &u) != nil {
		return nil
	}
	return &u
}

// Follow reads on until the run or ctx ends. Idle is called between reads.
func (r *Reader) Follow(ctx context.Context, visit func(Entry) error, late func(*Update), idle func() error) error {
	for {
		// Asking first means that the last Read sees all that the run wrote.
		alive := r.dir.Liveness(r.run) == state.Alive
		readErr := r.Read(visit, late)
		if err := errors.Join(readErr, idle()); err != nil || !alive {
			return err
		}

		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followPoll):
		}
	}
}
