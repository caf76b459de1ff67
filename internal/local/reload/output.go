package reload

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// keptLines and keptBytes bound the output that is kept for explaining a call.
	keptLines = 400
	keptBytes = 2 << 20

	// A trace is complete when no line has come for outputPause. It is awaited for outputLimit at most.
	outputPause = 15 * time.Millisecond
	outputLimit = 5 * outputPause
)

// recentOutput is what the webhook has printed lately.
type recentOutput struct {
	mu    sync.Mutex
	lines []timedLine
	bytes int
}

type timedLine struct {
	text string
	at   time.Time
}

func (r *recentOutput) add(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, timedLine{text: line, at: time.Now()})
	r.bytes += len(line)
	for len(r.lines) > keptLines || r.bytes > keptBytes {
		r.bytes -= len(r.lines[0].text)
		r.lines = r.lines[1:]
	}
}

func (r *recentOutput) since(start time.Time) (lines []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, line := range r.lines {
		if !line.at.Before(start) {
			lines = append(lines, line.text)
		}
	}
	return lines
}

// sinceOnceQuiet is since, after a short wait for a trace that is still being printed.
func (r *recentOutput) sinceOnceQuiet(start time.Time) []string {
	count := len(r.since(start))
	isQuiet := func(context.Context) (bool, error) {
		before := count
		count = len(r.since(start))
		return count == before && count > 0, nil
	}
	_ = wait.PollUntilContextTimeout(context.Background(), outputPause, outputLimit, false, isQuiet)
	return r.since(start)
}
