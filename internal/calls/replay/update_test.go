package replay

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

func TestRewrite(t *testing.T) {
	const fixture = `{"event":"call","id":7,"version":1,"verdict":"allowed","request":{"uid":"kept"},"response":{}}`
	const other = `{"event":"notice"}`
	indented := strings.ReplaceAll(string(records.Indent([]byte(fixture))), "\n", "\r\n")
	now := &records.Call{Summary: records.Summary{Verdict: analyze.Denied}, Response: []byte(`{"uid":"new"}`)}
	for text, want := range map[string]string{
		other + "\n" + fixture + "\n" + other + "\n": `"response":{"uid":"kept"}}` + "\n" + other + "\n",
		`{"comment":"mine",` + fixture[1:]:           `"response":{"uid":"kept"},"comment":"mine"}`,
		"\ufeff" + indented:                          "\"verdict\": \"denied\",\r\n",
		"[" + fixture + ", " + fixture + "]":         `"response":{"uid":"kept"}}, {"event":"call","id":7,`,
		jsondoc.YAML(jsondoc.Parse([]byte(fixture))): "is not JSON",
	} {
		file := filepath.Join(t.TempDir(), "fixture.json")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		items, err := Project{}.Read(manifests.NewReader(nil), []string{file})
		if err != nil {
			t.Fatal(err)
		}
		var updates []Update
		for _, item := range items {
			updates = append(updates, Update{Fixture: item.Fixture, Now: now})
		}

		err = Rewrite(file, updates)
		got, _ := os.ReadFile(file)
		if err != nil {
			if string(got) != text || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: %v, and left %q", text, err, got)
			}
		} else if !strings.Contains(string(got), want) || strings.Contains(string(got), "allowed") {
			t.Errorf("%q: got %q", text, got)
		}
	}
}

func TestANewPodHasOnlyANodeThatItsAuthorChose(t *testing.T) {
	pods, _ := kube.BuiltIn().Find(func(r kube.Resource) bool { return r.Name() == "pods" })
	for managed, want := range map[string]string{
		`{"f:spec":{"f:containers":{}}}`: `{"metadata":{"name":"a"},"spec":{}}`,
		`{"f:spec":{"f:nodeName":{}}}`:   `{"metadata":{"name":"a"},"spec":{"nodeName":"n"}}`,
	} {
		stored := `{"metadata":{"name":"a","uid":"1","managedFields":[{"fieldsV1":` + managed + `}]},` +
			`"spec":{"nodeName":"n","ephemeralContainers":[{}]},"status":{}}`
		if got := string(AsNew(jsondoc.FieldsOf([]byte(stored)), pods).Encode()); got != want {
			t.Errorf("%s: got %s", managed, got)
		}
	}
}
