package manifests

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/whdev/whdev/internal/webhook"
)

// maxTimeoutSeconds is the API server's limit.
const maxTimeoutSeconds = 30

// validate finds the mistakes that need no API server to see. The rest show in
// a dry run, before anything is created.
func validate(c *webhook.Configuration) (all []string) {
	want := admissionv1.SchemeGroupVersion.String()
	if strings.HasSuffix(c.APIVersion, "/v1beta1") {
		return []string{fmt.Sprintf("%s is not served since Kubernetes 1.22; use %s, "+
			"which also needs sideEffects and admissionReviewVersions", c.APIVersion, want)}
	}
	if c.APIVersion != want {
		return []string{fmt.Sprintf("apiVersion must be %s, not %q", want, c.APIVersion)}
	}
	if !isDNSName(c.Name) {
		all = append(all, fmt.Sprintf("metadata.name must be a lower-case DNS name, not %q", c.Name))
	}

	seen := map[string]bool{}
	for i := range c.Webhooks {
		w := &c.Webhooks[i]
		found := validateWebhook(w, c.Mutating())
		found.require(!seen[w.Name], "name %q is used twice", w.Name)
		seen[w.Name] = true
		for _, problem := range found {
			all = append(all, fmt.Sprintf("webhooks[%d].%s", i, problem))
		}
	}
	return all
}

type problems []string

func (p *problems) require(ok bool, format string, args ...any) {
	if !ok {
		*p = append(*p, fmt.Sprintf(format, args...))
	}
}

func isDNSName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

func validateWebhook(w *webhook.Webhook, mutating bool) (p problems) {
	p.require(strings.Count(w.Name, ".") >= 2 && isDNSName(w.Name),
		"name must be a DNS name of three or more parts, such as pods.example.com, not %q", w.Name)

	hasURL := w.ClientConfig.URL != nil
	hasService := w.ClientConfig.Service != nil
	p.require(hasURL != hasService, "clientConfig needs either url or service")
	p.require(w.SideEffects != nil && oneOf(w.SideEffects, "None", "NoneOnDryRun"),
		"sideEffects must be None or NoneOnDryRun")
	p.require(slices.Contains(w.AdmissionReviewVersions, "v1") || slices.Contains(w.AdmissionReviewVersions, "v1beta1"),
		"admissionReviewVersions must list v1 or v1beta1")
	p.require(oneOf(w.FailurePolicy, "Fail", "Ignore"), "failurePolicy must be Fail or Ignore")
	p.require(oneOf(w.MatchPolicy, "Exact", "Equivalent"), "matchPolicy must be Exact or Equivalent")
	p.require(oneOf(w.ReinvocationPolicy, "Never", "IfNeeded"), "reinvocationPolicy must be Never or IfNeeded")
	p.require(mutating || w.ReinvocationPolicy == nil, "reinvocationPolicy is for mutating webhooks only")
	if timeout := w.TimeoutSeconds; timeout != nil {
		p.require(*timeout >= 1 && *timeout <= maxTimeoutSeconds,
			"timeoutSeconds must be from 1 to %d", maxTimeoutSeconds)
	}

	_, err := metav1.LabelSelectorAsSelector(w.NamespaceSelector)
	p.require(err == nil, "namespaceSelector: %v", err)
	_, err = metav1.LabelSelectorAsSelector(w.ObjectSelector)
	p.require(err == nil, "objectSelector: %v", err)

	for i, rule := range w.Rules {
		hasResources := len(rule.APIGroups) > 0 && len(rule.APIVersions) > 0 && len(rule.Resources) > 0
		p.require(hasResources && len(rule.Operations) > 0,
			`rules[%d] needs apiGroups ("" is the core group), apiVersions, resources and operations`, i)
		p.require(oneOf(rule.Scope, "*", "Cluster", "Namespaced"),
			"rules[%d].scope must be Cluster, Namespaced or *", i)
		for _, operation := range rule.Operations {
			p.require(oneOf(&operation, "*", "CREATE", "UPDATE", "DELETE", "CONNECT"),
				"rules[%d].operations takes CREATE, UPDATE, DELETE, CONNECT or *, not %q", i, operation)
		}
	}
	return p
}

// oneOf is also true of a field that is not set.
func oneOf[T ~string](value *T, allowed ...T) bool {
	return value == nil || slices.Contains(allowed, *value)
}
