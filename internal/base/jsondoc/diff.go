package jsondoc

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

// Line is one line of a diff.
type Line struct {
	// Op is "+", "-", or " " for a key that leads to a change.
	Op   string `json:"op"`
	Text string `json:"text"`
}

// WithoutNoise removes managedFields from an object, in place.
func WithoutNoise(object Value) Value {
	Delete(object, "metadata", "managedFields")
	return object
}

// YAML writes a document as YAML.
func YAML(doc Value) string {
	out, err := yaml.JSONToYAML(Encode(doc))
	if err != nil { // YAML has no way to write some characters
		return string(Encode(doc)) + "\n"
	}
	return string(out)
}

// Diff shows as YAML what changed, under the keys that lead to it.
func Diff(before, after Value) []Line {
	var d differ
	was, wasObject := before.(Object)
	is, isObject := after.(Object)
	if wasObject && isObject {
		d.objects("", was, is)
	} else if !reflect.DeepEqual(before, after) {
		d.print("-", "", before)
		d.print("+", "", after)
	}
	return d.lines
}

type differ struct{ lines []Line }

func (d *differ) print(op, indent string, doc Value) {
	for line := range strings.Lines(YAML(doc)) {
		d.lines = append(d.lines, Line{Op: op, Text: indent + strings.TrimSuffix(line, "\n")})
	}
}

// under keeps header only if inside finds a change.
func (d *differ) under(header string, inside func()) {
	d.lines = append(d.lines, Line{Op: " ", Text: header})
	n := len(d.lines)
	inside()
	if len(d.lines) == n {
		d.lines = d.lines[:n-1]
	}
}

func (d *differ) objects(indent string, before, after Object) {
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, key := range Keys(all) {
		was, had := before[key]
		is, has := after[key]
		wasObject, _ := was.(Object)
		isObject, _ := is.(Object)
		wasList, _ := was.(List)
		isList, _ := is.(List)
		switch {
		case wasObject != nil && isObject != nil:
			d.under(indent+key+":", func() { d.objects(indent+"  ", wasObject, isObject) })
		case wasList != nil && isList != nil:
			d.under(indent+key+":", func() { d.lists(indent, wasList, isList) })
		case had != has || !reflect.DeepEqual(was, is):
			if had {
				d.print("-", indent, Object{key: was})
			}
			if has {
				d.print("+", indent, Object{key: is})
			}
		}
	}
}

func (d *differ) lists(indent string, before, after List) {
	partner := pair(before, after)
	next := 0 // the first item of before that has not been shown
	for j, is := range after {
		i := partner[j]
		if i < next { // new, or moved
			d.print("+", indent, List{is})
			continue
		}
		for _, removed := range before[next:i] {
			d.print("-", indent, List{removed})
		}
		d.item(indent, j, before[i], is)
		next = i + 1
	}
	for _, removed := range before[next:] {
		d.print("-", indent, List{removed})
	}
}

// item compares the two versions of a list's item, which is now at index.
func (d *differ) item(indent string, index int, was, is Value) {
	wasObject, _ := was.(Object)
	isObject, _ := is.(Object)
	if wasObject != nil && isObject != nil {
		header := "- # item " + strconv.Itoa(index)
		if name := nameOf(is); name != "" {
			header = "- name: " + name
		}
		d.under(indent+header, func() { d.objects(indent+"  ", wasObject, isObject) })
	} else if !reflect.DeepEqual(was, is) {
		d.print("-", indent, List{was})
		d.print("+", indent, List{is})
	}
}

func nameOf(item Value) string { return Get[string](item, "name") }

// pair gives, for each item of after, the index of the item of before that it
// stands for, or -1. Items pair up by name, else by value, else by place.
func pair(before, after List) []int {
	identity := func(item Value) string {
		if name := nameOf(item); name != "" {
			return "name " + name
		}
		return string(Encode(item))
	}
	free := map[string][]int{}
	for i, item := range before {
		id := identity(item)
		free[id] = append(free[id], i)
	}

	partner := slices.Repeat([]int{-1}, len(after))
	taken := make([]bool, len(before))
	for j, item := range after {
		id := identity(item)
		if len(free[id]) > 0 {
			partner[j] = free[id][0]
			free[id] = free[id][1:]
			taken[partner[j]] = true
		}
	}

	for j := range min(len(before), len(after)) {
		bothUnpaired := partner[j] < 0 && !taken[j]
		if bothUnpaired && nameOf(after[j]) == "" && nameOf(before[j]) == "" {
			partner[j] = j
		}
	}
	return partner
}
