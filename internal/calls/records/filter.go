package records

import (
	"slices"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// Filter picks calls. Empty fields pick all.
type Filter struct {
	// Webhook is part of a webhook's name, or the whole of its configuration's.
	Webhook string
	// Kind may be in any case, and in the plural.
	Kind      string
	Namespace string
	Verdict   analyze.Verdict
	// Finding is a code, a severity, or "any".
	Finding      string
	Since, Until time.Time
}

// Picks reports whether the call passes.
func (f Filter) Picks(c *Summary) bool {
	byWebhook := strings.Contains(c.Hook.Name, f.Webhook) || c.Configuration == f.Webhook
	byKind := f.Kind == "" || strings.EqualFold(f.Kind, c.Kind) || strings.EqualFold(f.Kind, c.Kind+"s")
	byNamespace := f.Namespace == "" || f.Namespace == c.Namespace
	byVerdict := f.Verdict == "" || f.Verdict == c.Verdict
	byFinding := f.Finding == "" || slices.ContainsFunc(c.Findings, f.picksFinding)
	bySince := !c.Time.Before(f.Since)
	byUntil := f.Until.IsZero() || !c.Time.After(f.Until)
	return byWebhook && byKind && byNamespace && byVerdict && byFinding && bySince && byUntil
}

func (f Filter) picksFinding(found findings.Finding) bool {
	return f.Finding == "any" || f.Finding == string(found.Code) || f.Finding == string(found.Severity)
}
