package check

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/check/fill"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
)

// fillAdmission sends an admission webhook the fields that its sample lacks. GoType is nil for a custom resource.
func (c *Checker) fillAdmission(ctx context.Context, original variant, goType reflect.Type) error {
	head := webhook.HeadOf(original.object)
	subject := fmt.Sprintf("%s at %s", head.Kind, original.request.Hook.Path)
	validator := c.schemaOf(original.object)
	var props fill.Schema
	switch {
	case validator != nil:
		props = *validator.Props
	case goType != nil:
		props = schemaOfType(goType, "", nil)
	default:
		c.remark("%s: no field is added, since its CRD has no valid schema for that version", subject)
		return nil
	}
	if original.field("operation") == "CREATE" { // the status is a controller's to write
		props.Properties = maps.Clone(props.Properties)
		delete(props.Properties, "status")
	}

	f := &filledCalls{Checker: c, sample: original.named("with every field filled"), subject: subject}
	f.search = &search{sample: original.object, props: &props, validator: validator, try: f.try}
	// The forms of a built-in kind's strings are known, or do not matter.
	f.search.doubts = func() bool { return validator != nil && f.search.coverage.hasNewRefusals() }
	if err := c.runSearch(ctx, f.search, subject); err != nil {
		return err
	}
	return f.reportDrops(ctx)
}

// filledCalls collects what the patches of one search drop.
type filledCalls struct {
	*Checker
	sample  variant
	subject string
	search  *search

	// dropped are those of the trial that dropped the most, with its plan and its object.
	dropped []jsondoc.Path
	plan    *fill.Plan
	object  json.RawMessage
}

func (f *filledCalls) try(ctx context.Context, object json.RawMessage) (*refusal, error) {
	v := f.sample.of(object)
	call, report, err := f.send(ctx, v)
	if err != nil {
		return nil, err
	}
	fault := newFailure(v, trial{baseline: f.baseline}, call)
	isAdmitted := report.Verdict == analyze.Allowed || report.Verdict == analyze.Patched
	switch {
	case !isAdmitted && fault != nil:
		return &refusal{reason: reasonIsFailure, fault: fault}, nil
	case !isAdmitted:
		return &refusal{reason: "the webhook refuses it: " + call.Message}, nil
	case fault != nil && !slices.Contains(dropCodes(), fault.code):
		f.search.faults = append(f.search.faults, fault)
	}

	if dropped := f.droppedFrom(object, report); len(dropped) > len(f.dropped) {
		f.dropped = dropped
		f.plan = f.search.plan
		f.object = object
	}
	return nil, nil
}

// dropCodes are those that reportDrops gives, with all of their fields.
func dropCodes() []findings.Code {
	return []findings.Code{findings.DropsUnknownFields, findings.PatchReplacesMap}
}

// droppedFrom lists the added fields that are gone after the patch. One that has got another value is not.
func (f *filledCalls) droppedFrom(object json.RawMessage, report analyze.Report) (dropped []jsondoc.Path) {
	if report.Verdict != analyze.Patched {
		return nil
	}
	sample := jsondoc.Parse(f.sample.object)
	for _, change := range jsondoc.Lost(nil, jsondoc.Parse(object), jsondoc.Parse(report.Patched)) {
		if own, _ := jsondoc.Lookup(sample, change.Path...); jsondoc.IsZero(own) {
			dropped = append(dropped, change.Path)
		}
	}
	return dropped
}

// reportDrops tells a mutator that means to remove a field from one that loses it. Beside each dropped
// field it puts one that no handler knows, and so none means to remove.
func (f *filledCalls) reportDrops(ctx context.Context) error {
	if len(f.dropped) == 0 {
		return nil
	}
	_, probed, err := f.send(ctx, f.sample.of(f.object).edited(func(object jsondoc.Value) {
		for _, path := range f.dropped {
			if parent := jsondoc.Get[jsondoc.Object](object, path.Parent()...); parent != nil {
				parent[unknownField] = "keep me"
			}
		}
	}))
	if err != nil {
		return err
	}

	byCode := map[findings.Code][]jsondoc.Path{}
	for _, path := range f.dropped {
		code := causeOfDrop(path, probed)
		byCode[code] = append(byCode[code], path)
	}
	if meant := byCode[""]; len(meant) > 0 {
		f.remark("%s: the patch removes %s, and keeps unknown fields beside them, so that counts as meant",
			f.subject, analyze.NameFields(meant))
	}
	for _, code := range dropCodes() {
		if err := f.reportDrop(ctx, code, byCode[code]); err != nil {
			return err
		}
	}
	return nil
}

// causeOfDrop is empty for a field that the patch seems to remove on purpose.
func causeOfDrop(path jsondoc.Path, probed analyze.Report) findings.Code {
	removesProbe := probed.Verdict != analyze.Patched // it then chokes on unknown fields
	for _, operation := range jsondoc.Get[jsondoc.List](jsondoc.Parse(probed.Patch)) {
		target := jsondoc.ParsePointer(jsondoc.Get[string](operation, "path"))
		isRemoval := jsondoc.Get[string](operation, "op") == "remove"
		isItem := jsondoc.IsIndex(target.Last()) && jsondoc.Get[string](operation, "op") == "add"
		switch {
		case isRemoval && slices.Equal(target, path.Parent().With(unknownField)):
			removesProbe = true
		case !isRemoval && !isItem && path.Under(target...):
			return findings.PatchReplacesMap
		}
	}
	if removesProbe {
		return findings.DropsUnknownFields
	}
	return ""
}

// reportDrop makes one failure that names each field. Its input has only those, if that shows them.
func (f *filledCalls) reportDrop(ctx context.Context, code findings.Code, paths []jsondoc.Path) error {
	var keys []string
	paths = slices.DeleteFunc(paths, func(path jsondoc.Path) bool { return f.isReported(f.subject + path.Pointer()) })
	for _, path := range paths {
		keys = append(keys, f.subject+path.Pointer())
	}
	if len(paths) == 0 {
		return nil
	}
	v := f.sample.of(withOnly(f.plan, paths))
	call, report, err := f.send(ctx, v)
	if err == nil && len(f.droppedFrom(v.object, report)) == 0 {
		v = f.sample.of(f.object)
		call, _, err = f.send(ctx, v)
	}
	if err != nil {
		return err
	}

	found := findings.New(findings.Error, code, "the patch drops %s", analyze.NameFields(paths))
	if code == findings.PatchReplacesMap {
		found = found.Because("it sets a whole map, list or struct, whether or not the object has one").
			Try("set it only when it is absent, and otherwise add to it")
	} else {
		found = found.Because("the handler decodes into types that lack them, and compares that with the request").
			Try("compare the struct before and after your change, or write the patch by hand")
	}
	call.Apply(&records.Update{Findings: []findings.Finding{found}})
	fault := &failure{variant: v, hook: call.Hook, code: code, call: call, needsCheck: true, isShrunk: true, lost: keys}
	f.failures = append(f.failures, fault)
	return nil
}
