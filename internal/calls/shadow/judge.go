package shadow

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
)

// maxQuoted is how much of a message a finding repeats.
const maxQuoted = 300

// judge sends a job's copy, and returns the update for its record.
func (c *Comparer) judge(j *job) *records.Update {
	if stale := c.Stale(); stale != "" {
		return notCompared("the build fails, so older code would have answered", "mend the build")
	}
	ex, report := c.sendCopy(j)
	if isCutOffByReload(ex) {
		return notCompared("the local webhook was restarting", "send the call with whdev replay")
	}

	pair := newPair(j.report, report, time.Since(j.exchange.Start))
	if pair.mayVary() {
		_, again := c.sendCopy(j)
		pair.ignoreWhatVaries(again)
	}

	// What is shown comes from the records, which hide Secrets. What is compared does not.
	local := records.New("", ex, report, c.Redactor)
	result := records.ShadowOf(records.ShadowSame, local)
	result.Varying = c.Redactor.Lines(pair.varyingNames())
	if pair.isSame() {
		return &records.Update{Shadow: result}
	}
	result.Result = records.ShadowDiffers
	shown := *j.call
	shown.Shadow = result
	changed := ""
	if pair.objectsDiffer() {
		result.Diff, changed = diffOf(&shown, pair.varying)
	}
	return &records.Update{Shadow: result, Findings: []findings.Finding{explain(&shown, pair, changed)}}
}

// sendCopy keeps the call's uid, since a webhook may put that in its answer.
func (c *Comparer) sendCopy(j *job) (*proxy.Exchange, analyze.Report) {
	dryRun := replay.Again(j.exchange.Hook, j.report.Review).DryRun()
	dryRun.Hook.FailurePolicy = "" // with no API server, nothing ignores a failure
	request := j.exchange.Request
	request.Body = dryRun.Envelope()
	request.Waited = 0
	ex := c.Send(dryRun.Hook, request)
	return ex, c.analyzer.Analyze(ex)
}

// isCutOffByReload is true where whdev, and not the webhook's code, kept a copy from its answer.
func isCutOffByReload(ex *proxy.Exchange) bool {
	return ex.Failure != nil && slices.Contains([]proxy.FailureKind{proxy.StillHeld, proxy.Stopped}, ex.Failure.Kind)
}

// diffOf compares a record's two objects, and also names the fields that differ.
func diffOf(call *records.Call, varying []jsondoc.Path) (diff []jsondoc.Line, fields string) {
	_, installedObject := call.BeforeAndAfter()
	_, localObject := call.AsShadowed().BeforeAndAfter()
	installedObject, localObject = normalized(installedObject, localObject)
	installed := jsondoc.Object{objectKey: installedObject}
	local := jsondoc.Object{objectKey: localObject}
	for _, path := range varying {
		adopt(local, installed, path)
	}

	var names []string
	for _, path := range differences(nil, installed, local) {
		names = append(names, nameOf(path))
	}
	if len(names) == 0 {
		return nil, "values that are redacted"
	}
	return jsondoc.Diff(installed[objectKey], local[objectKey]), words.List(names)
}

// explain words the difference. Changed names the fields in which the objects differ, if they do.
func explain(call *records.Call, pair *pair, changed string) findings.Finding {
	local := call.AsShadowed()
	var parts []string
	switch {
	case pair.verdictsDiffer():
		parts = append(parts, fmt.Sprintf("the installed webhook %s, and the local one %s", deed(call), deed(local)))
	case pair.differsIn(messageKey):
		parts = append(parts, fmt.Sprintf("both deny it, the installed webhook with %s and the local one with %s",
			quoted(call.Message), quoted(local.Message)))
	case changed != "":
		parts = append(parts, "the local webhook's object differs from the installed one's in "+changed)
	}
	if !pair.verdictsDiffer() && pair.differsIn(warningsKey) {
		parts = append(parts, fmt.Sprintf("the installed webhook has %s, and the local one %s",
			warningsOf(call), warningsOf(local)))
	}

	f := findings.New(findings.Warning, findings.ShadowDiffers, "%s", strings.Join(parts, "; ")).
		Try("unless that is meant, change the code; whdev show %d has both answers", call.ID)
	if at := slices.IndexFunc(local.Findings, findings.Finding.IsError); at >= 0 {
		cause := local.Findings[at]
		f.Severity = findings.Error
		f = f.Because("%s [%s]", cause.Message, cause.Code).Try("%s", cause.Fix)
		if cause.Cause != "" {
			f.Cause += "\n" + cause.Cause
		}
	}
	return f
}

// deed completes "the webhook ...".
func deed(call *records.Call) string {
	switch call.Verdict {
	case analyze.Denied:
		return "denies it with " + quoted(call.Message)
	case analyze.Failed:
		return "fails"
	case analyze.Patched:
		return "patches it"
	}
	return "allows it"
}

func quoted(text string) string { return `"` + words.Cut(text, maxQuoted) + `"` }

func warningsOf(call *records.Call) string {
	if len(call.Warnings) == 0 {
		return "no warning"
	}
	var all []string
	for _, warning := range call.Warnings {
		all = append(all, quoted(warning))
	}
	return "the warning " + words.List(all)
}
