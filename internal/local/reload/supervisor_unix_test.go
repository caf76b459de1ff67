//go:build unix

package reload

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

const webhookArgument = "be-the-webhook"

// TestMain makes this program the webhook that the tests supervise.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == webhookArgument {
		beTheWebhook(os.Args[2])
	}
	m.Run()
}

// beTheWebhook answers with the text of the built file, as that was at its start.
func beTheWebhook(builtFile string) {
	built, _ := os.ReadFile(builtFile)
	if string(built) == "no certificate" {
		log.Fatal("open /certs/tls.crt: no such file or directory")
	}
	handle := func(w http.ResponseWriter, r *http.Request) {
		switch body, _ := io.ReadAll(r.Body); string(body) {
		case "die":
			log.Fatal("last words")
		case "slow":
			fmt.Println("a slow call has come")
			time.Sleep(200 * time.Millisecond)
		}
		_, _ = w.Write(built) //nolint:gosec // no browser reads this
	}
	server := http.Server{
		Addr: "127.0.0.1:" + os.Getenv("WHDEV_PORT"), Handler: http.HandlerFunc(handle), ReadHeaderTimeout: time.Minute,
	}
	log.Fatal(server.ListenAndServe())
}

// project is a source file, a build that copies it, and a supervisor for them.
type project struct {
	*testing.T
	options    Options
	supervisor *Supervisor
	source     string
	saves      chan []string
	// reported has all that the supervisor says, and exchanges each finished call.
	reported  chan string
	exchanges chan *proxy.Exchange
	logged    *observer.ObservedLogs
}

func (p *project) Say(format string, args ...any)  { p.reported <- fmt.Sprintf(format, args...) }
func (p *project) Warn(format string, args ...any) { p.Say(format, args...) }
func (p *project) Finding(f findings.Finding)      { p.Say("%s", f.Code) }
func (p *project) Output(from, line string)        { p.Say("%s | %s", from, line) }

func (p *project) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func newProject(t *testing.T, source string) *project {
	t.Helper()
	t.Parallel()
	dir := t.TempDir()
	p := &project{
		T:         t,
		source:    filepath.Join(dir, "source"),
		saves:     make(chan []string),
		reported:  make(chan string, 1000),
		exchanges: make(chan *proxy.Exchange, 10),
	}
	p.must(os.WriteFile(p.source, []byte(source), 0o600))
	target, err := proxy.ParseTarget("http://127.0.0.1:"+p.freePort(), nil)
	p.must(err)

	core, logged := observer.New(zap.InfoLevel)
	p.logged = logged
	p.options = Options{
		Command: []string{os.Args[0], webhookArgument, filepath.Join(dir, "built")},
		Build: fmt.Sprintf(`cd %q; case $(cat source) in
			broken) echo '# package'; echo 'source:1: bad'; echo 'source:2: worse'; exit 1;;
			endless) echo compiling; exec sleep 60;;
		esac; cp source built`, dir),
		Dir:      dir,
		Report:   p,
		Tree:     func(int, bool) {},
		Reloaded: func() { p.Say("new code serves") },
		Log:      zap.New(core),
		Proxy: proxy.New(t.Context(), target, proxy.Stages{
			Arrived:   func(wire.Request) {},
			Intervene: func(_ *proxy.Exchange, _ time.Time, forward func()) { forward() },
			Reply: func(ex *proxy.Exchange) wire.Response {
				p.exchanges <- ex
				return ex.Response
			},
		}),
	}
	p.options.Proxy.SetHooks(map[string]proxy.Hook{"/": {Path: "/"}})
	return p
}

func (p *project) freePort() string {
	free, err := new(net.ListenConfig).Listen(p.Context(), "tcp", "127.0.0.1:0")
	p.must(err)
	p.must(free.Close())
	return strings.TrimPrefix(free.Addr().String(), "127.0.0.1:")
}

func (p *project) env() []string {
	return append(Environment(p.options.Dir, p.options.Proxy.Target), "GORACE=atexit_sleep_ms=0")
}

