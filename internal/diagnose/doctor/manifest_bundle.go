package doctor

import (
	"bytes"
	"crypto/x509"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// bundleFindings are about the caBundle that the webhook would have once it is installed.
func (m *manifestSnapshot) bundleFindings(w *examinedWebhook) []findings.Finding {
	bundle := w.clientConfig.CABundle
	getsFilled := w.hasInjector() || m.mayFillBundle(w)

	if f, found := w.placeholderBundle(); found {
		isVariable := bytes.ContainsAny(bundle, "$<{")
		getsReplaced := getsFilled && w.crd == nil // a CRD with such a caBundle is refused first
		if isVariable || getsReplaced {
			f.Severity = findings.Warning
		}
		return one(f)
	}

	switch {
	case len(bundle) > 0 && w.hasInjector():
		return one(findings.New(findings.Warning, findings.GitOpsResetsCABundle,
			"it sets a caBundle and also asks for one to be injected").
			Because("each apply or sync undoes the injector's work").
			Try("leave caBundle out"))
	case !w.lacksBundle():
		return nil
	case w.meta.Annotations[injectFrom] != "":
		return m.issuerFindings(w)
	case getsFilled:
		return nil
	}

	f := findings.New(findings.Error, findings.CABundleNotInjected,
		"it has no caBundle, and nothing in the input fills one in").
		Because("the API server would check the Service's certificate against public roots").
		Try("set caBundle, or annotate it with %s", injectFrom)
	if m.looksPartial(w) {
		f.Severity = findings.Warning
	}
	return one(f)
}

// looksPartial reports whether the webhook seems to be part of an installation,
// or one that kustomize has yet to rewrite. It may then get its caBundle from the rest.
func (m *manifestSnapshot) looksPartial(w *examinedWebhook) bool {
	ref := w.clientConfig.Service
	hasNoRules := w.admission != nil && len(w.admission.Rules) == 0
	hasNoServer := len(m.workloads) == 0 && m.service(ref) == nil
	return hasNoRules || hasNoServer || ref.Namespace == scaffoldNamespace
}

// mayFillBundle reports whether anything in the input has permission to write the webhook's caBundle.
func (m *manifestSnapshot) mayFillBundle(w *examinedWebhook) bool {
	resource := "customresourcedefinitions"
	if w.configuration != nil {
		resource = w.configuration.Ref().Resource
	}

	isWrite := func(verb string) bool { return verb == "update" || verb == "patch" || verb == "*" }
	allowsWrite := func(rule rbacv1.PolicyRule) bool {
		covers := slices.Contains(rule.Resources, resource) || slices.Contains(rule.Resources, "*")
		return covers && slices.ContainsFunc(rule.Verbs, isWrite)
	}
	for _, role := range manifests.ObjectsOf[rbacv1.ClusterRole](m.input, "ClusterRole") {
		if slices.ContainsFunc(role.Rules, allowsWrite) {
			return true
		}
	}
	return false
}

// issuerFindings checks the Certificate that the webhook's annotation names.
func (m *manifestSnapshot) issuerFindings(w *examinedWebhook) []findings.Finding {
	named := w.meta.Annotations[injectFrom]
	namespace, name, _ := strings.Cut(named, "/")
	certificates := manifests.ObjectsOf[certManagerCertificate](m.input, "Certificate")
	at := slices.IndexFunc(certificates, func(c certManagerCertificate) bool {
		return c.Name == name && sameNamespace(c.Namespace, namespace)
	})

	if at >= 0 {
		host := webhook.ServiceHost(w.clientConfig.Service)
		issued := &x509.Certificate{DNSNames: certificates[at].Spec.DNSNames}
		if len(issued.DNSNames) > 0 && issued.VerifyHostname(host) != nil {
			return one(wrongName(issued.DNSNames, host))
		}
		return nil
	}
	if len(certificates) == 0 && len(m.workloads) == 0 {
		return nil // the rest is installed apart
	}

	f := findings.New(findings.Error, findings.CABundleNotInjected,
		"%s names the Certificate %s, which is not in the input", injectFrom, named).
		Try("name it as NAMESPACE/NAME, or add it")
	if len(certificates) == 0 {
		f.Severity = findings.Warning
	}
	return one(f)
}
