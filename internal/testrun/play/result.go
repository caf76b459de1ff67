package play

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/pipeline"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/testrun/expected"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/callerror"
	"github.com/whdev/whdev/proxy"
)

// ownCalls are the admission calls that decided the request. The API server may have made others for
// it before, with an old object from its cache.
func (r request) ownCalls(calls []*pipeline.Explained) []*pipeline.Explained {
	own := slices.DeleteFunc(slices.Clone(calls), func(call *pipeline.Explained) bool {
		review := call.Report.Review
		isForResource := review.Resource.Resource == r.resource.Resource && review.SubResource == r.Subresource
		return !isForResource || review.UserInfo.Username != r.user()
	})
	if len(own) == 0 {
		return nil
	}
	decisive := oldVersionIn(own[len(own)-1])
	return slices.DeleteFunc(own, func(call *pipeline.Explained) bool { return oldVersionIn(call) != decisive })
}

func oldVersionIn(call *pipeline.Explained) string {
	var old metav1.PartialObjectMetadata
	_ = jsondoc.Decode(call.Report.Review.OldObject, &old) // a CREATE has none
	return old.ResourceVersion
}

// resultOf takes the message and the warnings from the calls. Of several validators' denials the API
// server gives whichever came first, and its own warnings depend on its version.
func resultOf(r request, err error, calls []*pipeline.Explained) expected.Step {
	result := expected.Step{Request: r.String(), Change: changeBy(calls), IsSecret: r.isSecret()}
	var denials []string
	byWebhook := func(a, b *pipeline.Explained) int { return cmp.Compare(a.Call.Hook.Name, b.Call.Hook.Name) }
	for _, call := range slices.SortedStableFunc(slices.Values(calls), byWebhook) {
		result.Warnings = append(result.Warnings, call.Report.Warnings...)
		if call.Report.Verdict == analyze.Denied {
			denials = append(denials, call.Report.Message)
		}
	}
	slices.Sort(result.Warnings)
	result.Warnings = slices.Compact(result.Warnings)

	switch {
	case err == nil:
		result.Outcome = expected.Accept
	case len(denials) > 0:
		result.Outcome = expected.Deny
		result.Message = strings.Join(slices.Compact(denials), "\n")
	case !isRefusal(err):
		result.Outcome = expected.Fail
	case r.operation == admissionv1.Connect && !apierrors.IsForbidden(err): // it has passed admission, and no pod runs
		result.Outcome = expected.Accept
	default:
		result.Outcome = expected.Refuse
		result.Message = refusalMessage(err)
	}
	return result
}

// String is the request as an expected file names it.
func (r request) String() string {
	if r.Setup {
		return "SETUP " + r.Step.String()
	}
	text := string(r.operation) + " " + r.Step.String()
	if r.User != "" {
		text += " as " + r.User
	}
	return text
}

// isRefusal is true of the API server's own verdict on a request that it has judged.
func isRefusal(err error) bool {
	status, isStatus := errors.AsType[*apierrors.StatusError](err)
	if !isStatus || apierrors.IsTooManyRequests(err) {
		return false
	}
	return status.ErrStatus.Code < http.StatusInternalServerError && !callerror.Of(err).NamesWebhook()
}

// refusalMessage sorts the faults of an invalid object, which come in any order.
func refusalMessage(err error) string {
	status, _ := errors.AsType[*apierrors.StatusError](err)
	details := status.ErrStatus.Details
	if !apierrors.IsInvalid(err) || details == nil || len(details.Causes) == 0 {
		return err.Error()
	}
	var faults []string
	for _, cause := range details.Causes {
		faults = append(faults, strings.TrimPrefix(cause.Field+": "+cause.Message, ": "))
	}
	slices.Sort(faults)
	return strings.Join(faults, "\n")
}

// changeBy sums up the mutating webhooks' patches. Those that get the object in one version count as one.
func changeBy(calls []*pipeline.Explained) jsondoc.Object {
	type span struct{ before, after []byte }
	var spans []span
	for _, call := range calls {
		report := call.Report
		if call.Call.Type != proxy.Mutating || report.Verdict != analyze.Patched {
			continue
		}
		last := len(spans) - 1
		goesOn := last >= 0 && webhook.HeadOf(spans[last].before).TypeMeta == webhook.HeadOf(report.Patched).TypeMeta
		if goesOn {
			spans[last].after = report.Patched
		} else {
			spans = append(spans, span{before: report.Review.Object, after: report.Patched})
		}
	}

	changed := jsondoc.Object{}
	for _, s := range spans {
		before, after := jsondoc.WithoutNoise(jsondoc.Parse(s.before)), jsondoc.WithoutNoise(jsondoc.Parse(s.after))
		for _, change := range jsondoc.Changes(before, after) {
			switch {
			case change.Is == nil:
				changed[change.Path.String()] = expected.Removed
			case !isEmptyStruct(change):
				changed[change.Path.String()] = change.Is
			}
		}
	}
	return changed
}

// isEmptyStruct is true of what a Go webhook adds by writing its whole type back, and which means nothing.
// Any other empty object may, as an empty selector does.
func isEmptyStruct(change jsondoc.Change) bool {
	isAlwaysWritten := change.Path.Under("status") ||
		slices.Contains([]string{"metadata", "resources", "status"}, change.Path.Last())
	_, isObject := change.Is.(jsondoc.Object)
	return isAlwaysWritten && isObject && change.Was == nil && jsondoc.IsZero(change.Is)
}
