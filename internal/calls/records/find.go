package records

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/whdev/whdev/internal/local/state"
)

// maxDisorder bounds how far calls are written out of the order of their ids.
const maxDisorder = 4096

// readerNear starts at or before a call, and after the files that are too early to hold it.
func readerNear(dir state.Dir, run string, id int) *Reader {
	r := NewReader(dir, run)
	for _, file := range segments(dir.Run(run)) {
		if file.first <= id-maxDisorder {
			r.segment = file.first
		}
	}
	return r
}

// Find returns one call with its updates.
func Find(dir state.Dir, run string, id int) (*Call, error) {
	callStart := fmt.Appendf(nil, "%s%d,", callPrefix, id)
	updateStart := fmt.Appendf(nil, "%s%d,", updatePrefix, id)
	var found *Call
	err := readerNear(dir, run, id).scan(func(line []byte) (err error) {
		if bytes.HasPrefix(line, callStart) {
			found, err = ParseCall(line)
		} else if found != nil && bytes.HasPrefix(line, updateStart) {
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
	runID, number := splitRun(defaultRun, name)
	if !isCallNumber(number) {
		return Run{}, nil, fmt.Errorf("%q names no call; write its number, last, or RUN/NUMBER", name)
	}

	run, err := FindRun(dir, runID)
	if err != nil {
		return Run{}, nil, err
	}
	id, _ := strconv.Atoi(number) // or else it is the last
	if number == "last" {
		id, err = lastID(dir, run.ID)
		if err != nil {
			return Run{}, nil, err
		}
	}
	call, err := Find(dir, run.ID, id)
	return run, call, err
}

func splitRun(defaultRun, name string) (run, rest string) {
	if run, rest, qualified := strings.Cut(name, "/"); qualified {
		return run, rest
	}
	return defaultRun, name
}

func isCallNumber(text string) bool {
	_, err := strconv.Atoi(text)
	return err == nil || text == "last"
}

func lastID(dir state.Dir, run string) (int, error) {
	last := 0
	visit := func(e Entry) error {
		last = max(last, e.ID)
		return nil
	}
	if err := NewRecentReader(dir, run).Read(visit, func(*Update) {}); err != nil {
		return 0, err
	}
	if last == 0 {
		return 0, fmt.Errorf("run %s has no calls yet", run)
	}
	return last, nil
}
