// Package words holds the small helpers that messages are written with.
package words

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

// Count writes "1 call" or "3 calls".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// List writes "a, b and c", and counts the items past the fifth.
func List(items []string) string {
	const most = 5
	n := len(items)
	switch {
	case n < 2:
		return strings.Join(items, "")
	case n > most+1: // "and 1 more" would be no shorter than the item
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), n-most)
	default:
		return strings.Join(items[:n-1], ", ") + " and " + items[n-1]
	}
}

// Duration writes a duration with the precision that a reader wants.
func Duration(d time.Duration) string {
	switch {
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.1fms", d.Seconds()*1000)
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return d.Round(time.Second).String()
}

// Cut shortens text to at most limit characters, marking the cut.
func Cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	end := 0
	for range limit - 1 {
		_, size := utf8.DecodeRuneInString(text[end:])
		end += size
	}
	if _, size := utf8.DecodeRuneInString(text[end:]); end+size == len(text) {
		return text
	}
	return text[:end] + "…"
}

// Nearest returns the candidate that word is most likely a typo for, if any.
func Nearest(word string, candidates []string) (string, bool) {
	best := ""
	fewestEdits := 2 + len(word)/5
	for _, candidate := range candidates {
		lengthGap := max(len(word)-len(candidate), len(candidate)-len(word))
		if lengthGap > fewestEdits || candidate == word {
			continue
		}

		edits := distance(strings.ToLower(word), strings.ToLower(candidate))
		firstWithinLimit := best == "" && edits == fewestEdits
		if edits < fewestEdits || firstWithinLimit {
			best = candidate
			fewestEdits = edits
		}
	}
	return best, best != ""
}

// DidYouMean writes "; did you mean X?", or nothing.
func DidYouMean(word string, candidates []string) string {
	if nearest, ok := Nearest(word, candidates); ok {
		return fmt.Sprintf("; did you mean %s?", nearest)
	}
	return ""
}

// distance is the Levenshtein distance between a and b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			substitution := diagonal
			if a[i] != b[j] {
				substitution++
			}
			diagonal = row[j+1]
			row[j+1] = min(substitution, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
