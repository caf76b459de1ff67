package up

import (
	"context"
	"errors"
	"slices"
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

	// A run is rebuilt after an apply of its CRD, but not for maxApplies of them
	// within applyPeriod: that is a tool which keeps the CRD in sync.
	maxApplies  = 3
	applyPeriod = time.Minute
)

// rebuilds decides whether and when a run replaces a session that has ended.
type rebuilds struct {
	// lostAt is when a session that was ready last broke. It is zero until then.
	lostAt    time.Time
	nextPause time.Duration
	// applies are the times at which a CRD of the run was lately applied over.
	applies []time.Time
}

// judge notes the end of a session. It returns the error to end the run with, or nil to rebuild it.
func (b *rebuilds) judge(cause error, wasReady bool) error {
	if wasReady {
		b.lostAt = time.Now()
		b.nextPause = 0
	}
	var applied *registration.AppliedError
	if errors.As(cause, &applied) && b.countApply() >= maxApplies {
		return applied.Repeated()
	}
	wasNeverReady := b.lostAt.IsZero()
	if wasNeverReady || registration.IsFinal(cause) || b.hasTakenTooLong() {
		return cause
	}
	return nil
}

// countApply notes an apply, and returns how many there were within applyPeriod.
func (b *rebuilds) countApply() int {
	b.applies = slices.DeleteFunc(b.applies, func(at time.Time) bool { return time.Since(at) > applyPeriod })
	b.applies = append(b.applies, time.Now())
	return len(b.applies)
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
