package doctor

import (
	"context"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
)

// followChain goes from a clientConfig to the certificate, as far as it holds.
func (c *clusterSnapshot) followChain(ctx context.Context, w *examinedWebhook) {
	var behind *server
	if w.clientConfig.Service == nil {
		w.checkURL(c.client.IsLoopback())
		behind = c.localServer(ctx, w)
	} else {
		behind = c.serverBehind(w, c.findService(ctx, w), func(s *server) { c.examineServer(ctx, s) })
	}
	if !w.isBroken() {
		w.note(c.bundleFindings(ctx, w)...)
	}
	if !w.isBroken() {
		w.note(w.certificateFindings(behind.certificates)...)
	}
	c.checkDeadlock(ctx, w, behind)
}

// findService returns the webhook's Service, or notes why it cannot.
func (c *clusterSnapshot) findService(ctx context.Context, w *examinedWebhook) *corev1.Service {
	ref := w.clientConfig.Service
	if service := c.service(ref); service != nil {
		return service
	}
	if !c.servicesListed {
		service, err := c.client.CoreV1().Services(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err == nil {
			return service
		}
		if !apierrors.IsNotFound(err) {
			w.note(notChecked("the Service "+ref.Namespace+"/"+ref.Name, err))
			return nil
		}
	}

	missing := w.missingService("does not exist")
	if c.suggestService(w, missing) {
		return nil
	}
	const outlived = "its project has no Service like it, so this has most likely outlived its installation"
	switch {
	case isScaffold(ref):
		w.note(missing.Try(deployTheOperator))
	case w.crd != nil:
		w.note(missing.Because(outlived).
			Try("install the conversion webhook again; strategy None is safe only once spec.versions and " +
				"status.storedVersions both have just one version"))
	default:
		missing.Code = findings.StaleConfig
		w.note(missing.Because(outlived).
			Try("install the webhook again; only if it was uninstalled for good, delete this configuration, " +
				"after which nothing checks what it checked"))
	}
	return nil
}

func (c *clusterSnapshot) bundleFindings(ctx context.Context, w *examinedWebhook) []findings.Finding {
	if f, found := w.placeholderBundle(); found {
		return one(f)
	}
	if w.lacksBundle() {
		return one(c.uninjected(ctx, w))
	}
	return nil
}

// uninjected explains a Service reference without a caBundle.
func (c *clusterSnapshot) uninjected(ctx context.Context, w *examinedWebhook) findings.Finding {
	f := findings.New(findings.Error, findings.CABundleNotInjected,
		"it has no caBundle, so the API server does not trust the Service's certificate")
	namespace, name, namesCertificate := strings.Cut(w.meta.Annotations[injectFrom], "/")
	switch {
	case !w.hasInjector():
		return f.Because("no annotation asks an injector to fill it in").
			Try("set caBundle, or annotate it with %s", injectFrom)
	case !namesCertificate:
		return f.Because("its injector has not filled it in").Try("check that the injector runs, and read its log")
	case !c.discovery.HasGroup("cert-manager.io"):
		return f.Because("it asks cert-manager for one, which is not installed").
			Try("install cert-manager, or set caBundle")
	}

	get := c.client.Request(http.MethodGet, "/apis/cert-manager.io/v1").
		Namespace(namespace).Resource("certificates").Name(name)
	certificate, err := kube.Into[certManagerCertificate](ctx, get)
	if apierrors.IsNotFound(err) {
		return f.Because("it asks for the CA of the Certificate %s/%s, which does not exist", namespace, name).
			Try("correct the annotation %s", injectFrom)
	}
	if err == nil && len(certificate.Status.Conditions) > 0 {
		if ready := certificate.Status.Conditions[0]; ready.Status != metav1.ConditionTrue {
			return f.Because("the Certificate %s/%s is not ready: %s", namespace, name, ready.Message).
				Try("check its Issuer")
		}
	}
	return f.Because("cert-manager's CA injector has not filled it in").
		Try("check that cert-manager-cainjector runs, and read its log")
}

// checkDeadlock makes a self-deadlock the root cause, where it explains why there are no pods.
func (c *clusterSnapshot) checkDeadlock(ctx context.Context, w *examinedWebhook, behind *server) {
	f, found := c.selfDeadlock(ctx, w, behind)
	if !found {
		return
	}

	isNotReady := func(o observation) bool { return o.Code == findings.BackendNotReady }
	hasPods := behind.workloads[0].Kind == "Pod"
	if hasPods || !w.isBroken() || !isNotReady(*w.rootCause) {
		w.remark(f)
		return
	}

	f.Severity = findings.Error
	f.Cause = "that has happened: " + w.rootCause.Message
	w.retract(isNotReady)
	w.note(f)
}
