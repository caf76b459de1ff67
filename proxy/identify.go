package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"regexp"
	"time"
)

// This file finds out which protocol a local server speaks. A question is a handshake or an
// OPTIONS request on a connection of its own, so it reaches no webhook's handler. Questions
// are asked only of a server that has failed a call and never answered one.

// The protocols' names in a TLS handshake.
const http1, http2 = "http/1.1", "h2"

// questionLimit bounds each question.
const questionLimit = 2 * time.Second

// wantsTLS is in the HTTP 400 with which Go, nginx, Tomcat and others refuse plain HTTP on a TLS port.
var wantsTLS = regexp.MustCompile(`HTTPS|TLS|SSL`)

// maxRefusal is how much of such an answer is read.
const maxRefusal = 1 << 10

func refusesPlainHTTP(status int, body []byte) bool {
	return status == http.StatusBadRequest && wantsTLS.Match(body[:min(len(body), maxRefusal)])
}

// protocolMismatch returns OnlyTLS or OnlyHTTP2 if that is why a call has failed, and 0 otherwise.
func (t *Target) protocolMismatch(ctx context.Context, s *server) FailureKind {
	switch {
	case t.isVerified(s): // it has answered in this protocol, so the call failed for another reason
	case s.tls.Load():
		if t.takesOnlyHTTP2OverTLS(ctx) {
			return OnlyHTTP2
		}
	case t.takesPlainHTTP1(ctx):
		t.switchScheme(plainHTTP).verified.Store(true)
	case t.takesTLS(ctx):
		return OnlyTLS
	case t.takesPlainHTTP2(ctx):
		return OnlyHTTP2
	}
	return 0
}

// ask gives a question a connection of its own, for a limited time.
func (t *Target) ask(ctx context.Context, question func(context.Context, net.Conn) bool) bool {
	ctx, cancel := context.WithTimeout(ctx, questionLimit)
	defer cancel()
	conn, err := t.connect(ctx)
	if err != nil {
		return false
	}
	return askOn(ctx, conn, question)
}

// askOn closes conn afterwards, and also when ctx ends, which interrupts the question.
func askOn(ctx context.Context, conn net.Conn, question func(context.Context, net.Conn) bool) bool {
	defer func() { _ = conn.Close() }()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	return question(ctx, conn)
}

// answersHTTP1 is a question for ask or askOn.
func answersHTTP1(_ context.Context, conn net.Conn) bool {
	const request = "OPTIONS * HTTP/1.1\r\nHost: localhost\r\nUser-Agent: whdev\r\nConnection: close\r\n\r\n"
	_, _ = io.WriteString(conn, request) // after a failed write, the read fails too
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return false
	}
	defer func() { _ = reply.Body.Close() }()
	body, _ := io.ReadAll(io.LimitReader(reply.Body, maxRefusal)) // the status line was HTTP
	return !refusesPlainHTTP(reply.StatusCode, body)
}

func (t *Target) takesPlainHTTP1(ctx context.Context) bool { return t.ask(ctx, answersHTTP1) }

func (t *Target) takesTLS(ctx context.Context) bool {
	return t.ask(ctx, func(ctx context.Context, conn net.Conn) bool {
		_, err := t.handshake(ctx, conn, http1, http2)
		return err == nil || isTLSAlert(err) || errors.As(err, new(*tls.CertificateVerificationError))
	})
}

func (t *Target) takesOnlyHTTP2OverTLS(ctx context.Context) bool {
	prefersHTTP2 := func(ctx context.Context, conn net.Conn) bool {
		secure, err := t.handshake(ctx, conn, http2, http1)
		return err == nil && secure.ConnectionState().NegotiatedProtocol == http2
	}
	refusesHTTP1 := func(ctx context.Context, conn net.Conn) bool {
		if secure, err := t.handshake(ctx, conn, http1); err == nil {
			agreed := secure.ConnectionState().NegotiatedProtocol == http1
			if agreed || askOn(ctx, secure, answersHTTP1) {
				return false
			}
		}
		// Only a refusal counts: a server that has no time to answer may take HTTP/1.1 too.
		return ctx.Err() == nil
	}
	return t.ask(ctx, prefersHTTP2) && t.ask(ctx, refusesHTTP1)
}

// takesPlainHTTP2 sends the client's preface with empty settings, and looks for the server's.
func (t *Target) takesPlainHTTP2(ctx context.Context) bool {
	const (
		preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
		// A frame begins with three bytes of length and one of type.
		emptySettings = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
		typeOffset    = 3
	)
	return t.ask(ctx, func(_ context.Context, conn net.Conn) bool {
		_, _ = io.WriteString(conn, preface+emptySettings) // after a failed write, the read fails too
		header := make([]byte, len(emptySettings))
		_, err := io.ReadFull(conn, header)
		return err == nil && header[0] == 0 && header[typeOffset] == emptySettings[typeOffset]
	})
}
