package up

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/ui/inspector"
)

func TestNoChangeOfStatusIsLost(t *testing.T) {
	r := &run{}
	var all sync.WaitGroup
	for range 1000 {
		all.Go(func() { r.setStatus(func(status *inspector.Status) { status.Link += "x" }) })
	}
	if all.Wait(); len(r.status.Link) != 1000 {
		t.Errorf("%d changes are kept", len(r.status.Link))
	}
}

func TestDrainWaitsForAPause(t *testing.T) {
	for name, test := range map[string]struct {
		shared       bool
		starts, ends time.Duration // of a call, from the withdrawal
		want         time.Duration
	}{
		"idle":            {false, -time.Hour, -time.Minute, 0},
		"idle and shared": {true, -time.Hour, -time.Minute, quietTime},
		"lately busy":     {false, -time.Hour, -time.Second, quietTime},
		"a late call":     {true, quietTime / 2, time.Second, time.Second + quietTime},
		"a breakpoint":    {false, -time.Second, time.Minute, drainLimit},
	} {
		synctest.Test(t, func(t *testing.T) {
			var calls traffic
			time.AfterFunc(time.Hour+test.starts, calls.begin)
			time.AfterFunc(time.Hour+test.ends, calls.end)
			time.Sleep(time.Hour)
			start := time.Now()
			if calls.drain(t.Context(), test.shared); time.Since(start) != test.want {
				t.Errorf("%s: it took %s", name, time.Since(start))
			}
		})
	}
}

func TestOnlyRepeatedAppliesEndARun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &run{}
		for i, pause := range []time.Duration{0, 10 * time.Minute, 10 * time.Minute, time.Second, time.Second} {
			time.Sleep(pause)
			if final := registration.IsFinal(r.limitApplies(&registration.AppliedError{})); final != (i == 4) {
				t.Errorf("apply %d: final is %v", i, final)
			}
		}
	})
}
