package doctor

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/cert"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

const injectFrom = "cert-manager.io/inject-ca-from"

func hasInjector(c *caller) bool {
	return slices.ContainsFunc(webhook.InjectorAnnotations(), func(key string) bool { return c.meta.Annotations[key] != "" })
}

func (w *world) bundleFindings(ctx context.Context, c *caller) []findings.Finding {
	one := func(f findings.Finding) []findings.Finding { return []findings.Finding{f} }
	resource := "customresourcedefinitions"
	if c.configuration != nil {
		resource = c.configuration.Ref().Resource
	}
	filled := w.input != nil && (hasInjector(c) || w.mayFillBundles(resource))
	_, unparsed := cert.ParseCertsPEM(c.to.CABundle)
	switch {
	case len(c.to.CABundle) > 0 && unparsed != nil:
		f := findings.New(findings.Error, findings.CABundlePlaceholder, "its caBundle holds no certificate, but %q", words.Cut(string(c.to.CABundle), 24)).
			Try("leave caBundle out where something injects it, and otherwise set it to the CA's PEM, in base64 once")
		if variable := strings.ContainsAny(string(c.to.CABundle), "$<{"); w.input != nil && (variable || filled && c.crd == nil) {
			f.Severity = findings.Warning
		}
		return one(f)
	case len(c.to.CABundle) > 0 && w.input != nil && hasInjector(c):
		return one(findings.New(findings.Warning, findings.GitOpsResetsCABundle, "it sets a caBundle and also asks for one to be injected").
			Because("each apply or sync undoes the injector's work").Try("leave caBundle out"))
	case len(c.to.CABundle) > 0 || c.to.Service == nil:
		return nil
	case w.input == nil:
		return one(w.uninjected(ctx, c))
	case c.meta.Annotations[injectFrom] != "":
		return w.issuerFindings(c)
	case filled:
		return nil
	}
	f := findings.New(findings.Error, findings.CABundleNotInjected, "it has no caBundle, and nothing in the input fills one in").
		Because("the API server would check the Service's certificate against public roots").Try("set caBundle, or annotate it with %s", injectFrom)
	// Part of an installation, or one that kustomize has yet to rewrite, may get it from the rest.
	if len(c.webhookRules()) == 0 && c.crd == nil || c.to.Service.Namespace == "system" || len(w.workloads) == 0 && w.knownService(c.to.Service) == nil {
		f.Severity = findings.Warning
	}
	return one(f)
}

func (c *caller) webhookRules() []rule {
	if c.wh == nil {
		return nil
	}
	return c.wh.Rules
}

// issuerFindings checks the Certificate that an input's annotation names.
func (w *world) issuerFindings(c *caller) []findings.Finding {
	namespace, name, _ := strings.Cut(c.meta.Annotations[injectFrom], "/")
	all := manifests.ObjectsOf[certificate](w.input, "Certificate")
	at := slices.IndexFunc(all, func(one certificate) bool { return one.Name == name && sameNamespace(one.Namespace, namespace) })
	host := webhook.ServiceHost(c.to.Service)
	switch {
	case at < 0 && len(all)+len(w.workloads) > 0:
		f := findings.New(findings.Error, findings.CABundleNotInjected, "%s names the Certificate %s, which is not in the input", injectFrom, c.meta.Annotations[injectFrom]).
			Try("name it as NAMESPACE/NAME, or add it")
		if len(all) == 0 {
			f.Severity = findings.Warning
		}
		return []findings.Finding{f}
	case at >= 0 && len(all[at].Spec.DNSNames) > 0 && (&x509.Certificate{DNSNames: all[at].Spec.DNSNames}).VerifyHostname(host) != nil:
		return []findings.Finding{wrongName(all[at].Spec.DNSNames, host)}
	}
	return nil
}

func wrongName(names []string, host string) findings.Finding {
	return findings.New(findings.Error, findings.CertWrongName, "the certificate is for %s, and the API server checks exactly %s", cmp.Or(words.List(names), "IP addresses only"), host).
		Try("issue it with that name")
}

