package timeouts

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// undoTime is what the relay or the watchdog gets for its writes, once it has decided to undo a run.
const undoTime = time.Second

func TestOrder(t *testing.T) {
	tests := []struct {
		shorter, longer time.Duration
		reason          string
	}{
		{RelayAfterClose + undoTime, HealAfterKill, "the relay undoes a killed run as promised"},
		{RelayAfterSilence + undoTime, HealAfterSilence, "the relay undoes a silent run as promised"},
		{WatchdogAfterSilence + undoTime, HealAfterSilence, "the watchdog undoes a suspended run as promised"},

		{2 * Ping, RelayAfterClose, "one late ping does not use up the time to reconnect"},
		{2 * Ping, WatchdogAfterSilence, "one late ping does not make the watchdog undo a live run"},
		{2 * Ping, Redial, "one late ping does not drop the tunnel"},
		{Redial + Dial, RelayAfterSilence, "whdev notices a stall and dials again before the relay gives up"},
		{RelayAfterSilence + undoTime, Reconnect, "whdev builds a new relay only after the old one has cleaned up"},
		{2 * Dial, RelayFirstConnect, "a first dial may fail by port-forward, and then go by exec"},

		{4 * Heartbeat, RunDead, "three failed heartbeats do not let others remove a run"},
		{RelayAfterSilence, RunDead, "a run that can still reconnect does not count as dead"},

		{MaxWebhookCall, APIServerWrite, "the API server waits for its slowest webhook"},
		{APIServerWrite, APIRequest, "whdev gets the API server's own error, and not a timeout of its own"},
	}
	for _, test := range tests {
		if test.shorter >= test.longer {
			t.Errorf("%s must be less than %s, so that %s", test.shorter, test.longer, test.reason)
		}
	}
}

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		interrupted := errors.New("interrupted")
		ctx, cancel := context.WithTimeoutCause(t.Context(), 3*time.Second, interrupted)
		defer cancel()
		start := time.Now()
		first := Sleep(ctx, time.Second)
		second := Sleep(ctx, time.Hour)
		if first != nil || !errors.Is(second, interrupted) || time.Since(start) != 3*time.Second {
			t.Errorf("got %v and %v, after %s", first, second, time.Since(start))
		}
	})
}
