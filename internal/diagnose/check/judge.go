package check

import (
	"bytes"
	"context"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
)

// judge finds what only the variant's purpose shows.
func judge(v variant, report analyze.Report) []findings.Finding {
	sent := bytes.Count(v.object, []byte(unknownField))
	switch {
	case sent == 0:
	case report.Verdict == analyze.Patched && bytes.Count(report.Patched, []byte(unknownField)) < sent:
		return []findings.Finding{findings.New(findings.Error, findings.DropsUnknownFields, "the patch removes a field that the handler does not know").
			Because("it decodes into a struct, and compares that with the request").Try("compare the struct before and after your change, or write the patch by hand")}
	case report.Verdict == analyze.Denied && strings.Contains(report.Message, unknownField):
		return []findings.Finding{findings.New(findings.Error, findings.StrictDecodeUnknownField, "the handler refuses a field that it does not know, as each newer cluster will send").
			Try("ignore unknown fields when decoding")}
	}
	return nil
}

// feedBack gives the webhook its own output: a mutation must then rest, and a
// conversion must lead back.
func (c *Checker) feedBack(ctx context.Context, fault *failure, report analyze.Report) ([]findings.Finding, error) {
	switch v := fault.variant; {
	case report.Verdict == analyze.Converted:
		return c.roundTrips(ctx, fault)
	case report.Verdict == analyze.Patched && v.field("operation") == "CREATE":
		// What differs between two like calls, such as a time, is no fault.
		_, twin, err := c.send(ctx, v)
		if err != nil {
			return nil, err
		}
		v.object = report.Patched
		call, second, err := c.send(ctx, v)
		if err != nil || second.Verdict == analyze.Allowed || second.Verdict == analyze.Denied {
			return nil, err
		}
		once := jsondoc.Parse(report.Patched)
		unstable := changedPaths(once, jsondoc.Parse(twin.Patched))
		changed := slices.DeleteFunc(changedPaths(once, jsondoc.Parse(second.Patched)), func(at string) bool { return slices.Contains(unstable, at) })
		if second.Verdict == analyze.Patched && len(changed) == 0 {
			return nil, nil
		}
		fault.name, fault.call = "with its own output fed back", call
		if second.Verdict == analyze.Failed || findings.Has(call.Findings, findings.NotIdempotent) {
			return nil, nil
		}
		return []findings.Finding{findings.New(findings.Error, findings.NotIdempotent, "given its own output, the webhook changes %s again", words.List(changed)).
			Because("a webhook can be called twice for one object").Try("look for what you add before you add it")}, nil
	}
	return nil, nil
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
			if value == was || jsondoc.IsZero(value) && jsondoc.IsZero(was) {
				return false
			}
		}
		paths = append(paths, at.String())
		return false
	})
	return paths
}

// roundTrips takes the object to each other version and back.
func (c *Checker) roundTrips(ctx context.Context, fault *failure) ([]findings.Finding, error) {
	v, head := fault.variant, webhook.HeadOf(fault.object)
	versions := []string{v.field("desiredAPIVersion")}
	if crd := c.CRD(schema.FromAPIVersionAndKind(head.APIVersion, head.Kind).GroupKind()); crd != nil {
		for _, version := range crd.Spec.Versions {
			if other := crd.Spec.Group + "/" + version.Name; other != head.APIVersion && other != versions[0] {
				versions = append(versions, other)
			}
		}
	}
	for _, through := range versions {
		leg := v
		for _, to := range []string{through, head.APIVersion} {
			leg.request = leg.request.With("desiredAPIVersion", to)
			call, report, err := c.send(ctx, leg)
			if err != nil {
				return nil, err
			}
			if to == through || report.Verdict != analyze.Converted {
				fault.call = call
			}
			if report.Verdict != analyze.Converted {
				return nil, nil
			}
			leg.object = report.ConvertedObjects[0]
		}
		if f, lossy := analyze.JudgeRoundTrip(v.object, leg.object, path.Base(through)); lossy {
			fault.name = "there and back"
			return []findings.Finding{f}, nil
		}
	}
	return nil, nil
}
