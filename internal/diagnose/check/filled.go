package check

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/check/fill"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/crdschema"
)

// This file has what filledconversion.go and filledadmission.go share.

const reasonIsFailure = "the call fails with it"

// tryFilled adds the fields that the sample lacks.
func (c *Checker) tryFilled(ctx context.Context, original variant) error {
	head := webhook.HeadOf(original.object)
	goType := kube.GoType(head.GroupVersionKind())
	switch {
	case goType == nil && c.crdOf(original.object) == nil:
		c.IsIncomplete = c.IsIncomplete || original.isConversion()
		c.remark("%s: no field is added, since its schema is not known; name its CRD with --webhooks FILE", head.Kind)
		return nil
	case original.isConversion():
		return c.fillConversions(ctx, original)
	}
	return c.fillAdmission(ctx, original, goType)
}

// runSearch keeps the search's new faults, and says what it has covered.
func (c *Checker) runSearch(ctx context.Context, s *search, subject string) error {
	try := s.try
	s.try = func(ctx context.Context, object json.RawMessage) (*refusal, error) {
		c.Progress(s.trials, maxTrials, "with fields added: "+subject)
		return try(ctx, object)
	}
	err := s.run(ctx)
	for _, fault := range s.faults {
		c.keep(fault)
	}
	if err == nil && len(s.coverage.fields) > 0 {
		c.remark("%s: %s", subject, s.coverage.describe())
	}
	return err
}

func (c *Checker) remark(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(c.Remarks, text) {
		c.Remarks = append(c.Remarks, text)
	}
}

func (c *Checker) crdOf(object json.RawMessage) *webhook.CRD {
	head := webhook.HeadOf(object)
	return c.CRD(head.GroupVersionKind().GroupKind())
}

// schemaOf is nil unless the object is of one of the project's CRDs.
func (c *Checker) schemaOf(object json.RawMessage) *crdschema.Schema {
	head := webhook.HeadOf(object)
	kind := head.GroupVersionKind()
	if _, isKnown := c.schemas[kind]; !isKnown {
		c.schemas[kind] = crdschema.Of(c.CRD(kind.GroupKind()), head.APIVersion)
	}
	return c.schemas[kind]
}

// withOnly is the object with just those of a plan's fields that lead to the paths, or lie within them.
func withOnly(plan *fill.Plan, paths []jsondoc.Path) json.RawMessage {
	var indexes []int
	for index, field := range plan.Fields {
		isRelated := func(path jsondoc.Path) bool { return field.Path.Under(path...) || path.Under(field.Path...) }
		if slices.ContainsFunc(paths, isRelated) {
			indexes = append(indexes, index)
		}
	}
	return plan.With(indexes)
}
