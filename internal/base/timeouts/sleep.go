package timeouts

import (
	"context"
	"time"
)

// Sleep waits for the duration. If ctx ends first, it returns the cause.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}
