package match

import (
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
)

// Selects applies a selector. An absent one selects everything, and an invalid one nothing.
func Selects(selector *metav1.LabelSelector, set map[string]string) bool {
	if selector == nil {
		return true
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(set))
}

// SelectsAll reports whether a selector is absent or empty.
func SelectsAll(selector *metav1.LabelSelector) bool {
	return selector == nil || len(selector.MatchLabels)+len(selector.MatchExpressions) == 0
}

func byNamespaceSelector(selector *metav1.LabelSelector, r Request) (missed Decision, ok bool) {
	isNamespace := r.Resource.IsNamespace()
	applies := r.Resource.Namespaced || isNamespace
	if !applies || Selects(selector, r.NamespaceLabels) {
		return Decision{}, true
	}

	reason := Unmet(selector, r.NamespaceLabels, "namespace "+r.Namespace)
	if r.Object != nil && !isNamespace && Selects(selector, r.Object.GetLabels()) {
		reason += "; the object has that label, and only an objectSelector would see it"
	}
	return Decision{Clause: "namespaceSelector", Reason: reason, Miss: Selector, Near: true}, false
}

// byObjectSelector passes if either the old or the new object is selected.
func byObjectSelector(selector *metav1.LabelSelector, r Request) (missed Decision, ok bool) {
	if SelectsAll(selector) {
		return Decision{}, true
	}

	reason := "a CONNECT request has no object with labels"
	for _, object := range []*unstructured.Unstructured{r.OldObject, r.Object} {
		if object == nil || r.Operation == admissionv1.Connect {
			continue
		}
		if Selects(selector, object.GetLabels()) {
			return Decision{}, true
		}
		reason = Unmet(selector, object.GetLabels(), "the "+object.GetKind())
	}
	return Decision{Clause: "objectSelector", Reason: reason, Miss: Selector, Near: true}, false
}

// Unmet names the part of a selector that the owner's labels fail.
func Unmet(selector *metav1.LabelSelector, set map[string]string, owner string) string {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return err.Error()
	}

	requirements, _ := parsed.Requirements()
	for _, requirement := range requirements {
		if requirement.Matches(labels.Set(set)) {
			continue
		}
		if value, has := set[requirement.Key()]; has {
			return fmt.Sprintf("it wants %s, and %s has %s=%s", requirement.String(), owner, requirement.Key(), value)
		}
		return fmt.Sprintf("it wants %s, and %s has no label %s", requirement.String(), owner, requirement.Key())
	}
	return owner + " cannot have labels"
}
