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

const firstName = "as it is"

// variant is one input to try.
type variant struct {
	// name completes "the call ...".
	name string
	// request has everything but the object, which goes under key.
	request replay.Request
	key     string
	object  json.RawMessage
	// removed is the field whose absence the variant tries.
	removed jsondoc.Path
}

func firstVariant(request replay.Request) variant {
	fields := jsondoc.Parse(request.Body)
	v := variant{name: firstName, request: request, key: "object"}
	object, _ := jsondoc.Lookup(fields, "object")
	if request.Hook.Type == proxy.Conversion {
		v.key = "objects"
		object, _ = jsondoc.Lookup(fields, "objects", "0")
	} else if object == nil {
		v.key = "oldObject"
		object, _ = jsondoc.Lookup(fields, "oldObject")
	}
	v.object, v.request = jsondoc.Encode(jsondoc.WithoutNoise(object)), request.With(v.key, nil)
	return v
}

func (v variant) field(name string) string {
	return jsondoc.Get[string](jsondoc.Parse(v.request.Body), name)
}

func (v variant) assemble() replay.Request {
	if v.key == "objects" {
		return v.request.With(v.key, []json.RawMessage{v.object})
	}
	return v.request.With(v.key, v.object)
}

func (v variant) edited(name string, edit func(object jsondoc.Value)) variant {
	object := jsondoc.Parse(v.object)
	edit(object)
	v.name, v.object = name, jsondoc.Encode(object)
	return v
}

func (v variant) without(paths ...jsondoc.Path) variant {
	return v.edited(v.name, func(object jsondoc.Value) {
		for _, path := range paths {
			jsondoc.Delete(object, path...)
		}
	})
}

// variants are made one at a time, since each is as large as the object.
func (v variant) variants(optional []jsondoc.Path) (all []func() variant) {
	for _, path := range optional {
		all = append(all, func() variant {
			lacking := v.without(path)
			lacking.name, lacking.removed = "without "+path.String(), path
			return lacking
		})
	}
	add := func(made variant) { all = append(all, func() variant { return made }) }
	bare := v.without(optional...)
	bare.name, bare.removed = "without any optional field", jsondoc.Path{}
	add(bare)
	if v.key == "objects" {
		return all
	}
	add(v.edited("with a field that the handler does not know", addUnknownField))
	operations := v.request.Hook.Operations
	as := func(operation, options string) variant {
		other := v
		other.name, other.request = "as "+operation, v.request.With("operation", operation).With("options", jsondoc.Object{"apiVersion": "meta.k8s.io/v1", "kind": options})
		return other
	}
	if v.field("operation") != "CREATE" {
		return all
	}
	generated := v.edited("with generateName and no name", func(object jsondoc.Value) {
		if metadata := jsondoc.Get[jsondoc.Object](object, "metadata"); metadata["name"] != nil {
			metadata["generateName"] = jsondoc.Get[string](metadata, "name") + "-"
			delete(metadata, "name")
		}
	})
	// The API server has made the name up by the time that it validates.
	if generated.request = v.request.Without("name"); v.request.Hook.Type == proxy.Mutating {
		add(generated)
	}
	if slices.Contains(operations, "UPDATE") || slices.Contains(operations, "*") {
		update := as("UPDATE", "UpdateOptions")
		update.request = update.request.With("oldObject", v.object)
		add(update)
	}
	if slices.Contains(operations, "DELETE") || slices.Contains(operations, "*") {
		deletion := as("DELETE", "DeleteOptions")
		deletion.name, deletion.key = "as DELETE, with a null object", "oldObject"
		add(deletion)
	}
	return all
}

func addUnknownField(object jsondoc.Value) {
	places := []jsondoc.Path{{"spec"}, {"spec", "containers", "0"}}
	if jsondoc.Get[jsondoc.Object](object, "spec") == nil {
		places = []jsondoc.Path{{}}
	}
	for _, place := range places {
		if fields := jsondoc.Get[jsondoc.Object](object, place...); fields != nil {
			fields[unknownField] = "keep me"
		}
	}
}
