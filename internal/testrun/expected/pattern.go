package expected

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// These stand in an expected text or key for a part that varies.
const (
	anyMask  = "<any>"
	uidMask  = "<uid>"
	timeMask = "<time>"
)

const (
	uidForm = `[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}`
	// dateForm is a date, or a time as in RFC 3339 or as Go and Python print it.
	dateForm = `\d{4}-\d\d-\d\d` +
		`(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z| ?[+-]\d\d:?\d\d)?(?: [A-Z]{3,4}\b)?(?: m=[+-][\d.]+)?)?`
	// unixForm counts seconds, or their thousandths, millionths or billionths.
	unixForm = `\d{10}(?:\.\d+|(?:\d{3}){0,3})`
	timeForm = `(?:` + dateForm + `|` + unixForm + `)`
)

func hasMask(text string) bool {
	return strings.Contains(text, anyMask) || strings.Contains(text, uidMask) || strings.Contains(text, timeMask)
}

// matchesText reports whether a pattern stands for the whole of a text.
func matchesText(pattern, text string) bool {
	if pattern == text || !hasMask(pattern) {
		return pattern == text
	}
	forms := strings.NewReplacer(anyMask, `.*`, uidMask, uidForm, timeMask, timeForm)
	expression, err := regexp.Compile(`(?s)^` + forms.Replace(regexp.QuoteMeta(pattern)) + `$`)
	return err == nil && expression.MatchString(text) // one that is too large matches nothing
}

// matches reports whether an expected text stands for a value. No mask stands for a field's removal.
func matches(pattern string, value jsondoc.Value) bool {
	switch typed := value.(type) {
	case string:
		if typed == Removed {
			return pattern == Removed
		}
		return matchesText(pattern, typed)
	case json.Number:
		return hasMask(pattern) && matchesText(pattern, typed.String())
	}
	return pattern == anyMask
}

// pairUp gives each text the index of a pattern of its own, or -1, and pairs as many as can be. A
// pattern that finds its text taken has the taker look for another.
func pairUp(texts, patterns []string) (patternOf []int) {
	patternOf = slices.Repeat([]int{-1}, len(texts))
	var place func(pattern int, tried []bool) bool
	place = func(pattern int, tried []bool) bool {
		for i, text := range texts {
			if tried[i] || !matchesText(patterns[pattern], text) {
				continue
			}
			tried[i] = true
			if patternOf[i] < 0 || place(patternOf[i], tried) {
				patternOf[i] = pattern
				return true
			}
		}
		return false
	}
	for pattern := range patterns {
		place(pattern, make([]bool, len(texts)))
	}
	return patternOf
}

// isBelow reports whether the path of a changed field lies within another.
func isBelow(path, parent string) bool {
	return strings.HasPrefix(path, parent+".") || strings.HasPrefix(path, parent+"[")
}
