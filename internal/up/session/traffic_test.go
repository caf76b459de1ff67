package session

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestDrainWaitsForAPause(t *testing.T) {
	for name, test := range map[string]struct {
		editsInstalled bool
		starts, ends   time.Duration // of a call, from the withdrawal
		want           time.Duration
	}{
		"idle":                {false, -time.Hour, -time.Minute, 0},
		"idle, and intercept": {true, -time.Hour, -time.Minute, quietTime},
		"lately busy":         {false, -time.Hour, -time.Second, quietTime},
		"a late call":         {true, quietTime / 2, time.Second, time.Second + quietTime},
		"a breakpoint":        {false, -time.Second, time.Minute, drainLimit},
	} {
		synctest.Test(t, func(t *testing.T) {
			var calls traffic
			time.AfterFunc(time.Hour+test.starts, calls.begin)
			time.AfterFunc(time.Hour+test.ends, calls.end)
			time.Sleep(time.Hour)
			start := time.Now()
			calls.drain(t.Context(), test.editsInstalled)
			if took := time.Since(start); took != test.want {
				t.Errorf("%s: it took %s", name, took)
			}
		})
	}
}
