package pipeline

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

type sink func(*records.Call)

func (s sink) Call(call *records.Call) { s(call) }
func (s sink) Update(*records.Update)  {}

type panickingProcess struct{}

func (panickingProcess) Consult(*proxy.Exchange) { panic("hunter2") }
func (panickingProcess) Stale() string           { return "" }

func start(t *testing.T, take sink) (*Pipeline, chan string) {
	t.Helper()
	warnings := make(chan string, 16)
	warn := func(format string, args ...any) { warnings <- fmt.Sprintf(format, args...) }
	return New(t.Context(), Options{Sinks: []Sink{take}, Warn: warn}), warnings
}

func exchange(id int) *proxy.Exchange {
	return &proxy.Exchange{ID: id, Response: wire.Response{Status: http.StatusOK, Body: []byte("{}")}}
}

func TestAPanicCostsOnlyItsOwnExplanation(t *testing.T) {
	var recorded []int
	p, warnings := start(t, func(call *records.Call) {
		if call.ID == 1 {
			panic("hunter2")
		}
		recorded = append(recorded, call.ID)
	})
	p.Reply(exchange(1))
	p.Process = panickingProcess{}
	if got := p.Reply(exchange(2)); string(got.Body) != "{}" {
		t.Errorf("the answer became %s", got.Body)
	}
	if p.Close(); fmt.Sprint(recorded) != "[2]" || len(warnings) != 2 {
		t.Fatalf("recorded %v, with %d warnings", recorded, len(warnings))
	}
	if said := <-warnings + <-warnings; strings.Contains(said, "hunter2") || strings.Count(said, "pipeline/pipeline_test.go:") != 2 {
		t.Error(said)
	}
}

func TestCloseCountsWhatItDrops(t *testing.T) {
	blocked := make(chan struct{})
	defer close(blocked)
	p, warnings := start(t, func(*records.Call) { <-blocked })
	for id := range 3 {
		p.Reply(exchange(id))
	}
	p.closeWithin(time.Millisecond)
	p.Reply(exchange(4))
	if len(warnings) != 2 {
		t.Fatalf("%d warnings", len(warnings))
	}
	if first, second := <-warnings, <-warnings; !strings.HasPrefix(first, "3 calls answered but not recorded") || !strings.HasPrefix(second, "1 call answered but not") {
		t.Error(first, second)
	}
}
