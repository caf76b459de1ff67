package match

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/webhook"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
)

// ConditionError is why a matchCondition cannot be evaluated.
type ConditionError int

// The errors.
const (
	NoConditionError ConditionError = iota
	// DoesNotCompile is an expression that is not valid CEL.
	DoesNotCompile
	// ReadsNull is a read through a null, such as object on DELETE or oldObject on CREATE.
	ReadsNull
	// ReadsAbsentMetadata is a read of labels, annotations or a namespace that the object lacks.
	ReadsAbsentMetadata
	// OtherConditionError is any other, such as a read of a field that this object lacks.
	OtherConditionError
)

var absentMetadata = regexp.MustCompile(`no such key: (metadata|labels|annotations|namespace)\b`)

// classify reads the evaluator's error, which has only text. It quotes the expression.
func classify(err error, operation admissionv1.OperationType) ConditionError {
	text := err.Error()
	readsDeletedObject := operation == admissionv1.Delete && strings.Contains(text, "'object.")
	readsOldObjectOfCreate := operation == admissionv1.Create && strings.Contains(text, "'oldObject.")
	switch {
	case strings.Contains(text, "compilation"):
		return DoesNotCompile
	case absentMetadata.MatchString(text):
		return ReadsAbsentMetadata
	case readsDeletedObject, readsOldObjectOfCreate, strings.Contains(text, "null"):
		return ReadsNull
	}
	return OtherConditionError
}

// byConditions runs the API server's own evaluator.
func (m *Matcher) byConditions(
	ctx context.Context, w *admissionv1.MutatingWebhook, r Request, sentAs kube.Resource,
) (missed Decision, ok bool) {
	if len(w.MatchConditions) == 0 {
		return Decision{}, true
	}

	result := m.evaluatorOf(w.MatchConditions).Match(ctx, attributesOf(r, sentAs), nil, m.authorizer)

	switch {
	case result.Error != nil:
		return failedCondition(w, r.Operation, result.Error), false
	case !result.Matches:
		return falseCondition(w, result.FailedConditionName), false
	}
	return Decision{}, true
}

// evaluatorOf compiles each list of conditions once, since that takes far longer than to evaluate them.
func (m *Matcher) evaluatorOf(conditions []admissionv1.MatchCondition) matchconditions.Matcher {
	key := fmt.Sprintf("%q", conditions)
	cached, _ := m.evaluators.Load(key)
	if evaluator, isCompiled := cached.(matchconditions.Matcher); isCompiled {
		return evaluator
	}

	// Under Ignore the evaluator would keep its error to itself.
	strict := &admissionv1.MutatingWebhook{MatchConditions: conditions, FailurePolicy: new(admissionv1.Fail)}
	evaluator := webhook.NewMutatingWebhookAccessor("", "", strict).GetCompiledMatcher(m.compiler())
	m.evaluators.Store(key, evaluator)
	return evaluator
}

func attributesOf(r Request, sentAs kube.Resource) *admission.VersionedAttributes {
	options := map[admissionv1.OperationType]runtime.Object{
		admissionv1.Create: &metav1.CreateOptions{},
		admissionv1.Update: &metav1.UpdateOptions{},
		admissionv1.Delete: &metav1.DeleteOptions{},
	}
	object := asObject(r.Object)
	oldObject := asObject(r.OldObject)
	const dryRun = false
	return &admission.VersionedAttributes{
		Attributes: admission.NewAttributesRecord(object, oldObject, r.Resource.Kind, r.Namespace, r.Name,
			r.Resource.GroupVersionResource, r.Resource.Subresource,
			admission.Operation(r.Operation), options[r.Operation], dryRun, r.User),
		VersionedKind:      sentAs.Kind,
		VersionedObject:    admission.NewLazyObject(object),
		VersionedOldObject: admission.NewLazyObject(oldObject),
	}
}

// asObject keeps a nil pointer from becoming an interface that is not nil.
func asObject(object *unstructured.Unstructured) runtime.Object {
	if object == nil {
		return nil
	}
	return object
}

func failedCondition(w *admissionv1.MutatingWebhook, operation admissionv1.OperationType, err error) Decision {
	consequence := "; the request is refused"
	if w.FailurePolicy != nil && *w.FailurePolicy == admissionv1.Ignore {
		consequence = "; under failurePolicy Ignore the webhook is skipped"
	}
	return Decision{
		Clause:         "matchConditions",
		Reason:         err.Error() + consequence,
		Miss:           ConditionFailed,
		ConditionError: classify(err, operation),
		Near:           true,
	}
}

func falseCondition(w *admissionv1.MutatingWebhook, name string) Decision {
	if name == names.ScopeCondition {
		const reason = "the request is outside the scope of this run of whdev"
		return Decision{Clause: "whdev scope", Reason: reason, Miss: OutsideScope, Near: true}
	}

	missed := Decision{Clause: "matchConditions", Miss: ConditionFalse, Near: true}
	if run, claimed := strings.CutPrefix(name, names.ClaimPrefix); claimed {
		missed.Reason = "whdev run " + run + " intercepts this request"
		return missed
	}

	at := slices.IndexFunc(w.MatchConditions, func(c admissionv1.MatchCondition) bool { return c.Name == name })
	expression := w.MatchConditions[max(at, 0)].Expression
	missed.Reason = fmt.Sprintf("%q is false: %s", name, strings.Join(strings.Fields(expression), " "))
	return missed
}
