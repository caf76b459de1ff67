// Package canonical writes objects without what the API server does not tell apart. A webhook that
// encodes its Go struct again adds nulls and empty structs, and respells quantities, and that is no change.
package canonical

import (
	"maps"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	kubejson "sigs.k8s.io/json"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// Plain removes, in place, an object's nulls and managedFields, and an empty status, labels or annotations.
func Plain(object jsondoc.Value) jsondoc.Value {
	isNull := func(_ string, field jsondoc.Value) bool { return field == nil }
	jsondoc.Walk(object, func(_ jsondoc.Path, value jsondoc.Value) bool {
		maps.DeleteFunc(jsondoc.Get[jsondoc.Object](value), isNull)
		return true
	})
	for _, key := range []string{"labels", "annotations"} {
		if len(jsondoc.Get[jsondoc.Object](object, "metadata", key)) == 0 {
			jsondoc.Delete(object, "metadata", key)
		}
	}
	if status, _ := jsondoc.Lookup(object, "status"); jsondoc.IsZero(status) {
		jsondoc.Delete(object, "status")
	}
	return jsondoc.WithoutNoise(object)
}

// Both is Plain for two objects that are to be compared. For a built-in kind it also makes 1000m equal 1,
// and an empty struct an absent one, unless either has a field that whdev's Go types would lose.
func Both(kind schema.GroupVersionKind, a, b jsondoc.Value) (_, _ jsondoc.Value) {
	typedA, fitsA := throughGoType(kind, a)
	typedB, fitsB := throughGoType(kind, b)
	if fitsA && fitsB {
		return Plain(typedA), Plain(typedB)
	}
	return Plain(a), Plain(b)
}

func throughGoType(kind schema.GroupVersionKind, object jsondoc.Value) (_ jsondoc.Value, fits bool) {
	typed, err := scheme.Scheme.New(kind)
	if err != nil || object == nil {
		return nil, false
	}
	unknownFields, err := kubejson.UnmarshalStrict(jsondoc.Encode(object), typed)
	if err != nil || len(unknownFields) > 0 {
		return nil, false
	}
	return jsondoc.Parse(jsondoc.Encode(typed)), true
}
