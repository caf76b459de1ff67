package jsondoc

import (
	"reflect"
	"slices"
	"strconv"
)

// Changes lists what after has in place of before, with the indices that lists have in after. It goes down
// to single values, apart from an item that is new in a list, and a list whose items cannot be followed.
// A null counts as absent.
func Changes(before, after Value) []Change { return changesAt(nil, before, after) }

func changesAt(path Path, before, after Value) []Change {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	was, wasObject := before.(Object)
	is, isObject := after.(Object)
	hasFieldsToCompare := wasObject || len(is) > 0
	if isObject && hasFieldsToCompare {
		return fieldChanges(path, was, is)
	}

	wasList, _ := before.(List)
	isList, _ := after.(List)
	if partners, canFollow := followItems(wasList, isList); canFollow {
		return itemChanges(path, wasList, isList, partners)
	}
	return []Change{{Path: path, Was: before, Is: after}}
}

func fieldChanges(path Path, before, after Object) (changes []Change) {
	keys := slices.Concat(Keys(before), Keys(after))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		changes = append(changes, changesAt(path.With(key), before[key], after[key])...)
	}
	return changes
}

// followItems is pair, for a list of objects that has kept all its items in their order.
func followItems(before, after List) (partners []int, canFollow bool) {
	isNoObject := func(item Value) bool { return Get[Object](item) == nil }
	if len(before) == 0 || slices.ContainsFunc(slices.Concat(before, after), isNoObject) {
		return nil, false
	}
	partners = pair(before, after)
	kept := slices.DeleteFunc(slices.Clone(partners), func(index int) bool { return index < 0 })
	return partners, len(kept) == len(before) && slices.IsSorted(kept)
}

func itemChanges(path Path, before, after List, partners []int) (changes []Change) {
	for index, item := range after {
		at := path.With(strconv.Itoa(index))
		if partners[index] < 0 {
			changes = append(changes, Change{Path: at, Is: item})
		} else {
			changes = append(changes, changesAt(at, before[partners[index]], item)...)
		}
	}
	return changes
}
