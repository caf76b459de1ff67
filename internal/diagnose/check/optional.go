package check

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
)

// alwaysThere are fields of built-in kinds that are optional by their tags, and
// that the API server fills in or insists on.
const alwaysThere = `image imagePullPolicy terminationMessagePath terminationMessagePolicy dnsPolicy restartPolicy
	schedulerName protocol terminationGracePeriodSeconds enableServiceLinks replicas revisionHistoryLimit
	progressDeadlineSeconds type sessionAffinity defaultMode backoffLimit concurrencyPolicy pathType`

// A sample has the first items of each list and its last, and the first keys of each object.
const (
	sampledItems = 2
	sampledKeys  = 50
)

// shape knows which fields of a value may be missing. The zero shape knows nothing.
type shape struct {
	goType reflect.Type
	schema *apiextensionsv1.JSONSchemaProps
}

func shapeOf(object jsondoc.Value, crd func(schema.GroupKind) *webhook.CRD) shape {
	kind := schema.FromAPIVersionAndKind(jsondoc.Get[string](object, "apiVersion"), jsondoc.Get[string](object, "kind"))
	if defined := crd(kind.GroupKind()); defined != nil {
		for _, version := range defined.Spec.Versions {
			if version.Name == kind.Version && version.Schema != nil {
				return shape{schema: version.Schema.OpenAPIV3Schema}
			}
		}
	}
	return shape{goType: kube.GoType(kind)}
}

// at returns the shape of a field or item, and whether the field may be missing.
func (s shape) at(key string) (inner shape, optional bool) {
	if s.schema != nil {
		return schemaAt(s.schema, key)
	}

	t := s.goType
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case t == nil:
		return shape{}, true
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Map:
		return shape{goType: t.Elem()}, true
	case t.Kind() == reflect.Struct:
		return structAt(t, key)
	}
	return shape{}, true
}

func schemaAt(parent *apiextensionsv1.JSONSchemaProps, key string) (inner shape, optional bool) {
	if parent.Items != nil {
		return shape{schema: parent.Items.Schema}, false
	}
	if property, ok := parent.Properties[key]; ok {
		return shape{schema: &property}, !slices.Contains(parent.Required, key) && property.Default == nil
	}
	return shape{}, true
}

func structAt(parent reflect.Type, key string) (inner shape, optional bool) {
	for _, field := range reflect.VisibleFields(parent) {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != key {
			continue
		}
		// A struct that is no pointer is always written, if only as {}.
		omittedIfEmpty := options != "" && field.Type.Kind() != reflect.Struct
		return shape{goType: field.Type}, omittedIfEmpty && !slices.Contains(strings.Fields(alwaysThere), key)
	}
	return shape{}, true
}

// allOptionalFields lists the fields that a real request may lack, parents first.
func allOptionalFields(object jsondoc.Value, top shape) []jsondoc.Path {
	var finder fieldFinder
	finder.walk(object, nil, top)
	return finder.optional
}

// sampleOptionalFields is allOptionalFields without the later parts of long lists and maps.
func sampleOptionalFields(object jsondoc.Value, top shape) []jsondoc.Path {
	finder := fieldFinder{sample: true}
	finder.walk(object, nil, top)
	return finder.optional
}

type fieldFinder struct {
	sample   bool
	optional []jsondoc.Path
}

func (f *fieldFinder) walk(value jsondoc.Value, path jsondoc.Path, s shape) {
	switch parent := value.(type) {
	case jsondoc.List:
		for i, item := range parent {
			if !f.sample || i < sampledItems || i == len(parent)-1 {
				index := strconv.Itoa(i)
				inner, _ := s.at(index)
				f.walk(item, path.With(index), inner)
			}
		}
	case jsondoc.Object:
		keys := jsondoc.Keys(parent)
		if f.sample {
			keys = keys[:min(len(keys), sampledKeys)]
		}
		for _, key := range keys {
			f.visitField(parent[key], path.With(key), s)
		}
	}
}

func (f *fieldFinder) visitField(value jsondoc.Value, path jsondoc.Path, parent shape) {
	if isIdentity(path) {
		return
	}

	inner, optional := parent.at(path.Last())
	if len(path) == 1 {
		specWithoutSchema := path[0] == "spec" && parent.schema == nil
		optional = optional && path[0] != "metadata" && !specWithoutSchema
	}
	if optional {
		f.optional = append(f.optional, path)
	}
	if !path.Under("metadata", "ownerReferences") {
		f.walk(value, path, inner)
	}
}

// isIdentity reports whether a field says which object this is, or is the server's to set.
func isIdentity(path jsondoc.Path) bool {
	if len(path) == 2 && path[0] == "metadata" {
		return !slices.Contains([]string{"labels", "annotations", "ownerReferences", "finalizers"}, path[1])
	}
	return len(path) == 1 && slices.Contains([]string{"apiVersion", "kind"}, path[0])
}
