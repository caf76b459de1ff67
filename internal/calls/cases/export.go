package cases

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/proxy"
)

// maxConverted is how many objects of one conversion go into its case.
const maxConverted = 10

// Export writes the case that makes a call's request again.
func Export(call *records.Call) ([]byte, error) {
	documents, err := documentsFor(call)
	if err != nil {
		return nil, fmt.Errorf("call %d gives no case: %w", call.ID, err)
	}
	var texts []string
	for _, document := range documents {
		texts = append(texts, jsondoc.YAML(document))
	}
	text := strings.Join(texts, "---\n")
	if call.Redacted {
		text = "# Placeholders stand for the values of Secrets.\n" + text
	}
	return []byte(text), nil
}

func documentsFor(call *records.Call) ([]jsondoc.Object, error) {
	request := redact.StandIns(call.Request)
	if call.Type == proxy.Conversion {
		return conversionDocuments(request, call.To)
	}
	var r admissionv1.AdmissionRequest
	if err := json.Unmarshal(request, &r); err != nil {
		return nil, err
	}

	existing := manifestOf(r.OldObject.Raw, r.Namespace)
	sent := manifestOf(r.Object.Raw, r.Namespace)
	switch {
	case r.Operation == admissionv1.Delete:
		sent = deletionOf(existing)
	case r.Resource.Group == "" && r.Resource.Resource == "pods" && r.Kind.Kind != "Pod":
		existing = standInPod(r)
		sent = withIdentityOf(existing, sent)
	case r.SubResource != "" && jsondoc.Get[string](existing, "kind") != r.Kind.Kind, r.Kind.Kind == "Scale":
		return nil, fmt.Errorf("it lacks the object that its %s is for; write the case by hand", r.SubResource)
	}
	if !isNamed(sent) {
		return nil, errors.New("it has no object with a name")
	}

	annotate(sent, subresourceAnnotation, r.SubResource)
	annotate(sent, userAnnotation, r.UserInfo.Username)
	groups := slices.DeleteFunc(r.UserInfo.Groups, func(group string) bool { return group == user.AllAuthenticated })
	annotate(sent, groupsAnnotation, strings.Join(groups, ","))
	if r.Operation == admissionv1.Create && r.SubResource == "" {
		forCreate(sent)
		return append(classesFor(sent), sent), nil
	}
	annotate(existing, setupAnnotation, "true")
	documents := append(classesFor(existing), existing)
	if isHeldByFinalizers(r.OldObject.Raw) {
		deletion := deletionOf(existing)
		annotate(deletion, setupAnnotation, "true")
		documents = append(documents, deletion)
	}
	return append(documents, sent), nil
}

func isHeldByFinalizers(object []byte) bool {
	var head metav1.PartialObjectMetadata
	_ = jsondoc.Decode(object, &head) // some requests have no old object
	return head.DeletionTimestamp != nil && len(head.Finalizers) > 0
}

func conversionDocuments(request json.RawMessage, to string) (documents []jsondoc.Object, err error) {
	var r struct {
		Objects []json.RawMessage `json:"objects"`
	}
	if err := json.Unmarshal(request, &r); err != nil {
		return nil, err
	}
	for _, object := range r.Objects[:min(len(r.Objects), maxConverted)] {
		document := manifestOf(object, "")
		if jsondoc.Get[string](document, "metadata", "name") == "" {
			continue
		}
		annotate(document, setupAnnotation, "true")
		annotate(document, readAsAnnotation, to)
		documents = append(documents, document)
	}
	if len(documents) == 0 {
		return nil, errors.New("it converts no object with a name")
	}
	return documents, nil
}

func isNamed(object jsondoc.Object) bool {
	metadata := object["metadata"]
	return jsondoc.Get[string](metadata, "name") != "" || jsondoc.Get[string](metadata, "generateName") != ""
}

// annotate leaves out an empty value.
func annotate(object jsondoc.Object, key, value string) {
	metadata := jsondoc.Get[jsondoc.Object](object, "metadata")
	if value == "" || metadata == nil {
		return
	}
	annotations := jsondoc.Get[jsondoc.Object](metadata, "annotations")
	if annotations == nil {
		annotations = jsondoc.Object{}
		metadata["annotations"] = annotations
	}
	annotations[key] = value
}

func deletionOf(object jsondoc.Object) jsondoc.Object {
	deletion := withIdentityOf(object, nil)
	annotate(deletion, operationAnnotation, string(admissionv1.Delete))
	return deletion
}

func withIdentityOf(object, body jsondoc.Object) jsondoc.Object {
	if body == nil {
		body = jsondoc.Object{}
	}
	metadata := jsondoc.Object{}
	for _, key := range []string{"name", "namespace"} {
		if value, isSet := jsondoc.Lookup(object, "metadata", key); isSet {
			metadata[key] = value
		}
	}
	body["apiVersion"] = object["apiVersion"]
	body["kind"] = object["kind"]
	body["metadata"] = metadata
	return body
}
