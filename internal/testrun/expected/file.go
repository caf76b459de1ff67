// Package expected is the file beside a case, which says what each step should lead to. Read and Write
// keep it. A Masker writes what has happened in that file's terms, and Compare tells the two apart.
package expected

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	kubejson "sigs.k8s.io/json"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// Version is that of the file's format, which a file without one has too.
const Version = 1

// Outcome is what became of a request.
type Outcome string

// The outcomes.
const (
	Accept Outcome = "accept"
	// Deny is a webhook's answer, and Refuse the API server's own.
	Deny   Outcome = "deny"
	Refuse Outcome = "refuse"
	// Fail is never expected.
	Fail Outcome = "fail"
)

// Removed is the value of a field that the webhooks took out.
const Removed = "<removed>"

// Step is what one document of a case leads to.
type Step struct {
	Request  string   `json:"request"`
	Outcome  Outcome  `json:"outcome"`
	Message  string   `json:"message,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Change has the new value of each field that the mutating webhooks changed, by its path.
	Change jsondoc.Object `json:"change,omitempty"`
	// Read has the object by the versions in which it was read back.
	Read jsondoc.Object `json:"read,omitempty"`

	// IsSecret says that the object's data is not to be shown.
	IsSecret bool `json:"-"`
}

type file struct {
	Version int    `json:"version"`
	Steps   []Step `json:"steps"`
}

// Read returns the steps in a file. Its error does not name the file.
func Read(path string) ([]Step, error) {
	text, err := manifests.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parse(text)
}

func parse(text []byte) ([]Step, error) {
	documents, err := manifests.Documents(text)
	switch {
	case err != nil || len(documents) == 0:
		return nil, err
	case len(documents) > 1 || jsondoc.FieldsOf(documents[0]) == nil:
		return nil, errors.New("it must be one mapping, with a list of steps")
	}
	if version := jsondoc.FieldsOf(documents[0])["version"]; version != nil && string(version) != fmt.Sprint(Version) {
		return nil, fmt.Errorf("it has version %s and this whdev reads version %d; use a newer whdev", version, Version)
	}

	var read file
	problems, err := kubejson.UnmarshalStrict(documents[0], &read)
	if err != nil {
		return nil, err
	}
	if len(problems) > 0 {
		return nil, errors.New(manifests.UnknownKey(problems[0], manifests.KeysOf(reflect.TypeFor[file]())))
	}
	for i, step := range read.Steps {
		if !slices.Contains([]Outcome{Accept, Deny, Refuse}, step.Outcome) {
			return nil, fmt.Errorf("step %d has the outcome %q; write accept, deny or refuse", i+1, step.Outcome)
		}
	}
	return read.Steps, nil
}

// stepKeys are in the order in which a file has them.
func stepKeys() []string { return manifests.KeysOf(reflect.TypeFor[Step]()) }

// document is a step as both sides of a comparison have it, whichever way its numbers were written.
func (s Step) document() jsondoc.Object {
	var doc jsondoc.Object
	_ = utiljson.Unmarshal(jsondoc.Encode(s), &doc) // it is what was just encoded
	return jsondoc.Get[jsondoc.Object](jsondoc.Parse(jsondoc.Encode(doc)))
}

// Compare returns the steps that differ. Those that happened must have been through Masker.Mask.
func Compare(expected, happened []Step) (differences []cases.Difference) {
	for i := range max(len(expected), len(happened)) {
		want, got := jsondoc.Object{}, jsondoc.Object{}
		if i < len(expected) {
			want = expected[i].document()
		}
		if i < len(happened) {
			got = happened[i].document()
		}
		if diff := diffOf(want, got); len(diff) > 0 {
			request := cmp.Or(jsondoc.Get[string](got, "request"), jsondoc.Get[string](want, "request"))
			differences = append(differences, cases.Difference{Step: i + 1, Request: request, Diff: diff})
		}
	}
	return differences
}

// diffOf has the file's order of keys. It leaves out the request of a step that only one side has.
func diffOf(want, got jsondoc.Object) (diff []jsondoc.Line) {
	isOnBothSides := len(want) > 0 && len(got) > 0
	for _, key := range stepKeys() {
		if key != "request" || isOnBothSides {
			diff = append(diff, jsondoc.Diff(fieldOf(want, key), fieldOf(got, key))...)
		}
	}
	return diff
}

func fieldOf(object jsondoc.Object, key string) jsondoc.Object {
	if value, isSet := object[key]; isSet {
		return jsondoc.Object{key: value}
	}
	return jsondoc.Object{}
}
