package expected

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// Mask writes what has happened as an expected file would. Wherever that fits the steps that were
// expected, it takes their words, and so keeps their masks. The rest goes through Text.
func (m Masker) Mask(happened, expected []Step) []Step {
	masked := make([]Step, len(happened))
	for i, got := range happened {
		want := counterpart(expected, happened, i)
		masked[i] = Step{
			Request:  got.Request,
			Outcome:  got.Outcome,
			Message:  m.message(got.Message, want.Message),
			Warnings: m.warnings(got.Warnings, want.Warnings),
			Change:   m.changes(got, want.Change),
			Read:     m.reads(got, want.Read),
		}
	}
	return masked
}

// counterpart is the expected step with the same request, also after others were put before it.
func counterpart(expected, happened []Step, index int) Step {
	request := happened[index].Request
	earlier := 0
	for _, step := range happened[:index] {
		if step.Request == request {
			earlier++
		}
	}
	for _, step := range expected {
		if step.Request != request {
			continue
		}
		if earlier == 0 {
			return step
		}
		earlier--
	}
	if index < len(expected) { // its object may have been renamed
		return expected[index]
	}
	return Step{}
}

func (m Masker) message(got, want string) string {
	if got != "" && m.fits(want, got) {
		return want
	}
	return m.Text(got)
}

// warnings takes no account of their order.
func (m Masker) warnings(got, want []string) (masked []string) {
	patternOf := m.pairUp(got, want)
	for i, pattern := range want {
		if slices.Contains(patternOf, i) {
			masked = append(masked, pattern)
		}
	}
	var unexpected []string
	for i, warning := range got {
		if patternOf[i] < 0 {
			unexpected = append(unexpected, m.Text(warning))
		}
	}
	slices.Sort(unexpected)
	return append(masked, unexpected...)
}

// isSecretData reports whether a field of a step's object, or a path into that field, is not to be shown.
func (m Masker) isSecretData(step Step, path string) bool {
	isData := path == "data" || isBelow(path, "data") || path == "stringData" || isBelow(path, "stringData")
	return step.IsSecret && !m.secrets.AreShown && isData
}

func (m Masker) changes(got Step, want jsondoc.Object) jsondoc.Object {
	covered := jsondoc.Object{}
	others := jsondoc.Object{}
	for path, value := range got.Change {
		if parent, isCovered := maskedParent(path, want); isCovered && value != Removed {
			covered[parent] = anyMask
		} else {
			others[path] = value
		}
	}
	masked := m.fields(others, want, func(path string) bool { return m.isSecretData(got, path) })
	maps.Copy(masked, covered)
	return masked
}

// maskedParent finds an expected field that may have any value, and has the path within it.
func maskedParent(path string, want jsondoc.Object) (parent string, found bool) {
	if _, isNamed := want[path]; isNamed {
		return "", false
	}
	for end := len(path); end > 0; {
		end = strings.LastIndexAny(path[:end], ".[")
		if end > 0 && want[path[:end]] == anyMask {
			return path[:end], true
		}
	}
	return "", false
}

func (m Masker) reads(got Step, want jsondoc.Object) jsondoc.Object {
	masked := jsondoc.Object{}
	for version, object := range got.Read {
		if want[version] == anyMask {
			masked[version] = anyMask
			continue
		}
		isSecret := func(key string) bool { return m.isSecretData(got, key) }
		wanted := jsondoc.Get[jsondoc.Object](want, version)
		masked[version] = m.fields(jsondoc.Get[jsondoc.Object](object), wanted, isSecret)
	}
	return masked
}

// fields masks an object's. An expected key with a mask stands for all that fit both it and its value.
func (m Masker) fields(got, want jsondoc.Object, isSecret func(key string) bool) jsondoc.Object {
	patterns := slices.DeleteFunc(jsondoc.Keys(want), func(key string) bool { return !hasMask(key) })
	masked := jsondoc.Object{}
	var unexpected []string
	for _, key := range jsondoc.Keys(got) {
		_, isNamed := want[key]
		fits := slices.IndexFunc(patterns, func(pattern string) bool {
			return m.fits(pattern, key) && isSame(m.value(got[key], want[pattern], isSecret(key)), want[pattern])
		})
		switch {
		case isNamed:
			masked[key] = m.value(got[key], want[key], isSecret(key))
		case fits >= 0:
			masked[patterns[fits]] = want[patterns[fits]]
		default:
			unexpected = append(unexpected, key)
		}
	}

	for _, key := range unexpected {
		value := m.value(got[key], nil, isSecret(key))
		name := m.Text(key)
		// Two keys that are masked alike must not hide each other's values.
		for masked[name] != nil && !isSame(masked[name], value) {
			name += anyMask
		}
		masked[name] = value
	}
	return masked
}

func isSame(a, b jsondoc.Value) bool { return string(jsondoc.Encode(a)) == string(jsondoc.Encode(b)) }

func (m Masker) value(got, want jsondoc.Value, isSecret bool) jsondoc.Value {
	if pattern, isText := want.(string); isText && m.matches(pattern, got) {
		return pattern
	}
	switch typed := got.(type) {
	case jsondoc.Object:
		return m.fields(typed, jsondoc.Get[jsondoc.Object](want), func(string) bool { return isSecret })
	case jsondoc.List:
		return m.items(typed, jsondoc.Get[jsondoc.List](want), isSecret)
	case string:
		if isSecret && typed != Removed {
			return anyMask
		}
		return m.Text(typed)
	case json.Number:
		if masked := m.Text(typed.String()); masked != typed.String() && !isSame(typed, want) {
			return masked
		}
	}
	return got
}

func (m Masker) items(got, want jsondoc.List, isSecret bool) jsondoc.List {
	masked := make(jsondoc.List, len(got))
	for i, item := range got {
		var wanted jsondoc.Value
		if i < len(want) {
			wanted = want[i]
		}
		masked[i] = m.value(item, wanted, isSecret)
	}
	return masked
}
