package registration

import (
	"maps"
	"reflect"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/webhook"
)

type schemaProps = apiextensionsv1.JSONSchemaProps

// Differences says how an installed CRD differs from the input's in what the API server accepts and
// keeps, as in "v1 lacks spec.size". Descriptions, columns and the conversion do not count.
func Differences(given, installed *webhook.CRD) (found []string) {
	for _, wanted := range given.Spec.Versions {
		at := slices.IndexFunc(installed.Spec.Versions, func(v crdVersion) bool { return v.Name == wanted.Name })
		if at < 0 {
			found = append(found, "it lacks "+wanted.Name)
			continue
		}
		for _, difference := range versionDifferences(wanted, installed.Spec.Versions[at]) {
			found = append(found, wanted.Name+" "+difference)
		}
	}
	for _, version := range installed.Spec.Versions {
		if !definesVersion(given, version.Name) && !slices.Contains(installed.Status.StoredVersions, version.Name) {
			found = append(found, "it also has "+version.Name)
		}
	}
	return found
}

func versionDifferences(wanted, installed crdVersion) (found []string) {
	if wanted.Storage && !installed.Storage {
		found = append(found, "is not the storage version")
	}
	if !sameJSON(wanted.Subresources, installed.Subresources) {
		found = append(found, "has other subresources")
	}
	return append(found, schemaDifferences("", schemaOf(wanted), schemaOf(installed))...)
}

func schemaOf(version crdVersion) schemaProps {
	if version.Schema == nil || version.Schema.OpenAPIV3Schema == nil {
		return schemaProps{}
	}
	return *version.Schema.OpenAPIV3Schema
}

// schemaDifferences compares the schemas of the field at a path, which is empty or starts with a dot.
func schemaDifferences(path string, wanted, installed schemaProps) (found []string) {
	wantedRules, wantedFields := splitSchema(wanted)
	installedRules, installedFields := splitSchema(installed)
	for _, step := range slices.Sorted(maps.Keys(wantedFields)) {
		if field, exists := installedFields[step]; exists {
			found = append(found, schemaDifferences(path+step, wantedFields[step], field)...)
		} else {
			found = append(found, "lacks "+fieldName(path+step))
		}
	}
	for _, step := range slices.Sorted(maps.Keys(installedFields)) {
		if _, exists := wantedFields[step]; !exists {
			found = append(found, "also has "+fieldName(path+step))
		}
	}
	if !sameJSON(wantedRules, installedRules) {
		found = append(found, "has other rules for "+fieldName(path))
	}
	return found
}

func fieldName(path string) string {
	if path == "" {
		return "the object"
	}
	return path[1:]
}

// splitSchema divides a schema into its own rules and the schemas below it, each by its step in a path.
func splitSchema(schema schemaProps) (rules schemaProps, fields map[string]schemaProps) {
	fields = map[string]schemaProps{}
	for name, property := range schema.Properties {
		fields["."+name] = property
	}
	if schema.Items != nil && schema.Items.Schema != nil {
		fields["[]"] = *schema.Items.Schema
		schema.Items = nil
	}
	if schema.AdditionalProperties != nil && schema.AdditionalProperties.Schema != nil {
		fields[".*"] = *schema.AdditionalProperties.Schema
		schema.AdditionalProperties = nil
	}
	schema.Properties = nil
	schema.Description = ""
	return schema, fields
}

// sameJSON is blind to the order of keys in a default, and to an empty list in place of none.
func sameJSON[T any](a, b T) bool {
	return reflect.DeepEqual(jsondoc.Parse(jsondoc.Encode(a)), jsondoc.Parse(jsondoc.Encode(b)))
}
