package relay

import (
	"encoding/json"
	"maps"
)

// fields is a JSON object whose keys keep their case, and whose values are not parsed.
// So an object passes through the relay with every number and unknown field as it was.
type fields map[string]json.RawMessage

func fieldsOf(data []byte) (object fields) {
	_ = json.Unmarshal(data, &object) // anything else has no fields
	return object
}

func textOf(data []byte) (text string) {
	_ = json.Unmarshal(data, &text) // anything else is no text
	return text
}

func listOf(data []byte) (items []json.RawMessage) {
	_ = json.Unmarshal(data, &items) // anything else has no items
	return items
}

func (f fields) object(key string) fields { return fieldsOf(f[key]) }

func (f fields) text(key string) string { return textOf(f[key]) }

func (f fields) list(key string) []json.RawMessage { return listOf(f[key]) }

func encode[T any](value T) json.RawMessage {
	encoded, _ := json.Marshal(value) // it is made of valid JSON
	return encoded
}

// withObjects returns a review with another list of objects in its request or response.
func (f fields) withObjects(part, key string, objects []json.RawMessage) []byte {
	inner := f.object(part)
	inner[key] = encode(objects)
	review := maps.Clone(f)
	review[part] = encode(inner)
	return encode(review)
}

func namespaceOf(object json.RawMessage) string {
	return fieldsOf(object).object("metadata").text("namespace")
}
