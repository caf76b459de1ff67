package pipeline

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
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

	p.Close()
	if fmt.Sprint(recorded) != "[2]" || len(warnings) != 2 {
		t.Fatalf("recorded %v, with %d warnings", recorded, len(warnings))
	}
	said := <-warnings + <-warnings
	if strings.Contains(said, "hunter2") || strings.Count(said, "pipeline/pipeline_test.go:") != 2 {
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
	if first := <-warnings; !strings.HasPrefix(first, "3 calls answered but not recorded") {
		t.Error(first)
	}
	if second := <-warnings; !strings.HasPrefix(second, "1 call answered but not") {
		t.Error(second)
	}
}

func TestAStuckSinkSlowsNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		recorded := 0
		p, warnings := start(t, func(*records.Call) {
			<-resume
			recorded++
		})

		// Three of these fit in the queue, with its overhead.
		body := make([]byte, maxWaiting/4)
		for id := range 10 {
			ex := exchange(id)
			ex.Request.Body = body
			p.Reply(ex)
		}
		close(resume)
		p.Close()

		if recorded != 3 || len(warnings) != 1 {
			t.Fatalf("recorded %d, with %d warnings", recorded, len(warnings))
		}
		if said := <-warnings; !strings.HasPrefix(said, "7 calls answered but not recorded: they came faster") {
			t.Error(said)
		}
	})
}

type staleProcess struct{}

func (staleProcess) Consult(*proxy.Exchange) {}

func (staleProcess) Stale() string { return "main.go:1:\nundefined: x" }

func TestWhatKubectlIsTold(t *testing.T) {
	const stale = `"whdev: this answer is from stale code, because the build fails: main.go:1: undefined: x"`
	p, _ := start(t, func(*records.Call) {})
	defer p.Close()
	p.Process = staleProcess{}
	for body, want := range map[string]string{
		`{"response":{}}`:                   `{"response":{"warnings":[` + stale + `]}}`,
		`{"response":{"warnings":["own"]}}`: `{"response":{"warnings":["own",` + stale + `]}}`,
		`{"response": {"warnings":"own"}}`:  `{"response": {"warnings":"own"}}`,
		`<html>`:                            `<html>`,
	} {
		ex := exchange(1)
		ex.Response.Body = []byte(body)
		if got := string(p.Reply(ex).Body); got != want {
			t.Errorf("%s became %s", body, got)
		}
	}

	failed := &proxy.Exchange{Failure: &proxy.Failure{Kind: proxy.Down, Detail: "says \"no\"\nand exits"}}
	const want = "the webhook says 'no' and exits; fix that and save; whdev starts it again [backend-not-ready]"
	if got := string(p.Reply(failed).Body); !strings.Contains(got, want) {
		t.Errorf("a failure became %s", got)
	}
}

func TestRefusedCallsAreRunAgain(t *testing.T) {
	const envelope = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",%s}`
	answer := func(uid string, allowed bool) []byte {
		return fmt.Appendf(nil, envelope, fmt.Sprintf(`"response":{"uid":%q,"allowed":%t}`, uid, allowed))
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		request := jsondoc.Get[jsondoc.Object](jsondoc.Parse(body), "request")
		_, _ = w.Write(answer(jsondoc.Get[string](request, "uid"), request["name"] == "mended"))
	}))
	defer server.Close()
	target, err := proxy.ParseTarget(server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}

	var said []string
	say := func(format string, args ...any) { said = append(said, fmt.Sprintf(format, args...)) }
	p := New(t.Context(), Options{Target: target, Say: say, Warn: say})
	for id, name := range []string{"mended", "bad", "retried", "retried"} {
		ex := exchange(id)
		ex.Hook.Path = "/"
		ex.Request.Body = fmt.Appendf(nil, envelope, fmt.Sprintf(`"request":{"uid":"1","name":%q}`, name))
		ex.Response.Body = answer("1", id == 3)
		p.Reply(ex)
	}
	p.Close()

	p.Rerun()
	p.Rerun()
	want := []string{"call 0: denied -> allowed", "call 1: still denied", "call 1: still denied"}
	if !slices.Equal(said, want) {
		t.Errorf("got %q", said)
	}
}
