package doctor

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
)

type rule = match.Rule

// ruleFindings are about which requests a webhook gets.
func (w *world) ruleFindings(ctx context.Context, c *caller) (all []findings.Finding) {
	if c.wh == nil || len(c.configuration.Problems) > 0 {
		return nil
	}
	if c.broken != nil && w.client != nil && !webhook.FailsClosed(c.wh) {
		all = append(all, findings.New(findings.Warning, findings.IgnoreHidesFailure, "failurePolicy is Ignore, so requests go on without it and nobody sees an error").Try("fix the %s", c.broken.Code))
	}
	return slices.Concat(all, w.unserved(c), w.selectorFindings(c), w.conditionFindings(ctx, c), w.controlPlane(ctx, c), w.versionFindings(c), w.ruleAdvice(c))
}

func (w *world) resource(group, name string) kube.Resource {
	found, _ := w.discovery.Find(func(r kube.Resource) bool { return r.Group == group && r.Name() == name }) // no rule but "*" covers the zero Resource
	return found
}

func (w *world) unserved(c *caller) (all []findings.Finding) {
	reaches := false
	for _, one := range c.wh.Rules {
		unserved := match.FindUnserved(one, w.discovery)
		reaches = reaches || len(unserved) < len(one.Resources)
		for _, missing := range unserved {
			f := findings.New(findings.Warning, findings.RuleMatchesNothing, "a rule names %s, which nothing serves", missing.Name)
			switch given := w.input != nil && len(match.FindUnserved(one, w.discovery.With(w.input.CRDs))) < len(unserved); {
			case given:
				all = append(all, w.uninstalled())
			case missing.Hint != "":
				all = append(all, f.Because("%s", missing.Hint).Try("correct the rule"))
			case w.exactDiscovery:
				all = append(all, f.Try("install its CRD, or correct the rule"))
			default: // it may be anybody's CRD
				reaches = true
			}
		}
	}
	for i := range all {
		if !reaches && strings.HasPrefix(all[i].Fix, "correct") {
			all[i].Severity, all[i].Message = findings.Error, all[i].Message+", so the webhook is never called"
		}
	}
	return all
}

// uninstalled is one finding for all of the input's CRDs that the cluster lacks.
func (w *world) uninstalled() findings.Finding {
	var names []string
	for _, crd := range w.input.CRDs {
		if w.resource(crd.Spec.Group, crd.Spec.Names.Plural).Resource == "" {
			names = append(names, crd.Name)
		}
	}
	return findings.New(findings.Warning, findings.RuleMatchesNothing, "its rules name resources or versions that only its own CRDs define, and the cluster lacks %s",
		cmp.Or(words.List(names), "those versions")).Try("apply the CRDs, or pass --install-crds for the missing ones").About("the input")
}

func (w *world) selectorFindings(c *caller) []findings.Finding {
	selects := func(namespace corev1.Namespace) bool {
		return match.Selects(c.wh.NamespaceSelector, w.namespaceLabels(namespace.Name))
	}
	if len(w.namespaces) == 0 || slices.ContainsFunc(w.namespaces, selects) || match.Selects(c.wh.NamespaceSelector, w.namespaceLabels("any-other")) {
		return nil
	}
	f := findings.New(findings.Warning, findings.SelectorMismatch, "its namespaceSelector, %s, matches no namespace", metav1.FormatLabelSelector(c.wh.NamespaceSelector)).
		Try("label the namespaces that it is for; labels on the object need an objectSelector")
	if w.client == nil {
		f.Severity, f.Message = findings.Advice, f.Message+" in the input"
	}
	return []findings.Finding{f}
}

func (w *world) namespaceLabels(name string) map[string]string {
	labels := map[string]string{corev1.LabelMetadataName: name}
	if at := slices.IndexFunc(w.namespaces, func(n corev1.Namespace) bool { return n.Name == name }); at >= 0 {
		maps.Copy(labels, w.namespaces[at].Labels)
	}
	return labels
}

