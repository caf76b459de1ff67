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
	// secretMask stands for a value of one of the case's own Secrets, and for no other text.
	secretMask = "<secret>"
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
	isInText := func(mask string) bool { return strings.Contains(text, mask) }
	return slices.ContainsFunc([]string{anyMask, uidMask, timeMask, secretMask}, isInText)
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

// fits is matchesText for a pattern that may have secretMask too.
func (m Masker) fits(pattern, text string) bool {
	return matchesText(pattern, text) || strings.Contains(pattern, secretMask) && matchesText(pattern, m.hide(text))
}

// matches reports whether an expected text stands for a value. No mask stands for a field's removal.
func (m Masker) matches(pattern string, value jsondoc.Value) bool {
	switch typed := value.(type) {
	case string:
		if typed == Removed {
			return pattern == Removed
		}
		return m.fits(pattern, typed)
	case json.Number:
		return hasMask(pattern) && m.fits(pattern, typed.String())
	}
	return pattern == anyMask
}

// pairUp gives each text the index of a pattern of its own, or -1, and pairs as many as can be. A
// pattern that finds its text taken has the taker look for another.
func (m Masker) pairUp(texts, patterns []string) (patternOf []int) {
	patternOf = slices.Repeat([]int{-1}, len(texts))
	var place func(pattern int, tried []bool) bool
	place = func(pattern int, tried []bool) bool {
		for i, text := range texts {
			if tried[i] || !m.fits(patterns[pattern], text) {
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
