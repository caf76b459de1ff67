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

// AddShorthand adds the webhooks of --mutate or --validate, as one
// configuration of the given kind.
func (in *Input) AddShorthand(kind string, values []string) error {
	if len(values) == 0 {
		return nil
	}
	verb := map[string]string{webhook.MutatingKind: "mutate", webhook.ValidatingKind: "validate"}[kind]
	c := webhook.NewConfiguration(kind, verb)
	c.Source, c.Generated = "--"+verb, true
	for _, value := range values {
		resource, path, _ := strings.Cut(value, "=")
		parts := shorthand.FindStringSubmatch(strings.Replace(value, resource, strings.ToLower(resource), 1))
		if parts == nil {
			return fmt.Errorf("--%s %q: write RESOURCE=PATH, as in pods=/%[1]s or deployments.apps=/%[1]s", verb, value)
		}
		name, group, subresource := parts[1], parts[2], parts[3]
		rule := admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
			Rule:       admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: []string{strings.TrimSuffix(name+"/"+subresource, "/")}},
		}
		if kube.IsConnect(subresource) {
			rule.Operations = []admissionv1.OperationType{admissionv1.Connect}
		}
		name = strings.Trim(strings.ReplaceAll(name+"-"+subresource, "*", "all"), "-")
		taken := func(w webhook.Webhook) bool { return strings.HasPrefix(w.Name, name+".") }
		if slices.ContainsFunc(c.Webhooks, taken) {
			name = fmt.Sprintf("%s-%d", name, len(c.Webhooks)+1)
		}
		c.Webhooks = append(c.Webhooks, webhook.Webhook{
			Name:                    name + "." + verb + ".whdev",
			ClientConfig:            admissionv1.WebhookClientConfig{URL: new("https://" + path)},
			Rules:                   []admissionv1.RuleWithOperations{rule},
			SideEffects:             new(admissionv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
		})
	}
	in.Sources = append(in.Sources, c.Source)
	in.Configurations = append(in.Configurations, c)
	return nil
}

// ResolveShorthand fills in the group of a resource that a flag named without
// one, as kubectl would: "deployments" means deployments.apps.
func (in *Input) ResolveShorthand(discovery *kube.Discovery) {
	for _, c := range in.Configurations {
		for _, wh := range c.Webhooks {
			if !c.Generated || !strings.HasPrefix(c.Source, "--") || wh.Rules[0].APIGroups[0] != "" {
				continue
			}
			rule := wh.Rules[0]
			name, _, _ := strings.Cut(rule.Resources[0], "/")
			if _, core := discovery.Find(func(r kube.Resource) bool { return r.Group == "" && r.Resource == name }); core {
				continue
			}
			if r, ok := discovery.Find(func(r kube.Resource) bool { return r.Resource == name }); ok {
				rule.APIGroups[0] = r.Group
			} else if name == "*" {
				rule.APIGroups[0] = "*"
			}
		}
	}
}