func (p *project) start() {
	p.Helper()
	p.supervisor = New(p.options)
	p.must(p.supervisor.Build(p.Context()))
	p.must(p.supervisor.Start(p.Context(), p.env()))
	p.supervisor.Follow(&Watcher{Changes: p.saves})
	p.Cleanup(p.supervisor.KeepInBackground(p.Context()))
}

func (p *project) save(source string) {
	p.Helper()
	p.must(os.WriteFile(p.source, []byte(source), 0o600))
	p.saves <- []string{p.source}
}

// await reads the reports up to one with the text.
func (p *project) await(text string) {
	p.Helper()
	limit := time.After(30 * time.Second)
	for {
		select {
		case report := <-p.reported:
			if strings.Contains(report, text) {
				return
			}
		case <-limit:
			p.Fatalf("no report has %q", text)
		}
	}
}

func (p *project) send(body string) {
	p.options.Proxy.Handle(wire.Request{Path: "/", Body: []byte(body)}, 0)
}

func (p *project) call(body string) *proxy.Exchange {
	p.send(body)
	return <-p.exchanges
}

func (p *project) expectAnswer(ex *proxy.Exchange, want string) {
	p.Helper()
	if string(ex.Response.Body) != want {
		p.Errorf("got %q and %+v, want %q", ex.Response.Body, ex.Failure, want)
	}
}

func TestASaveSwapsTheCodeBetweenCalls(t *testing.T) {
	p := newProject(t, "old")
	p.start()
	go p.send("slow")
	p.await("a slow call has come")
	p.save("new")
	p.expectAnswer(<-p.exchanges, "old")
	p.await("new code serves")
	p.expectAnswer(p.call(""), "new")

	var messages []string
	for _, entry := range p.logged.All() {
		messages = append(messages, entry.Message)
		if fields := fmt.Sprint(entry.ContextMap()); strings.Contains(fields, "built") {
			t.Errorf("the log has a command line: %s", fields)
		}
	}
	const want = "build: started, build: ended, webhook: started, webhook: listens, " +
		"reload, build: started, build: ended, webhook: ended, webhook: started, webhook: listens"
	if got := strings.Join(messages, ", "); got != want {
		t.Errorf("the log has %s", got)
	}
}

func TestAFailedBuildLeavesTheOldCodeServing(t *testing.T) {
	p := newProject(t, "old")
	p.start()
	p.save("broken")
	p.await("the build failed")
	p.expectAnswer(p.call(""), "old")
	if p.supervisor.Stale() != "source:1: bad" || p.supervisor.State() != "build failed: source:1: bad" {
		t.Errorf("it is stale with %q, in state %q", p.supervisor.Stale(), p.supervisor.State())
	}

	p.save("mended")
	p.await("new code serves")
	if p.supervisor.Stale() != "" || p.supervisor.State() != "running" {
		t.Errorf("it is stale with %q, in state %q", p.supervisor.Stale(), p.supervisor.State())
	}
}

func TestARestartKeepsTheCodeAndItsStaleness(t *testing.T) {
	p := newProject(t, "old")
	p.start()
	p.save("broken")
	p.await("the build failed")
	p.supervisor.Restart("its env changed")
	p.await("its env changed; restarting the webhook")
	p.expectAnswer(p.call(""), "old")
	p.await("restarted")
	if starts := p.logged.FilterMessage("webhook: started").Len(); starts != 2 || p.supervisor.Stale() == "" {
		t.Errorf("after %d starts it is stale with %q", starts, p.supervisor.Stale())
	}
}

func TestANewerSaveEndsABuild(t *testing.T) {
	p := newProject(t, "old")
	p.start()
	p.save("endless")
	p.await("build | compiling")
	p.expectAnswer(p.call(""), "old")
	p.save("newer")
	p.await("new code serves")
	p.expectAnswer(p.call(""), "newer")
}

