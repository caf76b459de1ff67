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
		d.lines = append(d.lines, Line{op, indent + strings.TrimSuffix(line, "\n")})
	}
}

// under keeps header only if inside finds a change.
func (d *differ) under(header string, inside func()) {
	d.lines = append(d.lines, Line{" ", header})
	n := len(d.lines)
	if inside(); len(d.lines) == n {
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
		for ; next < i; next++ {
			d.print("-", indent, List{before[next]})
		}
		next++
		wasObject, _ := before[i].(Object)
		isObject, _ := is.(Object)
		if wasObject != nil && isObject != nil {
			header := "- # item " + strconv.Itoa(j)
			if name := Get[string](is, "name"); name != "" {
				header = "- name: " + name
			}
			d.under(indent+header, func() { d.objects(indent+"  ", wasObject, isObject) })
		} else if !reflect.DeepEqual(before[i], is) {
			d.print("-", indent, List{before[i]})
			d.print("+", indent, List{is})
		}
	}
	for _, was := range before[next:] {
		d.print("-", indent, List{was})
	}
}

// pair gives, for each item of after, the index of the item of before that it
// stands for, or -1. Items pair up by name, else by value, else by place.
func pair(before, after List) []int {
	identity := func(item Value) string {
		if name := Get[string](item, "name"); name != "" {
			return "name " + name
		}
		return string(Encode(item))
	}
	free := map[string][]int{}
	for i, item := range before {
		id := identity(item)
		free[id] = append(free[id], i)
	}
	partner, taken := slices.Repeat([]int{-1}, len(after)), make([]bool, len(before))
	for j, item := range after {
		if id := identity(item); len(free[id]) > 0 {
			partner[j], free[id] = free[id][0], free[id][1:]
			taken[partner[j]] = true
		}
	}
	for j := range min(len(before), len(after)) {
		if partner[j] < 0 && !taken[j] && Get[string](after[j], "name") == "" && Get[string](before[j], "name") == "" {
			partner[j] = j
		}
	}
	return partner
}

// Change is a value that a document gained, or that was replaced in it.
type Change struct {
	Path Path
	// Was is nil where the document had nothing.
	Was, Is Value
}

// Lost returns the changes from before to after that are not in final: what
// is absent there, and what is back to its old value. Values that differ in
// another way are not counted, since servers rewrite 1000m as 1, and neither
// are zero values, which they leave out.
func Lost(before, after, final Value) []Change {
	var lost []Change
	findLost(nil, before, after, final, &lost)
	return lost
}

func findLost(path Path, before, after, final Value, lost *[]Change) {
	if reflect.DeepEqual(before, after) || reflect.DeepEqual(after, final) {
		return
	}
	isObject, _ := after.(Object)
	isList, _ := after.(List)
	inMetadata := len(path) > 0 && (path.Last() == "labels" || path.Last() == "annotations")
	switch {
	case isObject != nil && (final != nil || inMetadata):
		for _, key := range Keys(isObject) {
			was, _ := Lookup(before, key)
			kept, ok := Lookup(final, key)
			if inMetadata && !reflect.DeepEqual(was, isObject[key]) && (!ok || !reflect.DeepEqual(kept, isObject[key])) {
				*lost = append(*lost, Change{path.With(key), was, isObject[key]})
				continue
			}
			findLost(path.With(key), was, isObject[key], kept, lost)
		}
	case isList != nil && final != nil:
		wasList, _ := before.(List)
		keptList, _ := final.(List)
		inBefore, inFinal := pair(wasList, isList), pair(keptList, isList)
		for j, item := range isList {
			was, _ := Lookup(wasList, strconv.Itoa(inBefore[j]))
			kept, _ := Lookup(keptList, strconv.Itoa(inFinal[j]))
			findLost(path.With(strconv.Itoa(j)), was, item, kept, lost)
		}
	case final == nil && !IsZero(after), final != nil && reflect.DeepEqual(before, final) && !IsZero(after):
		*lost = append(*lost, Change{path, before, after})
	}
}
