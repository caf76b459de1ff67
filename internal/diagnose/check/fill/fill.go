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
	"reflect"
	"slices"
	"strconv"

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
	// value has only what it must have. The rest are further fields.
	value json.RawMessage
}

// Plan is one round's way to fill an object.
type Plan struct {
	// Fields come after their parents.
	Fields []Field
	// Guessed are the strings of whose form the schema says nothing. Each of Styles rounds tries another.
	Guessed []jsondoc.Path
	// Unfilled are the fields for which no value was found.
	Unfilled []jsondoc.Path
	// Rounds is how many it takes to try each choice that the schema has.
	Rounds int

	base json.RawMessage
}

// New plans a round, counted from 0. The sample's own values stay, unless they are zero.
func New(sample json.RawMessage, schema *Schema, round int) *Plan {
	f := &filler{Plan: Plan{Rounds: 1}, round: round}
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
		if parent := jsondoc.Get[jsondoc.Object](object, field.Path.Parent()...); parent != nil {
			parent[field.Path.Last()] = jsondoc.Parse(field.value)
		}
	}
	return jsondoc.Encode(object)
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
	round int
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
	f.Rounds = max(f.Rounds, n)
	return f.round % n
}

// descend plans the fields that a value lacks. It gives the value itself what the API server would.
func (f *filler) descend(at place, value jsondoc.Value) {
	switch typed := value.(type) {
	case jsondoc.Object:
		f.descendObject(at, typed)
	case jsondoc.List:
		if len(typed) > 0 && at.schema.Items != nil && at.schema.Items.Schema != nil {
			f.descend(at.at("0", at.schema.Items.Schema), typed[0])
		}
	}
}

func (f *filler) descendObject(at place, object jsondoc.Object) {
	schema, excluded := f.resolve(at.schema)
	// The first round keeps the branch that the sample has. What does not fit beside it is refused, and waits.
	if f.round > 0 && len(excluded) > 0 {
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
		switch {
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
	value, ok := f.least(at)
	if !ok || len(f.Fields) >= maxFields {
		f.Unfilled = append(f.Unfilled, at.path)
		return
	}
	index := len(f.Fields)
	f.Fields = append(f.Fields, Field{Path: at.path, Parent: at.parent})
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
	case len(schema.Enum) > 0:
		return f.enumValue(schema), true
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

// list has two plain values where it may, since a conversion may keep only the first.
func (f *filler) list(at place) (_ jsondoc.Value, ok bool) {
	schema := at.schema
	if schema.Items == nil || schema.Items.Schema == nil {
		return nil, false
	}
	item := *schema.Items.Schema
	item.Required = slices.Concat(item.Required, schema.XListMapKeys)
	fewest := max(ptr.Deref(schema.MinItems, 1), 1)
	wanted := fewest
	if item.Type == "string" || item.Type == "integer" {
		wanted = max(fewest, 2)
	}
	wanted = min(wanted, ptr.Deref(schema.MaxItems, maxItems), maxItems)

	list := jsondoc.List{}
	for int64(len(list)) < wanted {
		value, ok := f.least(at.at(strconv.Itoa(len(list)), rotated(item, len(list))))
		if !ok {
			return nil, false
		}
		isRepeat := slices.ContainsFunc(list, func(other jsondoc.Value) bool { return reflect.DeepEqual(other, value) })
		if isRepeat && int64(len(list)) >= fewest {
			break
		}
		list = append(list, value)
	}
	return list, true
}

// rotated has an enum start at another value for each item of a list.
func rotated(item Schema, by int) *Schema {
	if len(item.Enum) > 0 {
		by %= len(item.Enum)
		item.Enum = slices.Concat(item.Enum[by:], item.Enum[:by])
	}
	return &item
}