func TestACrashIsExplainedAndRestarted(t *testing.T) {
	p := newProject(t, "code")
	p.start()
	for _, pause := range []string{"50ms", "100ms"} {
		crashed := p.call("die")
		p.await("the webhook ended (exit status 1); restarting it in " + pause)
		p.supervisor.Consult(crashed)
		if !strings.Contains(strings.Join(crashed.Output, ""), "last words") {
			t.Errorf("the call has the output %q", crashed.Output)
		}
		p.expectAnswer(p.call(""), "code")
	}
}

func TestAFailedStartRefusesCallsUntilASave(t *testing.T) {
	p := newProject(t, "old")
	p.start()
	p.save("no certificate")
	p.await(string(findings.LocalNoCert))
	p.await("trying again at the next save, or quietly in 1s")
	if ex := p.call(""); ex.Failure == nil || ex.Failure.Kind != proxy.Down {
		t.Errorf("got %+v", ex.Failure)
	}
	p.save("mended")
	p.await("new code serves")
	p.expectAnswer(p.call(""), "mended")
}

// reportsUntil returns the reports up to one with the text.
func (p *project) reportsUntil(text string) string {
	p.Helper()
	var all string
	for !strings.Contains(all, text) {
		select {
		case report := <-p.reported:
			all += report + "\n"
		case <-time.After(30 * time.Second):
			p.Fatalf("no report has %q:\n%s", text, all)
		}
	}
	return all
}

func TestAFailedStartIsShownOnceEvenIfMuted(t *testing.T) {
	p := newProject(t, "old")
	p.options.Mute = regexp.MustCompile("certs|slow call")
	p.start()
	p.call("slow")
	p.save("no certificate")
	for p.logged.FilterMessage("webhook: ended").Len() < 3 { // the old code, the new, and its second try
		time.Sleep(10 * time.Millisecond)
	}
	p.must(os.WriteFile(p.options.Command[2], []byte("mended without a save"), 0o600))
	reports := p.reportsUntil("has started after all")
	traces, warnings := strings.Count(reports, "webhook | "), strings.Count(reports, "trying again")
	if traces != 1 || warnings != 1 || !strings.Contains(reports, "no such file") {
		t.Errorf("got:\n%s", reports)
	}
}

func TestAnotherPortIsNamed(t *testing.T) {
	p := newProject(t, "code")
	other := p.freePort()
	p.supervisor = New(p.options)
	p.must(p.supervisor.Build(p.Context()))
	ctx, cancel := context.WithCancel(p.Context())
	started := make(chan error)
	go func() { started <- p.supervisor.Start(ctx, append(p.env(), "WHDEV_PORT="+other)) }()
	p.await("it listens on 127.0.0.1:" + other + ", so if that is the webhook, pass --to " + other)
	cancel()
	<-started
	p.supervisor.Stop()
}

func TestServe(t *testing.T) {
	for source, want := range map[string]string{
		"code":           "<nil>",
		"broken":         "the build failed: source:1: bad",
		"no certificate": "the webhook ended before it listened",
	} {
		t.Run(source, func(t *testing.T) {
			p := newProject(t, source)
			_, stop, err := Serve(t.Context(), p.options, p.env())
			if !strings.HasPrefix(fmt.Sprint(err), want) {
				t.Fatalf("got %v", err)
			}
			if err == nil {
				if CheckFree(t.Context(), p.options.Proxy.Target) == nil {
					t.Error("the port counts as free while the webhook runs")
				}
				stop()
			}
			p.must(CheckFree(t.Context(), p.options.Proxy.Target))
		})
	}
}

func TestAQuickRestartDoesNotHideADeath(t *testing.T) {
	p := newProject(t, "code")
	p.start()
	closedSince := func(start time.Time) proxy.FailureKind {
		ex := &proxy.Exchange{Start: start, Failure: &proxy.Failure{Kind: proxy.Closed}}
		p.supervisor.Consult(ex)
		return ex.Failure.Kind
	}
	beforeTheCrash := time.Now()
	p.call("die")
	p.await("restarting it")
	before := closedSince(beforeTheCrash)
	after := closedSince(time.Now())
	if before != proxy.Died || after != proxy.Closed {
		t.Errorf("a call from before the crash is of kind %d, and a later one of kind %d", before, after)
	}
}
