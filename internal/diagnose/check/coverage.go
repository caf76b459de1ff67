package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/check/fill"
)

const (
	// maxReasons is how many a remark gives for the fields that were not checked, and maxReason the length of each.
	maxReasons = 10
	maxReason  = 200
)

// coverage is what has become of a sample's missing fields, over all rounds.
type coverage struct {
	fields map[string]*fieldState
	// blocked is why the webhook did not take the object even without them.
	blocked string
}

type fieldState struct {
	path      jsondoc.Path
	isChecked bool
	reason    string
}

func (c *coverage) of(path jsondoc.Path) *fieldState {
	if c.fields == nil {
		c.fields = map[string]*fieldState{}
	}
	key := path.Pointer()
	if c.fields[key] == nil {
		c.fields[key] = &fieldState{path: path}
	}
	return c.fields[key]
}

func (c *coverage) expect(plan *fill.Plan) {
	for _, field := range plan.Fields {
		c.of(field.Path)
	}
	for _, path := range plan.Unfilled {
		c.refuse(path, "whdev knows no valid value")
	}
}

func (c *coverage) cover(plan *fill.Plan, indexes []int) {
	for _, index := range indexes {
		c.of(plan.Fields[index].Path).isChecked = true
	}
}

// refuse keeps the first reason, which is for the plainest value.
func (c *coverage) refuse(path jsondoc.Path, reason string) {
	state := c.of(path)
	state.reason = cmp.Or(state.reason, reason)
}

// hasRefusals reports whether the webhook or the schema has taken no value for some field.
func (c *coverage) hasRefusals() bool {
	isRefused := func(state *fieldState) bool { return !state.isChecked && state.reason != "" }
	return slices.ContainsFunc(slices.Collect(maps.Values(c.fields)), isRefused)
}

// describe counts the fields, and names those that were not checked, without the ones within them.
func (c *coverage) describe() string {
	checked := 0
	var reasons []string
	names := map[string][]string{}
	var last jsondoc.Path
	byPath := func(a, b *fieldState) int { return slices.Compare(a.path, b.path) }
	for _, state := range slices.SortedFunc(maps.Values(c.fields), byPath) {
		isWithinLast := last != nil && state.path.Under(last...)
		if state.isChecked {
			checked++
		}
		if state.isChecked || isWithinLast {
			continue
		}
		last = state.path
		reason := words.Cut(cmp.Or(state.reason, c.blocked, "the check ran out of trials"), maxReason)
		if names[reason] == nil {
			reasons = append(reasons, reason)
		}
		names[reason] = append(names[reason], state.path.String())
	}

	if len(reasons) == 0 {
		return fmt.Sprintf("tried with %s added, which is all", words.Count(checked, "field"))
	}
	all := words.Count(len(c.fields), "field")
	lines := []string{fmt.Sprintf("tried with %d of %s added; not checked:", checked, all)}
	for _, reason := range reasons[:min(len(reasons), maxReasons)] {
		lines = append(lines, words.List(names[reason])+": "+reason)
	}
	if more := len(reasons) - maxReasons; more > 0 {
		lines = append(lines, "and others, for "+words.Count(more, "more reason"))
	}
	return strings.Join(lines, "\n")
}
