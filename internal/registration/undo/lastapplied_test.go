package undo

import (
	"strings"
	"testing"
)

func TestAMemberIsAddedAndNothingElseChanges(t *testing.T) {
	for object, want := range map[string]string{
		`{"a":{"b":{"d":1}}}` + "\n":          `{"a":{"b":{"c":0,"d":1}}}` + "\n",
		`{"x":{"z":1},"a":{"z":1}}`:           `{"x":{"z":1},"a":{"b":{"c":0},"z":1}}`,
		`{"x":{"a":{"z":1}}, "a": {"z":1}}`:   `{"x":{"a":{"z":1}}, "a": {"b":{"c":0},"z":1}}`,
		`{}`:                                  `{"a":{"b":{"c":0}}}`,
		`{"a":{"b":{"c":"their own value"}}}`: `{"a":{"b":{"c":"their own value"}}}`,
		`{"a":null}`:                          `{"a":null}`,
		`no JSON`:                             `no JSON`,
	} {
		got, added := withMember(object, []string{"a", "b", "c"}, "0")
		if got != want || strings.Replace(got, added, "", 1) != object {
			t.Errorf("%s: got %s, with %s", object, got, added)
		}
	}
}