// sample is a request for an object with nothing but a name and labels.
func (w *world) sample(resource kube.Resource, operation admissionv1.OperationType, namespace string, labels map[string]string) match.Request {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(resource.Kind)
	object.SetName("whdev-doctor")
	r := match.Request{Resource: resource, Operation: operation, Name: object.GetName(), User: &user.DefaultInfo{Name: "someone", Groups: []string{user.AllAuthenticated}}}
	if len(labels) > 0 {
		object.SetLabels(labels)
	}
	if resource.Namespaced {
		object.SetNamespace(namespace)
		r.Namespace, r.NamespaceLabels = namespace, w.namespaceLabels(namespace)
	}
	if operation != admissionv1.Delete {
		r.Object = object
	}
	if operation == admissionv1.Update || operation == admissionv1.Delete {
		r.OldObject = object
	}
	return r
}

// sampleGap is an error that a real object, which has more than a sample, could also cause.
var sampleGap = regexp.MustCompile(`no such key: (metadata|labels|annotations|namespace)\b|compilation|null`)

func (w *world) conditionFindings(ctx context.Context, c *caller) []findings.Finding {
	bare := *c.wh
	bare.NamespaceSelector, bare.ObjectSelector = nil, nil
	for _, operation := range []admissionv1.OperationType{admissionv1.Create, admissionv1.Update, admissionv1.Delete} {
		resource, ok := w.discovery.Find(func(r kube.Resource) bool { return r.Subresource == "" && match.Matches(bare.Rules, r, operation) })
		if !ok || len(bare.MatchConditions) == 0 {
			continue
		}
		decision := w.matcher().Decide(ctx, &bare, w.sample(resource, operation, "default", labelsFor(c.wh.ObjectSelector)))
		onNull := operation == admissionv1.Delete && strings.Contains(decision.Reason, "'object.") || operation == admissionv1.Create && strings.Contains(decision.Reason, "'oldObject.")
		if decision.Miss == match.ConditionFailed && (onNull || sampleGap.MatchString(decision.Reason)) {
			f := findings.New(findings.Error, findings.MatchConditionError, "a matchCondition fails on %s of a %s without labels or annotations", operation, resource.Kind.Kind).
				Because("%s", decision.Reason).Try("guard optional fields with has(), and object with object != null, since it is null on DELETE")
			if !webhook.FailsClosed(c.wh) {
				f.Severity = findings.Warning
			}
			return []findings.Finding{f}
		}
	}
	return nil
}

// labelsFor are labels that meet a selector.
func labelsFor(selector *metav1.LabelSelector) map[string]string {
	labels := map[string]string{}
	if selector == nil {
		return labels
	}
	maps.Copy(labels, selector.MatchLabels)
	for _, wish := range selector.MatchExpressions {
		if wish.Operator == metav1.LabelSelectorOpIn || wish.Operator == metav1.LabelSelectorOpExists {
			labels[wish.Key] = append(slices.Clone(wish.Values), "whdev")[0]
		}
	}
	return labels
}

func (w *world) controlPlane(ctx context.Context, c *caller) []findings.Finding {
	var reached []string
	for _, vital := range []struct {
		what string
		match.Request
	}{
		{"leader election in kube-system", w.sample(w.resource("coordination.k8s.io", "leases"), admissionv1.Update, "kube-system", nil)},
		{"new nodes", w.sample(w.resource("", "nodes"), admissionv1.Create, "", nil)},
		{"new pods in kube-system", w.sample(w.resource("", "pods"), admissionv1.Create, "kube-system", nil)},
	} {
		if vital.Resource.Resource != "" && w.matcher().Decide(ctx, c.wh, vital.Request).Called {
			reached = append(reached, vital.what)
		}
	}
	if len(reached) == 0 {
		return nil
	}
	f := findings.New(findings.Warning, findings.InterceptsControlPlane, "it is in the way of %s", words.List(reached)).
		Because("when it is down or slow, the cluster cannot mend itself").Try("narrow the rules, and leave kube-system out with a namespaceSelector")
	if !webhook.FailsClosed(c.wh) {
		f.Severity = findings.Advice
	}
	return []findings.Finding{f}
}

