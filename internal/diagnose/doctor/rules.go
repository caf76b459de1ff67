package doctor

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
)

// ruleFindings are about which requests an admission webhook gets.
func (s *snapshot) ruleFindings(ctx context.Context, w *examinedWebhook) []findings.Finding {
	if w.admission == nil || len(w.configuration.Problems) > 0 {
		return nil
	}
	return slices.Concat(
		s.unservedFindings(w),
		s.source.selectorFindings(w),
		s.conditionFindings(ctx, w),
		s.controlPlaneFindings(ctx, w),
		s.versionFindings(w),
		s.mutationAdvice(w),
		s.subresourceAdvice(w),
		pathAdvice(w),
	)
}

// unservedFindings are about the resources in rules that no request can have.
func (s *snapshot) unservedFindings(w *examinedWebhook) (all []findings.Finding) {
	mayBeCalled := false
	var mistakes []int // the findings with a near miss, by index
	for _, rule := range w.admission.Rules {
		unserved := match.FindUnserved(rule, s.discovery)
		if len(unserved) < len(rule.Resources) {
			mayBeCalled = true
		}

		for _, missing := range unserved {
			f := findings.New(findings.Warning, findings.RuleMatchesNothing,
				"a rule names %s, which nothing serves", missing.Name)
			awaitsCRDs := len(match.FindUnserved(rule, s.discovery.With(s.pendingCRDs))) < len(unserved)
			switch {
			case awaitsCRDs:
				all = append(all, s.uninstalledCRDs())
			case missing.Hint != "":
				mistakes = append(mistakes, len(all))
				all = append(all, f.Because("%s", missing.Hint).Try("correct the rule"))
			case len(s.absent) > 1:
				all = append(all, s.absentResources())
			case s.exactDiscovery:
				all = append(all, f.Try("install its CRD, or correct the rule"))
			default: // it may be anybody's CRD
				mayBeCalled = true
			}
		}
	}

	if !mayBeCalled {
		for _, i := range mistakes {
			all[i].Severity = findings.Error
			all[i].Message += ", so the webhook is never called"
		}
	}
	return all
}

