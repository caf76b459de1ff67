package fill

import (
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/crdschema"
)

const sample = `{"apiVersion":"a/v1","kind":"A","metadata":{"name":"a"}}`

// schemaWith has one field, f.
func schemaWith(t *testing.T, field string) *crdschema.Schema {
	t.Helper()
	var crd webhook.CRD
	text := "spec: {versions: [{name: v1, schema: {openAPIV3Schema: {type: object, properties: {f: " + field + "}}}}]}"
	if err := yaml.UnmarshalStrict([]byte(text), &crd); err != nil {
		t.Fatal(err)
	}
	return crdschema.Of(&crd, "a/v1")
}

func whole(plan *Plan) []byte {
	all := make([]int, len(plan.Fields))
	for i := range all {
		all[i] = i
	}
	return plan.With(all)
}

func TestEachValueIsOneThatTheAPIServerTakesAndKeeps(t *testing.T) {
	const two = "properties: {a: {type: string}, b: {type: integer}}"
	// Each schema comes with what its rounds must have between them.
	fields := map[string]string{
		`{type: boolean}`: "true false",
		`{type: string, enum: ["", A, B], default: A}`:                                          `"A" "B"`,
		`{type: string, pattern: '^v\d+\.\d+(-[a-f]{2,4})?$'}`:                                  `"v`,
		`{type: string, pattern: '^(ab|c)+$', minLength: 9}`:                                    "",
		`{type: string, pattern: '^[^a-z0-9]{3}$'}`:                                             "",
		`{type: string, minLength: 40, maxLength: 41}`:                                          "",
		`{type: string, maxLength: 1}`:                                                          "",
		`{type: integer, minimum: 1000, maximum: 1001}`:                                         "100",
		`{type: integer, maximum: 0, exclusiveMaximum: true}`:                                   "-",
		`{type: integer, minimum: 0, maximum: 1}`:                                               "1",
		`{type: integer, multipleOf: 64, minimum: 100}`:                                         "",
		`{type: number, minimum: 0, maximum: 0.1}`:                                              "0.",
		`{x-kubernetes-int-or-string: true}`:                                                    "%",
		`{x-kubernetes-preserve-unknown-fields: true}`:                                          ExtraField,
		`{type: object, additionalProperties: {type: integer}}`:                                 mapKey,
		`{type: object, minProperties: 3, additionalProperties: {type: string}}`:                "",
		`{type: object, required: [a], ` + two + `}`:                                            `"a" "b"`,
		`{type: object, oneOf: [{required: [a]}, {required: [b]}], ` + two + `}`:                `"a" "b"`,
		`{type: object, anyOf: [{required: [a]}, {required: [b]}], ` + two + `}`:                `"a" "b"`,
		`{type: object, allOf: [{required: [b], properties: {b: {minimum: 90}}}], ` + two + `}`: `"a" "b"`,
		`{type: object, default: {}, properties: {a: {type: integer, default: 1}}}`:             `"a"`,
		`{type: object, x-kubernetes-embedded-resource: true, ` +
			`x-kubernetes-preserve-unknown-fields: true}`: `"kind"`,
		`{type: array, minItems: 3, x-kubernetes-list-type: set, ` +
			`items: {type: string, enum: [A, B, C]}}`: `"A" "B" "C"`,
		`{type: array, items: {type: object, ` + two + `}}`: "},{",
		`{type: array, maxItems: 1, items: {type: string}}`: "",
		`{type: array, minItems: 2, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [a], ` +
			`items: {type: object, ` + two + `}}`: `"b"`,
		`{x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}], ` +
			`pattern: '^\d+(Ki|Mi)$'}`: "Mi",
	}
	for format := range strings.FieldsSeq(`bsonobjectid byte cidr creditcard date date-time duration email hexcolor
		hostname ipv4 ipv6 isbn isbn10 isbn13 k8s-long-name k8s-short-name mac rgbcolor ssn uri
		uuid uuid3 uuid4 uuid5`) {
		fields["{type: string, format: "+format+"}"] = ""
	}

	for field, wanted := range fields {
		schema := schemaWith(t, field)
		var all string
		for round := range max(New([]byte(sample), schema.Props, Round{}).Choices, Styles) {
			way := Round{Choice: round, Style: round % Styles, SecondItems: true}
			object := whole(New([]byte(sample), schema.Props, way))
			value, _ := jsondoc.Lookup(jsondoc.Parse(object), "f")
			all += string(jsondoc.Encode(value))
			isKept := string(schema.Prune(object)) == string(object)
			isTelling := round > 0 || !jsondoc.IsZero(value)
			if problems := schema.Validate(t.Context(), object); len(problems) > 0 || !isKept || !isTelling {
				t.Errorf("%s, round %d: %s: %v", field, round, object, problems)
			}
		}
		for part := range strings.FieldsSeq(wanted) {
			if !strings.Contains(all, part) {
				t.Errorf("%s: no %s in %s", field, part, all)
			}
		}
	}
}

func TestTheSamplesValuesStay(t *testing.T) {
	schema := schemaWith(t, `{type: object, properties: {own: {type: string}, zero: {type: integer}}}`)
	object := jsondoc.Parse(whole(New([]byte(`{"f":{"own":"mine","zero":0}}`), schema.Props, Round{})))
	zero, _ := jsondoc.Lookup(object, "f", "zero")
	if jsondoc.Get[string](object, "f", "own") != "mine" || jsondoc.IsZero(zero) {
		t.Errorf("got %v", object)
	}
}

func TestAFieldWithoutAValueIsNamed(t *testing.T) {
	for _, field := range []string{
		`{type: string, pattern: '^abc$', maxLength: 2}`,
		`{type: integer, minimum: 2, maximum: 1}`,
	} {
		unfilled := New([]byte(sample), schemaWith(t, field).Props, Round{}).Unfilled
		if len(unfilled) != 1 || !slices.Equal(unfilled[0], jsondoc.Path{"f"}) {
			t.Errorf("%s: got %v", field, unfilled)
		}
	}
}
