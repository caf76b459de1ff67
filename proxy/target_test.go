package proxy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/whdev/whdev/tunnel/wire"
)

// targetFor starts from a given first try, as if another kind of process listened.
func targetFor(t *testing.T, address string, firstTry string) *Target {
	t.Helper()
	target, err := ParseTarget(address, nil)
	if err != nil {
		t.Fatal(err)
	}
	if firstTry != "" {
		target.server = &server{listener: sync.OnceValue(target.findListener)}
		target.server.tls.Store(firstTry == "https")
	}
	return target
}

func post(t *testing.T, target *Target) *Exchange {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	ex := &Exchange{Hook: Hook{Path: "/"}, Request: wire.Request{Body: []byte("{}")}}
	target.Post(ctx, ex)
	return ex
}

func kindOf(ex *Exchange) FailureKind {
	if ex.Failure == nil {
		return 0
	}
	return ex.Failure.Kind
}

// oneAtATime serves as gunicorn and the JDK do: one connection at a time, and
// in silence until a request's head has ended.
func oneAtATime(t *testing.T, calls *atomic.Int64) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			var head string
			for lines := bufio.NewReader(conn); err == nil && !strings.HasSuffix(head, "\r\n\r\n"); {
				var line string
				line, err = lines.ReadString('\n')
				head += line
			}
			if strings.HasPrefix(head, "POST") {
				calls.Add(1)
			}
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok")
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func goServer(t *testing.T, handle http.HandlerFunc, configure func(*httptest.Server)) *httptest.Server {
	t.Helper()
	server := httptest.NewUnstartedServer(handle)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	configure(server)
	t.Cleanup(server.Close)
	return server
}

func TestEveryServerGetsItsCallOnce(t *testing.T) {
	t.Parallel()
	counting := func(start func(*httptest.Server)) func(*testing.T, *atomic.Int64) string {
		return func(t *testing.T, calls *atomic.Int64) string {
			t.Helper()
			handle := func(w http.ResponseWriter, r *http.Request) {
				calls.Add(1)
				sayOK(w, r)
			}
			return goServer(t, handle, start).Listener.Addr().String()
		}
	}
	for name, test := range map[string]struct {
		serve  func(*testing.T, *atomic.Int64) string
		scheme string
	}{
		"plain":         {counting((*httptest.Server).Start), "http"},
		"TLS":           {counting((*httptest.Server).StartTLS), "https"},
		"one at a time": {oneAtATime, "http"},
	} {
		for _, firstTry := range []string{"http", "https"} {
			t.Run(name+" after "+firstTry, func(t *testing.T) {
				t.Parallel()
				var calls atomic.Int64
				target := targetFor(t, test.serve(t, &calls), firstTry)
				ex := post(t, target)
				if string(ex.Response.Body) != "ok" || calls.Load() != 1 || target.Speaks(t.Context()) != test.scheme {
					t.Errorf("got %+v in %d calls", ex.Failure, calls.Load())
				}
			})
		}
	}
}

func sayOK(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }

func TestParseTarget(t *testing.T) {
	const refused = ""
	for address, want := range map[string]string{
		"":                        "127.0.0.1:9443",
		"8080":                    "127.0.0.1:8080",
		"0.0.0.0:8080":            "127.0.0.1:8080",
		"[::1]:8080/hooks/":       "[::1]:8080/hooks",
		"http://localhost":        "http://localhost:80",
		"devbox.example.com:8443": "https://devbox.example.com:8443",
		"http://192.0.2.1:80":     "http://192.0.2.1:80",
		"localhost":               refused,
		"0":                       refused,
		"65536":                   refused,
		"ftp://localhost:21":      refused,
		"http://me@localhost":     refused,
		"http://localhost?a=b":    refused,
	} {
		got := refused
		if target, err := ParseTarget(address, nil); err == nil {
			got = target.String()
			if target.tls.InsecureSkipVerify != target.Loopback() {
				t.Errorf("%q: only a certificate on loopback may go unchecked", address)
			}
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", address, got, want)
		}
	}
	if a, b := targetFor(t, "localhost:1", ""), targetFor(t, "1", ""); a.Identity() != b.Identity() {
		t.Errorf("%s differs from %s", a.Identity(), b.Identity())
	}
}

