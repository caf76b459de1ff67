// Package fill gives an object a valid value in each field of its schema, since a webhook
// cannot be seen to drop a field that no sample has.
//
// New returns a Plan, whose fields can be added all at once or a few at a time. What cannot be
// in one object, such as the values of an enum and the branches of a oneOf, takes several rounds.
package fill

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// Schema describes a value.
type Schema = apiextensionsv1.JSONSchemaProps

const (
	// ExtraField is what goes where a schema keeps unknown fields.
	ExtraField = "whdevExtra"
	// mapKey starts the key of each entry that is added to a map.
	mapKey = "whdev-key"

	// maxFields bounds a plan, and maxItems a list or a map that must have many.
	maxFields = 20_000
	maxItems  = 100
)

// Field is one that an object may have or lack.
type Field struct {
	Path jsondoc.Path
	// Parent is the index of the field that must be added before this one, or -1.
	Parent int
	// Choice names the values that it has of those which the schema lists, as in spec.mode="B". It may be empty.
	Choice string
	// value has only what it must have. The rest are further fields.
	value json.RawMessage
}

// Round says which of the many ways to fill an object is meant.
type Round struct {
	// Choice picks among the values of each enum and boolean, and the branches of each oneOf. It is below Plan.Choices.
	Choice int
	// Style is the form of the guessed strings. It is below Styles.
	Style int
	// SecondItems gives each list of one object another, since a conversion may keep only the first.
	SecondItems bool
}

// Plan is one round's way to fill an object.
type Plan struct {
	// Fields come after their parents.
	Fields []Field
	// Guessed are the strings of whose form the schema says nothing.
	Guessed []jsondoc.Path
	// Unfilled are the fields for which no value was found.
	Unfilled []jsondoc.Path
	// Choices is how many it takes to try each value and branch that the schema has.
	Choices int

	base json.RawMessage
}

// New plans a round. The sample's own values stay, unless they are zero, or the schema lists the others.
func New(sample json.RawMessage, schema *Schema, round Round) *Plan {
	f := &filler{Plan: Plan{Choices: 1}, round: round}
	base := jsondoc.Parse(sample)
	root := *schema
	if _, hasMetadata := jsondoc.Lookup(base, "metadata"); hasMetadata { // the options of an exec have none
		root.Properties = withMetadata(schema.Properties)
	}
	f.descend(place{schema: &root, parent: -1}, base)
	f.base = jsondoc.Encode(base)
	return &f.Plan
}

// With returns the object with the fields at those indexes, and with their parents.
func (p *Plan) With(indexes []int) json.RawMessage {
	object := jsondoc.Parse(p.base)
	for _, index := range p.WithParents(indexes) {
		field := p.Fields[index]
		put(object, field.Path, jsondoc.Parse(field.value))
	}
	return jsondoc.Encode(object)
}

// put sets a key of an object, or adds an item to a list.
func put(doc jsondoc.Value, path jsondoc.Path, value jsondoc.Value) {
	parent, _ := jsondoc.Lookup(doc, path.Parent()...)
	switch typed := parent.(type) {
	case jsondoc.Object:
		typed[path.Last()] = value
	case jsondoc.List:
		put(doc, path.Parent(), append(typed, value))
	}
}

// WithParents adds the parents' indexes, and sorts them all.
func (p *Plan) WithParents(indexes []int) []int {
	all := map[int]bool{}
	for _, index := range indexes {
		for ; index >= 0 && !all[index]; index = p.Fields[index].Parent {
			all[index] = true
		}
	}
	return slices.Sorted(maps.Keys(all))
}

// Metadata describes the labels and annotations, which the schema of a resource leaves out.
func Metadata() Schema {
	text := &Schema{Type: "string", Pattern: "^[a-z]{6}$"}
	stringMap := Schema{Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Schema: text}}
	return Schema{Type: "object", Properties: map[string]Schema{"labels": stringMap, "annotations": stringMap}}
}

func withMetadata(properties map[string]Schema) map[string]Schema {
	all := map[string]Schema{}
	maps.Copy(all, properties)
	all["metadata"] = Metadata()
	return all
}

type filler struct {
	Plan
	round Round
	// chosen are the listed values so far, as Field.Choice has them.
	chosen []string
	// serial makes values differ, so that two fields that are mixed up show.
	serial int
}

// place is a value's schema and path, and the index of the field that brings it.
type place struct {
	schema *Schema
	path   jsondoc.Path
	parent int
}

func (p place) at(step string, schema *Schema) place {
	return place{schema: schema, path: p.path.With(step), parent: p.parent}
}

// choose returns this round's of n choices.
func (f *filler) choose(n int) int {
	f.Choices = max(f.Choices, n)
	return f.round.Choice % n
}

// descend plans the fields that a value lacks. It gives the value itself what the API server would.
func (f *filler) descend(at place, value jsondoc.Value) {
	switch typed := value.(type) {
	case jsondoc.Object:
		f.descendObject(at, typed)
	case jsondoc.List:
		if len(typed) > 0 && at.schema.Items != nil && at.schema.Items.Schema != nil {
			f.descend(at.at("0", at.schema.Items.Schema), typed[0])
			f.addSecondItem(at, typed)
		}
	}
}

