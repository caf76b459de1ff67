package check

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// judge finds what only the variant's purpose shows.
func judge(v variant, report analyze.Report) []findings.Finding {
	sent := bytes.Count(v.object, []byte(unknownField))
	if sent == 0 {
		return nil
	}

	var f findings.Finding
	switch {
	case report.Verdict == analyze.Patched && bytes.Count(report.Patched, []byte(unknownField)) < sent:
		f = findings.New(findings.Error, findings.DropsUnknownFields,
			"the patch removes a field that the handler does not know").
			Because("it decodes into a struct, and compares that with the request").
			Try("compare the struct before and after your change, or write the patch by hand")
	case report.Verdict == analyze.Denied && strings.Contains(report.Message, unknownField):
		f = findings.New(findings.Error, findings.StrictDecodeUnknownField,
			"the handler refuses a field that it does not know, as each newer cluster will send").
			Try("ignore unknown fields when decoding")
	default:
		return nil
	}
	return []findings.Finding{f}
}

// feedBack gives the webhook its own output: a mutation must then change nothing,
// and a conversion must lead back. If a later call shows a fault, it becomes the failure's.
func (c *Checker) feedBack(ctx context.Context, fault *failure, report analyze.Report) ([]findings.Finding, error) {
	switch {
	case report.Verdict == analyze.Converted:
		return c.roundTrips(ctx, fault)
	case report.Verdict == analyze.Patched && fault.field("operation") == "CREATE":
		return c.mutateAgain(ctx, fault, report.Patched)
	}
	return nil, nil
}

func (c *Checker) mutateAgain(ctx context.Context, fault *failure, patched []byte) ([]findings.Finding, error) {
	_, repeated, err := c.send(ctx, fault.variant)
	if err != nil {
		return nil, err
	}
	fedBack := fault.variant
	fedBack.object = patched
	call, second, err := c.send(ctx, fedBack)
	if err != nil || second.Verdict == analyze.Allowed || second.Verdict == analyze.Denied {
		return nil, err
	}

	// What differs between two like calls, such as a time, is no fault.
	once := jsondoc.Parse(patched)
	unstable := changedPaths(once, jsondoc.Parse(repeated.Patched))
	changed := changedPaths(once, jsondoc.Parse(second.Patched))
	changed = slices.DeleteFunc(changed, func(at string) bool { return slices.Contains(unstable, at) })
	if second.Verdict == analyze.Patched && len(changed) == 0 {
		return nil, nil
	}

	fault.variant = fault.named("with its own output fed back")
	fault.call = call
	if second.Verdict == analyze.Failed || findings.Has(call.Findings, findings.NotIdempotent) {
		return nil, nil // the call's own findings show it
	}
	f := findings.New(findings.Error, findings.NotIdempotent,
		"given its own output, the webhook changes %s again", words.List(changed)).
		Because("a webhook can be called twice for one object").
		Try("look for what you add before you add it")
	return []findings.Finding{f}, nil
}

// changedPaths lists where b differs from a. A list that has another length differs as a whole.
func changedPaths(a, b jsondoc.Value) (paths []string) {
	jsondoc.Walk(b, func(at jsondoc.Path, value jsondoc.Value) bool {
		was, _ := jsondoc.Lookup(a, at...)
		switch typed := value.(type) {
		case jsondoc.Object:
			return true
		case jsondoc.List:
			if old, _ := was.(jsondoc.List); len(old) == len(typed) {
				return true
			}
		default:
			bothZero := jsondoc.IsZero(value) && jsondoc.IsZero(was)
			if value == was || bothZero {
				return false
			}
		}
		paths = append(paths, at.String())
		return false
	})
	return paths
}
