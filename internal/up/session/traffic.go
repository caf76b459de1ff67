package session

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// A request keeps the admission and conversion webhooks that were in force when it
// came, so calls still arrive after the API server has seen the withdrawal.
const (
	// quietTime is the pause after which no such call is expected.
	quietTime = time.Second / 2
	// busyTime is how long after a call the cluster counts as busy with the run.
	busyTime = 2 * time.Second
	// drainLimit bounds the wait for the pause, since a call may sit at a breakpoint.
	drainLimit = 5 * time.Second
	drainPoll  = 10 * time.Millisecond
)

// traffic follows a session's calls, so that its route is not closed under one.
type traffic struct {
	running atomic.Int64
	// lastEnd is in Unix nanoseconds.
	lastEnd atomic.Int64
}

func (t *traffic) begin() { t.running.Add(1) }

func (t *traffic) end() {
	t.lastEnd.Store(time.Now().UnixNano())
	t.running.Add(-1)
}

func (t *traffic) quietFor(d time.Duration) bool {
	return t.running.Load() == 0 && time.Since(time.Unix(0, t.lastEnd.Load())) >= d
}

// drain returns after a pause in the calls, or at once if the run is idle. A run that has edited
// installed objects is never taken for idle: other people's requests depend on its route too.
func (t *traffic) drain(ctx context.Context, editsInstalled bool) {
	if !editsInstalled && t.quietFor(busyTime) {
		return
	}
	start := time.Now()
	isQuiet := func(context.Context) (bool, error) {
		return time.Since(start) >= quietTime && t.quietFor(quietTime), nil
	}
	_ = wait.PollUntilContextTimeout(ctx, drainPoll, drainLimit, true, isQuiet) // the limit is an end too
}
