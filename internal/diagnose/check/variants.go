package check

import (
	"encoding/json"
	"slices"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/proxy"
)

// unknownField stands for whatever a newer cluster or CRD adds.
const unknownField = "whdevFutureField"

// variant is one input to try.
type variant struct {
	// name completes "the call ...".
	name       string
	isOriginal bool
	// request has everything but the object, which goes under key.
	request replay.Request
	key     string
	object  json.RawMessage
	// removed is the field whose absence the variant tries. It is empty for all of them, and nil for none.
	removed jsondoc.Path
}

// originalVariant is the request as it is. Of a conversion it has only the first object.
func originalVariant(request replay.Request) variant {
	fields := jsondoc.Parse(request.Body)
	key := "object"
	object, _ := jsondoc.Lookup(fields, key)
	if request.Hook.Type == proxy.Conversion {
		key = "objects"
		object, _ = jsondoc.Lookup(fields, key, "0")
	} else if object == nil {
		key = "oldObject"
		object, _ = jsondoc.Lookup(fields, key)
	}
	return variant{
		name:       "as it is",
		isOriginal: true,
		request:    request.With(key, nil),
		key:        key,
		object:     jsondoc.Encode(jsondoc.WithoutNoise(object)),
	}
}

func (v variant) isConversion() bool { return v.request.Hook.Type == proxy.Conversion }

func (v variant) field(name string) string {
	return jsondoc.Get[string](jsondoc.Parse(v.request.Body), name)
}

func (v variant) assemble() replay.Request {
	if v.isConversion() {
		return v.request.With(v.key, []json.RawMessage{v.object})
	}
	return v.request.With(v.key, v.object)
}

func (v variant) named(name string) variant {
	v.name = name
	v.isOriginal = false
	return v
}

// of is the same call for another object.
func (v variant) of(object json.RawMessage) variant {
	v.object = object
	return v
}

// towards is the same conversion to another apiVersion.
func (v variant) towards(apiVersion string) variant {
	v.request = v.request.With("desiredAPIVersion", apiVersion)
	return v
}

func (v variant) edited(edit func(object jsondoc.Value)) variant {
	object := jsondoc.Parse(v.object)
	edit(object)
	v.object = jsondoc.Encode(object)
	return v
}

func (v variant) without(paths ...jsondoc.Path) variant {
	return v.edited(func(object jsondoc.Value) {
		for _, path := range paths {
			jsondoc.Delete(object, path...)
		}
	})
}

// variants lists what to try, starting with v itself. They are built one at a
// time, since each is as large as the object.
func (v variant) variants(optional []jsondoc.Path) []func() variant {
	all := []func() variant{func() variant { return v }}
	for _, path := range optional {
		all = append(all, func() variant { return v.lacking(path) })
	}
	all = append(all, func() variant { return v.lackingAll(optional) })
	if v.isConversion() {
		return all
	}

	all = append(all, v.withUnknownField)
	if v.field("operation") != "CREATE" {
		return all
	}

	// The API server has made the name up by the time that it validates.
	if v.request.Hook.Type == proxy.Mutating {
		all = append(all, v.withGenerateName)
	}
	if v.webhookTakes("UPDATE") {
		all = append(all, v.asUpdate)
	}
	if v.webhookTakes("DELETE") {
		all = append(all, v.asDelete)
	}
	return all
}

func (v variant) webhookTakes(operation string) bool {
	operations := v.request.Hook.Operations
	return slices.Contains(operations, operation) || slices.Contains(operations, "*")
}

func (v variant) lacking(path jsondoc.Path) variant {
	v.removed = path
	return v.without(path).named("without " + path.String())
}

func (v variant) lackingAll(optional []jsondoc.Path) variant {
	v.removed = jsondoc.Path{}
	return v.without(optional...).named("without any optional field")
}

func (v variant) withUnknownField() variant {
	return v.named("with a field that the handler does not know").edited(func(object jsondoc.Value) {
		places := []jsondoc.Path{{"spec"}, {"spec", "containers", "0"}}
		if jsondoc.Get[jsondoc.Object](object, "spec") == nil {
			places = []jsondoc.Path{{}}
		}
		for _, place := range places {
			if fields := jsondoc.Get[jsondoc.Object](object, place...); fields != nil {
				fields[unknownField] = "keep me"
			}
		}
	})
}

func (v variant) withGenerateName() variant {
	v.request = v.request.Without("name")
	return v.named("with generateName and no name").edited(func(object jsondoc.Value) {
		if metadata := jsondoc.Get[jsondoc.Object](object, "metadata"); metadata["name"] != nil {
			metadata["generateName"] = jsondoc.Get[string](metadata, "name") + "-"
			delete(metadata, "name")
		}
	})
}

func (v variant) asUpdate() variant {
	v.request = withOperation(v.request, "UPDATE", "UpdateOptions").With("oldObject", v.object)
	return v.named("as UPDATE")
}

func (v variant) asDelete() variant {
	v.request = withOperation(v.request, "DELETE", "DeleteOptions")
	v.key = "oldObject"
	return v.named("as DELETE, with a null object")
}

func withOperation(request replay.Request, operation, optionsKind string) replay.Request {
	options := jsondoc.Object{"apiVersion": "meta.k8s.io/v1", "kind": optionsKind}
	return request.With("operation", operation).With("options", options)
}
