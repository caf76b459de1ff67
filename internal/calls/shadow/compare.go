package shadow

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/webhook/canonical"
)

// An answer is compared as one document, which has its effect and nothing of its form.
const (
	verdictKey  = "verdict"
	messageKey  = "message"
	warningsKey = "warnings"
	objectKey   = "object"
)

// pair is the two answers to one request.
type pair struct {
	// sent has only the request's object.
	sent, installed, local jsondoc.Object
	// varying is where local has taken over installed's value.
	varying []jsondoc.Path
}

// newPair ignores the times that lie as far apart as the two calls, which is lag at most.
func newPair(installed, local analyze.Report, lag time.Duration) *pair {
	p := &pair{installed: effectOf(installed), local: effectOf(local)}
	if len(differences(nil, p.installed, p.local)) == 0 {
		return p
	}
	p.sent = jsondoc.Object{objectKey: canonical.Plain(jsondoc.Parse(installed.Review.Object))}
	if p.objectsDiffer() {
		p.installed[objectKey], p.local[objectKey] = normalized(p.installed[objectKey], p.local[objectKey])
	}
	p.ignoreWhere(func(_ jsondoc.Path, installed, local jsondoc.Value) bool { return isLater(installed, local, lag) })
	return p
}

// effectOf counts a patch as allowing, since it may change nothing. The order of warnings does not count.
func effectOf(report analyze.Report) jsondoc.Object {
	warnings := jsondoc.List{}
	for _, warning := range slices.Sorted(slices.Values(report.Warnings)) {
		warnings = append(warnings, warning)
	}
	effect := jsondoc.Object{verdictKey: string(report.Verdict), warningsKey: warnings}
	switch report.Verdict {
	case analyze.Denied:
		effect[messageKey] = report.Message
	case analyze.Patched:
		effect[verdictKey] = string(analyze.Allowed)
		effect[objectKey] = canonical.Plain(jsondoc.Parse(report.Patched))
	case analyze.Allowed:
		effect[objectKey] = canonical.Plain(jsondoc.Parse(report.Review.Object))
	}
	return effect
}

// verdictsDiffer is true of any failure of the local webhook, even where the installed one failed too.
func (p *pair) verdictsDiffer() bool {
	return p.local[verdictKey] == string(analyze.Failed) || p.differsIn(verdictKey)
}

func (p *pair) objectsDiffer() bool { return !p.verdictsDiffer() && p.differsIn(objectKey) }

func (p *pair) differsIn(key string) bool {
	return len(differences(nil, p.installed[key], p.local[key])) > 0
}

func (p *pair) isSame() bool {
	return !p.verdictsDiffer() && len(differences(nil, p.installed, p.local)) == 0
}

// normalized is canonical.Both for whole objects.
func normalized(a, b jsondoc.Value) (_, _ jsondoc.Value) {
	kind := schema.FromAPIVersionAndKind(jsondoc.Get[string](a, "apiVersion"), jsondoc.Get[string](a, "kind"))
	return canonical.Both(kind, a, b)
}

// differences lists where two documents differ. Lists of two lengths, or in two orders, differ as a whole.
func differences(path jsondoc.Path, a, b jsondoc.Value) (all []jsondoc.Path) {
	if reflect.DeepEqual(a, b) || isSameNumber(a, b) {
		return nil
	}
	objectA, _ := a.(jsondoc.Object)
	objectB, _ := b.(jsondoc.Object)
	listA, _ := a.(jsondoc.List)
	listB, _ := b.(jsondoc.List)
	switch {
	case objectA != nil && objectB != nil:
		both := maps.Clone(objectA)
		maps.Copy(both, objectB)
		for _, key := range jsondoc.Keys(both) {
			all = append(all, differences(path.With(key), objectA[key], objectB[key])...)
		}
	case len(listA) > 0 && len(listA) == len(listB) && !isReordered(listA, listB):
		for i := range listA {
			all = append(all, differences(path.With(strconv.Itoa(i)), listA[i], listB[i])...)
		}
	default:
		all = append(all, path)
	}
	return all
}

// isSameNumber knows that 1.0 is 1. Whole numbers are compared by their digits, which a float may not hold.
func isSameNumber(a, b jsondoc.Value) bool {
	numberA, _ := a.(json.Number)
	numberB, _ := b.(json.Number)
	floatA, errA := numberA.Float64()
	floatB, errB := numberB.Float64()
	hasFraction := strings.ContainsAny(string(numberA+numberB), ".eE")
	return errA == nil && errB == nil && hasFraction && floatA == floatB
}

// isReordered reports whether two lists have the same items in another order.
func isReordered(a, b jsondoc.Value) bool {
	sorted := func(list jsondoc.Value) (items []string) {
		for _, item := range jsondoc.Get[jsondoc.List](list) {
			items = append(items, string(jsondoc.Encode(item)))
		}
		slices.Sort(items)
		return items
	}
	items := sorted(a)
	return len(items) > 1 && !reflect.DeepEqual(a, b) && slices.Equal(items, sorted(b))
}

// nameOf writes a path in an answer for the user.
func nameOf(path jsondoc.Path) string {
	if path.Under(objectKey) && len(path) > 1 {
		return path[1:].String()
	}
	return "the " + path[0]
}
