package manifests

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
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

// Object is a document of any kind.
type Object struct {
	metav1.TypeMeta
	Name, Namespace string
	Source          string
	JSON            json.RawMessage
}

func (o Object) String() string { return strings.TrimSpace(o.Kind + " " + o.Name) }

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
			Metadata struct{ Name, Namespace string }
			Items    []json.RawMessage
		}
		if document[0] == '[' {
			_ = json.Unmarshal(document, &head.Items) // it is a valid array
		} else {
			_ = json.Unmarshal(document, &head) // fields of another type stay empty
		}
		if itemKind, isList := strings.CutSuffix(head.Kind, "List"); (isList || document[0] == '[') && head.Items != nil && depth < maxDepth {
			into = flatten(into, source, head.Items, metav1.TypeMeta{APIVersion: head.APIVersion, Kind: itemKind}, depth+1)
		} else if document[0] == '{' {
			into = append(into, Object{cmp.Or(head.TypeMeta, inherited), head.Metadata.Name, head.Metadata.Namespace, source, document})
		}
	}
	return into
}

func (in *Input) add(object Object) error {
	kinds := []string{webhook.MutatingKind, webhook.ValidatingKind}
	switch _, nearMiss := words.Nearest(object.Kind, kinds); {
	case object.Kind == webhook.MutatingKind || object.Kind == webhook.ValidatingKind:
		return in.addConfiguration(object)
	case object.Kind == "CustomResourceDefinition":
		return in.addCRD(object)
	case object.Kind == "ClusterServiceVersion":
		return in.addCSV(object)
	case strings.HasPrefix(object.APIVersion, admissionv1.GroupName+"/") && (nearMiss || !strings.Contains(object.Kind, "Policy")):
		return fmt.Errorf("kind must be %s or %s, not %q", webhook.MutatingKind, webhook.ValidatingKind, object.Kind)
	}
	in.Objects = append(in.Objects, object)
	return nil
}

// keepPlaceholder lets a caBundle such as ${CA} decode, as that very text.
func keepPlaceholder(clientConfig jsondoc.Object) {
	if text, ok := clientConfig["caBundle"].(string); ok {
		if _, err := base64.StdEncoding.DecodeString(text); err != nil {
			clientConfig["caBundle"] = base64.StdEncoding.EncodeToString([]byte(text))
		}
	}
}

func (in *Input) addConfiguration(object Object) error {
	doc := jsondoc.Parse(object.JSON)
	for _, wh := range jsondoc.Get[jsondoc.List](doc, "webhooks") {
		keepPlaceholder(jsondoc.Get[jsondoc.Object](wh, "clientConfig"))
	}
	plain := jsondoc.Encode(doc)
	c := webhook.Configuration{TypeMeta: object.TypeMeta, Source: object.Source}
	unknown, err := kubejson.UnmarshalStrict(plain, &c)
	if helmAction.MatchString(c.Name) || helmAction.Match(jsondoc.Encode(withoutConditions(doc))) {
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

// withoutConditions returns the webhooks without the free text of their CEL.
func withoutConditions(configuration jsondoc.Value) jsondoc.List {
	webhooks := jsondoc.Get[jsondoc.List](configuration, "webhooks")
	for _, wh := range webhooks {
		jsondoc.Delete(wh, "matchConditions")
	}
	return webhooks
}

func (in *Input) addCRD(object Object) error {
	if object.APIVersion != apiextensionsv1.SchemeGroupVersion.String() {
		return fmt.Errorf("%s is not served since Kubernetes 1.22; use apiextensions.k8s.io/v1", object.APIVersion)
	}
	var crd webhook.CRD
	err := kubejson.UnmarshalCaseSensitivePreserveInts(object.JSON, &crd)
	if errors.As(err, new(base64.CorruptInputError)) {
		doc := jsondoc.Parse(object.JSON)
		keepPlaceholder(jsondoc.Get[jsondoc.Object](doc, "spec", "conversion", "webhook", "clientConfig"))
		err = kubejson.UnmarshalCaseSensitivePreserveInts(jsondoc.Encode(doc), &crd)
	}
	if err != nil {
		return plainTypeError(err)
	}
	if crd.Spec.Group != "" { // without one it is a kustomize patch
		in.CRDs = append(in.CRDs, crd)
	}
	return nil
}

func plainTypeError(err error) error {
	var wrong *json.UnmarshalTypeError
	if errors.As(err, &wrong) {
		want := map[reflect.Kind]string{reflect.Slice: "a list", reflect.Struct: "a mapping", reflect.Map: "a mapping", reflect.String: "a string (quote it)"}
		return fmt.Errorf("%s must be %s, not this %s", wrong.Field, cmp.Or(want[wrong.Type.Kind()], "a number"), wrong.Value)
	}
	return err
}

// UnknownKey words a strict decoder's complaint, with the key that was meant.
func UnknownKey(problem error, known []string) string {
	var field kubejson.FieldError
	if !errors.As(problem, &field) || !strings.HasPrefix(problem.Error(), "unknown") {
		return problem.Error()
	}
	path := field.FieldPath()
	return "unknown key " + path + words.DidYouMean(path[strings.LastIndex(path, ".")+1:], known)
}

// KeysOf lists the JSON keys of a type and of the types within it.
func KeysOf(t reflect.Type) (keys []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	for field := range t.Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "-" && field.IsExported() {
			keys = append(append(keys, key), KeysOf(field.Type)...)
		}
	}
	return keys
}

// WithTypeMeta is the document with the apiVersion and kind that it may have from its List.
func (o Object) WithTypeMeta() json.RawMessage {
	doc := jsondoc.Get[jsondoc.Object](jsondoc.Parse(o.JSON))
	doc["apiVersion"], doc["kind"] = o.APIVersion, o.Kind
	return jsondoc.Encode(doc)
}
