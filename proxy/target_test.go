package proxy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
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
	for _, firstTry := range []string{"http", "https"} {
		for _, name := range []string{"plain", "TLS", "one at a time"} {
			t.Run(name+" after "+firstTry, func(t *testing.T) {
				t.Parallel()
				var calls atomic.Int64
				handle := func(w http.ResponseWriter, _ *http.Request) { calls.Add(1); _, _ = io.WriteString(w, "ok") }
				address, scheme := oneAtATime(t, &calls), "http"
				switch name {
				case "plain":
					address = goServer(t, handle, (*httptest.Server).Start).Listener.Addr().String()
				case "TLS":
					address, scheme = goServer(t, handle, (*httptest.Server).StartTLS).Listener.Addr().String(), "https"
				}
				target := targetFor(t, address, firstTry)
				if ex := post(t, target); string(ex.Response.Body) != "ok" || calls.Load() != 1 || target.Speaks(t.Context()) != scheme {
					t.Errorf("got %+v in %d calls", ex.Failure, calls.Load())
				}
			})
		}
	}
}

func TestAWrongSchemeIsNamed(t *testing.T) {
	secure := goServer(t, nil, (*httptest.Server).StartTLS).Listener.Addr().String()
	for address, want := range map[string]FailureKind{"https://" + oneAtATime(t, new(atomic.Int64)): NotTLS, "http://" + secure: OnlyTLS} {
		if ex := post(t, targetFor(t, address, "")); kindOf(ex) != want {
			t.Errorf("%s: got %+v", address, ex.Failure)
		}
	}
}

func TestHTTP2OnlyIsNotTakenForACrash(t *testing.T) {
	crash := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	only := func(set func(*http.Protocols, bool), start func(*httptest.Server)) func(*httptest.Server) {
		return func(s *httptest.Server) {
			s.Config.Protocols, s.TLS = new(http.Protocols), &tls.Config{NextProtos: []string{http2}, MinVersion: tls.VersionTLS12}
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
	server := goServer(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }, func(s *httptest.Server) {
		s.Listener = pausedListener{s.Listener, resumed}
		s.StartTLS()
	})
	time.AfterFunc(helloWait*3/2, func() { close(resumed) })
	if ex := post(t, targetFor(t, server.Listener.Addr().String(), "https")); string(ex.Response.Body) != "ok" {
		t.Errorf("got %+v", ex.Failure)
	}
}

func TestAGoServerLogsNothing(t *testing.T) {
	var logged bytes.Buffer
	server := goServer(t, func(http.ResponseWriter, *http.Request) {}, func(s *httptest.Server) {
		s.Config.ErrorLog = log.New(&logged, "", 0)
		s.StartTLS()
	})
	target := targetFor(t, server.Listener.Addr().String(), "")
	if !target.Listening(t.Context()) || post(t, target).Failure != nil {
		t.Error("it was not reached")
	}
	if server.Close(); logged.Len() > 0 {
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
