package doctor

import (
	"maps"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook/match"
)

// sample is a request for an object with nothing but a name and labels.
func (s *snapshot) sample(
	resource kube.Resource, operation admissionv1.OperationType, namespace string, labels map[string]string,
) match.Request {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(resource.Kind)
	object.SetName("whdev-doctor")
	if len(labels) > 0 {
		object.SetLabels(labels)
	}

	r := match.Request{
		Resource:  resource,
		Operation: operation,
		Name:      object.GetName(),
		User:      &user.DefaultInfo{Name: "someone", Groups: []string{user.AllAuthenticated}},
	}
	if resource.Namespaced {
		object.SetNamespace(namespace)
		r.Namespace = namespace
		r.NamespaceLabels = s.namespaceLabels(namespace)
	}
	if operation != admissionv1.Delete {
		r.Object = object
	}
	if operation == admissionv1.Update || operation == admissionv1.Delete {
		r.OldObject = object
	}
	return r
}

// labelsFor are labels that meet a selector.
func labelsFor(selector *metav1.LabelSelector) map[string]string {
	labels := map[string]string{}
	if selector == nil {
		return labels
	}

	maps.Copy(labels, selector.MatchLabels)
	for _, requirement := range selector.MatchExpressions {
		if requirement.Operator != metav1.LabelSelectorOpIn && requirement.Operator != metav1.LabelSelectorOpExists {
			continue
		}
		labels[requirement.Key] = "whdev"
		if len(requirement.Values) > 0 {
			labels[requirement.Key] = requirement.Values[0]
		}
	}
	return labels
}
