package audit

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

const (
	// maxGroups bounds the groups of one outcome. Calls that fit none of them are only counted.
	maxGroups   = 200
	maxExamples = 3
	// maxText bounds what is compared of a call, and each text that is kept. maxLines bounds its diff.
	maxText  = 16 << 10
	maxLines = 200
)

// Group is the objects of which one webhook has said the same, apart from their names.
type Group struct {
	Outcome Outcome `json:"outcome"`
	// A group without a webhook has the calls for which there were too many different groups.
	Webhook   string `json:"webhook,omitempty"`
	Operation string `json:"operation,omitempty"`
	Count     int    `json:"count"`
	// Examples are the first objects by name. The rest is what was said of the very first.
	Examples []string           `json:"examples"`
	Message  string             `json:"message,omitempty"`
	Warnings []string           `json:"warnings,omitempty"`
	Diff     []jsondoc.Line     `json:"diff,omitempty"`
	Findings []findings.Finding `json:"findings,omitempty"`

	text description
	// lastObject keeps an object from counting twice, as after a reinvocation.
	lastObject int
}

// description is what calls are grouped by.
type description struct {
	text, namespace, name string
	diff                  []jsondoc.Line
}

// volatile is what differs between two calls with one cause: UIDs, addresses, times and Secrets' placeholders.
var volatile = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}|0x[0-9a-f]+|\d{4}-\d\d-\d\dT[\d:.]+|` +
	`127\.0\.0\.1:\d+|\[redacted [0-9a-f]+\]`)

func describe(outcome Outcome, call *records.Call) description {
	d := description{namespace: call.Namespace, name: call.Name, diff: call.Diff()}
	var parts []string
	switch outcome {
	case Failed:
		for _, f := range call.Findings {
			if f.Severity == findings.Error {
				parts = append(parts, string(f.Code), f.Message, f.Cause)
			}
		}
	case Changed:
		for _, line := range d.diff {
			// The same change is the same in a container of any name.
			isItemHeading := line.Op == " " && strings.HasPrefix(strings.TrimSpace(line.Text), "- ")
			if !isItemHeading {
				parts = append(parts, line.Op+line.Text)
			}
		}
	case Denied:
		parts = []string{call.Message}
	case Warned, Unchanged:
		parts = call.Warnings
	}
	d.text = volatile.ReplaceAllLiteralString(words.Cut(strings.Join(parts, "\n"), maxText), "")
	return d
}

// isLike reports whether two texts differ only where each has its own object's name or namespace.
// They are compared side by side, since a name such as "default" may be an ordinary word of the text too.
func (d description) isLike(other description) bool {
	i, j := 0, 0
	for i < len(d.text) && j < len(other.text) {
		ours, theirs := 1, 1
		switch {
		case hasWordAt(d.text, i, d.name) && hasWordAt(other.text, j, other.name):
			ours, theirs = len(d.name), len(other.name)
		case hasWordAt(d.text, i, d.namespace) && hasWordAt(other.text, j, other.namespace):
			ours, theirs = len(d.namespace), len(other.namespace)
		case d.text[i] != other.text[j]:
			return false
		}
		i += ours
		j += theirs
	}
	return i == len(d.text) && j == len(other.text)
}

func hasWordAt(text string, at int, word string) bool {
	if word == "" || text[at] != word[0] || !strings.HasPrefix(text[at:], word) {
		return false
	}
	isInWord := func(i int) bool {
		if i < 0 || i >= len(text) {
			return false
		}
		isLetter := text[i] >= 'a' && text[i] <= 'z'
		isDigit := text[i] >= '0' && text[i] <= '9'
		return isLetter || isDigit
	}
	return !isInWord(at-1) && !isInWord(at+len(word))
}

// groups are kept by their outcome.
type groups map[Outcome][]*Group

// add reports false if the object of that number is in the call's group already.
func (all *groups) add(r result, object int) bool {
	g := all.groupFor(r)
	if g.lastObject == object {
		return g.Webhook == "" // whose calls may differ
	}
	g.lastObject = object
	g.Count++

	example := r.call.Object()
	at, _ := slices.BinarySearch(g.Examples, example)
	if at < maxExamples {
		g.Examples = slices.Insert(g.Examples, at, example)
		g.Examples = g.Examples[:min(len(g.Examples), maxExamples)]
	}
	if at == 0 && g.Webhook != "" {
		g.show(r)
	}
	return true
}

func (all *groups) groupFor(r result) *Group {
	if *all == nil {
		*all = groups{}
	}
	alike := (*all)[r.outcome]
	for _, g := range alike {
		isSameCall := g.Webhook == r.call.Hook.Name && g.Operation == r.call.Operation
		isSameText := g.text.text == r.text.text
		if !isSameCall {
			continue
		}
		if isSameText || g.text.isLike(r.text) {
			return g
		}
	}
	if len(alike) > maxGroups {
		return alike[maxGroups]
	}

	g := &Group{Outcome: r.outcome}
	if len(alike) < maxGroups {
		g.Webhook = r.call.Hook.Name
		g.Operation = r.call.Operation
		g.text = description{text: r.text.text, namespace: r.text.namespace, name: r.text.name}
	}
	(*all)[r.outcome] = append(alike, g)
	return g
}

// show has a call stand for the group.
func (g *Group) show(r result) {
	g.Message = words.Cut(r.call.Message, maxText)
	g.Warnings = r.call.Warnings
	g.Findings = r.call.Findings
	g.Diff = nil
	for _, line := range r.text.diff[:min(len(r.text.diff), maxLines)] {
		g.Diff = append(g.Diff, jsondoc.Line{Op: line.Op, Text: words.Cut(line.Text, maxText)})
	}
}

// sorted has the worst outcome first, and within each the largest group. The calls without a group come last.
func (all *groups) sorted() []Group {
	sorted := []Group{}
	for _, outcome := range Outcomes() {
		alike := (*all)[outcome]
		slices.SortFunc(alike[:min(len(alike), maxGroups)], func(a, b *Group) int {
			return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Examples[0], b.Examples[0]),
				cmp.Compare(a.Webhook, b.Webhook), cmp.Compare(a.text.text, b.text.text))
		})
		for _, g := range alike {
			sorted = append(sorted, *g)
		}
	}
	return sorted
}
