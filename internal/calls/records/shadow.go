package records

import (
	"encoding/json"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// ShadowResult says how the local webhook's answer to a copy compares with the installed webhook's.
type ShadowResult string

// A call is recorded with ShadowPending, and an update brings one of the others.
const (
	ShadowPending     ShadowResult = "pending"
	ShadowSame        ShadowResult = "same"
	ShadowDiffers     ShadowResult = "differs"
	ShadowNotCompared ShadowResult = "not-compared"
)

// Shadow is the local webhook's side of a shadowed call, redacted.
type Shadow struct {
	Result ShadowResult `json:"result"`
	// Diff leads from the object as the installed webhook leaves it to the local one's.
	Diff []jsondoc.Line `json:"diff,omitempty"`
	// Varying names what is left out of the comparison, because it differs on every call.
	Varying []string `json:"varying,omitempty"`

	// These are as in a Call. They are empty unless the answers were compared.
	Verdict  analyze.Verdict    `json:"verdict,omitempty"`
	Message  string             `json:"message,omitempty"`
	Warnings []string           `json:"warnings,omitempty"`
	Findings []findings.Finding `json:"findings,omitempty"`
	Timing   Timing             `json:"timing,omitzero"`
	Status   int                `json:"status,omitempty"`
	Body     string             `json:"body,omitempty"`
	Output   []string           `json:"output,omitempty"`
	Response json.RawMessage    `json:"response,omitempty"`
}

// ShadowOf keeps the answer of a recorded copy.
func ShadowOf(result ShadowResult, local *Call) *Shadow {
	return &Shadow{
		Result:   result,
		Verdict:  local.Verdict,
		Message:  local.Message,
		Warnings: local.Warnings,
		Findings: local.Findings,
		Timing:   local.Timing,
		Status:   local.Status,
		Body:     local.Body,
		Output:   local.Output,
		Response: local.Response,
	}
}

// AsShadowed is the call with the local webhook's answer in place of the installed one's. It is nil without that.
func (c *Call) AsShadowed() *Call {
	s := c.Shadow
	if s == nil || s.Verdict == "" {
		return nil
	}
	local := *c
	local.Shadow = nil
	local.Verdict = s.Verdict
	local.Message = s.Message
	local.Warnings = s.Warnings
	local.Findings = s.Findings
	local.Timing = s.Timing
	local.Status = s.Status
	local.Body = s.Body
	local.Output = s.Output
	local.Response = s.Response
	return &local
}

// Size is about how much memory the update holds.
func (u *Update) Size() int {
	if u.Call == nil {
		return 0
	}
	return u.Call.Size() + len(u.Shadow.Response) + len(u.Shadow.Body)
}
