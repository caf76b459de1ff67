package doctor

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/base/words"
)

// kubebuilder writes this Service in every project, and kustomize rewrites it.
const (
	scaffoldService   = "webhook-service"
	scaffoldNamespace = "system"
)

// meantServices returns the Services that a webhook may have meant in place of
// one that does not exist. A like name is not enough, since most operators have
// a Service named PROJECT-webhook-service: it must belong to the same project.
func (s *snapshot) meantServices(w *examinedWebhook) []corev1.Service {
	return keep(s.services, func(service corev1.Service) bool {
		return isNamedLike(&service, w.clientConfig.Service) && s.isSameProject(w, &service)
	})
}

func isNamedLike(service *corev1.Service, ref *admissionv1.ServiceReference) bool {
	prefixed := strings.HasSuffix(service.Name, "-"+ref.Name) || strings.HasSuffix(ref.Name, "-"+service.Name)
	replacesScaffold := isScaffold(ref) && strings.Contains(service.Name, "webhook")
	return service.Name == ref.Name || prefixed || replacesScaffold || isTypoFor(ref.Name, service.Name)
}

func isTypoFor(written, service string) bool {
	if _, near := words.Nearest(written, []string{service}); !near {
		return false
	}

	// The words that all names share make any two look near, so the rest must be near too.
	writtenProject := projectOf(written)
	project := projectOf(service)
	_, near := words.Nearest(writtenProject, []string{project})
	return near || strings.HasPrefix(writtenProject, project)
}

func isScaffold(ref *admissionv1.ServiceReference) bool {
	return ref.Name == scaffoldService && ref.Namespace == scaffoldNamespace
}

func (s *snapshot) isSameProject(w *examinedWebhook, service *corev1.Service) bool {
	for _, key := range []string{"app.kubernetes.io/instance", "app.kubernetes.io/name"} {
		ours, theirs := w.meta.Labels[key], service.Labels[key]
		if ours != "" && theirs != "" {
			return ours == theirs
		}
	}

	ownName := w.meta.Name
	if w.crd != nil {
		// The rest of the group is a domain, which a company's projects share.
		ownName, _, _ = strings.Cut(w.crd.Spec.Group, ".")
	}
	ownWords := "-" + strings.ReplaceAll(ownName, ".", "-") + "-"
	project := projectOf(service.Name)
	namedForIt := project != "" && strings.Contains(ownWords, "-"+project+"-")
	return namedForIt || service.Namespace == w.clientConfig.Service.Namespace || s.servesOwnGroup(w, service)
}

// projectOf is a Service's name without the words that every operator's has.
func projectOf(service string) string {
	generic := []string{
		"webhook", "webhooks", "service", "svc", "server", "operator", "controller", "manager", "admission",
		"conversion",
	}
	parts := strings.Split(service, "-")
	for len(parts) > 0 && slices.Contains(generic, parts[len(parts)-1]) {
		parts = parts[:len(parts)-1]
	}
	return strings.Join(parts, "-")
}

// servesOwnGroup reports whether the Service has an admission webhook for a CRD's own resource,
// and none for other groups' custom resources, as a policy engine's has.
func (s *snapshot) servesOwnGroup(w *examinedWebhook, service *corev1.Service) bool {
	if w.crd == nil {
		return false
	}

	var groups []string
	for _, other := range s.webhooks() {
		if other.admission != nil && refersTo(other.clientConfig.Service, service) {
			for _, rule := range other.admission.Rules {
				groups = append(groups, rule.APIGroups...)
			}
		}
	}

	_, domain, _ := strings.Cut(w.crd.Spec.Group, ".")
	isForeign := func(group string) bool {
		inOtherDomain := strings.Contains(group, ".") && !strings.HasSuffix(group, domain)
		return group == "*" || inOtherDomain
	}
	return slices.Contains(groups, w.crd.Spec.Group) && !slices.ContainsFunc(groups, isForeign)
}
