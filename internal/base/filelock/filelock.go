// Package filelock takes a lock that other processes on this machine see, and that the system
// releases when its holder dies.
package filelock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gofrs/flock"
)

const retryEvery = 10 * time.Millisecond

// ErrHeld means that someone else held the lock for the whole of the wait.
var ErrHeld = errors.New("held by another process")

// Acquire locks the file at path, which it makes if need be. It waits for another holder until
// limit has passed or ctx ends.
func Acquire(ctx context.Context, path string, limit time.Duration) (release func(), err error) {
	lock := flock.New(path)
	// The first try does not count against the limit, which a busy machine could use up before it.
	held, err := lock.TryLock()
	if err == nil && !held {
		waiting, cancel := context.WithTimeoutCause(ctx, limit, ErrHeld)
		defer cancel()
		_, err = lock.TryLockContext(waiting, retryEvery)
		if err != nil && waiting.Err() != nil {
			return nil, context.Cause(waiting)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return func() { _ = lock.Unlock() }, nil
}
