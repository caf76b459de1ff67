package tunnel

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/tunnel/wire"
)

// inBubble runs a test on a rig, with a clock that jumps whenever everything waits.
func inBubble(t *testing.T, test func(*rig)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(newRig(t)) })
}

func TestACallCrossesUnchanged(t *testing.T) {
	inBubble(t, func(r *rig) {
		var seen wire.Request
		answer := wire.Response{Status: 429, ContentType: "text/x", RetryAfter: "3", Body: []byte("later")}
		r.answer = func(request wire.Request) wire.Response {
			seen = request
			return answer
		}
		r.connect()
		if got := r.post("/secret/a?timeout=7s", "review"); !reflect.DeepEqual(got, answer) {
			r.Errorf("the API server got %+v", got)
		}
		got := fmt.Sprint(seen.Path, " ", seen.Timeout(), " ", seen.ContentType, " ", string(seen.Body))
		if got != "/secret/a 7s application/json review" {
			r.Errorf("the laptop got %s", got)
		}
	})
}

func TestOnlyPathsUnderThePrefixAreServed(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.connect()
		for _, path := range []string{"/", "/secret/", "/secreT/a", "/other/secret/a"} {
			r.expect(r.post(path, "{}"), http.StatusNotFound, "")
		}
		if r.handled.Load() != 0 {
			r.Error("a stranger reached the laptop")
		}
	})
}

func TestManyCallsOfEverySizeGetTheirOwnAnswers(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.connect()
		var calls sync.WaitGroup
		for i, size := range []int{0, 1, 100, 32 << 10, 33 << 10, 1 << 20, 6 << 20, 2, 3, 4} {
			calls.Go(func() {
				body := strings.Repeat(string(rune('a'+i)), size)
				if got := r.post("/secret/a", body); got.Status != http.StatusOK || string(got.Body) != body {
					r.Errorf("a body of %d bytes got %d with %d bytes", size, got.Status, len(got.Body))
				}
			})
		}
		calls.Wait()

		time.Sleep(2 * time.Second) // the acknowledgements go with the next ping
		r.client.mu.Lock()
		defer r.client.mu.Unlock()
		if kept := len(r.client.answers); kept > 0 {
			r.Errorf("the client still keeps %d answers", kept)
		}
	})
}

func TestAHeldCallSurvivesAReconnectAndRunsOnce(t *testing.T) {
	for name, takes := range map[string]time.Duration{
		"answered while the link is down": time.Second,
		"answered on the next link":       5 * time.Second,
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(r *rig) {
				r.answer = func(wire.Request) wire.Response {
					time.Sleep(takes)
					return wire.Response{Status: http.StatusOK, Body: []byte("done")}
				}
				r.connect()
				answered := r.postInBackground("/secret/a", "{}")
				time.Sleep(100 * time.Millisecond)
				r.offline.Store(true)
				r.cut()
				time.Sleep(2 * time.Second)
				r.offline.Store(false)

				r.expect(<-answered, http.StatusOK, "done")
				if r.handled.Load() != 1 || len(r.dropped) != 1 || len(r.restored) != 1 {
					r.Errorf("%d runs, %d drops, %d restores", r.handled.Load(), len(r.dropped), len(r.restored))
				}
			})
		})
	}
}

func TestACallThatComesWhileTheLinkIsDownKnowsItsWait(t *testing.T) {
	inBubble(t, func(r *rig) {
		waited := make(chan time.Duration, 1)
		r.answer = func(request wire.Request) wire.Response {
			waited <- request.Waited
			return wire.Response{Status: http.StatusOK}
		}
		r.connect()
		r.offline.Store(true)
		r.cut()
		synctest.Wait()
		start := time.Now()
		answered := r.postInBackground("/secret/a", "{}")
		time.Sleep(2 * time.Second)
		r.offline.Store(false)

		r.expect(<-answered, http.StatusOK, "")
		r.expectElapsed(start, 2*time.Second)
		if got := <-waited; got < 2*time.Second || got > time.Since(start) {
			r.Errorf("the call says that it waited %s", got)
		}
	})
}

