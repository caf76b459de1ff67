package analyze

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// maxCopied is what the API server lets a patch's copy operations add.
const maxCopied = 3 << 20

// The library has this setting only as a variable, and the API server sets it too.
func init() { jsonpatch.AccumulatedCopySizeLimit = maxCopied } //nolint:gochecknoinits // see above

// operation is one step of a JSON patch.
type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	From  string          `json:"from,omitempty"`
	Value json.RawMessage `json:"value,omitempty"`
}

func (o operation) String() string { return words.Cut(string(jsondoc.Encode(o)), 400) }

// sets reports whether the operation puts its value at its path.
func (o operation) sets() bool { return o.Op == "add" || o.Op == "replace" }

// ApplyPatch patches an object as the API server does.
func ApplyPatch(object, patch []byte) (patched []byte, err error) {
	decoded, err := jsonpatch.DecodePatch(patch)
	if err != nil {
		return nil, err
	}
	return apply(object, decoded)
}

func apply(object []byte, patch jsonpatch.Patch) (patched []byte, err error) {
	defer func() { // the library panics on some patches of null values
		if problem := recover(); problem != nil {
			err = fmt.Errorf("the API server's patch library panics on it: %v", problem)
		}
	}()

	touched, rest := split(object, patch)
	patched, err = patch.Apply(touched)
	if err != nil || len(rest) == 0 {
		return patched, err
	}
	maps.Copy(rest, jsondoc.FieldsOf(patched))
	return rest.Encode(), nil
}

// Touched is the object with only the top-level fields that a patch refers to.
func Touched(object, patch []byte) []byte {
	decoded, _ := jsonpatch.DecodePatch(patch) // one that does not decode refers to none
	touched, _ := split(object, decoded)
	return touched
}

// split sets aside the fields that a patch cannot affect, since the library
// reads all that it is given several times over.
func split(object []byte, patch jsonpatch.Patch) (touched []byte, rest jsondoc.Fields) {
	rest = jsondoc.FieldsOf(object)
	fields := jsondoc.Fields{}
	for _, op := range patch {
		path, _ := op.Path() // a bad one has no steps, or names no field
		pointers := []string{path}
		if from, err := op.From(); err == nil {
			pointers = append(pointers, from)
		}

		for _, pointer := range pointers {
			steps := jsondoc.ParsePointer(pointer)
			if len(steps) == 0 || rest == nil {
				return object, nil
			}
			if value, ok := rest[steps[0]]; ok {
				fields[steps[0]] = value
				delete(rest, steps[0])
			}
		}
	}
	return fields.Encode(), rest
}

func (c *call) applyPatch(raw []byte, patchType admissionv1.PatchType) {
	patch, err := jsonpatch.DecodePatch(raw)
	switch {
	case err != nil:
		c.fail(c.undecodablePatch(raw, err))
		return
	case len(patch) == 0:
		return
	case jsondoc.IsNull(c.Review.Object):
		c.reject(findings.New(findings.Error, findings.NilObjectOnDelete,
			"the webhook returned a patch for a %s, which has no object to patch", c.Review.Operation).
			Try("return no patch for DELETE, or take DELETE out of the rules"))
		return
	case patchType != admissionv1.PatchTypeJSONPatch:
		c.fail(findings.New(findings.Error, findings.PatchFieldsInvalid, "patchType is %q", patchType).
			Try(`only "JSONPatch" is supported`))
		return
	}

	var operations []operation
	_ = json.Unmarshal(raw, &operations) // a field of the wrong type stays empty, and applying reports it
	c.Patch = raw
	patched, err := apply(c.Review.Object, patch)
	if err != nil {
		c.reject(c.explainFailedPatch(patch, operations, err))
		return
	}

	c.Verdict = Patched
	c.Patched = patched
	c.judgeResult(operations)
}

func (c *call) undecodablePatch(raw []byte, err error) findings.Finding {
	f := findings.New(findings.Error, findings.PatchBadEncoding,
		"the patch is not a JSON array of operations: %s", c.quote(raw))
	inner, innerErr := base64.StdEncoding.DecodeString(strings.Trim(string(raw), `"`))
	if innerErr == nil && json.Valid(inner) {
		return f.Because("it is base64-encoded twice").
			Try("in Go, put the JSON itself in Patch: a []byte is encoded for you")
	}
	if bytes.HasPrefix(bytes.TrimSpace(raw), []byte("{")) {
		return f.Try(`wrap the operations in [ ]; a merge patch or a whole object does not work here`)
	}
	return f.Because("%s", c.quote([]byte(err.Error()))).Try("build it with a JSON library")
}

