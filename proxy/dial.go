package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
)

const (
	// helloWait is how long a server may be silent on a TLS hello. After that it is asked whether it
	// is a plain HTTP server that waits for the end of a line.
	helloWait    = time.Second
	connectLimit = 5 * time.Second

	// A server that makes its own certificate may listen before it has one. A new
	// one is given certificateWait for that, and is asked again every certificatePoll.
	certificateWait = 5 * time.Second
	certificatePoll = 200 * time.Millisecond
)

// The two schemes, as switchScheme takes them.
const (
	plainHTTP = false
	overTLS   = true
)

var errSilent = errors.New("the server does not answer a TLS hello")

// server is what is known of the one that listens now.
type server struct {
	// since is when it was first seen.
	since    time.Time
	listener func() listener
	tls      atomic.Bool
	// verified means that it has answered over HTTP/1.1, in the scheme that tls says.
	verified atomic.Bool
}

// current returns what is known of the server, and starts afresh if the last one has gone.
// It is called while something listens.
func (t *Target) current() *server {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.server != nil && !t.gone {
		return t.server
	}

	next := &server{since: time.Now(), listener: sync.OnceValue(t.findListener)}
	switch {
	case t.Scheme != "":
		next.tls.Store(t.Scheme == "https")
	case t.server != nil && t.server.verified.Load(): // it has most likely been restarted
		next.tls.Store(t.server.tls.Load())
	default:
		next.tls.Store(next.listener().expectsTLS(t.Port))
	}
	go next.listener() // looked up now, while it is this server's process that listens
	t.server = next
	t.gone = false
	return next
}

func (t *Target) noteGone() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.gone = true
}

// isVerified reports whether the server has answered before, and is still the same process.
func (t *Target) isVerified(s *server) bool {
	return s.verified.Load() && s.listener() != 0 && s.listener() == t.findListener()
}

// switchScheme notes the scheme that the server which listens now was found to speak.
func (t *Target) switchScheme(useTLS bool) *server {
	t.noteGone()
	s := t.current()
	s.tls.Store(useTLS)
	return s
}

// dialError is a failure before any of the request was sent.
type dialError struct {
	kind FailureKind
	error
}

func (t *Target) connect(ctx context.Context) (net.Conn, error) {
	dialer := net.Dialer{Timeout: connectLimit}
	conn, err := dialer.DialContext(ctx, "tcp", t.Address())
	if err != nil {
		t.noteGone()
		return nil, dialError{kind: NotListening, error: err}
	}
	return conn, nil
}

// dial does the TLS handshake itself, so that each connection can turn out plain.
func (t *Target) dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, lateLimit)
	defer cancel()
	conn, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	s := t.current()
	if !s.tls.Load() {
		t.certificate.Store(nil)
		return conn, nil
	}
	// A server that is known to speak TLS is silent only while it is busy, or at a breakpoint.
	hello, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	silence := time.AfterFunc(helloWait, func() {
		if !t.isVerified(s) {
			giveUp(errSilent)
		}
	})
	defer silence.Stop()
	secure, err := t.handshake(hello, conn, http1)
	if err == nil {
		return secure, nil
	}
	mayGetCertificate := lacksCertificate(err) && time.Since(s.since) < certificateWait
	if mayGetCertificate && timeouts.Sleep(ctx, certificatePoll) == nil {
		return t.dial(ctx)
	}
	return t.dialAgain(ctx, err, errors.Is(context.Cause(hello), errSilent))
}

// dialAgain follows a handshake that failed with cause, or that the server was silent on.
func (t *Target) dialAgain(ctx context.Context, cause error, silent bool) (net.Conn, error) {
	isPlain := errors.As(cause, new(tls.RecordHeaderError))
	if silent || isHangUp(cause) {
		// Every server reacts to a whole plain request, so this waits as long as the call may.
		conn, err := t.connect(ctx)
		if err != nil {
			return nil, err
		}
		isPlain = askOn(ctx, conn, answersHTTP1)
	}

	switch {
	case isPlain && t.Scheme == "":
		t.switchScheme(plainHTTP)
		t.certificate.Store(nil)
		return t.connect(ctx)
	case isPlain:
		return nil, dialError{kind: NotTLS, error: cause}
	case silent: // it speaks TLS after all, and was only busy
		conn, err := t.connect(ctx)
		if err != nil {
			return nil, err
		}
		secure, err := t.handshake(ctx, conn, http1)
		if err == nil {
			return secure, nil
		}
		cause = err
	}
	return nil, dialError{kind: t.handshakeFailure(ctx, cause), error: cause}
}

// handshakeFailure tells a server without HTTP/1.1 from a fault in TLS itself.
func (t *Target) handshakeFailure(ctx context.Context, cause error) FailureKind {
	if t.takesOnlyHTTP2OverTLS(ctx) {
		return OnlyHTTP2
	}
	mayBePlain := t.Scheme == "" && isHangUp(cause)
	if mayBePlain && t.takesPlainHTTP2(ctx) {
		return OnlyHTTP2
	}
	return BadHandshake
}

// handshake closes conn if it fails.
func (t *Target) handshake(ctx context.Context, conn net.Conn, protocols ...string) (*tls.Conn, error) {
	config := t.tls.Clone()
	config.NextProtos = protocols
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	t.certificate.Store(secure.ConnectionState().PeerCertificates[0])
	return secure, nil
}

// isHangUp reports whether the server has closed or reset a connection.
func isHangUp(err error) bool {
	operation := networkOperation(err)
	// Package http does not export this error.
	closedWhileIdle := strings.Contains(err.Error(), "server closed idle connection")
	return errors.Is(err, io.EOF) || operation == "read" || operation == "write" || closedWhileIdle
}

// isTLSAlert reports whether the server has refused a connection in TLS's own words.
func isTLSAlert(err error) bool { return networkOperation(err) == "remote error" }

// lacksCertificate reports whether a server has sent one of the two alerts of one that has none to show.
func lacksCertificate(err error) bool {
	const internalError, unrecognizedName = tls.AlertError(80), tls.AlertError(112)
	failed, ok := errors.AsType[*net.OpError](err)
	if !ok || !isTLSAlert(err) {
		return false
	}
	// Package tls does not export the type of an alert that it has received, and words both types alike.
	alert := failed.Err.Error()
	return alert == internalError.Error() || alert == unrecognizedName.Error()
}

// networkOperation names what failed, or is empty if the error is not the network's.
func networkOperation(err error) string {
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return failed.Op
	}
	return ""
}