func (w *world) selfDeadlock(ctx context.Context, c *caller, served *server) []findings.Finding {
	if len(served.workloads) == 0 || !webhook.FailsClosed(c.wh) {
		return nil
	}
	own := w.sample(w.resource("", "pods"), admissionv1.Create, c.to.Service.Namespace, served.workloads[0].Spec.Template.Labels)
	if !w.matcher().Decide(ctx, c.wh, own).Called {
		return nil
	}
	f := findings.New(findings.Warning, findings.SelfDeadlock, "it must approve its own pods, so once none is ready, none can be created").
		Try("leave the namespace %s out with a namespaceSelector on %s", own.Namespace, corev1.LabelMetadataName)
	if w.client != nil && c.broken != nil && c.broken.Code == findings.BackendNotReady && served.workloads[0].Kind != "Pod" {
		// This is why there are no pods.
		c.found = slices.DeleteFunc(c.found, func(other findings.Finding) bool { return other.Code == findings.BackendNotReady })
		f.Severity, f.Cause, c.broken = findings.Error, "that has happened: "+c.broken.Message, &f
	}
	return []findings.Finding{f}
}

func (w *world) versionFindings(c *caller) []findings.Finding {
	covers := func(wh *webhook.Webhook, r kube.Resource) bool {
		return slices.ContainsFunc(wh.Rules, func(one rule) bool { return match.Covers(one, r) })
	}
	for _, crd := range w.crds {
		versions := (&kube.Discovery{}).With([]webhook.CRD{crd}).Resources
		if len(crd.Spec.Versions) < 2 || !slices.ContainsFunc(versions, func(r kube.Resource) bool { return r.Subresource == "" && covers(c.wh, r) }) {
			continue
		}
		for _, other := range versions {
			switch {
			case other.Subresource != "" || covers(c.wh, other):
			case slices.ContainsFunc(c.configuration.Webhooks, func(sibling webhook.Webhook) bool { return covers(&sibling, other) }):
				if c.wh.MatchPolicy == nil || *c.wh.MatchPolicy == admissionv1.Equivalent {
					return []findings.Finding{findings.New(findings.Advice, findings.MatchPolicyWrongVersion, "each version of %s has a webhook, and under Equivalent every request meets them all", crd.Name).
						Try("set matchPolicy: Exact, or keep one webhook")}
				}
			case c.wh.MatchPolicy != nil && *c.wh.MatchPolicy == admissionv1.Exact:
				return []findings.Finding{findings.New(findings.Warning, findings.MatchPolicyWrongVersion, "matchPolicy is Exact, so requests for %s at %s get past it", crd.Name, other.Version).
					Try("list that version, or set matchPolicy: Equivalent")}
			}
		}
	}
	return nil
}

// coreKindPath is controller-runtime's path for a core kind, with a dash missing.
var coreKindPath = regexp.MustCompile(`^/(mutate|validate)(?:-core)?-v1-([a-z]+)$`)

func (w *world) ruleAdvice(c *caller) (all []findings.Finding) {
	rules, pods := c.wh.Rules, w.resource("", "pods")
	advise := func(code findings.Code, claim, fix string) {
		all = append(all, findings.New(findings.Advice, code, "%s", claim).Try("%s", fix))
	}
	if c.configuration.Mutating() && slices.ContainsFunc(rules, func(one rule) bool {
		return slices.Contains(one.Operations, admissionv1.Delete) || slices.Contains(one.Operations, admissionv1.OperationAll)
	}) {
		advise(findings.NilObjectOnDelete, "it mutates on DELETE, where the object is null and a patch is refused", "leave DELETE out, or read oldObject and return no patch")
	}
	if c.configuration.Mutating() && match.Matches(rules, pods, admissionv1.Update) {
		advise(findings.ImmutableOnUpdate, "it mutates pods on UPDATE, when most of a pod's spec may not change", "match CREATE only, or change only metadata on UPDATE")
	}
	for _, pair := range [][3]string{{"apps", "deployments", "deployments/scale"}, {"", "pods", "pods/ephemeralcontainers"}} {
		if !c.configuration.Mutating() && match.Matches(rules, w.resource(pair[0], pair[1]), admissionv1.Update) && !match.Matches(rules, w.resource(pair[0], pair[2]), admissionv1.Update) {
			advise(findings.SubresourceNotMatched, "it checks "+pair[1]+" and not "+pair[2]+", which gets past it", "add that subresource if it matters")
		}
	}
	if parts := coreKindPath.FindStringSubmatch(webhook.Path(c.to)); parts != nil && len(rules) > 0 && slices.Equal(rules[0].APIGroups, []string{""}) {
		advise(findings.WrongPath404, "its path is "+parts[0]+", and controller-runtime's builder serves /"+parts[1]+"--v1-"+parts[2], "use that path, unless you register this one yourself")
	}
	return all
}
