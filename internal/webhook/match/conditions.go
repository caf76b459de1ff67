package match

import (
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/webhook"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
)

// byConditions runs the API server's own evaluator.
func (m *Matcher) byConditions(ctx context.Context, w *admissionv1.MutatingWebhook, r Request, as kube.Resource) (Decision, bool) {
	if len(w.MatchConditions) == 0 {
		return Decision{}, true
	}
	object := func(u *unstructured.Unstructured) runtime.Object {
		if u == nil {
			return nil
		}
		return u
	}
	options := map[admissionv1.OperationType]runtime.Object{
		admissionv1.Create: &metav1.CreateOptions{}, admissionv1.Update: &metav1.UpdateOptions{}, admissionv1.Delete: &metav1.DeleteOptions{},
	}
	attributes := &admission.VersionedAttributes{
		Attributes: admission.NewAttributesRecord(object(r.Object), object(r.OldObject), r.Resource.Kind, r.Namespace, r.Name,
			r.Resource.GroupVersionResource, r.Resource.Subresource, admission.Operation(r.Operation), options[r.Operation], false, r.User),
		VersionedKind: as.Kind, VersionedObject: admission.NewLazyObject(object(r.Object)), VersionedOldObject: admission.NewLazyObject(object(r.OldObject)),
	}
	// Under Ignore the evaluator would keep its error to itself.
	strict := *w
	strict.FailurePolicy = new(admissionv1.Fail)
	result := webhook.NewMutatingWebhookAccessor("", "", &strict).GetCompiledMatcher(m.compiler()).Match(ctx, attributes, nil, m.authorizer)
	missed := Decision{Clause: "matchConditions", Near: true}
	switch name := result.FailedConditionName; {
	case result.Error != nil:
		missed.Code, missed.Reason = findings.MatchConditionError, result.Error.Error()+"; the request is refused"
		if w.FailurePolicy != nil && *w.FailurePolicy == admissionv1.Ignore {
			missed.Reason = result.Error.Error() + "; under failurePolicy Ignore the webhook is skipped"
		}
	case result.Matches:
		return missed, true
	case name == names.ScopeCondition:
		missed.Clause, missed.Reason = ScopeClause, "the request is outside the scope of this run of whdev"
	case strings.HasPrefix(name, names.ClaimPrefix):
		missed.Reason = "whdev run " + strings.TrimPrefix(name, names.ClaimPrefix) + " intercepts this request"
	default:
		at := slices.IndexFunc(w.MatchConditions, func(c admissionv1.MatchCondition) bool { return c.Name == name })
		missed.Reason = fmt.Sprintf("%q is false: %s", name, strings.Join(strings.Fields(w.MatchConditions[max(at, 0)].Expression), " "))
	}
	return missed, false
}

// ScopeClause is the Clause of a decision that a run's scope made.
const ScopeClause = "whdev scope"
