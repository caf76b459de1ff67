package filelock

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestAcquireWaitsForTheHolder(t *testing.T) {
	for name, test := range map[string]struct {
		heldFor, cancelAfter time.Duration
		want                 error
		took                 time.Duration
	}{
		"released in time": {heldFor: 995 * time.Millisecond, cancelAfter: time.Hour, took: time.Second},
		"held too long":    {heldFor: time.Hour, cancelAfter: time.Hour, want: ErrHeld, took: 5 * time.Second},
		"cancelled":        {heldFor: time.Hour, cancelAfter: time.Second, want: context.Canceled, took: time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "lock")
			release, err := Acquire(t.Context(), path, 0)
			if err != nil {
				t.Fatal(err)
			}
			defer release()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			time.AfterFunc(test.heldFor, release)
			time.AfterFunc(test.cancelAfter, cancel)

			start := time.Now()
			second, err := Acquire(ctx, path, 5*time.Second)
			if !errors.Is(err, test.want) || time.Since(start) != test.took {
				t.Errorf("%s: got %v after %s", name, err, time.Since(start))
			}
			if err == nil {
				second()
			}
		})
	}
}

func TestAMissingDirectoryIsNoHeldLock(t *testing.T) {
	_, err := Acquire(t.Context(), filepath.Join(t.TempDir(), "none", "lock"), time.Second)
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