func (f *filler) descendObject(at place, object jsondoc.Object) {
	schema, excluded := f.resolve(at.schema)
	// The first round keeps the branch that the sample has. What does not fit beside it is refused, and waits.
	if f.round.Choice > 0 && len(excluded) > 0 {
		for _, key := range excluded {
			delete(object, key)
		}
		at.schema = schema
		f.addRequired(at, object)
	}

	properties := propertiesOf(schema, object)
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		property := properties[key]
		if _, isThere := object[key]; !isThere && property.Default != nil {
			object[key] = jsondoc.Parse(property.Default.Raw)
			f.addOverDefault(at.at(key, &property), object[key])
			continue
		}
		_, isObject := object[key].(jsondoc.Object)
		isSamplesOwn := at.parent < 0
		hasOtherValues := len(valuesOf(&property)) > 1 && key != "apiVersion"
		switch {
		case isSamplesOwn && hasOtherValues && object[key] != nil:
			f.add(at.at(key, &property))
		case isObject || !jsondoc.IsZero(object[key]):
			f.descend(at.at(key, &property), object[key])
		case !slices.Contains(excluded, key):
			f.add(at.at(key, &property))
		}
	}
}

// propertiesOf also has one entry of a map, and a field for a schema that keeps unknown ones.
func propertiesOf(schema *Schema, object jsondoc.Object) map[string]Schema {
	properties := map[string]Schema{}
	maps.Copy(properties, schema.Properties)
	if schema.XEmbeddedResource {
		properties = withMetadata(properties)
	}
	more := schema.AdditionalProperties
	keepsUnknown := schema.XPreserveUnknownFields != nil && *schema.XPreserveUnknownFields
	isFreeMap := more != nil && more.Allows && more.Schema == nil
	isFull := schema.MaxProperties != nil && int64(len(object)) >= *schema.MaxProperties
	switch {
	case more != nil && more.Schema != nil && isFull && len(object) > 0:
		properties[jsondoc.Keys(object)[0]] = *more.Schema
	case more != nil && more.Schema != nil:
		properties[mapKey] = *more.Schema
	case keepsUnknown || isFreeMap:
		properties[ExtraField] = Schema{Type: "string", Pattern: "^kept$"}
	}
	return properties
}

// addOverDefault plans another value for a scalar, since a default would come back by itself.
func (f *filler) addOverDefault(at place, value jsondoc.Value) {
	switch value.(type) {
	case jsondoc.Object, jsondoc.List:
		f.descend(at, value)
	default:
		f.add(at)
	}
}

// add plans one field, and those within it.
func (f *filler) add(at place) {
	before := len(f.chosen)
	value, ok := f.least(at)
	if !ok || len(f.Fields) >= maxFields {
		f.Unfilled = append(f.Unfilled, at.path)
		return
	}
	index := len(f.Fields)
	choice := strings.Join(f.chosen[before:], " with ")
	f.Fields = append(f.Fields, Field{Path: at.path, Parent: at.parent, Choice: choice})
	at.parent = index
	f.descend(at, value)
	f.Fields[index].value = jsondoc.Encode(value)
}

// least returns a value with only the fields that it must have.
func (f *filler) least(at place) (_ jsondoc.Value, ok bool) {
	at.schema, _ = f.resolve(at.schema)
	schema := at.schema
	isUntypedObject := schema.Type == "" && schema.XPreserveUnknownFields != nil && !schema.XIntOrString
	switch {
	case len(valuesOf(schema)) > 0:
		return f.listedValue(at), true
	case schema.Type == "object" || isUntypedObject:
		object := jsondoc.Object{}
		return object, f.addRequired(at, object)
	case schema.Type == "array":
		return f.list(at)
	}
	return f.scalar(at)
}

func (f *filler) addRequired(at place, object jsondoc.Object) (ok bool) {
	schema := at.schema
	if schema.XEmbeddedResource && object["kind"] == nil {
		maps.Copy(object, jsondoc.Object{"apiVersion": "v1", "kind": "ConfigMap"})
		object["metadata"] = jsondoc.Object{"name": "whdev"}
		// The schema may ask for another kind.
		maps.DeleteFunc(object, func(key string, _ jsondoc.Value) bool { return len(schema.Properties[key].Enum) > 0 })
	}
	for _, key := range requiredIn(schema) {
		property, isNamed := schema.Properties[key]
		if !isNamed {
			property = propertiesOf(schema, nil)[mapKey]
			property.Type = cmp.Or(property.Type, "string")
		}
		if object[key] != nil {
			continue
		}
		object[key], ok = f.least(at.at(key, &property))
		if !ok {
			return false
		}
	}
	return true
}

// requiredIn adds as many keys to the required ones as minProperties takes.
func requiredIn(schema *Schema) []string {
	keys := slices.Clone(schema.Required)
	if schema.XEmbeddedResource {
		keys = append(keys, "apiVersion", "kind")
	}
	named := slices.Sorted(maps.Keys(schema.Properties))
	for n := 0; int64(len(keys)) < min(ptr.Deref(schema.MinProperties, 0), maxItems); n++ {
		key := mapKey + "-" + strconv.Itoa(n)
		if n < len(named) {
			key = named[n]
		}
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}
