package audit

import (
	"encoding/json"
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/analyze"
)

// object is one item of a list.
type object struct {
	kind            *kind
	json            json.RawMessage
	namespace, name string
	// namespaceLabels are read only if a webhook selects by them.
	namespaceLabels map[string]string
}

// head is the part of an object's metadata that names and selects it.
type head struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	Labels    map[string]string `json:"labels"`
}

func headOf(object json.RawMessage) head {
	var parsed struct {
		Metadata head `json:"metadata"`
	}
	_ = jsondoc.Decode(object, &parsed) // what a patch has made unreadable stays empty
	return parsed.Metadata
}

// asStored adds the apiVersion and kind, which the items of a list may lack.
func asStored(item json.RawMessage, kind schema.GroupVersionKind) jsondoc.Fields {
	fields := jsondoc.Fields{
		"apiVersion": jsondoc.Encode(kind.GroupVersion().String()),
		"kind":       jsondoc.Encode(kind.Kind),
	}
	maps.Copy(fields, jsondoc.FieldsOf(item))
	return fields
}

// changesObject reports whether an applied patch leaves an object that the API server could tell from the one before.
// A webhook that encodes its Go struct again adds nulls and empty structs, and respells quantities.
func changesObject(report analyze.Report) bool {
	before := analyze.Touched(report.Review.Object, report.Patch)
	after := analyze.Touched(report.Patched, report.Patch)
	kind := schema.GroupVersionKind(report.Review.ObjectKind)
	typedBefore, err := scheme.Scheme.New(kind)
	if err != nil { // it is no built-in kind
		return !reflect.DeepEqual(withoutEmptiness(before), withoutEmptiness(after))
	}
	typedAfter := typedBefore.DeepCopyObject()
	if json.Unmarshal(before, typedBefore) != nil || json.Unmarshal(after, typedAfter) != nil {
		return true
	}
	return !equality.Semantic.DeepEqual(typedBefore, typedAfter)
}

// withoutEmptiness parses a custom resource without its nulls, and without an empty status, labels or annotations.
func withoutEmptiness(object []byte) jsondoc.Value {
	doc := jsondoc.Parse(object)
	jsondoc.Walk(doc, func(_ jsondoc.Path, value jsondoc.Value) bool {
		maps.DeleteFunc(jsondoc.Get[jsondoc.Object](value), func(_ string, field jsondoc.Value) bool {
			return field == nil
		})
		return true
	})
	if status, _ := jsondoc.Lookup(doc, "status"); jsondoc.IsZero(status) {
		jsondoc.Delete(doc, "status")
	}
	for _, key := range []string{"labels", "annotations"} {
		if len(jsondoc.Get[jsondoc.Object](doc, "metadata", key)) == 0 {
			jsondoc.Delete(doc, "metadata", key)
		}
	}
	return doc
}
