package doctor

import (
	"cmp"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
)

// This file has the last links of a webhook's chain: its caBundle and its certificate.

const (
	injectFrom = "cert-manager.io/inject-ca-from"
	// expiresSoon is when a certificate gets a warning, if it is also in the last tenth of its life.
	expiresSoon = 7 * 24 * time.Hour
)

// certManagerCertificate is what doctor reads of cert-manager's Certificate.
type certManagerCertificate struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct{ DNSNames []string }
	Status            struct{ Conditions []metav1.Condition }
}

func (w *examinedWebhook) hasInjector() bool {
	return slices.ContainsFunc(webhook.InjectorAnnotations(), func(key string) bool {
		return w.meta.Annotations[key] != ""
	})
}

// lacksBundle reports whether it calls a Service without a caBundle. A url may have a public certificate.
func (w *examinedWebhook) lacksBundle() bool {
	return len(w.clientConfig.CABundle) == 0 && w.clientConfig.Service != nil
}

// placeholderBundle finds a caBundle that is set, and holds no certificate.
func (w *examinedWebhook) placeholderBundle() (findings.Finding, bool) {
	bundle := w.clientConfig.CABundle
	if _, err := cert.ParseCertsPEM(bundle); err == nil || len(bundle) == 0 {
		return findings.Finding{}, false
	}
	f := findings.New(findings.Error, findings.CABundlePlaceholder,
		"its caBundle holds no certificate, but %q", words.Cut(string(bundle), 24)).
		Try("leave caBundle out where something injects it, and otherwise set it to the CA's PEM, in base64 once")
	return f, true
}

func wrongName(names []string, host string) findings.Finding {
	return findings.New(findings.Error, findings.CertWrongName,
		"the certificate is for %s, and the API server checks exactly %s",
		cmp.Or(words.List(names), "IP addresses only"), host).
		Try("issue it with that name")
}

// certificateFindings verifies a served chain as the API server does.
func (w *examinedWebhook) certificateFindings(chain []*x509.Certificate) []findings.Finding {
	address, err := w.address()
	if err != nil || len(chain) == 0 {
		return nil
	}
	leaf := chain[0]
	if f, faulty := analyze.JudgeCertificate(leaf, time.Now()); faulty {
		return one(f)
	}
	if leaf.VerifyHostname(address.Hostname()) != nil {
		return one(wrongName(leaf.DNSNames, address.Hostname()))
	}

	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	if !options.Roots.AppendCertsFromPEM(w.clientConfig.CABundle) {
		return nil
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := leaf.Verify(options); err != nil {
		return one(untrusted(leaf, err))
	}

	left := time.Until(leaf.NotAfter)
	lifetime := leaf.NotAfter.Sub(leaf.NotBefore)
	if left < expiresSoon && left < lifetime/10 {
		return one(findings.New(findings.Warning, findings.CertExpired,
			"the serving certificate expires in %s", left.Round(time.Minute)).
			Try("renew it, and have the server reload it"))
	}
	return nil
}

// untrusted explains why a certificate that is sound in itself fails verification.
func untrusted(leaf *x509.Certificate, err error) findings.Finding {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return findings.New(findings.Error, findings.CertExpired, "the CA in its caBundle has expired").
			Try("renew the CA and the serving certificate")
	}
	return findings.New(findings.Error, findings.CACertMismatch,
		"the serving certificate, issued by %q, is not signed by its caBundle", leaf.Issuer.CommonName).
		Because("usually a chart made a new CA and the pod still serves the old certificate").
		Try("restart the webhook's pods, or set caBundle to the CA that signed it")
}
