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
)

// helloWait is how long a server may be silent on a TLS hello before it is
// asked whether it speaks plain HTTP, and waits for the end of a line.
const helloWait = time.Second

var errSilent = errors.New("the server does not answer a TLS hello")

// server is what is known of the one that listens now.
type server struct {
	listener func() listener
	tls      atomic.Bool
	// verified means that it has answered over HTTP/1.1, in the scheme that tls says.
	verified atomic.Bool
}

// current is called while something listens.
func (t *Target) current() *server {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.server != nil && !t.gone {
		return t.server
	}
	next := &server{listener: sync.OnceValue(t.findListener)}
	switch {
	case t.Scheme != "":
		next.tls.Store(t.Scheme == "https")
	case t.server != nil && t.server.verified.Load(): // it has most likely been restarted
		next.tls.Store(t.server.tls.Load())
	default:
		next.tls.Store(next.listener().expectsTLS(t.Port))
	}
	go next.listener()
	t.server, t.gone = next, false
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

// use notes the scheme that the server which listens now was found to speak.
func (t *Target) use(useTLS, verified bool) {
	t.noteGone()
	s := t.current()
	s.tls.Store(useTLS)
	s.verified.Store(verified)
}

// dialError is a failure before any of the request was sent.
type dialError struct {
	kind FailureKind
	error
}

func (t *Target) connect(ctx context.Context) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "tcp", t.Address())
	if err != nil {
		t.noteGone()
		return nil, dialError{NotListening, err}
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
	return t.dialAgain(ctx, err, errors.Is(context.Cause(hello), errSilent))
}

// dialAgain follows a handshake that failed.
func (t *Target) dialAgain(ctx context.Context, cause error, silent bool) (net.Conn, error) {
	plain := errors.As(cause, new(tls.RecordHeaderError))
	if silent || isHangUp(cause) {
		// Every server reacts to a whole plain request, so this waits as long as the call may.
		conn, err := t.connect(ctx)
		if err != nil {
			return nil, err
		}
		plain = answersHTTP1(ctx, conn)
	}
	switch {
	case plain && t.Scheme == "":
		t.use(false, false)
		t.certificate.Store(nil)
		return t.connect(ctx)
	case plain:
		return nil, dialError{NotTLS, cause}
	case silent:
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
	if t.takesOnlyHTTP2OverTLS(ctx) || t.Scheme == "" && isHangUp(cause) && t.takesPlainHTTP2(ctx) {
		return nil, dialError{OnlyHTTP2, cause}
	}
	return nil, dialError{BadHandshake, cause}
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

func isHangUp(err error) bool {
	var op *net.OpError
	return errors.Is(err, io.EOF) || errors.As(err, &op) && (op.Op == "read" || op.Op == "write") ||
		strings.Contains(err.Error(), "server closed idle connection")
}
