package doctor

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
)

// This file has the first links of a webhook's chain: its url, or its Service and port.

// address is the host and port that the API server dials.
func (w *examinedWebhook) address() (*url.URL, error) {
	return url.Parse("https://" + webhook.Backend(w.clientConfig))
}

// checkURL notes a url that the API server cannot reach. LocalAPIServer says that it runs on this machine.
func (w *examinedWebhook) checkURL(localAPIServer bool) {
	address, err := w.address()
	if err != nil {
		return
	}
	host := address.Hostname()
	if kube.IsLoopbackHost(host) && !localAPIServer {
		w.note(findings.New(findings.Advice, findings.URLHostUnresolvable,
			"the url names %s, which is the API server's own machine", host).
			Try("to reach a webhook on your machine, use whdev up"))
		return
	}

	name, rest, _ := strings.Cut(host, ".")
	namespace, suffix, _ := strings.Cut(rest, ".")
	isClusterDNS := suffix == "svc" || strings.HasPrefix(suffix, "svc.") || strings.HasSuffix(host, ".cluster.local")
	if !isClusterDNS {
		return
	}

	patch := clientConfigPatch{replacesURL: true, name: name, namespace: namespace}
	patch.port, _ = strconv.Atoi(address.Port()) // without a port, none is set
	if path := webhook.Path(w.clientConfig); path != "/" {
		patch.path = path
	}
	f := findings.New(findings.Error, findings.URLHostUnresolvable,
		"the url names %s, which the API server cannot usually resolve", host).
		Because("it does not use the cluster's DNS; it finds a Service only through clientConfig.service").
		Try("use a Service reference")
	if len(w.clientConfig.CABundle) == 0 {
		f.Fix += ", which also needs the caBundle that this webhook lacks (" + string(findings.CABundleNotInjected) +
			")"
	}
	w.observe(observation{Finding: f, patch: patch})
}

// missingService is the finding, without a fix, for a Service that is absent in the given way.
func (w *examinedWebhook) missingService(absence string) findings.Finding {
	ref := w.clientConfig.Service
	f := findings.New(findings.Error, findings.WrongServiceRef,
		"it names the Service %s/%s, which %s", ref.Namespace, ref.Name, absence)
	if isScaffold(ref) {
		f.Cause = "that is the scaffold's placeholder, which kustomize rewrites only when it builds config/default; " +
			"this was applied apart from it"
	}
	return f
}

const deployTheOperator = "deploy the operator and name its Service; meanwhile whdev up serves it from your machine"

// suggestService notes a missing Service with those that may have been meant. It reports whether there are any.
func (s *snapshot) suggestService(w *examinedWebhook, missing findings.Finding) bool {
	meant := s.meantServices(w)
	if len(meant) == 0 {
		return false
	}

	if len(meant) == 1 {
		namespace := cmp.Or(meant[0].Namespace, w.clientConfig.Service.Namespace)
		f := missing.Try("if the Service %s/%s is this project's, as it seems, name that", namespace, meant[0].Name)
		w.observe(observation{Finding: f, patch: clientConfigPatch{name: meant[0].Name, namespace: namespace}})
		return true
	}

	var names []string
	for _, service := range meant {
		names = append(names, webhook.QualifiedName(service.Namespace, service.Name))
	}
	w.note(missing.Try("name this project's own Service; the candidates are %s", words.List(names)))
	return true
}

// port returns the Service's port that the webhook calls, or notes why it cannot.
func (w *examinedWebhook) port(service *corev1.Service) (corev1.ServicePort, bool) {
	wanted := webhook.ServicePort(w.clientConfig.Service)
	var others []string
	for _, port := range service.Spec.Ports {
		if port.Port == wanted {
			return port, true
		}
		others = append(others, fmt.Sprint(port.Port))
	}
	if len(others) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
		return corev1.ServicePort{}, false
	}

	f := findings.New(findings.Error, findings.WrongPort,
		"it calls port %d, and the Service %s has only %s", wanted, service.Name, words.List(others))
	if wanted == webhook.DefaultPort {
		f.Cause = "clientConfig.service.port is 443 unless it is set"
	}
	if len(others) > 1 { // the first may be for metrics
		w.note(f.Try("set clientConfig.service.port to the one that leads to the webhook"))
	} else {
		patch := clientConfigPatch{port: int(service.Spec.Ports[0].Port)}
		w.observe(observation{Finding: f.Try("set the port"), patch: patch})
	}
	return corev1.ServicePort{}, false
}
