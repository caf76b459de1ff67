package reload

import (
	"context"
	"slices"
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
	// isWithholding keeps new lines from being shown until release.
	isWithholding bool
}

type timedLine struct {
	text string
	at   time.Time
	// A muted line is never shown by itself. A withheld one is shown at release.
	muted, withheld bool
}

// add keeps a line, and shows it unless it is muted or withheld.
func (r *recentOutput) add(line string, muted bool, show func(string)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, timedLine{text: line, at: time.Now(), muted: muted, withheld: r.isWithholding})
	if !muted && !r.isWithholding {
		show(line)
	}
	r.bytes += len(line)
	for len(r.lines) > keptLines || r.bytes > keptBytes {
		r.bytes -= len(r.lines[0].text)
		r.lines = r.lines[1:]
	}
}

// withhold is called before each start. It drops the lines that the last process had withheld.
func (r *recentOutput) withhold(on bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isWithholding = on
	for i := range r.lines {
		r.lines[i].withheld = false
	}
}

// release shows the withheld lines, and ends the withholding.
func (r *recentOutput) release(show func(string)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isWithholding = false
	for i, line := range r.lines {
		if line.withheld && !line.muted {
			show(line.text)
		}
		r.lines[i].withheld = false
	}
}

// mutedEnd returns the muted lines with which the output since start ends, but no more than limit.
func (r *recentOutput) mutedEnd(limit int, start time.Time) (lines []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, line := range slices.Backward(r.lines) {
		if !line.muted || line.at.Before(start) || len(lines) == limit {
			break
		}
		lines = append(lines, line.text)
	}
	slices.Reverse(lines)
	return lines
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
