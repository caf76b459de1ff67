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
	// fields are by their pointer, and values by their fill.Field.Choice.
	fields, values map[string]*fieldState
	// choices is how many the schema has, and choicesTried counts the present one too.
	choices, choicesTried int
	// blocked is why the webhook did not take the object even without them.
	blocked string
}

// fieldState is that of a field, or of one of its listed values.
type fieldState struct {
	name      string
	path      jsondoc.Path
	isChecked bool
	reason    string
	// refusedAt is choicesTried at the first refusal.
	refusedAt int
}

func (s *fieldState) isRefused() bool { return !s.isChecked && s.reason != "" }

// statesOf has the field's, and that of its value if the schema lists it.
func (c *coverage) statesOf(field fill.Field) []*fieldState {
	if c.fields == nil {
		c.fields = map[string]*fieldState{}
		c.values = map[string]*fieldState{}
	}
	key := field.Path.Pointer()
	if c.fields[key] == nil {
		c.fields[key] = &fieldState{name: field.Path.String(), path: field.Path}
	}
	if field.Choice == "" {
		return []*fieldState{c.fields[key]}
	}
	if c.values[field.Choice] == nil {
		c.values[field.Choice] = &fieldState{name: field.Choice, path: field.Path}
	}
	return []*fieldState{c.fields[key], c.values[field.Choice]}
}

func (c *coverage) expect(plan *fill.Plan) {
	c.choices = max(c.choices, plan.Choices)
	for _, field := range plan.Fields {
		c.statesOf(field)
	}
	for _, path := range plan.Unfilled {
		c.refuse(fill.Field{Path: path}, "whdev knows no valid value")
	}
}

func (c *coverage) cover(plan *fill.Plan, indexes []int) {
	for _, index := range indexes {
		for _, state := range c.statesOf(plan.Fields[index]) {
			state.isChecked = true
		}
	}
}

// refuse keeps the first reason, which is for the plainest value.
func (c *coverage) refuse(field fill.Field, reason string) {
	for _, state := range c.statesOf(field) {
		state.reason = cmp.Or(state.reason, reason)
		state.refusedAt = cmp.Or(state.refusedAt, c.choicesTried)
	}
}

// refused are the fields and listed values that the webhook or the schema has never taken.
func (c *coverage) refused() []*fieldState {
	all := slices.AppendSeq(slices.Collect(maps.Values(c.fields)), maps.Values(c.values))
	return slices.DeleteFunc(all, func(state *fieldState) bool { return !state.isRefused() })
}

// hasNewRefusals is false of those that every style has failed to clear up for an earlier choice.
func (c *coverage) hasNewRefusals() bool {
	return slices.ContainsFunc(c.refused(), func(state *fieldState) bool { return state.refusedAt == c.choicesTried })
}

// unchecked has the fields without the ones within them, and then the refused values of the other fields.
func (c *coverage) unchecked() (states []*fieldState) {
	byPath := func(a, b *fieldState) int { return slices.Compare(a.path, b.path) }
	for _, state := range slices.SortedFunc(maps.Values(c.fields), byPath) {
		isWithinLast := len(states) > 0 && state.path.Under(states[len(states)-1].path...)
		if !state.isChecked && !isWithinLast {
			states = append(states, state)
		}
	}
	for _, choice := range slices.Sorted(maps.Keys(c.values)) {
		if state := c.values[choice]; state.isRefused() && c.fields[state.path.Pointer()].isChecked {
			states = append(states, state)
		}
	}
	return states
}

// describe counts the fields, and names what was not checked.
func (c *coverage) describe() string {
	checked := 0
	for _, state := range c.fields {
		if state.isChecked {
			checked++
		}
	}
	lines := c.describeUnchecked()
	if len(lines) == 0 {
		return fmt.Sprintf("tried with %s added, which is all", words.Count(checked, "field"))
	}
	heading := fmt.Sprintf("tried with %d of %s added; not checked:", checked, words.Count(len(c.fields), "field"))
	return heading + "\n" + strings.Join(lines, "\n")
}

func (c *coverage) describeUnchecked() (lines []string) {
	var reasons []string
	names := map[string][]string{}
	for _, state := range c.unchecked() {
		reason := words.Cut(cmp.Or(state.reason, c.blocked, "the check ran out of trials"), maxReason)
		if names[reason] == nil {
			reasons = append(reasons, reason)
		}
		names[reason] = append(names[reason], state.name)
	}

	for _, reason := range reasons[:min(len(reasons), maxReasons)] {
		lines = append(lines, words.List(names[reason])+": "+reason)
	}
	if more := len(reasons) - maxReasons; more > 0 {
		lines = append(lines, "and others, for "+words.Count(more, "more reason"))
	}
	if c.choicesTried < c.choices {
		lines = append(lines, fmt.Sprintf("the values of each enum after the first %d", c.choicesTried))
	}
	return lines
}