// explainFailedPatch names the operation that does not apply, and corrects it where it can.
func (c *call) explainFailedPatch(patch jsonpatch.Patch, operations []operation, err error) findings.Finding {
	index, before := firstFailure(c.Review.Object, patch)
	doc := jsondoc.Parse(before)
	op := operations[index]
	if c.Review.IsSecret() && op.Value != nil {
		op.Value = json.RawMessage(`"…"`)
	}
	which := fmt.Sprintf("operation %d of %d (%s %s)", index+1, len(patch), op.Op, op.Path)

	if !strings.HasPrefix(op.Path, "/") {
		op.Path = "/" + strings.ReplaceAll(op.Path, ".", "/")
		return findings.New(findings.Error, findings.PatchDoesNotApply, "%s: the path is not a JSON pointer", which).
			Try("write %s", op)
	}
	path := jsondoc.ParsePointer(op.Path)
	if escaped, ok := escapeKey(doc, path); ok {
		return findings.New(findings.Error, findings.PatchUnescapedKey,
			"%s: the / in the key %q is read as a step down", which, escaped.Last()).
			Try("write / as ~1: %s", corrected(doc, op, escaped))
	}
	if missing := firstMissing(doc, path.Parent()); missing != nil && op.sets() {
		return findings.New(findings.Error, findings.PatchMissingParent, "%s: the object has no %s", which, missing).
			Try("when it is absent, create it: %s", corrected(doc, op, path))
	}
	return findings.New(findings.Error, findings.PatchDoesNotApply,
		"%s does not apply: %s", which, c.quote([]byte(err.Error()))).
		Try("make the patch against request.object as it came, and remove list items from the last to the first")
}

// firstFailure bisects a patch that fails. It also returns the object as the operations before that one leave it.
func firstFailure(object []byte, patch jsonpatch.Patch) (index int, before []byte) {
	applied := 0
	failsBy := len(patch)
	for failsBy-applied > 1 {
		middle := (applied + failsBy) / 2
		next, err := apply(object, patch[applied:middle])
		if err != nil {
			failsBy = middle
			continue
		}
		applied = middle
		object = next
	}
	return applied, object
}

// firstMissing returns the start of path that is absent or null.
func firstMissing(doc jsondoc.Value, path jsondoc.Path) jsondoc.Path {
	for n := 1; n <= len(path); n++ {
		if value, _ := jsondoc.Lookup(doc, path[:n]...); value == nil {
			return path[:n]
		}
	}
	return nil
}

// isStringMap reports whether a field is one of the maps from free keys to strings.
func isStringMap(field string) bool {
	return slices.Contains([]string{"labels", "annotations", "matchLabels", "nodeSelector", "limits", "requests"},
		field)
}

// escapeKey joins the steps that were meant as one key.
func escapeKey(doc jsondoc.Value, path jsondoc.Path) (jsondoc.Path, bool) {
	for i := range len(path) - 1 {
		parent := path[:i]
		joined := parent.With(strings.Join(path[i:], "/"))
		if _, exists := jsondoc.Lookup(doc, joined...); exists || isStringMap(parent.Last()) {
			return joined, true
		}
	}
	return nil, false
}

// corrected moves op to path, and has it create the parents that are missing.
func corrected(doc jsondoc.Value, op operation, path jsondoc.Path) operation {
	missing := firstMissing(doc, path.Parent())
	if missing == nil || op.Value == nil {
		op.Path = path.Pointer()
		return op
	}

	value := jsondoc.Parse(op.Value)
	for ; len(path) > len(missing); path = path.Parent() {
		if jsondoc.IsIndex(path.Last()) && !isStringMap(path.Parent().Last()) {
			value = jsondoc.List{value}
		} else {
			value = jsondoc.Object{path.Last(): value}
		}
	}
	return operation{Op: "add", Path: missing.Pointer(), From: op.From, Value: jsondoc.Encode(value)}
}
