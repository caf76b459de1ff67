package match

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
)

// Request is what admission knows of one API request.
type Request struct {
	Resource        kube.Resource
	Operation       admissionv1.OperationType
	Namespace, Name string
	// NamespaceLabels are those of the namespace, or of the Namespace itself.
	NamespaceLabels map[string]string
	// Object is nil on DELETE, and OldObject on CREATE and CONNECT.
	Object, OldObject *unstructured.Unstructured
	User              user.Info
}

// Decision says whether a webhook is called, and what decided that.
type Decision struct {
	Called bool `json:"called"`
	// Clause is the field of the webhook that decided.
	Clause string        `json:"clause"`
	Reason string        `json:"reason"`
	Code   findings.Code `json:"code,omitempty"`
	// Near says that the webhook looks as if it was meant for this request.
	Near bool `json:"-"`
}

// Matcher decides for one cluster.
type Matcher struct {
	discovery  *kube.Discovery
	authorizer authorizer.UnconditionalAuthorizer
	compiler   func() cel.ConditionCompiler
}

// NewMatcher takes the authorizer that matchConditions may ask.
func NewMatcher(discovery *kube.Discovery, authorize authorizer.AuthorizerFunc) *Matcher {
	return &Matcher{discovery, authorize, sync.OnceValue(func() cel.ConditionCompiler {
		return cel.NewConditionCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
	})}
}

// Decide goes through a webhook's clauses, and stops at the first that rules the request out.
func (m *Matcher) Decide(ctx context.Context, w *admissionv1.MutatingWebhook, r Request) Decision {
	if r.Resource.Group == admissionv1.GroupName {
		return Decision{Clause: "rules", Reason: "the API server never sends " + r.Resource.Resource + " to a webhook"}
	}
	decision, as := m.byRules(w, r)
	if !decision.Called {
		return decision
	}
	if missed, ok := bySelectors(w, r); !ok {
		return missed
	}
	if missed, ok := m.byConditions(ctx, w, r, as); !ok {
		return missed
	}
	return decision
}

// byRules also returns the resource as which the webhook gets the request.
func (m *Matcher) byRules(w *admissionv1.MutatingWebhook, r Request) (Decision, kube.Resource) {
	matching := func(resource kube.Resource) int {
		return slices.IndexFunc(w.Rules, func(rule Rule) bool { return Matches([]Rule{rule}, resource, r.Operation) })
	}
	if at := matching(r.Resource); at >= 0 {
		return Decision{Called: true, Clause: fmt.Sprintf("rules[%d]", at), Reason: fmt.Sprintf("it names %s on %s", r.Operation, r.Resource.Name())}, r.Resource
	}
	for _, other := range m.discovery.Resources {
		sameStore := other.Group == r.Resource.Group || other.Resource == "events" && slices.Contains([]string{"", "events.k8s.io"}, other.Group) &&
			slices.Contains([]string{"", "events.k8s.io"}, r.Resource.Group)
		if !sameStore || other.Name() != r.Resource.Name() || matching(other) < 0 {
			continue
		}
		if w.MatchPolicy != nil && *w.MatchPolicy == admissionv1.Exact {
			return Decision{Clause: "matchPolicy", Code: findings.MatchPolicyWrongVersion, Near: true,
				Reason: fmt.Sprintf("the rules name %s and the request is for %s, which Exact does not convert", other.GroupVersion(), r.Resource.GroupVersion())}, other
		}
		return Decision{Called: true, Clause: fmt.Sprintf("rules[%d]", matching(other)),
			Reason: fmt.Sprintf("matchPolicy is Equivalent, so it gets the object converted to %s", other.GroupVersion())}, other
	}
	return m.nearestRule(w.Rules, r), r.Resource
}

func (m *Matcher) nearestRule(rules []Rule, r Request) Decision {
	var named []string
	best, fewest := Decision{Clause: "rules"}, 4
	for at, rule := range rules {
		named = append(named, rule.Resources...)
		differences, near := nearMiss(rule, r.Resource)
		if !lists(rule.Operations, r.Operation) {
			differences = append(differences, fmt.Sprintf("operations %v does not have %s", rule.Operations, r.Operation))
		}
		// A rule that is right for something else is no slip.
		if slices.ContainsFunc(differences, func(d string) bool { return strings.Contains(d, "is spelt") }) && len(FindUnserved(rule, m.discovery)) == 0 {
			continue
		}
		if near && len(differences) < fewest {
			fewest, best = len(differences), Decision{Clause: fmt.Sprintf("rules[%d]", at), Reason: strings.Join(differences, ", and "), Code: findings.RuleMatchesNothing, Near: true}
		}
	}
	switch {
	case strings.Contains(best.Reason, "subresources"):
		best.Code = findings.SubresourceNotMatched
	case len(rules) == 0:
		best.Reason = "it has no rules"
	case !best.Near:
		best.Reason = "they are for " + words.List(slices.Compact(named))
	}
	return best
}

// Selects applies a selector, of which an absent one selects everything.
func Selects(selector *metav1.LabelSelector, set map[string]string) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return selector == nil || err == nil && parsed.Matches(labels.Set(set))
}

// unmet names the part of a selector that a set of labels fails.
func unmet(selector *metav1.LabelSelector, set map[string]string, owner string) string {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return err.Error()
	}
	requirements, _ := parsed.Requirements()
	for _, requirement := range requirements {
		if value, has := set[requirement.Key()]; requirement.Matches(labels.Set(set)) {
			continue
		} else if has {
			return fmt.Sprintf("it wants %s, and %s has %s=%s", requirement.String(), owner, requirement.Key(), value)
		}
		return fmt.Sprintf("it wants %s, and %s has no label %s", requirement.String(), owner, requirement.Key())
	}
	return owner + " cannot have labels"
}

func bySelectors(w *admissionv1.MutatingWebhook, r Request) (Decision, bool) {
	missed := Decision{Code: findings.SelectorMismatch, Near: true}
	isNamespace := r.Resource.Group == "" && r.Resource.Resource == "namespaces"
	if (r.Resource.Namespaced || isNamespace) && !Selects(w.NamespaceSelector, r.NamespaceLabels) {
		missed.Clause, missed.Reason = "namespaceSelector", unmet(w.NamespaceSelector, r.NamespaceLabels, "namespace "+r.Namespace)
		if r.Object != nil && !isNamespace && Selects(w.NamespaceSelector, r.Object.GetLabels()) {
			missed.Reason += "; the object has that label, and only an objectSelector would see it"
		}
		return missed, false
	}
	selector := w.ObjectSelector
	if selector == nil || len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return missed, true
	}
	missed.Clause, missed.Reason = "objectSelector", "a CONNECT request has no object with labels"
	for _, object := range []*unstructured.Unstructured{r.OldObject, r.Object} {
		if object == nil || r.Operation == admissionv1.Connect {
			continue
		}
		if Selects(selector, object.GetLabels()) {
			return missed, true
		}
		missed.Reason = unmet(selector, object.GetLabels(), "the "+object.GetKind())
	}
	return missed, false
}
