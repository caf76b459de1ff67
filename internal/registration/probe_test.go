package registration

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/tunnel/wire"
)

func TestOnlyTheLatestProbeOfEachKindCounts(t *testing.T) {
	p := newProbe(nil, viaRelay())
	call := func(path, name string) (wire.Response, bool) {
		return p.answer(wire.Request{Path: path, Body: []byte(`{"request":{"uid":"u","name":"` + name + `"}}`)})
	}
	stale := p.path(webhook.ValidatingKind)
	p.revision.Add(1)
	p.expect("ours")

	call(stale, "ours")
	call(p.path(webhook.ValidatingKind), "another dry run")
	response, isProbe := call(p.path(webhook.MutatingKind), "ours")
	if !isProbe || !strings.Contains(string(response.Body), `"response":{"uid":"u","allowed":true}`) {
		t.Errorf("the answer is %s", response.Body)
	}
	if arrived := p.countArrivals("ours", webhook.Kinds()); arrived != 1 || len(p.arrivals) > 0 {
		t.Errorf("%d kinds have arrived, and %v is kept", arrived, p.arrivals)
	}
	if _, isProbe := call("/secret/0123456789ab", "ours"); isProbe {
		t.Error("a webhook's call is taken for a probe's")
	}
}

func TestATryThatHangsDoesNotHoldUpTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int64
		start := time.Now()
		err := untilAccepted(t.Context(), func(ctx context.Context) bool {
			if tries.Add(1) == 1 {
				<-ctx.Done()
				return false
			}
			return true
		})
		if err != nil || time.Since(start) != firstProbePause {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}

func TestTriesSlowDownAndEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), verifyTimeout, errProbeNotCalled)
		defer cancel()
		var tries atomic.Int64
		err := untilAccepted(ctx, func(context.Context) bool {
			tries.Add(1)
			return false
		})
		// It takes 34 tries and 4.3 s to reach the longest pause, and then there are two a second.
		if n := tries.Load(); !errors.Is(err, errProbeNotCalled) || n < 70 || n > 80 {
			t.Errorf("got %v after %d tries", err, n)
		}
	})
}
