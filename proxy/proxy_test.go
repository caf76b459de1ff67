package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/tunnel/wire"
)

// rig is a proxy whose webhook is in memory, so that it can run on synctest's clock.
type rig struct {
	*Proxy
	// While away is set, nothing listens. Each call takes as long as takes says.
	away  atomic.Bool
	takes time.Duration
	calls atomic.Int64
	// finished gets each call that has ended.
	finished chan *Exchange
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{finished: make(chan *Exchange, 2*maxLate)}
	target := targetFor(t, "http://webhook.invalid/prefix", "")
	target.transport.RegisterProtocol("http", r)
	target.transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("this test has no network")
	}
	r.Proxy = New(t.Context(), target, Stages{
		Arrived:   func(wire.Request) {},
		Intervene: func(_ *Exchange, _ time.Time, forward func()) { forward() },
		Reply: func(ex *Exchange) wire.Response {
			r.finished <- ex
			return ex.Response
		},
	})
	r.SetHooks(map[string]Hook{"/secret/1": {Name: "a", Path: "/mutate"}})
	return r
}

// RoundTrip is the webhook. It answers with the URL that it was called at.
func (r *rig) RoundTrip(request *http.Request) (*http.Response, error) {
	if r.away.Load() {
		return nil, dialError{kind: NotListening, error: io.EOF}
	}
	r.calls.Add(1)
	if timeouts.Sleep(request.Context(), r.takes) != nil {
		return nil, request.Context().Err()
	}
	answer := httptest.NewRecorder()
	_, _ = answer.WriteString(request.URL.RequestURI())
	return answer.Result(), nil
}

// call has a timeout of 10 s, and so a deadline of 9.8 s.
func (r *rig) call() *Exchange {
	r.Handle(wire.Request{Path: "/secret/1", Query: "timeout=10s"}, 0)
	return <-r.finished
}

func TestACallGoesToItsHooksPath(t *testing.T) {
	r := newRig(t)
	for id := 1; id <= 2; id++ {
		ex := r.call()
		if string(ex.Response.Body) != "/prefix/mutate?timeout=10s" || ex.ID != id || ex.Hook.Name != "a" {
			t.Errorf("got %+v", ex)
		}
	}
	if got := r.Handle(wire.Request{Path: "/secret/2"}, 0); got.Status != http.StatusNotFound || len(r.finished) > 0 {
		t.Errorf("an unknown path gets %d", got.Status)
	}
}

func TestWhenACallIsHeldAndWhenItFails(t *testing.T) {
	const second, deadline = time.Second, 9800 * time.Millisecond
	hold := func(r *rig) { r.Gate.Hold("is starting") }
	release := func(r *rig) { r.Gate.Release() }
	refuse := func(r *rig) { r.Gate.Refuse("is broken") }
	stop := func(r *rig) {
		r.call()
		r.calls.Store(0)
		r.away.Store(true)
	}
	for name, test := range map[string]struct {
		// before happens before the call, and later a second after it has come.
		before, later func(*rig)
		want          Failure
		took          time.Duration
	}{
		"held and released":     {before: hold, later: release, took: second},
		"held to the deadline":  {before: hold, want: Failure{StillHeld, "is starting"}, took: deadline},
		"held and then refused": {before: hold, later: refuse, want: Failure{Down, "is broken"}, took: second},
		"refused":               {before: refuse, want: Failure{Down, "is broken"}},
		"held after a refusal": {
			before: func(r *rig) { refuse(r); hold(r) },
			later:  release,
			took:   second,
		},
		"a webhook that has never run": {
			before: func(r *rig) { r.away.Store(true) },
			want:   Failure{NotListening, "EOF"},
		},
		"a restart by hand": {before: stop, later: func(r *rig) { r.away.Store(false) }, took: second},
		"a webhook that stays away": {
			before: stop,
			want:   Failure{NotListening, "EOF"},
			took:   deadline - 40*time.Millisecond,
		},
		"a webhook that left long ago": {
			before: func(r *rig) { stop(r); r.call(); time.Sleep(21 * second) },
			want:   Failure{NotListening, "EOF"},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			test.before(r)
			if test.later != nil {
				time.AfterFunc(second, func() { test.later(r) })
			}
			start := time.Now()
			ex := r.call()

			var got Failure
			wantCalls := int64(1)
			if ex.Failure != nil {
				got = *ex.Failure
				wantCalls = 0
			}
			if got != test.want || r.calls.Load() != wantCalls {
				t.Errorf("%s: got %+v, and the webhook %d calls", name, got, r.calls.Load())
			}
			if took := time.Since(start); took < test.took || took > test.took+retryEvery || ex.Held != took {
				t.Errorf("%s: it took %s, and was held for %s", name, took, ex.Held)
			}
		})
	}
}