func TestAStalledLinkIsReplaced(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.connect()
		r.stall()
		start := time.Now()
		r.expect(r.post("/secret/a", "held"), http.StatusOK, "held")
		r.expectElapsed(start, 4*time.Second)
		if cause := <-r.dropped; !strings.Contains(cause.Error(), "nothing came from the relay for 4s") {
			r.Errorf("the link dropped with %v", cause)
		}

		var logged []string
		for _, entry := range r.logged.All() {
			logged = append(logged, entry.Message)
		}
		want := []string{"tunnel: link is up", "tunnel: link is lost", "tunnel: link is up"}
		if !slices.Equal(logged, want) {
			r.Errorf("the log has %q", logged)
		}
	})
}

func TestAnIdleLinkStaysUp(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.connect()
		time.Sleep(5 * time.Minute)
		r.expect(r.post("/secret/a", "still"), http.StatusOK, "still")
		if r.dials.Load() != 1 {
			r.Errorf("there were %d dials", r.dials.Load())
		}
	})
}

func TestARestartedRelayIsConfiguredAgain(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.connect()
		r.expect(r.post("/secret/a", "first"), http.StatusOK, "first")
		r.startRelay(nil)
		r.cut()
		time.Sleep(time.Second)
		// This call has the id of the first, whose answer the old relay has not acknowledged.
		r.expect(r.post("/secret/a", "second"), http.StatusOK, "second")
	})
}

func TestConfigureReportsTheRelaysRefusal(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.run()
		err := r.client.Configure(r.Context(), wire.Config{})
		if err == nil || !strings.Contains(err.Error(), "serving certificate") {
			r.Errorf("without a certificate: %v", err)
		}
		r.startRelay(errors.New("no undo plan"))
		r.cut()
		if err := r.client.Configure(r.Context(), r.config); err == nil || err.Error() != "no undo plan" {
			r.Errorf("with a failed check: %v", err)
		}
		r.expect(r.post("/secret/a", "{}"), 0, "tls")
	})
}

func TestAWrongTokenGetsNoLink(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.token = make([]byte, wire.TokenSize)
		start := time.Now()
		r.run()
		configured := make(chan error)
		go func() { configured <- r.client.Configure(r.Context(), r.config) }()

		// The stranger does not even keep the relay alive.
		<-r.relay.Load().ended
		r.expectElapsed(start, 30*time.Second)
		if err := <-configured; err == nil || !strings.Contains(err.Error(), "did not confirm") {
			r.Errorf("Configure gives %v", err)
		}
	})
}

func TestTheClientGivesUp(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.connect()
		r.offline.Store(true)
		r.cut()
		start := time.Now()
		if err := <-r.result; !errors.Is(err, errOffline) {
			r.Errorf("got %v", err)
		}
		r.expectElapsed(start, 20*time.Second)
		// The pauses double from 10 ms, and are 250 ms for most of the time.
		if dials := r.dials.Load(); dials < 80 || dials > 90 {
			r.Errorf("there were %d dials", dials)
		}
	})
}

func TestAGoneRelayIsNotDialledAgain(t *testing.T) {
	dials := 0
	client := NewClient(func(context.Context) (*wire.Link, error) {
		dials++
		return nil, ErrRelayGone
	}, Handlers{})
	if err := client.Run(t.Context()); !errors.Is(err, ErrRelayGone) || dials != 1 {
		t.Errorf("got %v after %d dials", err, dials)
	}
}

func TestAnOrderlyGoodbye(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.connect()
		start := time.Now()
		r.client.Bye()
		r.expectElapsed(start, 0)
		if ending := <-r.relay.Load().ended; !ending.Orderly {
			r.Errorf("the relay ended with %+v", ending)
		}
		if err := <-r.result; !errors.As(err, new(*EndedError)) || len(r.dropped) > 0 {
			r.Errorf("the client ended with %v, after %d drops", err, len(r.dropped))
		}
	})
}

