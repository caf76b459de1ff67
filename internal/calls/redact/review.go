package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// Request returns a request with the Secrets and the long echoes in it hidden, and whether it had any.
func (r *Redactor) Request(request json.RawMessage) (json.RawMessage, bool) {
	if r == nil {
		return request, false
	}
	r.Learn(request)
	if !HoldsSecret(request) && len(r.echoes(request, longRun)) == 0 {
		return request, false
	}
	doc := jsondoc.Get[jsondoc.Object](jsondoc.Parse(request))
	before := jsondoc.Encode(doc)
	for _, key := range []string{"object", "oldObject", "objects"} {
		r.hideInObjects(doc[key])
	}
	after := jsondoc.Encode(doc)
	if bytes.Equal(before, after) && len(secretsIn(doc)) == 0 {
		return request, false
	}
	return after, true
}

// hideInObjects changes an object, or a list of them, in place. Outside Secrets
// it hides only long runs, since the call must still replay.
func (r *Redactor) hideInObjects(doc jsondoc.Value) {
	for _, secret := range secretsIn(doc) {
		r.hideInSecret(nil, secret)
	}
	jsondoc.Walk(doc, func(path jsondoc.Path, value jsondoc.Value) bool {
		switch parent := value.(type) {
		case jsondoc.Object:
			r.hideInFields(path, parent)
		case jsondoc.List:
			for i, item := range parent {
				if text, ok := item.(string); ok {
					parent[i] = r.hideEchoes(text, longRun)
				}
			}
		}
		return true
	})
}

// hideInFields hides the long runs in an object's own keys and strings.
func (r *Redactor) hideInFields(path jsondoc.Path, object jsondoc.Object) {
	for _, key := range jsondoc.Keys(object) {
		if text, ok := object[key].(string); ok && !namesObject(path, key) {
			object[key] = r.hideEchoes(text, longRun)
		}

		// Only tokens count in a key: a document may well have the names of this object's fields in it.
		if len(key) >= longRun && len(r.echoesOver([]byte(key), threshold{length: longRun, onlyTokens: true})) > 0 {
			object[r.placeholder(key)] = object[key]
			delete(object, key)
		}
	}
}

// namesObject reports whether a field says which object this is.
func namesObject(parent jsondoc.Path, key string) bool {
	switch key {
	case "apiVersion", "kind":
		return true
	case "name", "namespace":
		return parent.Last() == "metadata"
	}
	return false
}

// hideInSecret hides the secret parts of what is at path in a Secret. An object is changed in place.
func (r *Redactor) hideInSecret(path jsondoc.Path, value jsondoc.Value) jsondoc.Value {
	if value == nil {
		return nil
	}
	if object, ok := value.(jsondoc.Object); ok {
		for _, key := range jsondoc.Keys(object) {
			inner := r.hideInSecret(path.With(key), object[key])
			delete(object, key)
			object[r.hideKey(key)] = inner
		}
		return object
	}

	text, isText := value.(string)
	if !isText {
		text = string(jsondoc.Encode(value))
	}
	publicFields := []string{"apiVersion", "kind", "metadata", "type", "immutable"}
	isPublic := len(path) > 0 && slices.Contains(publicFields, path[0])
	isAnnotation := path.Under("metadata", "annotations")
	isCopy := isAnnotation && isCopyOfSecret(path.Last(), text)

	switch {
	case !isPublic || isCopy:
		return r.placeholder(text)
	case isAnnotation || path.Under("metadata", "labels") || path.Under("metadata", "finalizers"):
		return r.hideAll(value)
	case path.Under("metadata", "managedFields"): // it repeats the keys
		for _, entry := range jsondoc.Get[jsondoc.List](value) {
			r.hideAll(jsondoc.Get[jsondoc.Object](entry, "fieldsV1"))
		}
	}
	return value
}

// fieldNames are kept although a value is the same word, as a password for development often is.
const fieldNames = `apiVersion kind metadata data stringData type immutable name generateName namespace uid
	resourceVersion creationTimestamp labels annotations finalizers ownerReferences managedFields
	spec status message code reason details username password token`

// hideKey gives each key with an echo a placeholder of its own, so that a patch still fits its object.
func (r *Redactor) hideKey(key string) string {
	if r.Text(key) == key || slices.Contains(strings.Fields(fieldNames), strings.TrimPrefix(key, "f:")) {
		return key
	}
	return r.placeholder(key)
}

// hideAll hides the echoes in every key, string and number. An object or list is changed in place.
func (r *Redactor) hideAll(value jsondoc.Value) jsondoc.Value {
	switch typed := value.(type) {
	case string:
		return r.Text(typed)
	case json.Number:
		if r.Text(typed.String()) != typed.String() {
			return Withheld
		}
	case jsondoc.List:
		if decoded, ok := bytesOf(typed); ok && len(r.echoes(decoded, minEcho)) > 0 {
			return Withheld
		}
		for i, item := range typed {
			typed[i] = r.hideAll(item)
		}
	case jsondoc.Object:
		for _, key := range jsondoc.Keys(typed) {
			inner := r.hideAll(typed[key])
			delete(typed, key)
			typed[r.hideKey(key)] = inner
		}
	}
	return value
}

// StandIns replaces the placeholders in a request with values that a webhook
// can decode, and that nobody could take for the real ones.
func StandIns(request json.RawMessage) json.RawMessage {
	doc := jsondoc.Parse(request)
	for _, secret := range secretsIn(doc) {
		jsondoc.MapStrings(secret["data"], func(text string) string {
			if strings.HasPrefix(text, Marker) {
				return base64.StdEncoding.EncodeToString([]byte(text))
			}
			return text
		})
	}
	return jsondoc.Encode(doc)
}