func TestDrainWaitsForRunningCallsOnly(t *testing.T) {
	for limit, want := range map[time.Duration]time.Duration{time.Minute: 2 * time.Second, time.Second: time.Second} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.takes = 2 * time.Second
			go r.call()
			synctest.Wait()
			r.Gate.Hold("is reloading")
			go r.call()

			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			start := time.Now()
			r.Gate.Drain(ctx)
			if took := time.Since(start); took < want || took > want+drainPoll {
				t.Errorf("with a limit of %s it took %s", limit, took)
			}
			r.Gate.Refuse("the test is over")
		})
	}
}

func TestLateCallsGoOnWithinALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.takes = time.Hour
		var first *Exchange
		for range maxLate + 1 {
			go r.Handle(wire.Request{Path: "/secret/1"}, 0)
		}
		followed := 0
		for range maxLate + 1 {
			if ex := <-r.finished; kindOf(ex) == TooSlow && ex.Late != nil {
				followed++
				first = ex
			}
		}
		if followed != maxLate || kindOf(<-first.Late) != TooSlow {
			t.Fatalf("%d calls were followed", followed)
		}

		synctest.Wait() // they have all been given up by now
		r.takes = time.Minute
		ex := r.call()
		late := <-ex.Late
		if kindOf(ex) != TooSlow || late.Response.Status != http.StatusOK || late.Took != time.Minute {
			t.Errorf("got %+v, and later %+v", ex, late)
		}
	})
}

func TestTheDeadlineLeavesTimeToExplain(t *testing.T) {
	const ms = time.Millisecond
	for _, test := range []struct {
		query              string
		waited, link, want time.Duration
	}{
		{"timeout=1s", 0, 0, 900 * ms},
		{"timeout=10s", 0, 40 * ms, 9740 * ms},
		{"", 3000 * ms, 0, 26800 * ms},
	} {
		if got := timeAllowed(wire.Request{Query: test.query, Waited: test.waited}, test.link); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestObservedCallsAreClassified(t *testing.T) {
	r := newRig(t)
	for want, seen := range map[FailureKind]wire.Observation{
		0:            {Response: wire.Response{Status: http.StatusOK}},
		NotListening: {Error: "refused", Unreachable: true},
		TooSlow:      {Error: "cancelled", Took: 9600 * time.Millisecond},
		Closed:       {Error: "EOF", Took: 9400 * time.Millisecond},
	} {
		seen.Request = wire.Request{Path: "/secret/1", Query: "timeout=10s"}
		r.Observe(seen)
		if ex := <-r.finished; kindOf(ex) != want || ex.Took != seen.Took || r.calls.Load() > 0 {
			t.Errorf("%+v: got %+v", seen, ex.Failure)
		}
	}
}

func TestARoutineCallIsListedOnlyIfItFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.stages.Routine = func(wire.Request) bool { return true }
		r.stages.Intervene = func(*Exchange, time.Time, func()) { t.Error("it was open to a fault") }
		request := wire.Request{Path: "/secret/1", Query: "timeout=10s"}
		if response := r.Handle(request, 0); response.Status != http.StatusOK || len(r.finished) > 0 {
			t.Errorf("got %d, with %d listed", response.Status, len(r.finished))
		}
		r.away.Store(true)
		r.Handle(request, 0)
		if ex := <-r.finished; ex.ID != 1 || kindOf(ex) != NotListening {
			t.Errorf("got call %d with %+v", ex.ID, ex.Failure)
		}
	})
}
