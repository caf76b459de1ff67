package jsondoc

import (
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func fromYAML(t *testing.T, text string) Value {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return Parse(data)
}

func TestDiff(t *testing.T) {
	for _, test := range []struct{ name, before, after, want string }{
		{"nothing", "{a: {b: [1]}}", "{a: {b: [1]}}", ""},
		{"a nested key", "{a: {b: 1, c: 1}, d: {e: 1}}", "{a: {b: 2, c: 1}, d: {e: 1}}", " a:|-  b: 1|+  b: 2"},
		{"keys come and go", "{a: 1}", "{b: null}", "-a: 1|+b: null"},
		{"an inserted item", "{l: [a, c]}", "{l: [a, b, c]}", " l:|+- b"},
		{"removed items", "{l: [a, b, c]}", "{l: [b]}", " l:|-- a|-- c"},
		{"a replaced item", "{l: [a]}", "{l: [b]}", " l:|-- a|+- b"},
		{"by name", "{l: [{name: a, v: 1}]}", "{l: [{name: b}, {name: a}]}", " l:|+- name: b| - name: a|-  v: 1"},
		{"by place", "{l: [{v: 1}]}", "{l: [{v: 2}]}", " l:| - # item 0|-  v: 1|+  v: 2"},
		{"no objects", "1", "2", "-1|+2"},
	} {
		var lines []string
		for _, line := range Diff(fromYAML(t, test.before), fromYAML(t, test.after)) {
			lines = append(lines, line.Op+line.Text)
		}
		if got := strings.Join(lines, "|"); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestLost(t *testing.T) {
	for _, test := range []struct{ name, before, after, final, want string }{
		{"kept", "{}", "{a: 1}", "{a: 1, b: 2}", ""},
		{"pruned", "{s: {}}", "{s: {a: {b: 1}}}", "{s: {}}", "s.a"},
		{"reset", "{a: 1}", "{a: 2}", "{a: 1}", "a"},
		{"rewritten by the server", "{}", "{cpu: 1000m}", "{cpu: '1'}", ""},
		{"zero values", "{}", "{a: false, b: 0, c: '', d: [], e: {f: null}}", "{}", ""},
		{"an empty label", "{}", "{labels: {a: ''}}", "{}", "labels.a"},
		{"an overwritten label", "{}", "{labels: {a/b: one}}", "{labels: {a/b: two}}", `labels["a/b"]`},
		{"a moved item", "{}", "{l: [{name: a, v: 1}]}", "{l: [{name: b}, {name: a}]}", "l[0].v"},
	} {
		var paths []string
		for _, change := range Lost(fromYAML(t, test.before), fromYAML(t, test.after), fromYAML(t, test.final)) {
			paths = append(paths, change.Path.String())
		}
		if got := strings.Join(paths, " "); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestPointers(t *testing.T) {
	const pointer = "/a~1b/~01/0"
	path := ParsePointer(pointer)
	if !slices.Equal(path, Path{"a/b", "~1", "0"}) || path.Pointer() != pointer {
		t.Errorf("got %q, and back %s", []string(path), path.Pointer())
	}
	if !path.Under("a/b") || path.Parent().Under(path...) {
		t.Error("Under is wrong")
	}
}

func TestEditingKeepsWhatItDoesNotTouch(t *testing.T) {
	doc := Parse([]byte(`{"big":12345678901234567890,"metadata":{"managedFields":[]},"l":["<a>"]}`))
	MapStrings(WithoutNoise(doc), strings.ToUpper)
	if got := string(Encode(doc)); got != `{"big":12345678901234567890,"l":["<A>"],"metadata":{}}` {
		t.Errorf("got %s", got)
	}

	var visited []string
	Walk(doc, func(path Path, _ Value) bool {
		visited = append(visited, path.String())
		return true
	})
	if want := []string{"", "big", "l", "l[0]", "metadata"}; !slices.Equal(visited, want) {
		t.Errorf("visited %q", visited)
	}
}

func TestFields(t *testing.T) {
	if got := string(FieldsOf([]byte(`{"b": [1, 2], "a": 1.0}`)).Encode()); got != `{"a":1.0,"b":[1, 2]}` {
		t.Errorf("got %s", got)
	}
	if got := FieldsOf([]byte(`[]`)); got != nil {
		t.Errorf("a list has the fields %v", got)
	}
}