// findAbsent lists the resources in rules that are neither served, nor the input's own, nor misspelt.
func (s *snapshot) findAbsent() (names []string) {
	withPending := s.discovery.With(s.pendingCRDs)
	for _, c := range s.configurations {
		for _, w := range c.Webhooks {
			for _, rule := range w.Rules {
				for _, missing := range keep(match.FindUnserved(rule, withPending), isUnheardOf) {
					names = append(names, missing.Name)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func isUnheardOf(missing match.Unserved) bool { return missing.Hint == "" }

// absentResources is one finding for the integrations of an operator, of which most clusters have few.
func (s *snapshot) absentResources() findings.Finding {
	return findings.New(findings.Warning, findings.RuleMatchesNothing,
		"its rules name %s that the cluster does not serve: %s",
		words.Count(len(s.absent), "resource"), words.List(s.absent)).
		Try("install the CRDs of those that you want calls for").
		About("the input")
}

// uninstalledCRDs is one finding for all of the input's CRDs that the cluster lacks.
func (s *snapshot) uninstalledCRDs() findings.Finding {
	var names []string
	for _, crd := range s.pendingCRDs {
		if s.resource(crd.Spec.Group, crd.Spec.Names.Plural).Resource == "" {
			names = append(names, crd.Name)
		}
	}
	return findings.New(findings.Warning, findings.RuleMatchesNothing,
		"its rules name resources or versions that only its own CRDs define, and the cluster lacks %s",
		cmp.Or(words.List(names), "those versions")).
		Try("apply the CRDs, or pass --install-crds for the missing ones").
		About("the input")
}

func (s *snapshot) selectsNamespace(w *examinedWebhook, name string) bool {
	return match.Selects(w.admission.NamespaceSelector, s.namespaceLabels(name))
}

// unmatchedSelector finds a namespaceSelector that matches no namespace, and would match no new one.
func (s *snapshot) unmatchedSelector(w *examinedWebhook) (findings.Finding, bool) {
	isSelected := func(namespace corev1.Namespace) bool { return s.selectsNamespace(w, namespace.Name) }
	if len(s.namespaces) == 0 || slices.ContainsFunc(s.namespaces, isSelected) || s.selectsNamespace(w, "any-other") {
		return findings.Finding{}, false
	}
	f := findings.New(findings.Warning, findings.SelectorMismatch,
		"its namespaceSelector, %s, matches no namespace", metav1.FormatLabelSelector(w.admission.NamespaceSelector)).
		Try("label the namespaces that it is for; labels on the object need an objectSelector")
	return f, true
}

// conditionFindings tries the matchConditions on a sample of each operation.
func (s *snapshot) conditionFindings(ctx context.Context, w *examinedWebhook) []findings.Finding {
	if len(w.admission.MatchConditions) == 0 {
		return nil
	}
	unselective := *w.admission
	unselective.NamespaceSelector = nil
	unselective.ObjectSelector = nil

	for _, operation := range []admissionv1.OperationType{admissionv1.Create, admissionv1.Update, admissionv1.Delete} {
		resource, ok := s.discovery.Find(func(r kube.Resource) bool {
			return r.Subresource == "" && match.Matches(w.admission.Rules, r, operation)
		})
		if !ok {
			continue
		}

		request := s.sample(resource, operation, metav1.NamespaceDefault, labelsFor(w.admission.ObjectSelector))
		decision := s.matcher().Decide(ctx, &unselective, request)
		// Other errors may come only from the sample, which lacks fields that every real object has.
		if decision.Miss != match.ConditionFailed || decision.ConditionError == match.OtherConditionError {
			continue
		}

		f := findings.New(findings.Error, findings.MatchConditionError,
			"a matchCondition fails on %s of a %s without labels or annotations", operation, resource.Kind.Kind).
			Because("%s", decision.Reason).
			Try("guard optional fields with has(), and object with object != null, since it is null on DELETE")
		if !w.failsClosed() {
			f.Severity = findings.Warning
		}
		return one(f)
	}
	return nil
}

func (s *snapshot) controlPlaneFindings(ctx context.Context, w *examinedWebhook) []findings.Finding {
	var reached []string
	try := func(what string, operation admissionv1.OperationType, resource kube.Resource) {
		served := resource.Resource != ""
		if served && s.isCalled(ctx, w, s.sample(resource, operation, metav1.NamespaceSystem, nil)) {
			reached = append(reached, what)
		}
	}
	try("leader election in kube-system", admissionv1.Update, s.resource("coordination.k8s.io", "leases"))
	try("new nodes", admissionv1.Create, s.resource("", "nodes"))
	try("new pods in kube-system", admissionv1.Create, s.resource("", "pods"))
	if len(reached) == 0 {
		return nil
	}

	f := findings.New(findings.Warning, findings.InterceptsControlPlane, "it is in the way of %s", words.List(reached)).
		Because("when it is down or slow, the cluster cannot mend itself").
		Try("narrow the rules, and leave kube-system out with a namespaceSelector")
	if !w.failsClosed() {
		f.Severity = findings.Advice
	}
	return one(f)
}

// selfDeadlock finds a webhook that must approve the pods behind it.
func (s *snapshot) selfDeadlock(ctx context.Context, w *examinedWebhook, behind *server) (findings.Finding, bool) {
	if len(behind.workloads) == 0 || !w.failsClosed() {
		return findings.Finding{}, false
	}
	labels := behind.workloads[0].Spec.Template.Labels
	ownPod := s.sample(s.resource("", "pods"), admissionv1.Create, w.clientConfig.Service.Namespace, labels)
	if !s.isCalled(ctx, w, ownPod) {
		return findings.Finding{}, false
	}
	f := findings.New(findings.Warning, findings.SelfDeadlock,
		"it must approve its own pods, so once none is ready, none can be created").
		Try("leave the namespace %s out with a namespaceSelector on %s", ownPod.Namespace, corev1.LabelMetadataName)
	return f, true
}

// versionFindings are about a matchPolicy that does not suit the versions that the rules name.
func (s *snapshot) versionFindings(w *examinedWebhook) []findings.Finding {
	policy := *cmp.Or(w.admission.MatchPolicy, new(admissionv1.Equivalent))
	for _, crd := range s.crds {
		for _, other := range unnamedVersions(crd, w.admission.Rules) {
			hasOwnWebhook := slices.ContainsFunc(w.configuration.Webhooks, func(sibling webhook.Webhook) bool {
				return match.AnyCovers(sibling.Rules, other)
			})
			switch {
			case hasOwnWebhook && policy == admissionv1.Equivalent:
				return one(findings.New(findings.Advice, findings.MatchPolicyWrongVersion,
					"each version of %s has a webhook, and under Equivalent every request meets them all", crd.Name).
					Try("set matchPolicy: Exact, or keep one webhook"))
			case !hasOwnWebhook && policy == admissionv1.Exact:
				return one(findings.New(findings.Warning, findings.MatchPolicyWrongVersion,
					"matchPolicy is Exact, so requests for %s at %s get past it", crd.Name, other.Version).
					Try("list that version, or set matchPolicy: Equivalent"))
			}
		}
	}
	return nil
}

// unnamedVersions are the served versions of a CRD that the rules leave out, if they name any.
func unnamedVersions(crd webhook.CRD, rules []match.Rule) []kube.Resource {
	resources := new(kube.Discovery).With([]webhook.CRD{crd}).Resources
	versions := keep(resources, func(r kube.Resource) bool { return r.Subresource == "" })
	unnamed := keep(versions, func(r kube.Resource) bool { return !match.AnyCovers(rules, r) })
	if len(unnamed) == len(versions) {
		return nil
	}
	return unnamed
}

func (s *snapshot) mutationAdvice(w *examinedWebhook) (all []findings.Finding) {
	if !w.configuration.Mutating() {
		return nil
	}

	matchesDelete := func(rule match.Rule) bool {
		return slices.Contains(rule.Operations, admissionv1.Delete) ||
			slices.Contains(rule.Operations, admissionv1.OperationAll)
	}
	if slices.ContainsFunc(w.admission.Rules, matchesDelete) {
		all = append(all, findings.New(findings.Advice, findings.NilObjectOnDelete,
			"it mutates on DELETE, where the object is null and a patch is refused").
			Try("leave DELETE out, or read oldObject and return no patch"))
	}
	if match.Matches(w.admission.Rules, s.resource("", "pods"), admissionv1.Update) {
		all = append(all, findings.New(findings.Advice, findings.ImmutableOnUpdate,
			"it mutates pods on UPDATE, when most of a pod's spec may not change").
			Try("match CREATE only, or change only metadata on UPDATE"))
	}
	return all
}

// subresourceAdvice names the subresources through which a change gets past a validating webhook.
func (s *snapshot) subresourceAdvice(w *examinedWebhook) (all []findings.Finding) {
	if w.configuration.Mutating() {
		return nil
	}

	check := func(group, resource, subresource string) {
		checksUpdatesOf := func(name string) bool {
			return match.Matches(w.admission.Rules, s.resource(group, name), admissionv1.Update)
		}
		if checksUpdatesOf(resource) && !checksUpdatesOf(resource+"/"+subresource) {
			all = append(all, findings.New(findings.Advice, findings.SubresourceNotMatched,
				"it checks %s and not %[1]s/%s, which gets past it", resource, subresource).
				Try("add that subresource if it matters"))
		}
	}
	check("apps", "deployments", "scale")
	check("", "pods", "ephemeralcontainers")
	return all
}

// coreKindPath is controller-runtime's path for a core kind, with a dash missing.
var coreKindPath = regexp.MustCompile(`^/(mutate|validate)(?:-core)?-v1-([a-z]+)$`)

func pathAdvice(w *examinedWebhook) []findings.Finding {
	path := webhook.Path(w.clientConfig)
	parts := coreKindPath.FindStringSubmatch(path)
	rules := w.admission.Rules
	forCoreGroup := len(rules) > 0 && slices.Equal(rules[0].APIGroups, []string{""})
	if parts == nil || !forCoreGroup {
		return nil
	}

	verb, kind := parts[1], parts[2]
	return one(findings.New(findings.Advice, findings.WrongPath404,
		"its path is %s, and controller-runtime's builder serves /%s--v1-%s", path, verb, kind).
		Try("use that path, unless you register this one yourself"))
}