func TestAWrongSchemeIsNamed(t *testing.T) {
	t.Parallel()
	secure := goServer(t, nil, (*httptest.Server).StartTLS).Listener.Addr().String()
	plain := oneAtATime(t, new(atomic.Int64))
	for address, want := range map[string]FailureKind{"https://" + plain: NotTLS, "http://" + secure: OnlyTLS} {
		if ex := post(t, targetFor(t, address, "")); kindOf(ex) != want {
			t.Errorf("%s: got %+v", address, ex.Failure)
		}
	}
}

func TestFailuresAreToldApart(t *testing.T) {
	t.Parallel()
	hangUpAfter := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, text)
			_ = conn.Close()
		}
	}
	dieOnACall := func(s *httptest.Server) {
		s.Config.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { _ = s.Config.Close() })
		s.Start()
	}
	demandCertificate := func(s *httptest.Server) {
		s.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert, MinVersion: tls.VersionTLS13}
		s.StartTLS()
	}
	neverListen := func(s *httptest.Server) { _ = s.Listener.Close() }
	plain := (*httptest.Server).Start

	for name, test := range map[string]struct {
		handle http.HandlerFunc
		start  func(*httptest.Server)
		want   FailureKind
	}{
		"nothing listens":       {nil, neverListen, NotListening},
		"no answer":             {hangUpAfter(""), plain, Closed},
		"no HTTP":               {hangUpAfter("hello\r\n\r\n"), plain, NotHTTP},
		"half an answer":        {hangUpAfter("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"), plain, NotHTTP},
		"a huge answer":         {hangUpAfter("HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n"), plain, TooLarge},
		"the server dies":       {nil, dieOnACall, Died},
		"it wants certificates": {sayOK, demandCertificate, BadHandshake},
	} {
		address := goServer(t, test.handle, test.start).Listener.Addr().String()
		if ex := post(t, targetFor(t, address, "")); kindOf(ex) != test.want {
			t.Errorf("%s: got %+v, want %d", name, ex.Failure, test.want)
		}
	}
}

func TestRedirectsAreFollowedOnTheSameServerOnly(t *testing.T) {
	t.Parallel()
	elsewhere := goServer(t, func(http.ResponseWriter, *http.Request) {
		t.Error("a request went to another server")
	}, (*httptest.Server).Start).URL + "/a"
	for location, wantStatus := range map[string]int{"/moved": http.StatusOK, elsewhere: http.StatusTemporaryRedirect} {
		server := goServer(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/" {
				http.Redirect(w, r, location, http.StatusTemporaryRedirect)
			}
		}, (*httptest.Server).StartTLS)
		ex := post(t, targetFor(t, server.URL, ""))
		if ex.Response.Status != wantStatus || ex.RedirectedTo != location || ex.Certificate == nil {
			t.Errorf("%s: got %d, redirected to %s", location, ex.Response.Status, ex.RedirectedTo)
		}
	}
}