func TestTheRelaysTimeouts(t *testing.T) {
	for name, test := range map[string]struct {
		loseLaptop func(*rig)
		want       time.Duration
	}{
		"it never comes": {func(*rig) {}, 30 * time.Second},
		"it is killed": {func(r *rig) {
			r.connect()
			r.hangUp()
		}, 3 * time.Second},
		"it goes silent": {func(r *rig) {
			r.connect()
			r.offline.Store(true)
			r.stall()
		}, 15 * time.Second},
		"its silent link is closed late": {func(r *rig) {
			r.connect()
			r.offline.Store(true)
			r.stall()
			time.AfterFunc(14*time.Second, r.cut)
		}, 15 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(r *rig) {
				start := time.Now()
				test.loseLaptop(r)
				ending := <-r.relay.Load().ended
				r.expectElapsed(start, test.want)
				if ending.Orderly || ending.Reason != "the relay lost contact with whdev" {
					r.Errorf("it ended with %+v", ending)
				}
			})
		})
	}
}

func TestALaptopThatComesBackTooLateIsToldSo(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.connect()
		r.offline.Store(true)
		r.cut()
		<-r.relay.Load().ended
		r.offline.Store(false)
		var ended *EndedError
		want := EndedError{Reason: "the relay lost contact with whdev"}
		if err := <-r.result; !errors.As(err, &ended) || *ended != want {
			r.Errorf("got %v", err)
		}
	})
}

func TestHeldCallsAreExplained(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.connect()
		r.hangUp()
		synctest.Wait()
		start := time.Now()
		patient := r.postInBackground("/secret/a?timeout=10s", "{}")

		r.expect(r.post("/secret/a?timeout=1s", "{}"), http.StatusBadGateway, "the developer's machine did not answer")
		if took := time.Since(start); took != 970*time.Millisecond {
			r.Errorf("the explanation came after %s", took)
		}

		<-r.relay.Load().ended
		time.Sleep(time.Second)
		if len(patient) > 0 {
			r.Error("a call failed before the relay had cleaned up")
		}
		r.relay.Load().Release()
		r.expect(<-patient, http.StatusBadGateway, "the run has ended")
	})
}

// This test has the real clock, since the relay dials the installed webhook over TCP.
func TestATapPassesCallsOnAndOutlastsItsWebhook(t *testing.T) {
	t.Parallel()
	installed := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Connection", "close")
		_, _ = fmt.Fprintf(w, "installed got %s at %s", body, r.URL) //nolint:gosec // no browser reads this
	}))
	defer installed.Close()
	caPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: installed.Certificate().Raw})
	r := newRig(t)
	r.config.Upstreams = map[string]wire.Upstream{"/secret/tap": {URL: installed.URL + "/mutate"}}
	r.config.PublicRoots = caPEM
	r.connect()

	const answer = "installed got review at /mutate?timeout=5s"
	r.expect(r.post("/secret/tap?timeout=5s", "review"), http.StatusOK, answer)
	seen := <-r.observed
	r.expect(seen.Response, http.StatusOK, answer)
	if string(seen.Request.Body) != "review" || r.handled.Load() != 0 {
		t.Errorf("the laptop saw %q, and handled %d calls", seen.Request.Body, r.handled.Load())
	}

	passes := func(check wire.Check, ca []byte) bool {
		config := r.config
		config.Upstreams = map[string]wire.Upstream{"/secret/tap": {URL: installed.URL, CAPEM: ca}}
		config.Checks = map[string]wire.Check{"/secret/tap": check}
		return r.client.Configure(t.Context(), config) == nil
	}
	anotherCA := []byte("another CA")
	if passes(wire.Handshake, anotherCA) || !passes(wire.Connect, anotherCA) || !passes(wire.Handshake, caPEM) {
		t.Error("a caBundle must replace the public roots, and count for a handshake alone")
	}

	installed.Close()
	if passes(wire.Connect, caPEM) {
		t.Error("the relay says that it reaches a webhook that is gone")
	}
	for range 2 {
		r.expect(r.post("/secret/tap", "review"), http.StatusBadGateway, "gave no answer")
		if !(<-r.observed).Unreachable {
			t.Error("the laptop is not told why")
		}
	}
	if err := r.client.Configure(t.Context(), r.config); err != nil {
		t.Errorf("during the outage: %v", err)
	}
}
