package analyze

import (
	"encoding/json"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// maxNamedFields is how many fields a finding names before it counts the rest.
const maxNamedFields = 60

// Loss is a field that has not survived a round trip.
type Loss struct {
	Path jsondoc.Path
	// IsChanged says that it came back with another value, and not absent or zero.
	IsChanged bool
}

// Losses compares an object with what came back from another version.
func Losses(original, returned json.RawMessage) (losses []Loss) {
	sent := withoutMetadata(jsondoc.Parse(original))
	back := withoutMetadata(jsondoc.Parse(returned))
	// A spec or a status that has lost all of its fields is left out, and those fields are what to name.
	for key, value := range jsondoc.Get[jsondoc.Object](sent) {
		_, isObject := value.(jsondoc.Object)
		if fields := jsondoc.Get[jsondoc.Object](back); isObject && fields != nil && fields[key] == nil {
			fields[key] = jsondoc.Object{}
		}
	}
	// Seen as a change from what came back, each value that differs is one that did not last.
	for _, change := range jsondoc.Lost(back, sent, back) {
		if !meansTheSame(change.Is, change.Was) {
			losses = append(losses, Loss{Path: change.Path, IsChanged: !jsondoc.IsZero(change.Was)})
		}
	}
	for _, change := range jsondoc.Changes(back, sent) {
		if isMeaningfulZero(change.Is) && !jsondoc.IsZero(change.Was) && !meansTheSame(change.Is, change.Was) {
			losses = append(losses, Loss{Path: change.Path, IsChanged: true})
		}
	}
	return losses
}

// isMeaningfulZero is true of the values that may be left out, but not replaced. An empty text mostly means unset.
func isMeaningfulZero(value jsondoc.Value) bool { return value == false || value == json.Number("0") }

// meansTheSame knows how Go's types rewrite a value: 1000m as 1, 60s as 1m0s, and a time in UTC and whole seconds.
func meansTheSame(sent, back jsondoc.Value) bool {
	a := strings.Trim(string(jsondoc.Encode(sent)), `"`)
	b := strings.Trim(string(jsondoc.Encode(back)), `"`)
	parseTime := func(text string) (time.Time, error) { return time.Parse(time.RFC3339, text) }
	// No quantity is written back with a point, and the version 1.10 is not 1.1.
	mayBeQuantity := !strings.Contains(jsondoc.Get[string](back), ".")
	isSameQuantity := mayBeQuantity && areEqualAs(a, b, resource.ParseQuantity, resource.Quantity.Equal)
	return a == b || isSameQuantity ||
		areEqualAs(a, b, time.ParseDuration, func(x, y time.Duration) bool { return x == y }) ||
		areEqualAs(a, b, parseTime, func(x, y time.Time) bool { return x.Unix() == y.Unix() })
}

func areEqualAs[T any](a, b string, parse func(string) (T, error), areEqual func(T, T) bool) bool {
	// A longer text is none of these, and a quantity with a huge exponent would take long.
	const maxLength = 40
	if len(a) > maxLength || len(b) > maxLength || hugeExponent.MatchString(a+" "+b) {
		return false
	}
	parsedA, errA := parse(a)
	parsedB, errB := parse(b)
	return errA == nil && errB == nil && areEqual(parsedA, parsedB)
}

var hugeExponent = regexp.MustCompile(`[eE][-+]?\d{4}`)

// Lossy is the finding for the losses of a round trip through a version.
func Lossy(through string, losses []Loss) findings.Finding {
	var lost, changed []jsondoc.Path
	for _, loss := range losses {
		if loss.IsChanged {
			changed = append(changed, loss.Path)
		} else {
			lost = append(lost, loss.Path)
		}
	}
	var effects []string
	if len(lost) > 0 {
		effects = append(effects, "loses "+NameFields(lost))
	}
	if len(changed) > 0 {
		effects = append(effects, "changes "+NameFields(changed))
	}
	return findings.New(findings.Error, findings.ConversionLossy,
		"a round trip through %s %s", through, strings.Join(effects, ", and ")).
		Try("give the field a place in %s, or keep it in an annotation and restore it on the way back", through)
}

// NameFields lists far more than words.List does, since each field needs its own fix.
func NameFields(paths []jsondoc.Path) string {
	var names []string
	for _, path := range paths[:min(len(paths), maxNamedFields)] {
		names = append(names, path.String())
	}
	if more := len(paths) - len(names); more > 0 {
		names = append(names, words.Count(more, "more field"))
	}
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return strings.Join(names, "")
}
