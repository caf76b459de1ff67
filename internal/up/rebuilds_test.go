package up

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/registration"
)

func TestWhenARunIsRebuilt(t *testing.T) {
	lost := errors.New("the tunnel is lost")
	type end struct {
		after    time.Duration
		cause    error
		wasReady bool
	}
	// Each session but the last is rebuilt.
	tests := map[string][]end{
		"a first start that fails": {{0, lost, false}},
		"whdev down":               {{0, lost, true}, {0, &registration.StoppedError{}, true}},
		"a long outage":            {{0, lost, true}, {maxOutage, lost, false}, {time.Second, lost, false}},
		"two outages": {
			{0, lost, true}, {maxOutage, lost, false}, {time.Hour, lost, true}, {maxOutage + time.Second, lost, false},
		},
	}
	for name, ends := range tests {
		synctest.Test(t, func(t *testing.T) {
			var b rebuilds
			for i, end := range ends {
				time.Sleep(end.after)
				final := b.judge(end.cause, end.wasReady)
				if isLast := i == len(ends)-1; (final != nil) != isLast {
					t.Errorf("%s, session %d: got %v", name, i+1, final)
				}
			}
		})
	}
}

func TestPausesGrowUntilTheRunIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b rebuilds
		var got []float64
		for try := range 7 {
			if try == 6 {
				_ = b.judge(errors.New("lost again"), true)
			}
			start := time.Now()
			if err := b.pause(t.Context()); err != nil {
				t.Fatal(err)
			}
			got = append(got, time.Since(start).Seconds())
		}
		if want := []float64{0, 0.5, 1.5, 3.5, 5, 5, 0}; !slices.Equal(got, want) {
			t.Errorf("got %v", got)
		}
	})
}