// uninjected explains an installed Service reference without a caBundle.
func (w *world) uninjected(ctx context.Context, c *caller) findings.Finding {
	f := findings.New(findings.Error, findings.CABundleNotInjected, "it has no caBundle, so the API server does not trust the Service's certificate")
	namespace, name, named := strings.Cut(c.meta.Annotations[injectFrom], "/")
	switch {
	case !hasInjector(c):
		return f.Because("no annotation asks an injector to fill it in").Try("set caBundle, or annotate it with %s", injectFrom)
	case !named:
		return f.Because("its injector has not filled it in").Try("check that the injector runs, and read its log")
	case !w.discovery.HasGroup("cert-manager.io"):
		return f.Because("it asks cert-manager for one, which is not installed").Try("install cert-manager, or set caBundle")
	}
	found, err := kube.Into[certificate](ctx, w.client.Request(http.MethodGet, "/apis/cert-manager.io/v1").Namespace(namespace).Resource("certificates").Name(name))
	if apierrors.IsNotFound(err) {
		return f.Because("it asks for the CA of the Certificate %s/%s, which does not exist", namespace, name).Try("correct the annotation %s", injectFrom)
	}
	if err == nil && len(found.Status.Conditions) > 0 && found.Status.Conditions[0].Status != "True" {
		return f.Because("the Certificate %s/%s is not ready: %s", namespace, name, found.Status.Conditions[0].Message).Try("check its Issuer")
	}
	return f.Because("cert-manager's CA injector has not filled it in").Try("check that cert-manager-cainjector runs, and read its log")
}

// mountedCertificate is the one in a Secret of the input that a workload mounts.
func (w *world) mountedCertificate(workload Workload) []*x509.Certificate {
	for _, secret := range manifests.ObjectsOf[corev1.Secret](w.input, "Secret") {
		mounted := slices.ContainsFunc(workload.Spec.Template.Spec.Volumes, func(v corev1.Volume) bool { return v.Secret != nil && v.Secret.SecretName == secret.Name })
		if chain, err := cert.ParseCertsPEM(append(secret.Data[corev1.TLSCertKey], secret.StringData[corev1.TLSCertKey]...)); mounted && err == nil {
			return chain
		}
	}
	return nil
}

// certificateFindings verifies the served certificate as the API server does.
func (w *world) certificateFindings(c *caller, served *server) []findings.Finding {
	if served == nil || served.chain == nil {
		return nil
	}
	leaf, now := served.chain[0], time.Now()
	if f, faulty := analyze.JudgeCertificate(leaf, now); faulty {
		return []findings.Finding{f}
	}
	address, _ := url.Parse("https://" + webhook.Backend(c.to)) // it was reached by that name
	if leaf.VerifyHostname(address.Hostname()) != nil {
		return []findings.Finding{wrongName(leaf.DNSNames, address.Hostname())}
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	if !options.Roots.AppendCertsFromPEM(c.to.CABundle) {
		return nil
	}
	for _, intermediate := range served.chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := leaf.Verify(options)
	if invalid := new(x509.CertificateInvalidError); errors.As(err, invalid) && invalid.Reason == x509.Expired {
		return []findings.Finding{findings.New(findings.Error, findings.CertExpired, "the CA in its caBundle has expired").Try("renew the CA and the serving certificate")}
	} else if err != nil {
		return []findings.Finding{findings.New(findings.Error, findings.CACertMismatch, "the serving certificate, issued by %q, is not signed by its caBundle", leaf.Issuer.CommonName).
			Because("usually a chart made a new CA and the pod still serves the old certificate").Try("restart the webhook's pods, or set caBundle to the CA that signed it")}
	}
	if left := leaf.NotAfter.Sub(now); left < 7*24*time.Hour && left < leaf.NotAfter.Sub(leaf.NotBefore)/10 {
		return []findings.Finding{findings.New(findings.Warning, findings.CertExpired, "the serving certificate expires in %s", left.Round(time.Minute)).Try("renew it, and have the server reload it")}
	}
	return nil
}
