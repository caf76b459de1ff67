// Package analyze explains one call. It works out what the API server will do with
// the webhook's response, why, and how to fix it. Analyzer.Analyze is the way in.
//
// To add a finding, give it a code as package findings describes. Then add a check
// beside those for the same stage of the call:
//
//   - no answer came: Explain
//   - the HTTP status, or the server itself: httpError and explainServer
//   - the review does not decode or verify: judgeAdmission
//   - the patch itself, and whether it applies: applyPatch
//   - what an applied patch does to the object: judgeResult, whose second list
//     is skipped for a patch that only sets labels and annotations
//   - why the webhook denied or crashed: the list in explainAdmission
//   - a conversion: judgeConversion and explainConversion
//
// A check reports with add. It uses fail, reject or refuse only where the API server
// would not accept the answer. Test it with a row in TestAnswers, TestPatches or TestConversions.
package analyze

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

// Verdict is what the webhook said.
type Verdict string

// The verdicts.
const (
	Allowed   Verdict = "allowed"
	Patched   Verdict = "patched"
	Denied    Verdict = "denied"
	Converted Verdict = "converted"
	Failed    Verdict = "failed"
)

// Outcome is what the API server does with the request because of the answer.
type Outcome string

// The outcomes.
const (
	Accept Outcome = "accept"
	Deny   Outcome = "deny"
	Fail   Outcome = "fail"
	// Ignore is a failed call under failurePolicy: Ignore.
	Ignore Outcome = "ignore"
)

// Report is all that one call shows.
type Report struct {
	Review  *webhook.Review
	Verdict Verdict
	Outcome Outcome
	// Message is the denial's message, or the conversion webhook's.
	Message  string
	Warnings []string
	Findings []findings.Finding
	// Patch is the decoded patch, and Patched the object with it applied.
	Patch, Patched json.RawMessage
	// ConvertedObjects are the results of a conversion.
	ConvertedObjects []json.RawMessage
}

// Analyzer explains calls. It remembers a few, to compare them. It may be used
// concurrently.
type Analyzer struct {
	reviews runtime.Decoder

	mu           sync.Mutex
	recent       []pastCall
	converts     map[string]bool // the kinds and versions that have converted well
	certificates map[string]bool // the serving certificates that have been judged
	soundPatches map[soundPatch]bool
}

// NewAnalyzer returns an analyzer that has seen no call.
func NewAnalyzer() *Analyzer {
	return &Analyzer{
		reviews:      reviewDecoder(),
		converts:     map[string]bool{},
		certificates: map[string]bool{},
		soundPatches: map[soundPatch]bool{},
	}
}

// call is one analysis in progress.
type call struct {
	*Analyzer
	*proxy.Exchange
	Report
}

// Analyze explains one call.
func (a *Analyzer) Analyze(ex *proxy.Exchange) Report {
	review, err := webhook.ParseReview(ex.Request.Body)
	if err != nil {
		review = &webhook.Review{} // the answer can still be judged
	}
	c := &call{Analyzer: a, Exchange: ex, Report: Report{Review: review}}
	c.judge()
	c.explain()
	return c.Report
}

// judge sets the verdict and the outcome, as the API server would find them.
func (c *call) judge() {
	status := c.Response.Status
	switch {
	case c.Failure != nil:
		c.fail(Explain(c.Exchange))
	case status < http.StatusOK || status > http.StatusPartialContent:
		c.fail(c.httpError())
	case c.Hook.Type == proxy.Conversion:
		c.judgeConversion()
	default:
		c.judgeAdmission()
	}
}

// explain adds the likely reasons behind the verdict, and what a cluster would not tolerate.
func (c *call) explain() {
	if c.Hook.Type == proxy.Conversion {
		c.explainConversion()
	} else {
		c.explainAdmission()
	}
	c.explainServer()

	if c.Outcome == Ignore {
		c.add(findings.New(findings.Warning, findings.IgnoreHidesFailure,
			"failurePolicy is Ignore, so the request went on without this webhook and kubectl showed no error").
			Try("fix the failure above"))
	}
}

func (c *call) has(code findings.Code) bool { return findings.Has(c.Findings, code) }

// crashed reports whether the handler panicked or its process died.
func (c *call) crashed() bool { return c.has(findings.HandlerPanic) || c.has(findings.ProcessDied) }

// add leaves out a finding that says nothing new.
func (c *call) add(f findings.Finding) {
	if !slices.Contains(c.Findings, f) {
		c.Findings = append(c.Findings, f)
	}
}

// withheld stands for text that whdev could not parse in a call about a Secret.
// It may hold new values, which redaction does not know.
const withheld = "(not shown for a Secret)"

// quote returns the start of text that did not parse, or of a parser's words about it.
func (c *call) quote(data []byte) string {
	const maxQuoted = 300
	if c.Review.IsSecret() && len(data) > 0 {
		return withheld
	}
	return words.Cut(string(bytes.TrimSpace(data)), maxQuoted)
}

// fail records a failed call, to which failurePolicy applies.
func (c *call) fail(f findings.Finding) {
	c.reject(f)
	if c.Hook.FailurePolicy == "Ignore" {
		c.Outcome = Ignore
	}
}

// reject records an answer that fails the request under any failurePolicy.
func (c *call) reject(f findings.Finding) {
	c.Verdict = Failed
	c.Outcome = Fail
	c.add(f)
}
