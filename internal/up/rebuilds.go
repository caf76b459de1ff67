package up

import (
	"context"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/registration"
)

const (
	// maxOutage is how long a run tries to get its cluster back.
	maxOutage = 12 * time.Hour

	// The pause before each try to reconnect is twice the one before and pauseStep, up to longestPause.
	pauseStep    = time.Second / 2
	longestPause = 5 * time.Second
)

// rebuilds decides whether and when a run replaces a session that has ended.
type rebuilds struct {
	// lostAt is when a session that was ready last broke. It is zero until then.
	lostAt    time.Time
	nextPause time.Duration
}

// judge notes the end of a session. It returns the error to end the run with, or nil to rebuild it.
func (b *rebuilds) judge(cause error, wasReady bool) error {
	if wasReady {
		b.lostAt = time.Now()
		b.nextPause = 0
	}
	wasNeverReady := b.lostAt.IsZero()
	if wasNeverReady || registration.IsFinal(cause) || b.hasTakenTooLong() {
		return cause
	}
	return nil
}

func (b *rebuilds) hasTakenTooLong() bool { return time.Since(b.lostAt) > maxOutage }

// pause waits before a try to reconnect. The first after a ready session comes at once.
func (b *rebuilds) pause(ctx context.Context) error {
	if err := timeouts.Sleep(ctx, b.nextPause); err != nil {
		return err
	}
	b.nextPause = min(2*b.nextPause+pauseStep, longestPause)
	return nil
}
