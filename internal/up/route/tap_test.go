package route

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/tunnel/wire"
)

// cluster is a relay and an API server, each of which may fail to reach a webhook.
type cluster struct {
	relayFailsUntil time.Time
	apiServer       reach
	last            wire.Config
	warnings        string
}

func (c *cluster) taps() *taps {
	return &taps{
		send: func(_ context.Context, config wire.Config) error {
			c.last = config
			if len(config.Checks) > 0 && time.Now().Before(c.relayFailsUntil) {
				return errors.New("the relay cannot reach it")
			}
			return nil
		},
		probe: func(context.Context, wire.Upstream) reach { return c.apiServer },
		warn:  func(format string, args ...any) { c.warnings += fmt.Sprintf(format, args...) },
	}
}

func tapping(bundle string) wire.Config {
	return wire.Config{Upstreams: map[string]wire.Upstream{"/a": {URL: "https://shop/a", CAPEM: []byte(bundle)}}}
}

func TestATapStartsOnlyWhereItFailsNoCallThatWouldPass(t *testing.T) {
	for apiServer, starts := range map[reach]bool{down: true, reached: false, unknown: false} {
		c := &cluster{relayFailsUntil: time.Now().Add(time.Hour), apiServer: apiServer}
		err := c.taps().configure(t.Context(), tapping("one"))
		if (err == nil) != starts || (c.warnings != "") != starts {
			t.Errorf("%v: got %v and %q", apiServer, err, c.warnings)
		}
	}
}

func TestATapEndsOnlyIfTheRelayAloneStaysCutOff(t *testing.T) {
	for name, test := range map[string]struct {
		apiServer reach
		lasts     time.Duration
		ends      bool
	}{
		"an outage":           {down, time.Hour, false},
		"nobody can tell":     {unknown, time.Hour, false},
		"a Service's delay":   {reached, 5 * time.Second, false},
		"a policy in between": {reached, time.Hour, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := &cluster{}
			tap := c.taps()
			first := tap.configure(t.Context(), tapping("one"))
			c.apiServer = test.apiServer
			c.relayFailsUntil = time.Now().Add(test.lasts)
			if err := errors.Join(first, tap.configure(t.Context(), tapping("renewed by the new pod"))); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			if err := tap.examine(t.Context(), "/a"); registration.IsFinal(err) != test.ends || len(c.last.Checks) > 0 {
				t.Errorf("%s: got %v, and the relay is left with %v", name, err, c.last.Checks)
			}
		})
	}
}

func TestEachOutageIsToldOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{relayFailsUntil: time.Now().Add(time.Hour), apiServer: down}
		tap := c.taps()
		err := errors.Join(tap.configure(t.Context(), tapping("one")), tap.examine(t.Context(), "/a"))
		tap.noteAnswer("/a")
		err = errors.Join(err, tap.examine(t.Context(), "/a"), tap.examine(t.Context(), "/a"))
		if err != nil || strings.Count(c.warnings, "shop is down") != 2 {
			t.Errorf("got %v and %q", err, c.warnings)
		}
	})
}