func TestHTTP2OnlyIsNotTakenForACrash(t *testing.T) {
	t.Parallel()
	crash := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	only := func(set func(*http.Protocols, bool), start func(*httptest.Server)) func(*httptest.Server) {
		return func(s *httptest.Server) {
			s.Config.Protocols = new(http.Protocols)
			s.TLS = &tls.Config{NextProtos: []string{http2}, MinVersion: tls.VersionTLS12}
			set(s.Config.Protocols, true)
			start(s)
		}
	}
	for name, test := range map[string]struct {
		start func(*httptest.Server)
		want  FailureKind
	}{
		"h2":        {only((*http.Protocols).SetHTTP2, (*httptest.Server).StartTLS), OnlyHTTP2},
		"h2c":       {only((*http.Protocols).SetUnencryptedHTTP2, (*httptest.Server).Start), OnlyHTTP2},
		"both":      {func(s *httptest.Server) { s.EnableHTTP2 = true; s.StartTLS() }, Closed},
		"HTTP/1.1":  {(*httptest.Server).StartTLS, Closed},
		"plain 1.1": {(*httptest.Server).Start, Closed},
	} {
		for _, firstTry := range []string{"http", "https"} {
			address := goServer(t, crash, test.start).Listener.Addr().String()
			if ex := post(t, targetFor(t, address, firstTry)); kindOf(ex) != test.want {
				t.Errorf("%s after %s: got %+v, want %d", name, firstTry, ex.Failure, test.want)
			}
		}
	}
}

// pausedListener accepts nothing until it is resumed, as a process at a breakpoint does.
type pausedListener struct {
	net.Listener
	resumed chan struct{}
}

func (l pausedListener) Accept() (net.Conn, error) {
	<-l.resumed
	return l.Listener.Accept()
}

func TestAPausedTLSServerIsWaitedFor(t *testing.T) {
	t.Parallel()
	resumed := make(chan struct{})
	server := goServer(t, sayOK, func(s *httptest.Server) {
		s.Listener = pausedListener{s.Listener, resumed}
		s.StartTLS()
	})
	time.AfterFunc(helloWait*3/2, func() { close(resumed) })
	if ex := post(t, targetFor(t, server.Listener.Addr().String(), "https")); string(ex.Response.Body) != "ok" {
		t.Errorf("got %+v", ex.Failure)
	}
}

func TestAGoServerLogsNothing(t *testing.T) {
	t.Parallel()
	var logged bytes.Buffer
	var connections sync.WaitGroup
	server := goServer(t, sayOK, func(s *httptest.Server) {
		s.Config.ErrorLog = log.New(&logged, "", 0)
		s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				connections.Add(1)
			case http.StateClosed:
				connections.Done()
			}
		}
		s.StartTLS()
	})
	target := targetFor(t, server.Listener.Addr().String(), "")
	if !target.Listening(t.Context()) || post(t, target).Failure != nil {
		t.Error("it was not reached")
	}
	target.Forget()
	connections.Wait()
	if logged.Len() > 0 {
		t.Errorf("it logged %s", &logged)
	}
}

func TestOtherProgramsAreTriedInPlainUnlessTheyHaveACertificate(t *testing.T) {
	for flag, want := range map[string]bool{"--workers=1": false, "--certfile=tls.crt": true} {
		command := exec.CommandContext(t.Context(), "sh", "-c", "read line", "server", flag)
		stdin, err := command.StdinPipe()
		if err == nil {
			err = command.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		if got := listener(command.Process.Pid).expectsTLS("9443"); got != want {
			t.Errorf("with %s: got %v", flag, got)
		}
		_, _ = stdin.Close(), command.Wait()
	}
	if !listener(0).expectsTLS("8443") || listener(0).expectsTLS("8080") {
		t.Error("an unknown program is not judged by its port")
	}
}

func TestACallWaitsForANewServerToGetItsCertificate(t *testing.T) {
	t.Parallel()
	var hellos atomic.Int64
	server := goServer(t, sayOK, func(s *httptest.Server) {
		s.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
		s.TLS.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
			if hellos.Add(1) < 3 {
				return nil, errors.New("no certificate yet")
			}
			return nil, nil
		}
		s.StartTLS()
	})
	if ex := post(t, targetFor(t, server.URL, "")); ex.Failure != nil {
		t.Errorf("a new server: got %+v", ex.Failure)
	}

	hellos.Store(-100)
	longRunning := targetFor(t, server.URL, "https")
	if ex := post(t, longRunning); kindOf(ex) != BadHandshake {
		t.Errorf("a server that has run for long: got %+v", ex.Failure)
	}
}
