package jsondoc

import (
	"reflect"
	"strconv"
)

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
func Lost(before, after, final Value) []Change { return lostAt(nil, before, after, final) }

func lostAt(path Path, before, after, final Value) []Change {
	if reflect.DeepEqual(before, after) || reflect.DeepEqual(after, final) {
		return nil
	}

	object, _ := after.(Object)
	list, _ := after.(List)
	isLabels := path.Last() == "labels" || path.Last() == "annotations"
	switch {
	case object != nil && isLabels:
		return lostLabels(path, before, object, final)
	case object != nil && final != nil:
		return lostFields(path, before, object, final)
	case list != nil && final != nil:
		return lostItems(path, before, list, final)
	case IsZero(after):
		return nil
	case final == nil || reflect.DeepEqual(before, final):
		return []Change{{Path: path, Was: before, Is: after}}
	}
	return nil
}

// lostLabels counts any difference, since servers keep labels and annotations as they are.
func lostLabels(path Path, before Value, after Object, final Value) (lost []Change) {
	for _, key := range Keys(after) {
		was, _ := Lookup(before, key)
		kept, present := Lookup(final, key)
		changed := !reflect.DeepEqual(was, after[key])
		survived := present && reflect.DeepEqual(kept, after[key])
		if changed && !survived {
			lost = append(lost, Change{Path: path.With(key), Was: was, Is: after[key]})
		}
	}
	return lost
}

func lostFields(path Path, before Value, after Object, final Value) (lost []Change) {
	for _, key := range Keys(after) {
		was, _ := Lookup(before, key)
		kept, _ := Lookup(final, key)
		lost = append(lost, lostAt(path.With(key), was, after[key], kept)...)
	}
	return lost
}

func lostItems(path Path, before Value, after List, final Value) (lost []Change) {
	beforeList, _ := before.(List)
	finalList, _ := final.(List)
	inBefore := pair(beforeList, after)
	inFinal := pair(finalList, after)
	for j, item := range after {
		was, _ := Lookup(beforeList, strconv.Itoa(inBefore[j]))
		kept, _ := Lookup(finalList, strconv.Itoa(inFinal[j]))
		lost = append(lost, lostAt(path.With(strconv.Itoa(j)), was, item, kept)...)
	}
	return lost
}
