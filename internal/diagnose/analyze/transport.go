package analyze

import (
	"crypto/x509"
	"net/http"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
)

// Explain says why a call has no answer. It reads none of the request, so it
// is quick enough for the reply to the API server.
func Explain(ex *proxy.Exchange) findings.Finding {
	at, detail := ex.Address, ex.Failure.Detail
	switch ex.Failure.Kind {
	case proxy.NotListening:
		if ex.Hook.Tapped {
			return findings.New(findings.Error, findings.BackendNotReady, "%s", detail).Try("run whdev doctor %s", ex.Hook.Configuration)
		}
		waited := ""
		if ex.Held > 100*time.Millisecond {
			waited = " (the call was held for " + words.Duration(ex.Held) + ")"
		}
		return findings.New(findings.Error, findings.BackendNotReady, "nothing is listening on %s%s", at, waited).
			Try("start the webhook, or give its address with --to")
	case proxy.StillHeld:
		return findings.New(findings.Error, findings.BackendNotReady, "the call was held for %s, as long as it could wait, and the webhook %s", words.Duration(ex.Held), detail).
			Try("if the webhook takes longer to start than a call may wait, raise the timeout with --timeout, and build apart with --build")
	case proxy.Down:
		return findings.New(findings.Error, findings.BackendNotReady, "the webhook %s", detail).Try("fix that and save; whdev starts it again")
	case proxy.NotTLS:
		return findings.New(findings.Error, findings.HTTPToHTTPS, "--to says https, but %s speaks plain HTTP", at).
			Try("leave the scheme out of --to; in a cluster the webhook must serve TLS")
	case proxy.OnlyTLS:
		return findings.New(findings.Error, findings.HTTPToHTTPS, "--to says http, but %s speaks TLS", at).Try("leave the scheme out of --to")
	case proxy.OnlyHTTP2:
		return findings.New(findings.Error, findings.HTTP2Only, "%s takes only HTTP/2, and the API server calls a Service over HTTP/1.1", at).
			Try("serve HTTP/1.1 too, as with allowHTTP1: true in Node; if that is a gRPC port, name the webhook's own with --to")
	case proxy.BadHandshake:
		return handshakeFailure(at, detail)
	case proxy.Closed:
		if _, traced := ParseTrace(ex.Output); traced {
			return withTrace(ex, findings.New(findings.Error, findings.HandlerPanic, "the handler crashed"))
		}
		return withTrace(ex, findings.New(findings.Error, findings.HandlerPanic, "the webhook got the request and closed the connection without an answer, as a panic in the handler does"))
	case proxy.Died:
		return withTrace(ex, findings.New(findings.Error, findings.ProcessDied, "the webhook's process went away during the call (%s)", detail))
	case proxy.Stopped:
		return findings.New(findings.Error, findings.ShutdownRace, "the webhook was shut down while it had this call (%s)", detail).
			Try("on SIGTERM, stop listening and let the calls in progress finish, as http.Server.Shutdown does")
	case proxy.TooSlow:
		return findings.New(findings.Error, findings.SlowHandler, "the webhook had not answered after %s, and the API server waits %s", words.Duration(ex.Held+ex.Took), ex.Request.Timeout()).
			Try("at a breakpoint, carry on: --timeout allows up to 30s, and whdev replay has no deadline; otherwise find what the handler waits for")
	case proxy.TooLarge:
		return findings.New(findings.Error, findings.HTTPErrorNotReview, "%s", detail).Try("answer with the patch alone")
	case proxy.InjectedFault:
		return findings.New(findings.Warning, findings.AnswerAltered, "%s", detail).Try("turn the fault off to reach the webhook again")
	default:
		if redact.HoldsSecret(ex.Request.Body) { // the error quotes the answer
			detail = withheld
		}
		return withTrace(ex, findings.New(findings.Error, findings.HTTPErrorNotReview, "the answer from %s is not a whole HTTP response: %s", at, detail).
			Try("check that --to names the webhook's own port, and that Content-Length is the body's size in bytes"))
	}
}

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
	return f.Try("serve TLS 1.2 or later with the pair from whdev certs (--host adds a name); for plain HTTP on another machine, write --to http://%s", at)
}

// ExplainLate says how a call ended that had missed its deadline.
func ExplainLate(late *proxy.Exchange) findings.Finding {
	over := words.Duration(max(late.Request.Waited+late.Held+late.Took+late.Link-late.Request.Timeout(), 0))
	if late.Failure != nil {
		return findings.New(findings.Error, findings.SlowHandler, "the webhook never answered: the call ended after %s", words.Duration(late.Took)).
			Try("find what the handler waits for")
	}
	how := "the answer came after " + words.Duration(late.Took) + ", " + over + " too late"
	if over == words.Duration(0) {
		how = "the answer came after " + words.Duration(late.Took) + ", too near the deadline to get back in time"
	}
	if late.Took > 30*time.Second {
		return findings.New(findings.Error, findings.SlowHandler, "%s, as after a stop at a breakpoint", how).Try("debug with whdev replay, which has no deadline")
	}
	return findings.New(findings.Error, findings.SlowHandler, "%s", how).Try("make the handler faster, or raise timeoutSeconds (--timeout)")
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
		f.Fix = "look for a stack trace in the webhook's output; with `whdev up -- COMMAND` whdev names the line"
	}
	return f
}

