package records

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/proxy"
)

// Object names what the call is about, as in "Pod default/web".
func (s *Summary) Object() string {
	name := s.Name
	if s.Namespace != "" && s.Kind != "Namespace" {
		name = s.Namespace + "/" + name
	}
	if s.Objects > 1 {
		name = fmt.Sprintf("%s +%d", name, s.Objects-1)
	}

	// A kind such as Scale or PodExecOptions names its subresource already.
	kind := s.Kind
	if s.Subresource != "" && !strings.Contains(strings.ToLower(kind), s.Subresource) {
		kind += "/" + s.Subresource
	}
	return kind + " " + name
}

// ReadableResponse is the response with its patch decoded.
func (c *Call) ReadableResponse() jsondoc.Value {
	response := jsondoc.Parse(c.Response)
	var patch []byte
	if json.Unmarshal(jsondoc.FieldsOf(c.Response)["patch"], &patch) != nil {
		return response
	}
	if operations := jsondoc.Parse(patch); operations != nil {
		jsondoc.Get[jsondoc.Object](response)["patch"] = operations
	}
	return response
}

// BeforeAndAfter returns the object as it was sent and as the answer leaves it,
// without managedFields. For a conversion of several they are lists.
func (c *Call) BeforeAndAfter() (before, after jsondoc.Value) {
	whole := func(object, _ []byte) []byte { return object }
	return c.beforeAndAfter(whole)
}

// Diff is what a patch or a conversion changed.
func (c *Call) Diff() []jsondoc.Line {
	if c.Verdict != analyze.Patched && c.Verdict != analyze.Converted {
		return nil
	}
	return jsondoc.Diff(c.beforeAndAfter(analyze.Touched))
}

// beforeAndAfter parses only the part of a patched object that its caller needs.
func (c *Call) beforeAndAfter(part func(object, patch []byte) []byte) (before, after jsondoc.Value) {
	if c.Type == proxy.Conversion {
		sent := objectsAt(c.Request, "objects")
		converted := objectsAt(c.Response, "convertedObjects")
		if len(sent) == 1 && len(converted) == 1 {
			return sent[0], converted[0]
		}
		return jsondoc.Object{"items": sent}, jsondoc.Object{"items": converted}
	}

	var response struct{ Patch []byte }
	_ = json.Unmarshal(c.Response, &response) // what is unreadable stays empty
	object := part(jsondoc.FieldsOf(c.Request)["object"], response.Patch)
	before = jsondoc.WithoutNoise(jsondoc.Parse(object))
	if c.Verdict != analyze.Patched {
		return before, before
	}

	patched, err := analyze.ApplyPatch(object, response.Patch)
	if err != nil { // a "test" of a redacted value
		return before, before
	}
	return before, jsondoc.WithoutNoise(jsondoc.Parse(patched))
}

func objectsAt(doc json.RawMessage, key string) jsondoc.List {
	objects := jsondoc.Get[jsondoc.List](jsondoc.Parse(doc), key)
	for _, object := range objects {
		jsondoc.WithoutNoise(object)
	}
	return objects
}
