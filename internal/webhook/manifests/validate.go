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

// validate finds the mistakes that need no API server to see. The rest show in
// a dry run, before anything is created.
func validate(c *webhook.Configuration) (problems []string) {
	if want := admissionv1.SchemeGroupVersion.String(); strings.HasSuffix(c.APIVersion, "/v1beta1") {
		return []string{c.APIVersion + " is not served since Kubernetes 1.22; use " + want + ", which also needs sideEffects and admissionReviewVersions"}
	} else if c.APIVersion != want {
		return []string{fmt.Sprintf("apiVersion must be %s, not %q", want, c.APIVersion)}
	}
	if len(validation.IsDNS1123Subdomain(c.Name)) > 0 {
		problems = append(problems, fmt.Sprintf("metadata.name must be a lower-case DNS name, not %q", c.Name))
	}
	seen := map[string]bool{}
	for i := range c.Webhooks {
		w := &c.Webhooks[i]
		found := validateWebhook(w, c.Mutating())
		if seen[w.Name] {
			found = append(found, fmt.Sprintf("name %q is used twice", w.Name))
		}
		seen[w.Name] = true
		for _, problem := range found {
			problems = append(problems, fmt.Sprintf("webhooks[%d].%s", i, problem))
		}
	}
	return problems
}

func validateWebhook(w *webhook.Webhook, mutating bool) (problems []string) {
	check := func(ok bool, problem string) {
		if !ok {
			problems = append(problems, problem)
		}
	}
	check(strings.Count(w.Name, ".") >= 2 && len(validation.IsDNS1123Subdomain(w.Name)) == 0,
		fmt.Sprintf("name must be a DNS name of three or more parts, such as pods.example.com, not %q", w.Name))
	check((w.ClientConfig.URL == nil) != (w.ClientConfig.Service == nil), "clientConfig needs either url or service")
	check(w.SideEffects != nil && oneOf(w.SideEffects, "None", "NoneOnDryRun"), "sideEffects must be None or NoneOnDryRun")
	check(slices.Contains(w.AdmissionReviewVersions, "v1") || slices.Contains(w.AdmissionReviewVersions, "v1beta1"),
		"admissionReviewVersions must list v1 or v1beta1")
	check(oneOf(w.FailurePolicy, "Fail", "Ignore"), "failurePolicy must be Fail or Ignore")
	check(oneOf(w.MatchPolicy, "Exact", "Equivalent"), "matchPolicy must be Exact or Equivalent")
	check(oneOf(w.ReinvocationPolicy, "Never", "IfNeeded"), "reinvocationPolicy must be Never or IfNeeded")
	check(mutating || w.ReinvocationPolicy == nil, "reinvocationPolicy is for mutating webhooks only")
	check(w.TimeoutSeconds == nil || *w.TimeoutSeconds >= 1 && *w.TimeoutSeconds <= 30, "timeoutSeconds must be from 1 to 30")
	_, err := metav1.LabelSelectorAsSelector(w.NamespaceSelector)
	check(err == nil, fmt.Sprint("namespaceSelector: ", err))
	_, err = metav1.LabelSelectorAsSelector(w.ObjectSelector)
	check(err == nil, fmt.Sprint("objectSelector: ", err))
	for i, rule := range w.Rules {
		at := fmt.Sprintf("rules[%d]", i)
		check(len(rule.APIGroups) > 0 && len(rule.APIVersions) > 0 && len(rule.Resources) > 0 && len(rule.Operations) > 0,
			at+` needs apiGroups ("" is the core group), apiVersions, resources and operations`)
		check(oneOf(rule.Scope, "*", "Cluster", "Namespaced"), at+".scope must be Cluster, Namespaced or *")
		for _, operation := range rule.Operations {
			check(oneOf(&operation, "*", "CREATE", "UPDATE", "DELETE", "CONNECT"),
				fmt.Sprintf("%s.operations takes CREATE, UPDATE, DELETE, CONNECT or *, not %q", at, operation))
		}
	}
	return problems
}

func oneOf[T ~string](value *T, allowed ...T) bool {
	return value == nil || slices.Contains(allowed, *value)
}
