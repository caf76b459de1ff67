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
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/local/state"
)

// Filter picks calls. Empty fields pick all.
type Filter struct {
	Webhook, Kind, Namespace string
	Verdict                  analyze.Verdict
	// Finding is a code, a severity, or "any".
	Finding      string
	Since, Until time.Time
}

// Picks reports whether the call passes.
func (f Filter) Picks(c *Summary) bool {
	hasFinding := func(found findings.Finding) bool {
		return f.Finding == "any" || f.Finding == string(found.Code) || f.Finding == string(found.Severity)
	}
	return (strings.Contains(c.Hook.Name, f.Webhook) || c.Configuration == f.Webhook) &&
		(f.Kind == "" || strings.EqualFold(f.Kind, c.Kind) || strings.EqualFold(f.Kind, c.Kind+"s")) &&
		(f.Namespace == "" || f.Namespace == c.Namespace) &&
		(f.Verdict == "" || f.Verdict == c.Verdict) &&
		(f.Finding == "" || slices.ContainsFunc(c.Findings, hasFinding)) &&
		!c.Time.Before(f.Since) && (f.Until.IsZero() || !c.Time.After(f.Until))
}

// Reader reads one run's files, also while they are being written.
type Reader struct {
	dir state.Dir
	run string
	// The place after the last whole line that was read.
	first  int
	offset int64
}

// NewReader starts at the oldest record that is kept.
func NewReader(dir state.Dir, run string) *Reader { return &Reader{dir: dir, run: run} }

// NewRecentReader starts near the end.
func NewRecentReader(dir state.Dir, run string) *Reader {
	r := NewReader(dir, run)
	if all := segments(dir.Run(run)); len(all) > 1 {
		r.first = all[len(all)-2].first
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
	head := Line(e.Summary)
	return append(append(head[:len(head)-2], e.line[bytes.Index(e.line, []byte(requestKey)):]...), '\n')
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

// scan visits each whole line from the reader's place on. A last line without
// its newline is being written, or was torn by a crash, and is left.
func (r *Reader) scan(visit func(line []byte) error) error {
	for _, file := range segments(r.dir.Run(r.run)) {
		if file.first < r.first {
			continue
		}
		if file.first > r.first {
			r.first, r.offset = file.first, 0
		}
		if err := r.scanFile(file.path, visit); err != nil && !errors.Is(err, fs.ErrNotExist) {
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
	lines.Buffer(make([]byte, 256<<10), 512<<20)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		if end := bytes.IndexByte(data, '\n'); end >= 0 {
			return end + 1, data[:end], nil
		}
		return 0, nil, nil
	})
	for lines.Scan() {
		r.offset += int64(len(lines.Bytes())) + 1
		if err := visit(lines.Bytes()); err != nil {
			return err
		}
	}
	return lines.Err()
}

// Read visits the calls from the reader's place to the end, each with its
// updates applied. Updates to calls that an earlier Read visited go to late.
func (r *Reader) Read(visit func(Entry) error, late func(*Update)) error {
	updates := map[int][]*Update{}
	var order []int
	ahead := *r
	err := ahead.scan(func(line []byte) error {
		if u := parseUpdate(line); u != nil {
			updates[u.ID], order = append(updates[u.ID], u), append(order, u.ID)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if *r == ahead {
		return nil
	}
	err = r.scan(func(line []byte) error {
		call, err := summaryOf(line)
		if call != nil {
			for _, u := range updates[call.ID] {
				call.Apply(u)
			}
			err = visit(Entry{&call.Summary, line, len(updates[call.ID]) > 0})
			delete(updates, call.ID)
		}
		if err == nil && *r == ahead {
			return errStop
		}
		return err
	})
	if err != nil && !errors.Is(err, errStop) {
		return err
	}
	for _, id := range order {
		for _, u := range updates[id] {
			late(u)
		}
		delete(updates, id)
	}
	return nil
}

// summaryOf returns nil for a line that is no call, or that was torn.
func summaryOf(line []byte) (*Call, error) {
	if !bytes.HasPrefix(line, []byte(callPrefix)) || !bytes.HasSuffix(line, []byte("}}")) || !bytes.Contains(line, []byte(requestKey)) {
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
		alive := r.dir.Liveness(r.run) == state.Alive
		if err := errors.Join(r.Read(visit, late), idle()); err != nil || !alive {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Find returns one call with its updates.
func Find(dir state.Dir, run string, id int) (*Call, error) {
	// Calls are written nearly in the order of their ids.
	const disorder = 4096
	r := NewReader(dir, run)
	for _, file := range segments(dir.Run(run)) {
		if file.first <= id-disorder {
			r.first = file.first
		}
	}
	var found *Call
	isCall, isUpdate := fmt.Appendf(nil, "%s%d,", callPrefix, id), fmt.Appendf(nil, "%s%d,", updatePrefix, id)
	err := r.scan(func(line []byte) (err error) {
		if bytes.HasPrefix(line, isCall) {
			found, err = ParseCall(line)
		} else if found != nil && bytes.HasPrefix(line, isUpdate) {
			if u := parseUpdate(line); u != nil {
				found.Apply(u)
			}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("reading call %d of run %s: %w", id, run, err)
	}
	if found == nil {
		return nil, fmt.Errorf("run %s has no record of call %d; whdev logs --run %[1]s lists its calls", run, id)
	}
	return found, nil
}

// Resolve finds a call by what the user typed: 12, last, or RUN/12.
func Resolve(dir state.Dir, defaultRun, name string) (Run, *Call, error) {
	runID, number, qualified := strings.Cut(name, "/")
	if !qualified {
		runID, number = defaultRun, name
	}
	id, err := strconv.Atoi(number)
	if err != nil && number != "last" {
		return Run{}, nil, fmt.Errorf("%q names no call; write its number, last, or RUN/NUMBER", name)
	}
	run, err := FindRun(dir, runID)
	if err != nil {
		return Run{}, nil, err
	}
	if number == "last" {
		if id, err = lastID(dir, run.ID); err != nil {
			return Run{}, nil, err
		}
	}
	call, err := Find(dir, run.ID, id)
	return run, call, err
}

func lastID(dir state.Dir, run string) (last int, err error) {
	err = NewRecentReader(dir, run).Read(func(e Entry) error { last = max(last, e.ID); return nil }, func(*Update) {})
	if err == nil && last == 0 {
		err = fmt.Errorf("run %s has no calls yet", run)
	}
	return last, err
}
