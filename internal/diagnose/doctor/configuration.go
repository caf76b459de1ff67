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

// tooManyRewrites is a metadata.generation that people do not reach by hand.
const tooManyRewrites = 100

// configurationFindings are about a configuration as a whole.
func (s *snapshot) configurationFindings(c *webhook.Configuration) []findings.Finding {
	if c.Generated {
		return validityFindings(c)
	}
	return slices.Concat(
		validityFindings(c),
		s.collisionFindings(c),
		s.source.leftoverFindings(c),
		rewriteFindings(c),
		s.orderAdvice(c),
	)
}

func validityFindings(c *webhook.Configuration) (all []findings.Finding) {
	if slices.ContainsFunc(c.Webhooks, hasSideEffects) {
		all = append(all, findings.New(findings.Error, findings.DryRunRejected,
			"its sideEffects is Some or Unknown, which fails every dry run, and v1 refuses").
			Try("have it skip its side effects on a dry run, and then set NoneOnDryRun"))
	}
	for _, problem := range c.Problems {
		all = append(all, findings.New(findings.Error, findings.ConfigInvalidV1, "%s", problem).
			Try("correct %s", c.Source))
	}
	return all
}

func hasSideEffects(hook webhook.Webhook) bool {
	if hook.SideEffects == nil {
		return false
	}
	return *hook.SideEffects == admissionv1.SideEffectClassSome ||
		*hook.SideEffects == admissionv1.SideEffectClassUnknown
}

// configurationsBefore returns those before c, which must be one of the snapshot's own.
func (s *snapshot) configurationsBefore(c *webhook.Configuration) []webhook.Configuration {
	for i := range s.configurations {
		if &s.configurations[i] == c {
			return s.configurations[:i]
		}
	}
	return nil
}

// collisionFindings are about a name that another project has, or may have.
func (s *snapshot) collisionFindings(c *webhook.Configuration) []findings.Finding {
	const rename = "give each project's configuration a name of its own, as kustomize's namePrefix does"
	for _, other := range s.configurationsBefore(c) {
		if other.Ref() == c.Ref() && !reflect.DeepEqual(other.Webhooks, c.Webhooks) {
			return one(findings.New(findings.Error, findings.ConfigNameCollision,
				"%s and %s both use this name, for different webhooks", other.Source, c.Source).
				Because("configurations are cluster-scoped, so the one applied last replaces the other").
				Try(rename))
		}
	}

	for _, other := range s.appliedOver.Configurations {
		replaces := c.Source != "" && other.Ref() == c.Ref()
		if replaces && len(other.Webhooks) > 0 && !sharesWebhook(c, &other) {
			return one(findings.New(findings.Error, findings.ConfigNameCollision,
				"the cluster has a configuration of this name with other webhooks: %s",
				words.List(webhookNames(&other))).
				Because("applying %s would replace them", c.Source).
				Try(rename))
		}
	}

	if c.Name == "mutating-webhook-configuration" || c.Name == "validating-webhook-configuration" {
		return one(findings.New(findings.Warning, findings.ConfigNameCollision, "its name is still the scaffold's").
			Because("any other project that kept that name replaces it").
			Try(rename))
	}
	return nil
}

func webhookNames(c *webhook.Configuration) (names []string) {
	for _, hook := range c.Webhooks {
		names = append(names, hook.Name)
	}
	return names
}

func sharesWebhook(a, b *webhook.Configuration) bool {
	theirs := webhookNames(b)
	return slices.ContainsFunc(webhookNames(a), func(name string) bool { return slices.Contains(theirs, name) })
}

// repeats reports whether two configurations have webhooks of the same names, the first for the same requests.
func repeats(a, b *webhook.Configuration) bool {
	if a.Kind != b.Kind || len(a.Webhooks) == 0 || !slices.Equal(webhookNames(a), webhookNames(b)) {
		return false
	}
	ours, theirs := a.Webhooks[0], b.Webhooks[0]
	return match.Overlap(ours.Rules, theirs.Rules) &&
		reflect.DeepEqual(ours.NamespaceSelector, theirs.NamespaceSelector) &&
		reflect.DeepEqual(ours.ObjectSelector, theirs.ObjectSelector)
}

// rewriteFindings reads the traces of two writers that undo each other.
func rewriteFindings(c *webhook.Configuration) []findings.Finding {
	if c.Generation < tooManyRewrites {
		return nil
	}

	wrote := func(manager string) bool {
		return slices.ContainsFunc(c.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
			return strings.Contains(entry.Manager, manager)
		})
	}
	isApplied := slices.ContainsFunc([]string{"argocd", "kustomize-controller", "helm", "kubectl"}, wrote)
	switch {
	case wrote("admissionsenforcer"):
		return one(findings.New(findings.Warning, findings.AKSSelectorFight,
			"it has been rewritten %d times, also by AKS's admissions enforcer", c.Generation).
			Because("AKS adds to namespaceSelector, and its owner takes that out again").
			Try(`have the owner leave the selector alone; or first leave kube-system out yourself, ` +
				`and then annotate it with admissions.enforcer/disabled: "true"`))
	case wrote("cainjector") && isApplied:
		return one(findings.New(findings.Warning, findings.GitOpsResetsCABundle,
			"it has been rewritten %d times, by a CA injector and by what applies it", c.Generation).
			Try("leave caBundle out of the manifest, and have the sync ignore that field"))
	}
	return nil
}

// orderAdvice names the later mutating configurations whose changes this one never sees.
func (s *snapshot) orderAdvice(c *webhook.Configuration) []findings.Finding {
	if !c.Mutating() {
		return nil
	}

	var calledOnce []match.Rule
	for _, hook := range c.Webhooks {
		if hook.ReinvocationPolicy == nil || *hook.ReinvocationPolicy == admissionv1.NeverReinvocationPolicy {
			calledOnce = append(calledOnce, hook.Rules...)
		}
	}
	overlaps := func(theirs webhook.Webhook) bool { return match.Overlap(calledOnce, theirs.Rules) }

	var later []string
	for _, other := range s.configurations {
		if other.Mutating() && other.Name > c.Name && slices.ContainsFunc(other.Webhooks, overlaps) {
			later = append(later, other.Name)
		}
	}
	if len(later) == 0 {
		return nil
	}
	return one(findings.New(findings.Advice, findings.MutationOrder,
		"it runs once, before %s, and does not see what they change", words.List(later)).
		Try("set reinvocationPolicy: IfNeeded if it must"))
}
