// Package crdschema prunes, defaults and validates custom resources with the API server's own code.
package crdschema

import (
	"context"
	"encoding/json"
	"path"
	"slices"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/webhook"
)

// Schema is that of one version of a CRD. A nil Schema prunes nothing, and finds everything valid.
type Schema struct {
	Props      *apiextensionsv1.JSONSchemaProps
	structural *schema.Structural
	values     validation.SchemaValidator
	// rules compiles the x-kubernetes-validations, and returns nil if there are none.
	rules func() *cel.Validator
}

// Of returns nil unless the CRD, which may be nil, has a schema for the apiVersion that an API server would take.
func Of(crd *webhook.CRD, apiVersion string) *Schema {
	if crd == nil {
		return nil
	}
	for _, version := range crd.Spec.Versions {
		hasSchema := version.Schema != nil && version.Schema.OpenAPIV3Schema != nil
		if version.Name == path.Base(apiVersion) && hasSchema {
			return compile(version.Schema.OpenAPIV3Schema)
		}
	}
	return nil
}

func compile(props *apiextensionsv1.JSONSchemaProps) *Schema {
	var internal apiextensions.JSONSchemaProps
	if apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(props, &internal, nil) != nil {
		return nil
	}
	structural, structuralErr := schema.NewStructural(&internal)
	values, _, valuesErr := validation.NewSchemaValidator(&internal)
	if structuralErr != nil || valuesErr != nil {
		return nil
	}
	rules := sync.OnceValue(func() *cel.Validator { return cel.NewValidator(structural, true, celconfig.PerCallLimit) })
	return &Schema{Props: props, structural: structural, values: values, rules: rules}
}

// Prune returns the object without the fields that the API server would not keep.
func (s *Schema) Prune(object json.RawMessage) json.RawMessage {
	if s == nil {
		return object
	}
	doc := jsondoc.Parse(object)
	pruning.Prune(doc, s.structural, true)
	return jsondoc.Encode(doc)
}

// AsStored is Prune, and then gives each absent field its default.
func (s *Schema) AsStored(object json.RawMessage) json.RawMessage {
	if s == nil {
		return object
	}
	doc := jsondoc.Parse(object)
	pruning.Prune(doc, s.structural, true)
	defaulting.Default(doc, s.structural)
	return jsondoc.Encode(doc)
}

// Validate returns what the API server would hold against the creation of an object.
func (s *Schema) Validate(ctx context.Context, object json.RawMessage) field.ErrorList {
	var doc jsondoc.Object
	if s == nil || kubejson.Unmarshal(object, &doc) != nil {
		return nil
	}
	ruleErrors, _ := s.rules().Validate(ctx, nil, s.structural, doc, nil, celconfig.RuntimeCELCostBudget)
	return slices.Concat(
		validation.ValidateCustomResource(nil, doc, s.values),
		listtype.ValidateListSetsAndMaps(nil, s.structural, doc),
		ruleErrors)
}
