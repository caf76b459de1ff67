package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// maxRedirects is as many as the API server follows.
	maxRedirects = 10
	// deathDelay is the moment by which a dying process closes its connections before its listener.
	deathDelay = 20 * time.Millisecond
)

var (
	errOnlyTLS  = errors.New("the server takes only TLS")
	errCutShort = errors.New("it was cut short")
)

// Post sends ex.Request to a handler once, and fills in the response or the failure.
func (t *Target) Post(ctx context.Context, ex *Exchange) {
	if t.Witness != nil {
		answered := t.Witness(ex.Request.Body)
		defer func() { answered(ex.Response.Body) }()
	}
	t.try(ctx, ex)

	guessedWrong := t.Scheme == "" && ex.Failure != nil && ex.Failure.Kind == OnlyTLS
	if guessedWrong {
		t.switchScheme(overTLS)
		t.try(ctx, ex) // no handler saw the first
	}
	ex.Certificate = t.certificate.Load()
}

func (t *Target) try(ctx context.Context, ex *Exchange) {
	start := time.Now()
	ex.Address = t.Address()
	ex.Failure = nil
	err := t.send(ctx, ex)
	ex.Took = time.Since(start)
	if err != nil {
		ex.Response = wire.Response{}
		ex.Failure = &Failure{Kind: t.classify(ctx, err), Detail: err.Error()}
	}
}

// send always names the scheme http, since Target.dial adds TLS where the server has it.
func (t *Target) send(ctx context.Context, ex *Exchange) error {
	address := "http://" + t.Address() + t.Prefix + ex.Hook.Path
	if ex.Request.Query != "" {
		address += "?" + ex.Request.Query
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(ex.Request.Body))
	if err != nil {
		return err
	}
	request.Header = ex.Request.Header()

	client := http.Client{
		Transport:     t.transport,
		CheckRedirect: func(next *http.Request, via []*http.Request) error { return t.redirect(ex, next, len(via)) },
	}
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the method and the URL
	}
	defer func() { _ = response.Body.Close() }()
	body, err := wire.ReadBody(response.Body, response.ContentLength)
	if err != nil {
		return fmt.Errorf("reading the answer: %w", errors.Join(errCutShort, err))
	}

	s := t.current()
	looksLikeTLS := !s.tls.Load() && refusesPlainHTTP(response.StatusCode, body)
	if looksLikeTLS && !t.isVerified(s) && t.takesTLS(ctx) {
		return errOnlyTLS
	}
	s.verified.Store(true)
	ex.Response = wire.NewResponse(response, body)
	return nil
}

// redirect follows one, as the API server does too, but only on this server.
func (t *Target) redirect(ex *Exchange, next *http.Request, requestsSoFar int) error {
	if next.URL.Host != t.Address() || requestsSoFar >= maxRedirects {
		ex.RedirectedTo = next.URL.String()
		return http.ErrUseLastResponse
	}
	ex.RedirectedTo = next.URL.Path
	next.URL.Scheme = "http"
	return nil
}

// classify tells why a request has failed. Where the error does not say, it asks the server.
func (t *Target) classify(ctx context.Context, err error) FailureKind {
	var failed dialError
	switch {
	case ctx.Err() != nil:
		return TooSlow
	case errors.As(err, &failed):
		return failed.kind
	case errors.Is(err, wire.ErrBodyTooLarge):
		return TooLarge
	case errors.Is(err, errOnlyTLS):
		return OnlyTLS
	case isTLSAlert(err):
		return BadHandshake
	}

	if timeouts.Sleep(ctx, deathDelay) != nil {
		return TooSlow
	}
	if kind := t.protocolMismatch(ctx, t.current()); kind != 0 {
		return kind
	}
	if !t.Listening(ctx) {
		return Died
	}
	if isHangUp(err) && !errors.Is(err, errCutShort) {
		return Closed
	}
	return NotHTTP
}
