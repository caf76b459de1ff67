package fill

import (
	"maps"
	"reflect"
	"slices"
	"strconv"

	"k8s.io/utils/ptr"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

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
	if isPlain(item) {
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

func isPlain(schema Schema) bool { return schema.Type == "string" || schema.Type == "integer" }

// rotated has an enum start at another value for each item of a list.
func rotated(item Schema, by int) *Schema {
	if len(item.Enum) > 0 {
		by %= len(item.Enum)
		item.Enum = slices.Concat(item.Enum[by:], item.Enum[:by])
	}
	return &item
}

// addSecondItem plans a field of its own, so that a webhook which refuses it still gets the first item.
// It has only what it must have, and one field at least: a whole one would double the fields at each level.
func (f *filler) addSecondItem(at place, list jsondoc.List) {
	item := *at.schema.Items.Schema
	hasRoom := len(list) == 1 && ptr.Deref(at.schema.MaxItems, maxItems) > 1 && len(f.Fields) < maxFields
	if !f.round.SecondItems || !hasRoom || item.Type != "object" {
		return
	}
	item.Required = slices.Concat(item.Required, at.schema.XListMapKeys)
	keys := slices.Sorted(maps.Keys(item.Properties))
	plain := slices.IndexFunc(keys, func(key string) bool { return isPlain(item.Properties[key]) })
	if plain >= 0 && len(item.Required) == 0 {
		item.Required = []string{keys[plain]}
	}

	second := at.at("1", &item)
	if value, ok := f.least(second); ok && !jsondoc.IsZero(value) {
		f.Fields = append(f.Fields, Field{Path: second.path, Parent: at.parent, value: jsondoc.Encode(value)})
	}
}
