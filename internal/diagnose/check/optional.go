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
const alwaysThere = `image imagePullPolicy terminationMessagePath terminationMessagePolicy dnsPolicy restartPolicy schedulerName protocol
terminationGracePeriodSeconds enableServiceLinks replicas revisionHistoryLimit progressDeadlineSeconds type sessionAffinity defaultMode
backoffLimit concurrencyPolicy pathType`

// perShape is how many items of a list, or entries of a map, are varied.
const perShape = 2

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
		if s.schema.Items != nil {
			return shape{schema: s.schema.Items.Schema}, false
		}
		if property, ok := s.schema.Properties[key]; ok {
			return shape{schema: &property}, !slices.Contains(s.schema.Required, key) && property.Default == nil
		}
		return shape{}, true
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
		for _, field := range reflect.VisibleFields(t) {
			if name, options, _ := strings.Cut(field.Tag.Get("json"), ","); name == key {
				// A struct that is no pointer is always written, if only as {}.
				return shape{goType: field.Type}, options != "" && field.Type.Kind() != reflect.Struct && !slices.Contains(strings.Fields(alwaysThere), key)
			}
		}
	}
	return shape{}, true
}

// optionalFields lists the fields that a real request may lack, parents first.
// With sample, it leaves out the later items of long lists and maps.
func optionalFields(object jsondoc.Value, top shape, sample bool) (paths []jsondoc.Path) {
	var walk func(value jsondoc.Value, path jsondoc.Path, s shape)
	walk = func(value jsondoc.Value, path jsondoc.Path, s shape) {
		items, _ := value.(jsondoc.List)
		for i, item := range items {
			if inner, _ := s.at(strconv.Itoa(i)); !sample || i < perShape || i == len(items)-1 {
				walk(item, path.With(strconv.Itoa(i)), inner)
			}
		}
		fields, _ := value.(jsondoc.Object)
		for i, key := range jsondoc.Keys(fields) {
			inner, optional := s.at(key)
			switch field := path.With(key); {
			case len(path) == 0 && (key == "apiVersion" || key == "kind") || sample && i >= 50:
			case len(path) == 1 && path[0] == "metadata" && !slices.Contains([]string{"labels", "annotations", "ownerReferences", "finalizers"}, key):
			case len(path) == 0 && (key == "metadata" || key == "spec" && s.schema == nil):
				walk(fields[key], field, inner)
			default:
				if optional {
					paths = append(paths, field)
				}
				if !field.Under("metadata", "ownerReferences") {
					walk(fields[key], field, inner)
				}
			}
		}
	}
	walk(object, nil, top)
	return paths
}
