// Package jsondoc reads, edits and compares JSON documents of unknown shape,
// which is what the objects in a review are.
package jsondoc

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
)

type (
	// Value is an Object, a List, a string, a json.Number, a bool or nil.
	Value = any
	// Object is a JSON object.
	Object = map[string]Value
	// List is a JSON array.
	List = []Value
)

// Parse returns the document in data, or nil if there is none. Numbers keep
// their digits.
func Parse(data []byte) Value {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var doc Value
	if decoder.Decode(&doc) != nil {
		return nil
	}
	return doc
}

// Encode writes a document as compact JSON.
func Encode(doc Value) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(doc) // documents are plain data
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// Path leads to a value by keys and list indices.
type Path []string

// ParsePointer reads a JSON pointer.
func ParsePointer(pointer string) Path {
	path := Path(strings.Split(pointer, "/")[1:])
	for i, step := range path {
		path[i] = strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")
	}
	return path
}

// Pointer writes the path as a JSON pointer.
func (p Path) Pointer() string {
	var out strings.Builder
	for _, step := range p {
		out.WriteString("/" + strings.ReplaceAll(strings.ReplaceAll(step, "~", "~0"), "/", "~1"))
	}
	return out.String()
}

// String writes the path as in spec.containers[0].image.
func (p Path) String() string {
	var out strings.Builder
	for i, step := range p {
		switch {
		case IsIndex(step):
			out.WriteString("[" + step + "]")
		case strings.ContainsAny(step, "./ "):
			out.WriteString("[" + strconv.Quote(step) + "]")
		case i > 0:
			out.WriteString("." + step)
		default:
			out.WriteString(step)
		}
	}
	return out.String()
}

// With returns a longer path, and leaves p alone.
func (p Path) With(step string) Path { return append(slices.Clip(p), step) }

// Last is the final step, or "".
func (p Path) Last() string {
	if len(p) == 0 {
		return ""
	}
	return p[len(p)-1]
}

// Parent is the path without its final step.
func (p Path) Parent() Path { return p[:max(len(p)-1, 0)] }

// Under reports whether p starts with the given steps.
func (p Path) Under(steps ...string) bool {
	return len(p) >= len(steps) && slices.Equal(p[:len(steps)], steps)
}

// IsIndex reports whether a step addresses a list.
func IsIndex(step string) bool {
	_, err := strconv.Atoi(step)
	return err == nil || step == "-"
}

// Lookup follows a path.
func Lookup(doc Value, path ...string) (Value, bool) {
	for _, step := range path {
		switch parent := doc.(type) {
		case Object:
			child, ok := parent[step]
			if !ok {
				return nil, false
			}
			doc = child
		case List:
			i, err := strconv.Atoi(step)
			if err != nil || i < 0 || i >= len(parent) {
				return nil, false
			}
			doc = parent[i]
		default:
			return nil, false
		}
	}
	return doc, true
}

// Get returns the value at path if it is a T, and T's zero value otherwise.
func Get[T any](doc Value, path ...string) T {
	found, _ := Lookup(doc, path...)
	value, _ := found.(T)
	return value
}

// Delete removes a key from the object that holds it.
func Delete(doc Value, path ...string) {
	delete(Get[Object](doc, Path(path).Parent()...), Path(path).Last())
}

// Keys returns an object's keys in order.
func Keys(object Object) []string { return slices.Sorted(maps.Keys(object)) }

// Walk visits every value, parents first. It goes into a value only if visit
// returns true. The path is valid during the visit only.
func Walk(doc Value, visit func(Path, Value) bool) { walk(make(Path, 0, 16), doc, visit) }

func walk(path Path, doc Value, visit func(Path, Value) bool) {
	if !visit(path, doc) {
		return
	}
	switch parent := doc.(type) {
	case Object:
		for _, key := range Keys(parent) {
			walk(append(path, key), parent[key], visit)
		}
	case List:
		for i, item := range parent {
			walk(append(path, strconv.Itoa(i)), item, visit)
		}
	}
}

// MapStrings replaces every string value in place, and returns the document.
func MapStrings(doc Value, change func(string) string) Value {
	switch parent := doc.(type) {
	case string:
		return change(parent)
	case Object:
		for key, value := range parent {
			parent[key] = MapStrings(value, change)
		}
	case List:
		for i, item := range parent {
			parent[i] = MapStrings(item, change)
		}
	}
	return doc
}

// IsZero reports whether a Go struct with omitempty would leave the value out.
func IsZero(doc Value) bool {
	switch value := doc.(type) {
	case Object:
		for _, field := range value {
			if !IsZero(field) {
				return false
			}
		}
		return true
	case List:
		return len(value) == 0
	}
	return doc == nil || doc == "" || doc == false || doc == json.Number("0")
}
