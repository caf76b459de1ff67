package fill

import (
	"cmp"
	"maps"
	"slices"
)

// resolve joins a schema with its allOf, and with this round's branch of its oneOf and anyOf. It also
// returns the keys that the object must then lack: those that only another branch of oneOf requires.
func (f *filler) resolve(schema *Schema) (_ *Schema, excluded []string) {
	if len(schema.AllOf)+len(schema.AnyOf)+len(schema.OneOf) == 0 {
		return schema, nil
	}
	joined := *schema
	joined.AllOf = nil
	joined.AnyOf = nil
	joined.OneOf = nil
	parts := slices.Clone(schema.AllOf)
	for _, branches := range [][]Schema{schema.AnyOf, schema.OneOf} {
		if len(branches) > 0 {
			parts = append(parts, branches[f.choose(len(branches))])
		}
	}
	for _, part := range parts {
		resolved, excludedByPart := f.resolve(&part)
		joined = narrowed(joined, resolved)
		excluded = append(excluded, excludedByPart...)
	}

	for _, branch := range schema.OneOf {
		excluded = append(excluded, branch.Required...)
	}
	return &joined, slices.DeleteFunc(excluded, func(key string) bool { return slices.Contains(joined.Required, key) })
}

// narrowed adds a branch's demands to a schema's. Where both have one of a kind, the branch's counts.
func narrowed(schema Schema, by *Schema) Schema {
	schema.Type = cmp.Or(by.Type, schema.Type)
	schema.Format = cmp.Or(by.Format, schema.Format)
	schema.Pattern = cmp.Or(by.Pattern, schema.Pattern)
	schema.Minimum = cmp.Or(by.Minimum, schema.Minimum)
	schema.Maximum = cmp.Or(by.Maximum, schema.Maximum)
	schema.ExclusiveMinimum = by.ExclusiveMinimum || schema.ExclusiveMinimum
	schema.ExclusiveMaximum = by.ExclusiveMaximum || schema.ExclusiveMaximum
	schema.MultipleOf = cmp.Or(by.MultipleOf, schema.MultipleOf)
	schema.MinLength = cmp.Or(by.MinLength, schema.MinLength)
	schema.MaxLength = cmp.Or(by.MaxLength, schema.MaxLength)
	schema.MinItems = cmp.Or(by.MinItems, schema.MinItems)
	schema.MaxItems = cmp.Or(by.MaxItems, schema.MaxItems)
	schema.MinProperties = cmp.Or(by.MinProperties, schema.MinProperties)
	schema.Required = slices.Concat(schema.Required, by.Required)
	if len(by.Enum) > 0 {
		schema.Enum = by.Enum
	}

	properties := map[string]Schema{}
	maps.Copy(properties, schema.Properties)
	for key, property := range by.Properties {
		properties[key] = narrowed(properties[key], &property)
	}
	schema.Properties = properties
	return schema
}
