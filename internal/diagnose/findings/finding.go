// Package findings is the form in which whdev explains a problem, and the list of
// its codes. It imports nothing of whdev's.
//
// To add a finding, declare and list its Code in codes.go, and give it a row in
// docs/findings.md; a test keeps the two in step. Then make it with New, in the
// package that has the evidence, whose comment says where:
//
//   - diagnose/analyze, if one call shows it
//   - calls/followup, if it takes a question to the cluster or the webhook after a call
//   - diagnose/doctor, if manifests or a cluster show it without any call
//   - diagnose/check, if it takes a request that is made for the purpose
//
// The message says what was observed, Because names a cause only where the
// evidence singles one out, and Try says what to do. Every finding has a fix.
package findings

import (
	"fmt"
	"slices"
)

// Severity says how sure and how bad a finding is.
type Severity string

// The severities.
const (
	// Error is a fault that fails requests or loses data.
	Error Severity = "error"
	// Warning is very likely a fault.
	Warning Severity = "warning"
	// Advice can also be true of a healthy webhook.
	Advice Severity = "advice"
)

// Finding is one explained problem.
type Finding struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	// Subject is what the finding is about, where that is not a call.
	Subject string `json:"subject,omitempty"`
	Message string `json:"message"`
	// Cause is the reason behind Message, where the two are apart.
	Cause string `json:"cause,omitempty"`
	Fix   string `json:"fix"`
}

// New returns a finding without a fix.
func New(severity Severity, code Code, format string, args ...any) Finding {
	return Finding{Code: code, Severity: severity, Message: fmt.Sprintf(format, args...)}
}

// Because adds the cause.
func (f Finding) Because(format string, args ...any) Finding {
	f.Cause = fmt.Sprintf(format, args...)
	return f
}

// Try adds the fix.
func (f Finding) Try(format string, args ...any) Finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}

// About adds the subject.
func (f Finding) About(subject string) Finding {
	f.Subject = subject
	return f
}

// IsError reports whether the finding has that severity.
func (f Finding) IsError() bool { return f.Severity == Error }

// HasError reports whether any of the findings is an error.
func HasError(all []Finding) bool { return slices.ContainsFunc(all, Finding.IsError) }

// Has reports whether any of the findings has the code.
func Has(all []Finding, code Code) bool {
	return slices.ContainsFunc(all, func(f Finding) bool { return f.Code == code })
}
