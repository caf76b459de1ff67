package audit

import (
	"encoding/json"
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/webhook/canonical"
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
func changesObject(report analyze.Report) bool {
	before := jsondoc.Parse(analyze.Touched(report.Review.Object, report.Patch))
	after := jsondoc.Parse(analyze.Touched(report.Patched, report.Patch))
	before, after = canonical.Both(schema.GroupVersionKind(report.Review.ObjectKind), before, after)
	return !reflect.DeepEqual(before, after)
}
