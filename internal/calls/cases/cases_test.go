package cases

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

func write(t *testing.T, name, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func readText(t *testing.T, text string) ([]Step, error) {
	t.Helper()
	return Read(write(t, filepath.Join(t.TempDir(), "case.yaml"), text))
}

func annotated(annotations string) string {
	return "{apiVersion: v1, kind: Pod, metadata: {name: a, annotations: {" + annotations + "}}}"
}

func TestReadTakesItsAnnotationsOut(t *testing.T) {
	steps, err := readText(t, "\ufeff# a comment\r\n---\r\n"+annotated("whdev.dev/setup: true")+"\r\n---\r\n---\r\n"+
		"{kind: List, items: ["+annotated("a: b, whdev.dev/user: alice, whdev.dev/groups: 'x, y,'")+", "+
		annotated("whdev.dev/operation: delete")+"]}")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, step := range steps {
		got = append(got, fmt.Sprintln(step.Setup, step.Delete, step.User, step.Groups, step.Object["metadata"]))
	}
	const want = "true false  [] map[name:a]\nfalse false alice [x y] map[annotations:map[a:b] name:a]\n" +
		"false true  [] map[name:a]\n"
	if strings.Join(got, "") != want {
		t.Error(got)
	}
}

func TestReadRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing":                   "no object",
		"a: b":                        "no apiVersion",
		"{apiVersion: v1, kind: Pod}": "no metadata.name",
		"{apiVersion: admission.k8s.io/v1, kind: AdmissionReview}":         "whdev replay",
		annotated("whdev.dev/usr: a"):                                      "whdev.dev/user",
		annotated("whdev.dev/operation: UPDATE"):                           "only be DELETE",
		annotated("whdev.dev/setup: maybe"):                                `"true" or "false"`,
		annotated("whdev.dev/setup: true"):                                 "checks nothing",
		annotated("whdev.dev/groups: [a]"):                                 "commas",
		annotated(`whdev.dev/user: "a\nb"`):                                "one line",
		annotated("whdev.dev/user: whdev-setup"):                           "whdev's own",
		annotated("whdev.dev/setup: true, whdev.dev/user: a"):              "leave out its user",
		annotated("whdev.dev/operation: DELETE, whdev.dev/read-as: v1"):    "read back",
		annotated("whdev.dev/operation: DELETE, whdev.dev/subresource: a"): "cannot be deleted",
		strings.Repeat(annotated("")+"\n---\n", maxSteps+1):                "split it",
	} {
		if _, err := readText(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: %v", text, err)
		}
	}
}

func TestFind(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range strings.Fields(`a.yaml a.expected.yaml deep/b.json kustomization.yaml whdev.yaml notes.txt
		gone.expected.yaml .hidden/c.yaml input/d.yaml ../twins/a.yaml ../twins/a.yml ../empty/a.txt`) {
		write(t, name, "")
	}
	for paths, want := range map[string]string{
		".":                        "{[a.yaml deep/b.json] [gone.expected.yaml]}",
		"a.expected.yaml ./a.yaml": "{[a.yaml] []}",
		"input":                    "{[input/d.yaml] []}",
		"gone.expected.yaml":       "no case beside it",
		"a.yaml ../empty":          "there are no cases in",
		"a.yaml typo":              "typo does not exist",
		"../twins":                 "would share",
	} {
		found, err := Find(strings.Fields(paths), []string{"whdev.yaml", "input", ".", ""})
		if got := filepath.ToSlash(fmt.Sprint(found, err)); !strings.Contains(got, want) {
			t.Errorf("%s: %s", paths, got)
		}
	}
}

func TestRemoveServerMetadataKeepsTheUsers(t *testing.T) {
	object := jsondoc.Object{"metadata": jsondoc.Object{"uid": "1", "resourceVersion": "2", "name": "a"}}
	RemoveServerMetadata(object)
	if got := string(jsondoc.Encode(object)); got != `{"metadata":{"name":"a"}}` {
		t.Error(got)
	}
}
