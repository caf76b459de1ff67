package reload

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

func TestWhichCallsGetTheOutput(t *testing.T) {
	failed := func(kind proxy.FailureKind) proxy.Exchange {
		return proxy.Exchange{Failure: &proxy.Failure{Kind: kind}}
	}
	for name, test := range map[string]struct {
		call                  proxy.Exchange
		whdevStops, getsLines bool
	}{
		"an answer":           {call: proxy.Exchange{Response: wire.Response{Status: 200}}},
		"the webhook's 500":   {call: proxy.Exchange{Response: wire.Response{Status: 500}}, getsLines: true},
		"an injected 500":     {call: proxy.Exchange{Response: wire.Response{Status: 500}, Altered: "on purpose"}},
		"a closed connection": {call: failed(proxy.Closed), getsLines: true},
		"a timeout":           {call: failed(proxy.TooSlow)},
		"a death by a reload": {call: failed(proxy.Died), whdevStops: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := New(Options{Proxy: &proxy.Proxy{}})
			s.output.add("before the call", true, nil)
			time.Sleep(time.Second)
			test.call.Start = time.Now()
			time.Sleep(time.Second)
			s.output.add("a trace", true, nil)
			time.AfterFunc(10*time.Millisecond, func() { s.output.add("its last line", true, nil) })
			if test.whdevStops {
				s.stoppedAt.Store(time.Now().UnixNano())
			}

			s.Consult(&test.call)
			var want []string
			if test.getsLines {
				want = []string{"a trace", "its last line"}
			}
			wasStopped := test.call.Failure != nil && test.call.Failure.Kind == proxy.Stopped
			if !slices.Equal(test.call.Output, want) || wasStopped != test.whdevStops {
				t.Errorf("%s: got %q, %+v", name, test.call.Output, test.call.Failure)
			}
		})
	}
}

func TestOnlyRecentOutputIsKept(t *testing.T) {
	var output recentOutput
	for i := range 1000 {
		output.add(fmt.Sprint(i), true, nil)
	}
	if lines := output.since(time.Time{}); len(lines) != 400 || lines[0] != "600" {
		t.Errorf("%d lines are kept, from %s", len(lines), lines[0])
	}
	for range 3 {
		output.add(strings.Repeat("x", 1<<20), true, nil)
	}
	if lines := output.since(time.Time{}); len(lines) != 2 {
		t.Errorf("%d large lines are kept", len(lines))
	}
}
