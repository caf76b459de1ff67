package analyze

import (
	"crypto/x509"
	"net/http"
	"time"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
)

// httpError explains a status that is no success.
func (c *call) httpError() findings.Finding {
	status := c.Response.Status
	switch {
	case status == http.StatusNotFound:
		return c.notFound()
	case c.RedirectedTo != "":
		return c.redirect(findings.Error)
	case status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented:
		return findings.New(findings.Error, findings.HTTPErrorNotReview,
			"the webhook answered HTTP %d to a POST of %s", status, c.Hook.Path).
			Try("route POST requests to the handler")
	}

	f := findings.New(findings.Error, findings.HTTPErrorNotReview,
		"the webhook answered HTTP %d, which counts as a failed call and not as a denial", status).
		Try("%s", c.fixForStatus(status))
	if body := c.quote(c.Response.Body); body != "" {
		f.Cause = "its body: " + body
	}
	retriable := status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
	if retriable && c.Response.RetryAfter != "" {
		f.Message += "; because of Retry-After the API server sends it again, up to 10 times"
	}
	return withTrace(c.Exchange, f)
}

// fixForStatus suggests a denial only where the status could be one in the wrong form.
func (c *call) fixForStatus(status int) string {
	switch status {
	case http.StatusRequestEntityTooLarge:
		return "raise the server's limit on request bodies to 7 MiB: a review holds up to two objects of 3 MiB"
	case http.StatusUnsupportedMediaType, http.StatusNotAcceptable:
		return "have the handler take and return application/json"
	case http.StatusUnprocessableEntity:
		return "the framework has refused the review before the handler ran; " +
			"make its model take what the API server sends, with unknown and absent fields"
	case http.StatusUnauthorized, http.StatusProxyAuthRequired:
		return "leave this path out of the server's authentication: by default the API server sends no credentials"
	case http.StatusTooManyRequests:
		return "leave this path out of the server's rate limit"
	}

	if status >= http.StatusInternalServerError || c.Hook.Type == proxy.Conversion {
		return "find the error in the server's log, and try the fix with whdev replay"
	}
	return `find what refused the review: decoding, middleware or the handler; ` +
		`only where the handler means to deny the object, answer HTTP 200 with "allowed": false`
}

func (c *call) redirect(severity findings.Severity) findings.Finding {
	return findings.New(severity, findings.WrongPath404,
		"the webhook redirects %s to %s, and a redirect other than 307 or 308 turns the call into a GET without a body",
		c.Hook.Path, c.RedirectedTo).
		Try("serve the path itself; the API server drops a trailing slash from the configured path")
}

// explainServer finds what whdev tolerates in a server and a cluster would not.
func (c *call) explainServer() {
	if c.RedirectedTo != "" && !c.has(findings.WrongPath404) {
		c.add(c.redirect(findings.Warning))
	}
	if c.Altered != "" {
		c.add(findings.New(findings.Warning, findings.AnswerAltered, "%s", c.Altered).
			Try("this call does not show what the webhook does by itself"))
	}
	if c.Certificate == nil || !c.isNewCertificate() {
		return
	}
	if f, faulty := JudgeCertificate(c.Certificate, c.Start); faulty {
		f.Severity = findings.Advice
		f.Message += "; whdev accepts it locally, and an API server would not"
		c.add(f)
	}
}

// isNewCertificate is true once for each serving certificate.
func (c *call) isNewCertificate() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.certificates[string(c.Certificate.Signature)] {
		return false
	}
	c.certificates[string(c.Certificate.Signature)] = true
	return true
}

// JudgeCertificate finds what is wrong with a serving certificate in itself.
func JudgeCertificate(leaf *x509.Certificate, now time.Time) (f findings.Finding, faulty bool) {
	switch {
	case len(leaf.DNSNames)+len(leaf.IPAddresses) == 0:
		f = findings.New(findings.Error, findings.CertLegacyFormat,
			"the serving certificate has only a Common Name, and no subject alternative name").
			Try("issue it with SERVICE.NAMESPACE.svc as a DNS name")
	case leaf.SignatureAlgorithm == x509.SHA1WithRSA || leaf.SignatureAlgorithm == x509.ECDSAWithSHA1:
		f = findings.New(findings.Error, findings.CertLegacyFormat, "the serving certificate is signed with SHA-1").
			Try("issue it again with SHA-256")
	case now.After(leaf.NotAfter):
		f = findings.New(findings.Error, findings.CertExpired,
			"the serving certificate expired on %s", leaf.NotAfter.UTC().Format(time.DateTime)).
			Try("renew it, and have the server reload it")
	case now.Before(leaf.NotBefore):
		f = findings.New(findings.Error, findings.CertExpired,
			"the serving certificate is not valid before %s", leaf.NotBefore.UTC().Format(time.DateTime)).
			Try("check the clock of whatever issued it")
	default:
		return f, false
	}
	return f, true
}
