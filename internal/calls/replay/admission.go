package replay

import (
	"encoding/json"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
)

// Write is a create or an update that no API server has seen.
type Write struct {
	Resource        kube.Resource
	Namespace, Name string
	User            authenticationv1.UserInfo
	// OldObject is nil for a create.
	Object, OldObject json.RawMessage
}

// Operation is CREATE or UPDATE.
func (w Write) Operation() admissionv1.OperationType {
	if w.OldObject == nil {
		return admissionv1.Create
	}
	return admissionv1.Update
}

// Body is the request of the AdmissionReview that an API server would send.
func (w Write) Body() json.RawMessage {
	kind := jsondoc.Encode(metav1.GroupVersionKind(w.Resource.Kind))
	resource := jsondoc.Encode(metav1.GroupVersionResource(w.Resource.GroupVersionResource))
	request := jsondoc.Fields{
		"operation":       jsondoc.Encode(w.Operation()),
		"name":            jsondoc.Encode(w.Name),
		"object":          w.Object,
		"oldObject":       []byte("null"),
		"dryRun":          []byte("false"),
		"kind":            kind,
		"requestKind":     kind,
		"resource":        resource,
		"requestResource": resource,
		"userInfo":        jsondoc.Encode(w.User),
		"options":         []byte(`{"apiVersion":"meta.k8s.io/v1","kind":"CreateOptions"}`),
	}
	if w.OldObject != nil {
		request["oldObject"] = w.OldObject
		request["options"] = []byte(`{"apiVersion":"meta.k8s.io/v1","kind":"UpdateOptions"}`)
	}
	if w.Namespace != "" {
		request["namespace"] = jsondoc.Encode(w.Namespace)
	}
	return request.Encode()
}

// ReviewVersion is the apiVersion of the reviews that an API server sends a webhook: the first that it knows.
func ReviewVersion(w *webhook.Webhook) string {
	isKnown := func(version string) bool { return version == "v1" || version == "v1beta1" }
	if first := slices.IndexFunc(w.AdmissionReviewVersions, isKnown); first >= 0 {
		return "admission.k8s.io/" + w.AdmissionReviewVersions[first]
	}
	return admissionReview
}

// AsNew removes from a stored object, in place, what only an object that exists can have.
func AsNew(fields jsondoc.Fields, r kube.Resource) jsondoc.Fields {
	metadata := jsondoc.FieldsOf(fields["metadata"])
	if r.GroupResource() == (schema.GroupResource{Resource: "pods"}) {
		spec := jsondoc.FieldsOf(fields["spec"])
		delete(spec, "ephemeralContainers")
		if !hasChosenNode(metadata["managedFields"]) {
			delete(spec, "nodeName")
		}
		fields["spec"] = spec.Encode()
	}
	for _, key := range []string{
		"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp",
		"deletionGracePeriodSeconds", "selfLink", "managedFields",
	} {
		delete(metadata, key)
	}
	fields["metadata"] = metadata.Encode()
	delete(fields, "status")
	return fields
}

// hasChosenNode reports whether a pod's author set its nodeName. The scheduler's binding has no field manager.
func hasChosenNode(managedFields json.RawMessage) bool {
	for _, entry := range jsondoc.Get[jsondoc.List](jsondoc.Parse(managedFields)) {
		if _, isSet := jsondoc.Lookup(entry, "fieldsV1", "f:spec", "f:nodeName"); isSet {
			return true
		}
	}
	return false
}
