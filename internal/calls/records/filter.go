package records

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
)

const anyFinding = "any"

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
	byWebhook := f.picksWebhook(c.Hook)
	byKind := f.picksKind(c.Kind)
	byNamespace := f.picksNamespace(c.Namespace)
	byVerdict := f.Verdict == "" || f.Verdict == c.Verdict
	byFinding := f.Finding == "" || slices.ContainsFunc(c.Findings, f.picksFinding)
	bySince := !c.Time.Before(f.Since)
	byUntil := f.Until.IsZero() || !c.Time.After(f.Until)
	return byWebhook && byKind && byNamespace && byVerdict && byFinding && bySince && byUntil
}

func (f Filter) picksFinding(found findings.Finding) bool {
	return f.Finding == anyFinding || f.Finding == string(found.Code) || f.Finding == string(found.Severity)
}

func (f Filter) picksWebhook(hook proxy.Hook) bool {
	return strings.Contains(hook.Name, f.Webhook) || hook.Configuration == f.Webhook
}

func (f Filter) picksKind(kind string) bool {
	if f.Kind == "" || strings.EqualFold(f.Kind, kind) || strings.EqualFold(f.Kind, kind+"s") {
		return true
	}
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: kind})
	return strings.EqualFold(f.Kind, plural.Resource)
}

func (f Filter) picksNamespace(namespace string) bool {
	return f.Namespace == "" || f.Namespace == namespace
}
