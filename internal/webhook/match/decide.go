package match

import (
	"context"
	"fmt"
	"slices"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/whdev/whdev/internal/base/words"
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
	Clause string `json:"clause"`
	// Reason is for people. Code reads Miss and ConditionError.
	Reason         string         `json:"reason"`
	Miss           Miss           `json:"-"`
	ConditionError ConditionError `json:"-"`
	// Near says that the webhook looks as if it was meant for this request.
	Near bool `json:"-"`
}

// Miss is why a webhook is not called.
type Miss int

// The misses.
const (
	// NoMiss goes with a webhook that is called.
	NoMiss Miss = iota
	// Unrelated means that no rule comes near the request.
	Unrelated
	// NearRule means that a rule looks meant for the request, and has a mistake.
	NearRule
	// Subresource means that a rule names only the main resource.
	Subresource
	// OtherVersion means that a rule names another version, under matchPolicy Exact.
	OtherVersion
	// Selector means that the namespaceSelector or the objectSelector does not match.
	Selector
	// ConditionFalse means that a matchCondition is false.
	ConditionFalse
	// ConditionFailed means that a matchCondition cannot be evaluated.
	ConditionFailed
	// OutsideScope means that the request is outside the scope of the webhook's run of whdev.
	OutsideScope
)

// Matcher decides for one cluster. It may be used concurrently.
type Matcher struct {
	discovery  *kube.Discovery
	authorizer authorizer.UnconditionalAuthorizer
	compiler   func() cel.ConditionCompiler
	// evaluators has the compiled matchConditions, by their text.
	evaluators sync.Map
}

// NewMatcher takes the authorizer that matchConditions may ask.
func NewMatcher(discovery *kube.Discovery, authorize authorizer.AuthorizerFunc) *Matcher {
	newCompiler := func() cel.ConditionCompiler {
		return cel.NewConditionCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
	}
	return &Matcher{discovery: discovery, authorizer: authorize, compiler: sync.OnceValue(newCompiler)}
}

// Decide goes through a webhook's clauses, and stops at the first that rules the request out.
func (m *Matcher) Decide(ctx context.Context, w *admissionv1.MutatingWebhook, r Request) Decision {
	if r.Resource.Group == admissionv1.GroupName {
		reason := "the API server never sends " + r.Resource.Resource + " to a webhook"
		return Decision{Clause: "rules", Reason: reason, Miss: Unrelated}
	}

	decision, sentAs := m.byRules(w, r)
	if !decision.Called {
		return decision
	}
	if missed, ok := byNamespaceSelector(w.NamespaceSelector, r); !ok {
		return missed
	}
	if missed, ok := byObjectSelector(w.ObjectSelector, r); !ok {
		return missed
	}
	if missed, ok := m.byConditions(ctx, w, r, sentAs); !ok {
		return missed
	}
	return decision
}

func ruleClause(index int) string { return fmt.Sprintf("rules[%d]", index) }

// byRules also returns the resource as which the webhook gets the request.
func (m *Matcher) byRules(w *admissionv1.MutatingWebhook, r Request) (Decision, kube.Resource) {
	if at := firstMatch(w.Rules, r.Resource, r.Operation); at >= 0 {
		reason := fmt.Sprintf("it names %s on %s", r.Operation, r.Resource.Name())
		return Decision{Called: true, Clause: ruleClause(at), Reason: reason}, r.Resource
	}

	other, found := m.discovery.Find(func(other kube.Resource) bool {
		return Equivalent(other, r.Resource) && Matches(w.Rules, other, r.Operation)
	})
	if !found {
		return m.nearestRule(w.Rules, r), r.Resource
	}

	if w.MatchPolicy != nil && *w.MatchPolicy == admissionv1.Exact {
		reason := fmt.Sprintf("the rules name %s and the request is for %s, which Exact does not convert",
			other.GroupVersion(), r.Resource.GroupVersion())
		return Decision{Clause: "matchPolicy", Reason: reason, Miss: OtherVersion, Near: true}, other
	}
	reason := fmt.Sprintf("matchPolicy is Equivalent, so it gets the object converted to %s", other.GroupVersion())
	return Decision{Called: true, Clause: ruleClause(firstMatch(w.Rules, other, r.Operation)), Reason: reason}, other
}

// Equivalent reports whether two resources serve the same stored objects. Only Events are in two groups.
func Equivalent(a, b kube.Resource) bool {
	isEvents := func(r kube.Resource) bool {
		return r.Resource == "events" && slices.Contains([]string{"", "events.k8s.io"}, r.Group)
	}
	bothEvents := isEvents(a) && isEvents(b)
	sameStorage := a.Group == b.Group || bothEvents
	return sameStorage && a.Name() == b.Name()
}

// nearestRule explains a miss by the rule that differs least from the request.
func (m *Matcher) nearestRule(rules []Rule, r Request) Decision {
	const maxDifferences = 3
	best := unrelated(rules)
	fewest := maxDifferences + 1
	for at, rule := range rules {
		gap := compare(rule, r.Resource)
		if !listed(rule.Operations, r.Operation) {
			gap.add("operations %v does not have %s", rule.Operations, r.Operation)
		}
		if !gap.near || len(gap.differences) >= fewest {
			continue
		}
		// A name that is right for something else is no misspelling.
		if gap.slip == misspelt && len(FindUnserved(rule, m.discovery)) == 0 {
			continue
		}

		fewest = len(gap.differences)
		best = Decision{Clause: ruleClause(at), Reason: gap.String(), Miss: NearRule, Near: true}
		if gap.slip == lacksSubresource {
			best.Miss = Subresource
		}
	}
	return best
}

func unrelated(rules []Rule) Decision {
	if len(rules) == 0 {
		return Decision{Clause: "rules", Reason: "it has no rules", Miss: Unrelated}
	}

	var resources []string
	for _, rule := range rules {
		resources = append(resources, rule.Resources...)
	}
	return Decision{Clause: "rules", Reason: "they are for " + words.List(slices.Compact(resources)), Miss: Unrelated}
}
