package doctor

import (
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
)

// churn is a generation that people do not reach by hand.
const churn = 100

func webhookNames(c *webhook.Configuration) (names []string) {
	for _, wh := range c.Webhooks {
		names = append(names, wh.Name)
	}
	return names
}

func sharesWebhook(a, b *webhook.Configuration) bool {
	return slices.ContainsFunc(webhookNames(a), func(name string) bool { return slices.Contains(webhookNames(b), name) })
}

// configurationFindings are about a configuration as a whole.
func (w *world) configurationFindings(c *webhook.Configuration) (all []findings.Finding) {
	if slices.ContainsFunc(c.Webhooks, func(one webhook.Webhook) bool {
		return one.SideEffects != nil && (*one.SideEffects == admissionv1.SideEffectClassSome || *one.SideEffects == admissionv1.SideEffectClassUnknown)
	}) {
		all = append(all, findings.New(findings.Error, findings.DryRunRejected, "its sideEffects is Some or Unknown, which fails every dry run, and v1 refuses").Try("have it skip its side effects on a dry run, and then set NoneOnDryRun"))
	}
	for _, problem := range c.Problems {
		all = append(all, findings.New(findings.Error, findings.ConfigInvalidV1, "%s", problem).Try("correct %s", c.Source))
	}
	if c.Generated {
		return all
	}
	return slices.Concat(all, w.collisions(c), w.doubles(c), writerFights(c), w.mutationOrder(c))
}

func (w *world) collisions(c *webhook.Configuration) []findings.Finding {
	const rename = "give each project's configuration a name of its own, as kustomize's namePrefix does"
	for i := range w.configurations {
		if other := &w.configurations[i]; other == c {
			break
		} else if other.Ref() == c.Ref() && !reflect.DeepEqual(other.Webhooks, c.Webhooks) {
			return []findings.Finding{findings.New(findings.Error, findings.ConfigNameCollision, "%s and %s both use this name, for different webhooks", other.Source, c.Source).
				Because("configurations are cluster-scoped, so the one applied last replaces the other").Try(rename)}
		}
	}
	if w.installed != nil && c.Source != "" {
		for i := range w.installed.Configurations {
			if other := &w.installed.Configurations[i]; other.Ref() == c.Ref() && len(other.Webhooks) > 0 && !sharesWebhook(c, other) {
				return []findings.Finding{findings.New(findings.Error, findings.ConfigNameCollision, "the cluster has a configuration of this name with other webhooks: %s", words.List(webhookNames(other))).
					Because("applying %s would replace them", c.Source).Try(rename)}
			}
		}
	}
	if c.Name == "mutating-webhook-configuration" || c.Name == "validating-webhook-configuration" {
		return []findings.Finding{findings.New(findings.Warning, findings.ConfigNameCollision, "its name is still the scaffold's").
			Because("any other project that kept that name replaces it").Try(rename)}
	}
	return nil
}

// doubles finds an installed configuration that repeats an earlier one.
func (w *world) doubles(c *webhook.Configuration) []findings.Finding {
	for i := range w.configurations {
		if other := &w.configurations[i]; other == c || w.client == nil {
			break
		} else if other.Kind == c.Kind && len(c.Webhooks) > 0 && slices.Equal(webhookNames(c), webhookNames(other)) &&
			match.Overlap(c.Webhooks[0].Rules, other.Webhooks[0].Rules) && reflect.DeepEqual(c.Webhooks[0].NamespaceSelector, other.Webhooks[0].NamespaceSelector) &&
			reflect.DeepEqual(c.Webhooks[0].ObjectSelector, other.Webhooks[0].ObjectSelector) {
			return []findings.Finding{findings.New(findings.Warning, findings.StaleConfig, "it has the same webhooks as %s, so each request meets them twice", other.Name).
				Try("see which of the two the current installation manages; the other may be left from an earlier one")}
		}
	}
	return nil
}

// writerFights reads the traces of two writers that undo each other.
func writerFights(c *webhook.Configuration) []findings.Finding {
	wrote := func(part string) bool {
		return slices.ContainsFunc(c.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return strings.Contains(e.Manager, part) })
	}
	switch {
	case c.Generation < churn:
	case wrote("admissionsenforcer"):
		return []findings.Finding{findings.New(findings.Warning, findings.AKSSelectorFight, "it has been rewritten %d times, also by AKS's admissions enforcer", c.Generation).
			Because("AKS adds to namespaceSelector, and its owner takes that out again").Try(`have the owner leave the selector alone; or first leave kube-system out yourself, and then annotate it with admissions.enforcer/disabled: "true"`)}
	case wrote("cainjector") && (wrote("argocd") || wrote("kustomize-controller") || wrote("helm") || wrote("kubectl")):
		return []findings.Finding{findings.New(findings.Warning, findings.GitOpsResetsCABundle, "it has been rewritten %d times, by a CA injector and by what applies it", c.Generation).
			Try("leave caBundle out of the manifest, and have the sync ignore that field")}
	}
	return nil
}

// mutationOrder names the later mutators whose changes this one never sees.
func (w *world) mutationOrder(c *webhook.Configuration) []findings.Finding {
	var later []string
	for i := range w.configurations {
		other := &w.configurations[i]
		if c.Mutating() && other.Mutating() && other.Name > c.Name && slices.ContainsFunc(c.Webhooks, func(own webhook.Webhook) bool {
			once := own.ReinvocationPolicy == nil || *own.ReinvocationPolicy == admissionv1.NeverReinvocationPolicy
			return once && slices.ContainsFunc(other.Webhooks, func(theirs webhook.Webhook) bool { return match.Overlap(own.Rules, theirs.Rules) })
		}) {
			later = append(later, other.Name)
		}
	}
	if len(later) == 0 {
		return nil
	}
	return []findings.Finding{findings.New(findings.Advice, findings.MutationOrder, "it runs once, before %s, and does not see what they change", words.List(later)).
		Try("set reinvocationPolicy: IfNeeded if it must")}
}
