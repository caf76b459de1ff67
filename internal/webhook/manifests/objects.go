package manifests

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubejson "sigs.k8s.io/json"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/webhook"
)

const crdKind = "CustomResourceDefinition"

// Object is a document of any kind.
type Object struct {
	metav1.TypeMeta
	Name, Namespace string
	Source          string
	JSON            json.RawMessage

	phase phase
}

func (o Object) String() string { return strings.TrimSpace(o.Kind + " " + o.Name) }

// WithTypeMeta is the document with the apiVersion and kind that it may have from its List.
func (o Object) WithTypeMeta() json.RawMessage {
	doc := jsondoc.Get[jsondoc.Object](jsondoc.Parse(o.JSON))
	doc["apiVersion"] = o.APIVersion
	doc["kind"] = o.Kind
	return jsondoc.Encode(doc)
}

// ObjectsOf decodes the input's other objects of one kind. Those that do not
// decode are left out: they are no part of what whdev was asked to read.
func ObjectsOf[T any](in *Input, kind string) []T {
	var all []T
	for _, object := range in.Objects {
		var typed T
		if object.Kind == kind && json.Unmarshal(object.JSON, &typed) == nil {
			all = append(all, typed)
		}
	}
	return all
}

func objectsIn(source string, read func() ([]byte, error), copies *size) ([]Object, error) {
	text, err := read()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	documents, err := documentsIn(text, copies)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return flatten(nil, source, documents, metav1.TypeMeta{}, 0), nil
}

// flatten opens Lists and arrays. Items of a typed list take their kind from it.
func flatten(into []Object, source string, documents []json.RawMessage, inherited metav1.TypeMeta, depth int) []Object {
	const maxDepth = 8
	for _, document := range documents {
		var head struct {
			metav1.TypeMeta
			Metadata struct {
				Name, Namespace string
				Annotations     map[string]string
			}
			Items []json.RawMessage
		}
		isArray := document[0] == '['
		if isArray {
			_ = json.Unmarshal(document, &head.Items) // it is a valid array
		} else {
			_ = json.Unmarshal(document, &head) // fields of another type stay empty
		}

		itemKind, isListKind := strings.CutSuffix(head.Kind, "List")
		isList := isListKind || isArray
		switch {
		case isList && head.Items != nil && depth < maxDepth:
			itemType := metav1.TypeMeta{APIVersion: head.APIVersion, Kind: itemKind}
			into = flatten(into, source, head.Items, itemType, depth+1)
		case document[0] == '{':
			into = append(into, Object{
				TypeMeta:  cmp.Or(head.TypeMeta, inherited),
				Name:      head.Metadata.Name,
				Namespace: head.Metadata.Namespace,
				Source:    source,
				JSON:      document,
				phase:     phaseOf(head.Metadata.Annotations[hookAnnotation]),
			})
		}
	}
	return into
}

func (in *Input) add(object Object) error {
	switch object.Kind {
	case webhook.MutatingKind, webhook.ValidatingKind:
		return in.addConfiguration(object)
	case crdKind:
		return in.addCRD(object)
	case "ClusterServiceVersion":
		return in.addCSV(object)
	}

	if isMisspeltConfiguration(object) {
		return fmt.Errorf("kind must be %s or %s, not %q", webhook.MutatingKind, webhook.ValidatingKind, object.Kind)
	}
	in.Objects = append(in.Objects, object)
	return nil
}

// isMisspeltConfiguration is true of any other kind in the configurations' API group, but for admission policies.
func isMisspeltConfiguration(object Object) bool {
	if !strings.HasPrefix(object.APIVersion, admissionv1.GroupName+"/") {
		return false
	}
	_, isTypo := words.Nearest(object.Kind, webhook.Kinds())
	return isTypo || !strings.Contains(object.Kind, "Policy")
}

func (in *Input) addConfiguration(object Object) error {
	doc := jsondoc.Parse(object.JSON)
	for _, hook := range jsondoc.Get[jsondoc.List](doc, "webhooks") {
		keepPlaceholders(jsondoc.Get[jsondoc.Object](hook, "clientConfig"))
	}
	plain := jsondoc.Encode(doc)
	c := webhook.Configuration{TypeMeta: object.TypeMeta, Source: object.Source}
	unknown, err := kubejson.UnmarshalStrict(plain, &c)
	if isTemplate(doc) {
		return errTemplate
	}
	if err != nil {
		return plainTypeError(err)
	}
	for _, problem := range unknown {
		c.Problems = append(c.Problems, UnknownKey(problem, KeysOf(reflect.TypeFor[webhook.Configuration]())))
	}
	c.Problems = append(c.Problems, validate(&c)...)
	in.Configurations = append(in.Configurations, c)
	return nil
}

func (in *Input) addCRD(object Object) error {
	if object.APIVersion != apiextensionsv1.SchemeGroupVersion.String() {
		return fmt.Errorf("%s is not served since Kubernetes 1.22; use apiextensions.k8s.io/v1", object.APIVersion)
	}
	var crd webhook.CRD
	err := kubejson.UnmarshalCaseSensitivePreserveInts(object.JSON, &crd)
	if err != nil {
		doc := jsondoc.Parse(object.JSON)
		keepPlaceholders(jsondoc.Get[jsondoc.Object](doc, "spec", "conversion", "webhook", "clientConfig"))
		err = kubejson.UnmarshalCaseSensitivePreserveInts(jsondoc.Encode(doc), &crd)
	}
	if err != nil {
		return plainTypeError(err)
	}
	if helmAction.MatchString(crd.Name) {
		return errTemplate
	}
	if crd.Spec.Group != "" { // without one it is a kustomize patch
		in.CRDs = append(in.CRDs, crd)
	}
	return nil
}
