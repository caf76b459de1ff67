package doctor

import (
	"maps"
	"slices"

	"github.com/kballard/go-shellquote"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
)

// Scoped is what a run's scope leaves to its webhooks.
type Scoped struct {
	// Namespaces are those in the scope, with their labels.
	Namespaces []corev1.Namespace
	// All says that later namespaces will be in it too.
	All       bool
	Discovery *kube.Discovery
	// KubectlFlags select the run's cluster.
	KubectlFlags []string
}

// Unselected finds the webhooks whose own namespaceSelector passes over every namespace in the scope.
// Those that share a selector share a finding.
func (s Scoped) Unselected(webhooks []webhook.Webhook) (all []findings.Finding) {
	var selectors []*metav1.LabelSelector
	names := map[string][]string{}
	for _, w := range webhooks {
		if !s.isUnselected(w) {
			continue
		}
		text := metav1.FormatLabelSelector(w.NamespaceSelector)
		if names[text] == nil {
			selectors = append(selectors, w.NamespaceSelector)
		}
		names[text] = append(names[text], w.Name)
	}
	for _, selector := range selectors {
		all = append(all, s.mismatch(selector).About(words.List(names[metav1.FormatLabelSelector(selector)])))
	}
	return all
}

func (s Scoped) isUnselected(w webhook.Webhook) bool {
	isSelected := func(namespace corev1.Namespace) bool { return match.Selects(w.NamespaceSelector, namespace.Labels) }
	later := map[string]string{corev1.LabelMetadataName: "any-other"}
	selectsLater := s.All && match.Selects(w.NamespaceSelector, later)
	if len(s.Namespaces) == 0 || selectsLater || slices.ContainsFunc(s.Namespaces, isSelected) {
		return false
	}
	_, isForNamespaced := s.Discovery.Find(func(r kube.Resource) bool {
		return r.Namespaced && match.AnyCovers(w.Rules, r)
	})
	return isForNamespaced
}

func (s Scoped) mismatch(selector *metav1.LabelSelector) findings.Finding {
	first := s.Namespaces[0]
	f := findings.New(findings.Warning, findings.SelectorMismatch,
		"its namespaceSelector matches no namespace in the scope, so it gets no call for a namespaced object").
		Because("%s", match.Unmet(selector, first.Labels, "namespace "+first.Name))

	wanted := labelsFor(selector)
	name, namesOne := wanted[corev1.LabelMetadataName]
	if namesOne && name != first.Name {
		return f.Try("pass -n %s, in which it is called", shellquote.Join(name))
	}
	delete(wanted, corev1.LabelMetadataName)
	labelled := maps.Clone(first.Labels)
	maps.Copy(labelled, wanted)
	if !match.Selects(selector, labelled) {
		return f.Try("choose a namespace that it selects, with -n")
	}

	command := slices.Concat([]string{"kubectl"}, s.KubectlFlags, []string{"label", "namespace", first.Name})
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		command = append(command, key+"="+wanted[key])
	}
	return f.Try("choose a namespace that it selects with -n, or label this one:\n%s --overwrite",
		shellquote.Join(command...))
}
