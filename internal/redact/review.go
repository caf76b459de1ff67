package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/jsondoc"
)

// Request returns a request with the Secrets in it hidden, and whether it had any.
func (r *Redactor) Request(request json.RawMessage) (json.RawMessage, bool) {
	if r == nil || !holdsSecret(request) {
		return request, false
	}
	doc := jsondoc.Parse(request)
	if !r.hideSecrets(doc) {
		return request, false
	}
	return jsondoc.Encode(doc), true
}

// hideSecrets hides every Secret in a document, nested ones included, and
// learns their values.
func (r *Redactor) hideSecrets(doc jsondoc.Value) (found bool) {
	var secrets []jsondoc.Object
	jsondoc.Walk(doc, func(_ jsondoc.Path, value jsondoc.Value) bool {
		object, _ := value.(jsondoc.Object)
		isSecret := object["kind"] == "Secret" && (object["data"] != nil || object["stringData"] != nil || object["metadata"] != nil)
		if isSecret {
			secrets = append(secrets, object)
		}
		return !isSecret
	})
	for _, secret := range secrets {
		// It holds the values that were applied last, which may be older ones.
		r.hideSecrets(jsondoc.Parse([]byte(jsondoc.Get[string](secret, "metadata", "annotations", lastApplied))))
		r.hideValues(nil, secret)
	}
	for _, secret := range secrets {
		jsondoc.MapStrings(jsondoc.Get[jsondoc.Object](secret, "metadata", "annotations"), r.echoes)
		jsondoc.MapStrings(jsondoc.Get[jsondoc.Object](secret, "metadata", "labels"), r.echoes)
	}
	return len(secrets) > 0
}

func (r *Redactor) echoes(text string) string {
	if strings.HasPrefix(text, Marker) {
		return text
	}
	return r.Text(text)
}

// hideValues hides the secret parts of what is at path in a Secret.
func (r *Redactor) hideValues(path jsondoc.Path, value jsondoc.Value) jsondoc.Value {
	if object, ok := value.(jsondoc.Object); ok {
		for key, inner := range object {
			object[key] = r.hideValues(path.With(key), inner)
		}
		return object
	}
	text, isText := value.(string)
	if !isText {
		text = string(jsondoc.Encode(value))
	}
	switch {
	case value == nil:
		return nil
	case path.Under("data"), path.Under("stringData"):
		if plain, err := base64.StdEncoding.DecodeString(text); err == nil && path.Under("data") {
			r.learn(string(plain))
		} else {
			r.learn(text)
		}
	case !path.Under("metadata", "annotations") || !strings.Contains(text, `"data"`) && !strings.Contains(text, `"stringData"`) && path.Last() != lastApplied:
		return value // other tools keep their copy of the object in an annotation too
	}
	return r.placeholder(text)
}

// Response returns a response with its Secrets and its echoes of recent values
// hidden, and whether it had any. Secret says that the request was for one.
func (r *Redactor) Response(response json.RawMessage, secret bool) (json.RawMessage, bool) {
	if r == nil || !secret && r.idle() && !holdsSecret(response) {
		return response, false
	}
	doc := jsondoc.Parse(response)
	before := jsondoc.Encode(doc)
	r.hideSecrets(doc)
	if object, ok := doc.(jsondoc.Object); ok {
		if patch, ok := object["patch"]; ok {
			object["patch"] = r.patch(patch, secret)
		}
		for key, value := range object {
			if !slices.Contains([]string{"patch", "patchType", "uid", "convertedObjects"}, key) {
				object[key] = jsondoc.MapStrings(value, r.echoes)
			}
		}
	}
	after := jsondoc.Encode(doc)
	if bytes.Equal(before, after) {
		return response, false
	}
	return after, true
}

// patch hides a patch's values. Of a Secret's patch that cannot be read, it hides all.
func (r *Redactor) patch(field jsondoc.Value, secret bool) jsondoc.Value {
	text, _ := field.(string)
	decoded, err := base64.StdEncoding.DecodeString(text)
	operations, isList := jsondoc.Parse(decoded).(jsondoc.List)
	if err != nil || !isList {
		if secret && !jsondoc.IsZero(field) {
			return Marker + "]"
		}
		return jsondoc.MapStrings(field, r.Text)
	}
	before := jsondoc.Encode(operations)
	for i, operation := range operations {
		op, ok := operation.(jsondoc.Object)
		if !ok {
			operations[i] = jsondoc.MapStrings(operation, r.Text)
		}
		if value, ok := op["value"]; ok {
			if secret {
				pointer := "/" + strings.TrimPrefix(strings.Replace(jsondoc.Get[string](op, "path"), "data.", "data/", 1), "/")
				value = r.hideValues(jsondoc.ParsePointer(strings.TrimSuffix(pointer, "/")), value)
			}
			op["value"] = jsondoc.MapStrings(value, r.echoes)
		}
	}
	if after := jsondoc.Encode(operations); !bytes.Equal(before, after) {
		return base64.StdEncoding.EncodeToString(after)
	}
	return field
}

// StandIns replaces the placeholders in a request with values that a webhook
// can decode, and that nobody could take for the real ones.
func StandIns(request json.RawMessage) json.RawMessage {
	doc := jsondoc.Parse(request)
	jsondoc.Walk(doc, func(path jsondoc.Path, value jsondoc.Value) bool {
		if data, ok := value.(jsondoc.Object); ok && path.Last() == "data" {
			jsondoc.MapStrings(data, func(text string) string {
				if strings.HasPrefix(text, Marker) {
					return base64.StdEncoding.EncodeToString([]byte(text))
				}
				return text
			})
		}
		return true
	})
	return jsondoc.Encode(doc)
}
