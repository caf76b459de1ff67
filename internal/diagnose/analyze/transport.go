package analyze

import (
	"strings"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
)

const (
	// noticeableHold is how long a call must have been held for a message to say so.
	noticeableHold = 100 * time.Millisecond
	// negligible is a delay that a message would show as 0.0ms.
	negligible = 50 * time.Microsecond
)

// Explain says why a call has no answer. It reads none of the request, so it
// is quick enough for the reply to the API server.
func Explain(ex *proxy.Exchange) findings.Finding {
	at := ex.Address
	detail := ex.Failure.Detail
	switch ex.Failure.Kind {
	case proxy.NotListening:
		return notListening(ex)
	case proxy.StillHeld:
		return findings.New(findings.Error, findings.BackendNotReady,
			"the call was held for %s, as long as it could wait, and the webhook %s", words.Duration(ex.Held), detail).
			Try("if the webhook takes longer to start than a call may wait, raise the timeout with --timeout, " +
				"and build apart with --build")
	case proxy.Down:
		return findings.New(findings.Error, findings.BackendNotReady, "the webhook %s", detail).
			Try("fix that and save; whdev starts it again")
	case proxy.NotTLS:
		return findings.New(findings.Error, findings.HTTPToHTTPS, "--to says https, but %s speaks plain HTTP", at).
			Try("leave the scheme out of --to; in a cluster the webhook must serve TLS")
	case proxy.OnlyTLS:
		return findings.New(findings.Error, findings.HTTPToHTTPS, "--to says http, but %s speaks TLS", at).
			Try("leave the scheme out of --to")
	case proxy.OnlyHTTP2:
		return findings.New(findings.Error, findings.HTTP2Only,
			"%s takes only HTTP/2, and the API server calls a Service over HTTP/1.1", at).
			Try("serve HTTP/1.1 too, as with allowHTTP1: true in Node; if that is a gRPC port, " +
				"name the webhook's own with --to")
	case proxy.BadHandshake:
		return handshakeFailure(at, detail)
	case proxy.Closed:
		return closedWithoutAnswer(ex)
	case proxy.Died:
		f := findings.New(findings.Error, findings.ProcessDied,
			"the webhook's process went away during the call (%s)", detail)
		return withTrace(ex, f)
	case proxy.Stopped:
		return findings.New(findings.Error, findings.ShutdownRace,
			"the webhook was shut down while it had this call (%s)", detail).
			Try("on SIGTERM, stop listening and let the calls in progress finish, as http.Server.Shutdown does")
	case proxy.TooSlow:
		return findings.New(findings.Error, findings.SlowHandler,
			"the webhook had not answered after %s, and the API server waits %s",
			words.Duration(ex.Held+ex.Took), ex.Request.Timeout()).
			Try("at a breakpoint, carry on: --timeout allows up to 30s, and whdev replay has no deadline; " +
				"otherwise find what the handler waits for")
	case proxy.TooLarge:
		return findings.New(findings.Error, findings.HTTPErrorNotReview, "%s", detail).
			Try("answer with the patch alone")
	case proxy.InjectedFault:
		return findings.New(findings.Warning, findings.AnswerAltered, "%s", detail).
			Try("turn the fault off to reach the webhook again")
	default:
		return notHTTP(ex)
	}
}

func notListening(ex *proxy.Exchange) findings.Finding {
	if ex.Hook.Tapped {
		return findings.New(findings.Error, findings.BackendNotReady, "%s", ex.Failure.Detail).
			Try("run whdev doctor %s", ex.Hook.Configuration)
	}

	waited := ""
	if ex.Held > noticeableHold {
		waited = " (the call was held for " + words.Duration(ex.Held) + ")"
	}
	return findings.New(findings.Error, findings.BackendNotReady, "nothing is listening on %s%s", ex.Address, waited).
		Try("start the webhook, or give its address with --to")
}

func closedWithoutAnswer(ex *proxy.Exchange) findings.Finding {
	message := "the webhook got the request and closed the connection without an answer, as a panic in the handler does"
	if _, traced := ParseTrace(ex.Output); traced {
		message = "the handler crashed"
	}
	return withTrace(ex, findings.New(findings.Error, findings.HandlerPanic, "%s", message))
}

func notHTTP(ex *proxy.Exchange) findings.Finding {
	detail := ex.Failure.Detail
	if redact.HoldsSecret(ex.Request.Body) { // the error quotes the answer
		detail = withheld
	}
	f := findings.New(findings.Error, findings.HTTPErrorNotReview,
		"the answer from %s is not a whole HTTP response: %s", ex.Address, detail).
		Try("check that --to names the webhook's own port, and that Content-Length is the body's size in bytes")
	return withTrace(ex, f)
}

// handshakeFailure reads crypto/tls's error, of which a Failure has only the text.
func handshakeFailure(at, detail string) findings.Finding {
	f := findings.New(findings.Error, findings.CACertMismatch, "the TLS handshake with %s failed: %s", at, detail)
	switch {
	case strings.Contains(detail, "expired"):
		f.Code = findings.CertExpired
	case strings.Contains(detail, "valid for"), strings.Contains(detail, "IP SANs"):
		f.Code = findings.CertWrongName
	case strings.Contains(detail, "certificate required"):
		return f.Try("turn off client certificates locally: the API server sends none by default")
	}
	return f.Try("serve TLS 1.2 or later with the pair from whdev certs (--host adds a name); "+
		"for plain HTTP on another machine, write --to http://%s", at)
}

// ExplainLate says how a call ended that had missed its deadline.
func ExplainLate(late *proxy.Exchange) findings.Finding {
	took := words.Duration(late.Took)
	if late.Failure != nil {
		return findings.New(findings.Error, findings.SlowHandler,
			"the webhook never answered: the call ended after %s", took).
			Try("find what the handler waits for")
	}

	total := late.Request.Waited + late.Held + late.Took + late.Link
	lateness := "too near the deadline to get back in time"
	if over := total - late.Request.Timeout(); over >= negligible {
		lateness = words.Duration(over) + " too late"
	}

	f := findings.New(findings.Error, findings.SlowHandler, "the answer came after %s, %s", took, lateness)
	if late.Took > timeouts.MaxWebhookCall {
		f.Message += ", as after a stop at a breakpoint"
		return f.Try("debug with whdev replay, which has no deadline")
	}
	return f.Try("make the handler faster, or raise timeoutSeconds (--timeout)")
}

// withTrace adds where the webhook's own code failed, if its output tells.
func withTrace(ex *proxy.Exchange, f findings.Finding) findings.Finding {
	trace, ok := ParseTrace(ex.Output)
	switch {
	case ok:
		f.Message += ": " + trace.String()
		f.Fix = "fix that line, and try it with whdev replay"
	case f.Fix == "" && ex.Hook.Tapped:
		f.Fix = "read the pod's log, or run the call against local code with whdev replay"
	case f.Fix == "":
		f.Fix = "read the webhook's output; whdev names the line if it runs the command, and that prints a stack trace"
	}
	return f
}
