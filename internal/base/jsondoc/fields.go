package jsondoc

import (
	"encoding/json"
	"maps"
	"slices"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Decode is json.Unmarshal for what every call goes through. It is several
// times as fast, and minds the case of keys, as the API server does.
func Decode[T any](data []byte, into *T) error {
	return jsonv2.Unmarshal(data, into, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// Fields is an object whose values are not parsed.
type Fields map[string]json.RawMessage

// FieldsOf returns nil unless data is an object.
func FieldsOf(data []byte) (fields Fields) {
	if Decode(data, &fields) != nil {
		return nil
	}
	return fields
}

// Encode joins the fields, without looking at their values again.
func (f Fields) Encode() []byte {
	size := 2
	for key, value := range f {
		size += len(key) + len(value) + 4
	}
	out := append(make([]byte, 0, size), '{')
	for i, key := range slices.Sorted(maps.Keys(f)) {
		if i > 0 {
			out = append(out, ',')
		}
		out, _ = jsontext.AppendQuote(out, key) // it mends invalid UTF-8
		out = append(append(out, ':'), f[key]...)
	}
	return append(out, '}')
}

// IsNull reports whether an unparsed value is null or absent.
func IsNull(raw json.RawMessage) bool { return len(raw) == 0 || string(raw) == "null" }
