package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// answer hides what is in one answer. In one about a Secret it withholds
// whatever has no place in a review, since that may be a value that nobody has seen.
type answer struct {
	*Redactor
	aboutSecret bool
}

// Response returns a response with its Secrets and its echoes hidden, and
// whether it had any. Secret says that the request was for one.
func (r *Redactor) Response(response json.RawMessage, secret bool) (json.RawMessage, bool) {
	if r == nil {
		return response, false
	}
	r.Learn(response)
	if secret {
		r.LearnAnswer(response)
	} else if !r.knowsAny() {
		return response, false
	}

	doc := jsondoc.Get[jsondoc.Object](jsondoc.Parse(response))
	before := jsondoc.Encode(doc)
	a := answer{Redactor: r, aboutSecret: secret}
	after := jsondoc.Encode(a.fields(doc, a.responseField))
	changed := !bytes.Equal(before, after)
	// One about a Secret is always encoded anew, which drops whatever parsing passed over.
	if !changed && !secret {
		return response, false
	}
	return after, changed
}

// Body returns the whole of an answer that failed, given its response as Response returned it, if it has one.
func (r *Redactor) Body(body []byte, response json.RawMessage, secret bool) string {
	if r == nil || len(body) == 0 {
		return string(body)
	}
	if !secret && response == nil {
		return r.Text(string(body))
	}
	envelope, isObject := jsondoc.Parse(body).(jsondoc.Object)
	readable := isObject && json.Valid(body)
	if secret && !readable {
		return Withheld
	}

	delete(envelope, "request") // some webhooks send it back
	envelopeField := func(key string, value jsondoc.Value) (jsondoc.Value, bool) {
		if key == "response" {
			return response, response != nil
		}
		return r.hideWord(value), key == "apiVersion" || key == "kind"
	}
	a := answer{Redactor: r, aboutSecret: secret}
	return string(jsondoc.Encode(a.fields(envelope, envelopeField)))
}

// fieldHider hides the value of a field that it knows.
type fieldHider func(key string, value jsondoc.Value) (hidden jsondoc.Value, known bool)

// fields hides each field of an object with hide, or else as one that whdev does not know.
func (a answer) fields(object jsondoc.Object, hide fieldHider) jsondoc.Object {
	hidden := jsondoc.Object{}
	for key, value := range object {
		if result, known := hide(key, value); known {
			hidden[key] = result
		} else {
			hidden[a.hideKey(key)] = a.unknown(value)
		}
	}
	return hidden
}

func (a answer) unknown(value jsondoc.Value) jsondoc.Value {
	if _, isBool := value.(bool); a.aboutSecret && !isBool && value != nil {
		return Withheld
	}
	return a.hideAll(value)
}

// hideWord is for a field with a fixed word or an id, which short values would garble.
func (r *Redactor) hideWord(value jsondoc.Value) jsondoc.Value {
	if text, ok := value.(string); ok {
		return r.hideEchoes(text, window)
	}
	return answer{Redactor: r, aboutSecret: true}.unknown(value)
}

func (a answer) responseField(key string, value jsondoc.Value) (jsondoc.Value, bool) {
	switch key {
	case "uid", "allowed", "patchType":
		return a.hideWord(value), true
	case "status", "result", "warnings", "auditAnnotations":
		return a.hideAll(value), true
	case "patch":
		return a.patch(value), true
	case "convertedObjects":
		if !a.aboutSecret {
			a.hideInObjects(value)
			return value, true
		}
	}
	return nil, false
}

// patch keeps a patch one that applies, so that its diff can be shown.
func (a answer) patch(field jsondoc.Value) jsondoc.Value {
	decoded, ok := bytesOf(field)
	operations, isList := jsondoc.Parse(decoded).(jsondoc.List)
	if ok && len(decoded) == 0 {
		return field
	}
	if !ok || !isList || !json.Valid(decoded) {
		return a.unknown(field)
	}
	before := jsondoc.Encode(operations)
	for i, operation := range operations {
		operations[i] = a.operation(operation)
	}
	after := jsondoc.Encode(operations)
	if bytes.Equal(before, after) && !a.aboutSecret {
		return field
	}
	return base64.StdEncoding.EncodeToString(after)
}

func (a answer) operation(operation jsondoc.Value) jsondoc.Value {
	object, ok := operation.(jsondoc.Object)
	if !ok {
		return a.unknown(operation)
	}

	target, hasTarget := object["path"].(string)
	return a.fields(object, func(key string, value jsondoc.Value) (jsondoc.Value, bool) {
		switch key {
		case "op":
			return a.hideWord(value), true
		case "path", "from":
			if pointer, isText := value.(string); isText {
				return a.pointer(pointer), true
			}
		case "value":
			if !a.aboutSecret {
				a.hideInObjects(value)
				return a.hideAll(value), true
			}
			if hasTarget {
				return a.hideAll(a.hideInSecret(jsondoc.ParsePointer(target), value)), true
			}
		}
		return nil, false
	})
}

// pointer hides each step as the key that it names is hidden.
func (a answer) pointer(pointer string) string {
	if !strings.HasPrefix(pointer, "/") {
		return a.Text(pointer)
	}
	steps := jsondoc.ParsePointer(pointer)
	hidden := make(jsondoc.Path, len(steps))
	for i, step := range steps {
		hidden[i] = a.hideKey(step)
	}
	if !slices.Equal(hidden, steps) {
		pointer = hidden.Pointer()
	}
	// A value with a slash that the webhook did not escape spans several steps.
	return a.hideEchoes(pointer, window)
}
