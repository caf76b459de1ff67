package doctor

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/base/words"
)

// meantServices returns the Services that a caller may have meant in place of
// one that does not exist. A like name is not enough, since most operators have
// a Service named PROJECT-webhook-service: it must belong to the same project.
func (w *world) meantServices(c *caller) (meant []*corev1.Service) {
	for i := range w.services {
		if service := &w.services[i]; isNamedLike(service, c.to.Service) && w.isSameProject(c, service) {
			meant = append(meant, service)
		}
	}
	return meant
}

func isNamedLike(service *corev1.Service, ref *admissionv1.ServiceReference) bool {
	_, slip := words.Nearest(ref.Name, []string{service.Name})
	if meant, found := projectOf(ref.Name), projectOf(service.Name); slip && !strings.HasPrefix(meant, found) {
		_, slip = words.Nearest(meant, []string{found}) // the words that all names share make any two look near
	}
	prefixed := strings.HasSuffix(service.Name, "-"+ref.Name) || strings.HasSuffix(ref.Name, "-"+service.Name)
	forWebhooks := strings.Contains(service.Name, "webhook") && strings.Contains(ref.Name, "webhook")
	return service.Name == ref.Name || slip || prefixed || forWebhooks && isScaffold(ref)
}

func isScaffold(ref *admissionv1.ServiceReference) bool {
	return ref.Name == "webhook-service" && ref.Namespace == "system"
}

func (w *world) isSameProject(c *caller, service *corev1.Service) bool {
	for _, key := range []string{"app.kubernetes.io/instance", "app.kubernetes.io/name"} {
		if ours, theirs := c.meta.Labels[key], service.Labels[key]; ours != "" && theirs != "" {
			return ours == theirs
		}
	}
	ownName := c.meta.Name
	if c.crd != nil {
		ownName, _, _ = strings.Cut(c.crd.Spec.Group, ".") // the rest is a domain, which a company's projects share
	}
	project := projectOf(service.Name)
	namedForIt := project != "" && strings.Contains("-"+strings.ReplaceAll(ownName, ".", "-")+"-", "-"+project+"-")
	return namedForIt || service.Namespace == c.to.Service.Namespace || w.servesOwnGroup(c, service)
}

// projectOf is a Service's name without the words that every operator's has.
func projectOf(service string) string {
	generic := []string{"webhook", "webhooks", "service", "svc", "server", "operator", "controller", "manager", "admission", "conversion"}
	parts := strings.Split(service, "-")
	for len(parts) > 0 && slices.Contains(generic, parts[len(parts)-1]) {
		parts = parts[:len(parts)-1]
	}
	return strings.Join(parts, "-")
}

// servesOwnGroup reports whether the Service has an admission webhook for a CRD's own resource,
// and none for other groups' custom resources, as a policy engine's has.
func (w *world) servesOwnGroup(c *caller, service *corev1.Service) (serves bool) {
	if c.crd == nil {
		return false
	}
	_, domain, _ := strings.Cut(c.crd.Spec.Group, ".")
	for _, other := range w.callers() {
		to := other.to.Service
		if other.wh == nil || to == nil || to.Name != service.Name || !sameNamespace(to.Namespace, service.Namespace) {
			continue
		}
		for _, one := range other.wh.Rules {
			if slices.ContainsFunc(one.APIGroups, func(group string) bool {
				return group == "*" || strings.Contains(group, ".") && !strings.HasSuffix(group, domain)
			}) {
				return false
			}
			serves = serves || slices.Contains(one.APIGroups, c.crd.Spec.Group)
		}
	}
	return serves
}
