package fill

import (
	"regexp/syntax"
	"slices"
	"unicode"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

const (
	// maxText bounds a string that must be long.
	maxText = 4096
	// maxBranches is how many of an alternation's are tried, and maxRepeats how often a part is repeated.
	maxBranches = 4
	maxRepeats  = 300
)

// matching builds strings from a pattern, each longer than the last, until one fits.
func matching(pattern string, serial int, fits func(string) bool) (_ jsondoc.Value, ok bool) {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, false
	}
	for repeats := range maxRepeats {
		for branch := range maxBranches {
			w := &patternWriter{serial: serial, branch: branch, repeats: repeats}
			w.write(parsed)
			if text := string(w.text); fits(text) {
				return text, true
			}
		}
	}
	return nil, false
}

type patternWriter struct {
	text           []rune
	serial, branch int
	// repeats is how many are left to spend beyond those that the pattern demands.
	repeats int
}

func (w *patternWriter) write(part *syntax.Regexp) {
	if len(w.text) > maxText {
		return
	}
	switch part.Op {
	case syntax.OpLiteral:
		w.text = append(w.text, part.Rune...)
	case syntax.OpCharClass:
		w.text = append(w.text, w.oneOf(part.Rune))
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		w.text = append(w.text, w.oneOf([]rune{'a', 'z'}))
	case syntax.OpCapture, syntax.OpConcat:
		for _, inner := range part.Sub {
			w.write(inner)
		}
	case syntax.OpAlternate:
		w.write(part.Sub[w.branch%len(part.Sub)])
	case syntax.OpStar:
		w.repeat(part.Sub[0], 0, -1)
	case syntax.OpPlus:
		w.repeat(part.Sub[0], 1, -1)
	case syntax.OpQuest:
		w.repeat(part.Sub[0], 0, 1)
	case syntax.OpRepeat:
		w.repeat(part.Sub[0], part.Min, part.Max)
	}
}

// repeat takes -1 for no most.
func (w *patternWriter) repeat(part *syntax.Regexp, least, most int) {
	extra := w.repeats
	if most >= 0 {
		extra = min(extra, most-least)
	}
	w.repeats -= extra
	for range least + extra {
		w.write(part)
	}
}

// oneOf takes the first and the last character of each range, and prefers plain ones.
func (w *patternWriter) oneOf(ranges []rune) rune {
	for _, plain := range [][2]rune{{'a', 'z'}, {'1', '9'}, {'A', 'Z'}, {'!', '~'}, {0, unicode.MaxRune}} {
		for bounds := range slices.Chunk(ranges, 2) {
			first := max(slices.Min(bounds), plain[0])
			last := min(slices.Max(bounds), plain[1])
			if first <= last {
				return first + rune(w.serial%int(last-first+1))
			}
		}
	}
	return 'a' // the class is empty, so nothing fits
}
