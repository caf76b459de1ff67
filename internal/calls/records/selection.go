package records

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/whdev/whdev/internal/local/state"
)

// Selection is the calls of one run that a user has named. It does not hold those of a range, which may be large.
type Selection struct {
	Run Run
	// First and Last are the ids of calls that are recorded, and Count says how many there are from one to the other.
	First, Last, Count int

	dir state.Dir
	// only is the call that a number or "last" has named.
	only *Call
}

// Select reads names such as 12, last, 8-12, 8-last and all, each of which may follow RUN/.
// It fails if one of them has no recorded call.
func Select(dir state.Dir, defaultRun string, names ...string) ([]Selection, error) {
	var all []Selection
	for _, name := range names {
		selection, err := selectOne(dir, defaultRun, name)
		if err != nil {
			return nil, err
		}
		all = append(all, selection)
	}
	return all, nil
}

func selectOne(dir state.Dir, defaultRun, name string) (Selection, error) {
	runID, numbers := splitRun(defaultRun, name)
	first, last, isRange := parseRange(numbers)
	if !isRange {
		if !isCallNumber(numbers) {
			return Selection{}, fmt.Errorf("%q names no call; write its number, last, a range such as 8-12, or all, "+
				"with RUN/ before it for another run", name)
		}
		run, call, err := Resolve(dir, defaultRun, name)
		if err != nil {
			return Selection{}, err
		}
		return Selection{Run: run, First: call.ID, Last: call.ID, Count: 1, only: call}, nil
	}
	if first > last {
		return Selection{}, fmt.Errorf("the range %s runs backwards; write %d-%d", name, last, first)
	}

	run, err := FindRun(dir, runID)
	if err != nil {
		return Selection{}, err
	}
	found, err := Selection{Run: run, First: first, Last: last, dir: dir}.recorded()
	if err == nil && found.Count == 0 {
		err = fmt.Errorf("%s: run %s has no such call; whdev logs --run %[2]s lists its calls", name, run.ID)
	}
	return found, err
}

func parseRange(text string) (first, last int, ok bool) {
	if text == "all" {
		return 0, math.MaxInt, true
	}
	from, to, _ := strings.Cut(text, "-")
	first, firstErr := strconv.Atoi(from)
	if to == "last" {
		return first, math.MaxInt, firstErr == nil
	}
	last, lastErr := strconv.Atoi(to)
	return first, last, firstErr == nil && lastErr == nil
}

// recorded narrows a range to the calls that are there now, so that a live run cannot keep it growing.
func (s Selection) recorded() (Selection, error) {
	found := Selection{Run: s.Run, First: math.MaxInt, dir: s.dir}
	err := s.entries(func(e Entry) error {
		found.First = min(found.First, e.ID)
		found.Last = max(found.Last, e.ID)
		found.Count++
		return nil
	})
	return found, err
}

func (s Selection) entries(visit func(Entry) error) error {
	inRange := func(e Entry) error {
		if e.ID < s.First || e.ID > s.Last {
			return nil
		}
		return visit(e)
	}
	return readerNear(s.dir, s.Run.ID, s.First).Read(inRange, func(*Update) {})
}

// Each visits the calls, with their updates, in the order in which they were recorded.
func (s Selection) Each(visit func(*Call) error) error {
	if s.only != nil {
		return visit(s.only)
	}
	visited := 0
	err := s.entries(func(e Entry) error {
		call, err := e.Load()
		if err != nil {
			return err
		}
		visited++
		return visit(call)
	})
	if err == nil && visited < s.Count {
		return fmt.Errorf("run %s has removed its oldest records meanwhile; name later calls", s.Run.ID)
	}
	return err
}
