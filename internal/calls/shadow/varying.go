package shadow

import (
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/analyze"
)

// Two webhooks that each write the time, or a random name, do the same. Such a value is left out of
// the comparison only where both have set one, and only on evidence that it varies.

const (
	// clockSkew is how far the two machines' clocks may be apart.
	clockSkew = 5 * time.Second
	// A number may be a Unix time if it lies this near to now.
	unixTimeRange = 400 * 24 * time.Hour
)

var (
	timeInText = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?|\b\d{10,19}\b`)
	// wordOrMark splits text into words and the single characters between them.
	wordOrMark = regexp.MustCompile(`(?s)[\pL\pN]+|.`)
)

// ignoreWhere makes the answers agree in each value that both webhooks have set, and that varies.
func (p *pair) ignoreWhere(varies func(at jsondoc.Path, installed, local jsondoc.Value) bool) {
	for _, path := range p.setByBoth() {
		installed, _ := jsondoc.Lookup(p.installed, path...)
		local, _ := jsondoc.Lookup(p.local, path...)
		if varies(path, installed, local) {
			adopt(p.local, p.installed, path)
			p.varying = append(p.varying, path)
		}
	}
}

// setByBoth lists the differences in which each answer has a value that the request had not.
func (p *pair) setByBoth() []jsondoc.Path {
	if p.verdictsDiffer() {
		return nil
	}
	return slices.DeleteFunc(differences(nil, p.installed, p.local), func(path jsondoc.Path) bool {
		sent, _ := jsondoc.Lookup(p.sent, path...)
		installed, _ := jsondoc.Lookup(p.installed, path...)
		local, _ := jsondoc.Lookup(p.local, path...)
		if isReordered(installed, local) {
			return false
		}
		isLeft := reflect.DeepEqual(sent, installed) || reflect.DeepEqual(sent, local)
		return isLeft || textOf(installed) == "" || textOf(local) == ""
	})
}

// mayVary reports whether a second answer of the local webhook could explain a difference.
func (p *pair) mayVary() bool { return len(p.setByBoth()) > 0 }

// ignoreWhatVaries takes a second answer of the local webhook to the same request.
func (p *pair) ignoreWhatVaries(second analyze.Report) {
	again := effectOf(second)
	if again[verdictKey] != p.local[verdictKey] {
		return
	}
	again[objectKey], _ = normalized(again[objectKey], p.installed[objectKey])
	p.ignoreWhere(func(at jsondoc.Path, installed, local jsondoc.Value) bool {
		repeated, _ := jsondoc.Lookup(again, at...)
		if isReordered(installed, local) {
			return isReordered(local, repeated) && !hasMeaningfulOrder(at)
		}
		return fitsPattern(textOf(installed), textOf(local), textOf(repeated))
	})
}

// hasMeaningfulOrder is true of the lists that run in their order.
func hasMeaningfulOrder(list jsondoc.Path) bool {
	return slices.Contains([]string{"initContainers", "command", "args"}, list.Last())
}

func (p *pair) varyingNames() (names []string) {
	for _, path := range p.varying {
		names = append(names, nameOf(path))
	}
	return names
}

// adopt gives a document the value that another has at path, if it has that place.
func adopt(into, from jsondoc.Value, path jsondoc.Path) {
	value, exists := jsondoc.Lookup(from, path...)
	if _, hasPlace := jsondoc.Lookup(into, path...); !exists || !hasPlace {
		return
	}
	parent, _ := jsondoc.Lookup(into, path.Parent()...)
	switch typed := parent.(type) {
	case jsondoc.Object:
		typed[path.Last()] = value
	case jsondoc.List:
		index, _ := strconv.Atoi(path.Last()) // Lookup has found it
		typed[index] = value
	}
}

// textOf is empty for what is neither a string nor a number.
func textOf(value jsondoc.Value) string {
	if number, isNumber := value.(json.Number); isNumber {
		return number.String()
	}
	return jsondoc.Get[string](value)
}

// fitsPattern reports whether two samples differ, and text has the words that they share at either end.
// So "job-x7k" fits "job-a2c" and "job-9fq", and "task-x7k" does not.
func fitsPattern(text, sample, otherSample string) bool {
	if sample == otherSample || otherSample == "" {
		return false
	}
	parts := wordOrMark.FindAllString(text, -1)
	first := wordOrMark.FindAllString(sample, -1)
	second := wordOrMark.FindAllString(otherSample, -1)
	if len(parts) == len(first) && len(first) == len(second) {
		return agreesWhereBothDo(parts, first, second)
	}
	for range 2 { // from the start, and then from the end
		if sharedStart(parts, first) < sharedStart(first, second) {
			return false
		}
		slices.Reverse(parts)
		slices.Reverse(first)
		slices.Reverse(second)
	}
	return true
}

// agreesWhereBothDo is for three texts of one form, whose fixed words can also lie between those that vary.
func agreesWhereBothDo(parts, first, second []string) bool {
	for i, part := range parts {
		if first[i] == second[i] && part != first[i] {
			return false
		}
	}
	return true
}

func sharedStart(a, b []string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// isLater reports whether two values differ only in times, the local one's being later by lag at most.
// A second answer would not show that, since it mostly comes within the same second.
func isLater(installed, local jsondoc.Value, lag time.Duration) bool {
	earlierTimes := timeInText.FindAllString(textOf(installed), -1)
	laterTimes := timeInText.FindAllString(textOf(local), -1)
	hasSameWords := slices.Equal(timeInText.Split(textOf(installed), -1), timeInText.Split(textOf(local), -1))
	return len(earlierTimes) > 0 && hasSameWords && slices.EqualFunc(earlierTimes, laterTimes, func(a, b string) bool {
		earlier, isTime := parseTime(a)
		later, isTimeToo := parseTime(b)
		gap := later.Sub(earlier)
		isWithinLag := isTime && isTimeToo && gap >= -clockSkew && gap <= lag+clockSkew
		return a == b || isWithinLag
	})
}

func parseTime(text string) (_ time.Time, isTime bool) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02 15:04:05Z07:00", time.DateTime} {
		if parsed, err := time.Parse(layout, text); err == nil {
			return parsed, true
		}
	}
	number, _ := strconv.ParseInt(text, 10, 64) // what is no number is far from now
	readings := []time.Time{time.Unix(number, 0), time.UnixMilli(number), time.UnixMicro(number), time.Unix(0, number)}
	for _, at := range readings {
		if time.Since(at).Abs() < unixTimeRange {
			return at, true
		}
	}
	return time.Time{}, false
}