func (c *call) httpError() findings.Finding {
	status, body := c.Response.Status, c.quote(c.Response.Body)
	switch {
	case status == http.StatusNotFound:
		return c.notFound()
	case c.RedirectedTo != "":
		return c.redirect(findings.Error)
	case status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented:
		return findings.New(findings.Error, findings.HTTPErrorNotReview, "the webhook answered HTTP %d to a POST of %s", status, c.Hook.Path).Try("route POST requests to the handler")
	}
	f := findings.New(findings.Error, findings.HTTPErrorNotReview, "the webhook answered HTTP %d, which counts as a failed call and not as a denial", status).
		Try("%s", c.fixForStatus(status))
	if body != "" {
		f.Cause = "its body: " + body
	}
	if c.Response.RetryAfter != "" && (status == http.StatusTooManyRequests || status >= 500) {
		f.Message += "; because of Retry-After the API server sends it again, up to 10 times"
	}
	return withTrace(c.Exchange, f)
}

// fixForStatus does not take an HTTP error for a denial in the wrong form, where the object is not at fault.
func (c *call) fixForStatus(status int) string {
	switch {
	case status == http.StatusRequestEntityTooLarge:
		return "raise the server's limit on request bodies to 7 MiB: a review holds up to two objects of 3 MiB"
	case status == http.StatusUnsupportedMediaType || status == http.StatusNotAcceptable:
		return "have the handler take and return application/json"
	case status == http.StatusUnprocessableEntity:
		return "the framework has refused the review before the handler ran; make its model take what the API server sends, with unknown and absent fields"
	case status == http.StatusUnauthorized || status == http.StatusProxyAuthRequired:
		return "leave this path out of the server's authentication: by default the API server sends no credentials"
	case status == http.StatusTooManyRequests:
		return "leave this path out of the server's rate limit"
	case status >= http.StatusInternalServerError || c.Hook.Type == proxy.Conversion:
		return "find the error in the server's log, and try the fix with whdev replay"
	}
	return `find what refused the review: decoding, middleware or the handler; only where the handler means to deny the object, answer HTTP 200 with "allowed": false`
}

func (c *call) redirect(severity findings.Severity) findings.Finding {
	return findings.New(severity, findings.WrongPath404, "the webhook redirects %s to %s, and a redirect other than 307 or 308 turns the call into a GET without a body", c.Hook.Path, c.RedirectedTo).
		Try("serve the path itself; the API server drops a trailing slash from the configured path")
}

// explainServer finds what whdev tolerates in a server and a cluster would not.
func (c *call) explainServer() {
	if c.RedirectedTo != "" && !findings.Has(c.Findings, findings.WrongPath404) {
		c.add(c.redirect(findings.Warning))
	}
	if c.Altered != "" {
		c.add(findings.New(findings.Warning, findings.AnswerAltered, "%s", c.Altered).Try("this call does not show what the webhook does by itself"))
	}
	if c.Certificate == nil {
		return
	}
	c.mu.Lock()
	judged := c.certificates[string(c.Certificate.Signature)]
	c.certificates[string(c.Certificate.Signature)] = true
	c.mu.Unlock()
	if f, ok := JudgeCertificate(c.Certificate, c.Start); ok && !judged {
		f.Severity = findings.Advice
		f.Message += "; whdev accepts it locally, and an API server would not"
		c.add(f)
	}
}

// JudgeCertificate finds what is wrong with a serving certificate in itself.
func JudgeCertificate(leaf *x509.Certificate, now time.Time) (findings.Finding, bool) {
	switch {
	case len(leaf.DNSNames)+len(leaf.IPAddresses) == 0:
		return findings.New(findings.Error, findings.CertLegacyFormat, "the serving certificate has only a Common Name, and no subject alternative name").
			Try("issue it with SERVICE.NAMESPACE.svc as a DNS name"), true
	case leaf.SignatureAlgorithm == x509.SHA1WithRSA || leaf.SignatureAlgorithm == x509.ECDSAWithSHA1:
		return findings.New(findings.Error, findings.CertLegacyFormat, "the serving certificate is signed with SHA-1").Try("issue it again with SHA-256"), true
	case now.After(leaf.NotAfter):
		return findings.New(findings.Error, findings.CertExpired, "the serving certificate expired on %s", leaf.NotAfter.UTC().Format(time.DateTime)).
			Try("renew it, and have the server reload it"), true
	case now.Before(leaf.NotBefore):
		return findings.New(findings.Error, findings.CertExpired, "the serving certificate is not valid before %s", leaf.NotBefore.UTC().Format(time.DateTime)).
			Try("check the clock of whatever issued it"), true
	}
	return findings.Finding{}, false
}
