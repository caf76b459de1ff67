package manifests

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
)

// shorthand is RESOURCE[.GROUP][/SUBRESOURCE]=PATH.
var shorthand = regexp.MustCompile(`^([a-z0-9*][a-z0-9-]*)(?:\.([a-z0-9*][a-z0-9.-]*))?(?:/([a-z*]+))?=(/\S*)?$`)

// addShorthand adds the webhooks of --mutate or --validate, as one
// configuration of the given kind.
func (in *Input) addShorthand(kind string, values []string, reviewVersion string) error {
	if len(values) == 0 {
		return nil
	}
	verb := "validate"
	if kind == webhook.MutatingKind {
		verb = "mutate"
	}
	c := webhook.NewConfiguration(kind, verb)
	c.Source = "--" + verb
	c.Generated = true

	for _, value := range values {
		resource, path, _ := strings.Cut(value, "=")
		parts := shorthand.FindStringSubmatch(strings.Replace(value, resource, strings.ToLower(resource), 1))
		if parts == nil {
			return fmt.Errorf("--%s %q: write RESOURCE=PATH, as in pods=/%[1]s or deployments.apps=/%[1]s", verb, value)
		}

		resource, group, subresource := parts[1], parts[2], parts[3]
		c.Webhooks = append(c.Webhooks, webhook.Webhook{
			Name:                    unusedLabel(c.Webhooks, resource, subresource) + "." + verb + ".whdev",
			ClientConfig:            admissionv1.WebhookClientConfig{URL: new("https://" + path)},
			Rules:                   []admissionv1.RuleWithOperations{shorthandRule(group, resource, subresource)},
			SideEffects:             new(admissionv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{reviewVersion},
		})
	}

	in.Sources = append(in.Sources, c.Source)
	in.Configurations = append(in.Configurations, c)
	in.shorthands = append(in.shorthands, c.Webhooks...)
	return nil
}

func shorthandRule(group, resource, subresource string) admissionv1.RuleWithOperations {
	operations := []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}
	if kube.IsConnect(subresource) {
		operations = []admissionv1.OperationType{admissionv1.Connect}
	}
	return admissionv1.RuleWithOperations{
		Operations: operations,
		Rule: admissionv1.Rule{
			APIGroups:   []string{group},
			APIVersions: []string{"*"},
			Resources:   []string{strings.TrimSuffix(resource+"/"+subresource, "/")},
		},
	}
}

// unusedLabel is the first part of a webhook's name, which none of the others has.
func unusedLabel(others []webhook.Webhook, resource, subresource string) string {
	label := strings.Trim(strings.ReplaceAll(resource+"-"+subresource, "*", "all"), "-")
	if slices.ContainsFunc(others, func(other webhook.Webhook) bool {
		return strings.HasPrefix(other.Name, label+".")
	}) {
		return fmt.Sprintf("%s-%d", label, len(others)+1)
	}
	return label
}

// ResolveShorthand fills in the group of a resource that a flag named without
// one, as kubectl would: "deployments" means deployments.apps.
func (in *Input) ResolveShorthand(discovery *kube.Discovery) {
	for _, hook := range in.shorthands {
		rule := &hook.Rules[0]
		if rule.APIGroups[0] == "" {
			resource, _, _ := strings.Cut(rule.Resources[0], "/")
			rule.APIGroups[0] = groupOf(resource, discovery)
		}
	}
}

// groupOf prefers the core group, which is also the answer for a resource that nothing serves.
func groupOf(resource string, discovery *kube.Discovery) string {
	if resource == "*" {
		return "*"
	}
	if _, core := discovery.Find(func(r kube.Resource) bool { return r.Group == "" && r.Resource == resource }); core {
		return ""
	}
	found, _ := discovery.Find(func(r kube.Resource) bool { return r.Resource == resource })
	return found.Group
}
