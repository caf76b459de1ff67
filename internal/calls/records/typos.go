package records

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/proxy"
)

// A filter with a typo picks no call, which a script takes for good news. This file finds such filters.

// Check refuses a filter that could pick no call of any run.
func (f Filter) Check() error {
	known := []string{anyFinding, string(findings.Error), string(findings.Warning), string(findings.Advice)}
	for _, code := range findings.Codes() {
		known = append(known, string(code))
	}
	switch {
	case f.Finding != "" && !slices.Contains(known, f.Finding):
		return fmt.Errorf("--finding %q: write a finding's code, error, warning, advice or any%s",
			f.Finding, suggestCode(f.Finding, known))
	case f.Namespace != "" && len(validation.IsDNS1123Label(f.Namespace)) > 0:
		return fmt.Errorf("--namespace %q: write one namespace's name, in lower case", f.Namespace)
	case !f.Until.IsZero() && f.Since.After(f.Until):
		return errors.New("--since is later than --until, so no call lies between them; swap the two")
	}
	return nil
}

// suggestCode also knows a part of a code, such as "panic".
func suggestCode(typo string, codes []string) string {
	hasIt := func(code string) bool { return strings.Contains(code, strings.ToLower(typo)) }
	if at := slices.IndexFunc(codes, hasIt); at >= 0 {
		return "; did you mean " + codes[at] + "?"
	}
	return words.DidYouMean(typo, codes)
}

// unmatched has the names that a run has in place of a filter's. A set is nil once the filter has picked one.
type unmatched struct{ webhooks, kinds, namespaces sets.Set[string] }

// CheckAgainst refuses a misspelling of one of the run's webhooks or kinds. Any
// other name that no call has may be right. For that it returns what the run has instead, as a clause.
func (f Filter) CheckAgainst(dir state.Dir, run Run) (absent string, _ error) {
	others, err := f.unmatchedIn(dir, run)
	if err != nil {
		return "", err
	}
	webhooks := sets.List(others.webhooks)
	kinds := sets.List(others.kinds)
	_, isNearKind := words.Nearest(f.Kind, kinds)
	_, isNearWebhook := words.Nearest(f.Webhook, webhooks)
	switch {
	case isNearWebhook:
		return "", fmt.Errorf("--webhook %q: run %s has no such webhook%s",
			f.Webhook, run.ID, words.DidYouMean(f.Webhook, webhooks))
	case isNearKind && !f.picksBuiltInKind():
		return "", fmt.Errorf("--kind %q: run %s has no such kind%s", f.Kind, run.ID, words.DidYouMean(f.Kind, kinds))
	case len(webhooks) > 0:
		return "; its webhooks are " + words.List(webhooks), nil
	case len(kinds) > 0:
		return "; its calls are for " + words.List(kinds), nil
	case len(others.namespaces) > 0:
		return "; its calls are in " + words.List(sets.List(others.namespaces)), nil
	}
	return "", nil
}

func (f Filter) picksBuiltInKind() bool {
	isPicked := func(kind schema.GroupVersionKind) bool { return f.picksKind(kind.Kind) }
	return slices.ContainsFunc(slices.Collect(maps.Keys(scheme.Scheme.AllKnownTypes())), isPicked)
}

// unmatchedIn reads until each of the filter's names has been met.
func (f Filter) unmatchedIn(dir state.Dir, run Run) (unmatched, error) {
	u := unmatched{webhooks: sets.New[string](), kinds: sets.New[string](), namespaces: sets.New[string]()}
	noteHook := func(hook proxy.Hook) { u.webhooks = noted(u.webhooks, hook.Name, f.picksWebhook(hook)) }
	for _, hook := range cmp.Or(run.Registered, &Registered{}).Webhooks {
		noteHook(hook)
	}
	err := NewReader(dir, run.ID).scan(func(line []byte) error {
		call, err := summaryOf(line)
		if call == nil {
			return err
		}
		noteHook(call.Hook)
		u.kinds = noted(u.kinds, call.Kind, f.picksKind(call.Kind))
		u.namespaces = noted(u.namespaces, call.Namespace, f.picksNamespace(call.Namespace))
		if u.webhooks == nil && u.kinds == nil && u.namespaces == nil {
			return errStop
		}
		return nil
	})
	if errors.Is(err, errStop) {
		return u, nil
	}
	return u, err
}

func noted(names sets.Set[string], name string, isPicked bool) sets.Set[string] {
	switch {
	case isPicked || names == nil:
		return nil
	case name == "":
		return names
	}
	return names.Insert(name)
}
