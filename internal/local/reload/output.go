package reload

import (
	"sync"
	"time"
)

// keptLines and keptBytes bound the output that is kept for explaining a call.
const keptLines, keptBytes = 400, 2 << 20

// recent is the webhook's latest output.
type recent struct {
	mu    sync.Mutex
	lines []string
	times []time.Time
	bytes int
}

func (r *recent) add(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines, r.times, r.bytes = append(r.lines, line), append(r.times, time.Now()), r.bytes+len(line)
	for len(r.lines) > keptLines || r.bytes > keptBytes {
		r.bytes -= len(r.lines[0])
		r.lines, r.times = r.lines[1:], r.times[1:]
	}
}

func (r *recent) since(start time.Time) (lines []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, at := range r.times {
		if !at.Before(start) {
			return append(lines, r.lines[i:]...)
		}
	}
	return nil
}

// settled is since, after a short wait for a trace that is still being printed.
func (r *recent) settled(start time.Time) []string {
	lines := r.since(start)
	for range 5 {
		time.Sleep(15 * time.Millisecond)
		before := len(lines)
		if lines = r.since(start); len(lines) == before && before > 0 {
			break
		}
	}
	return lines
}
