package cases

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/proxy"
)

// podCall is for the pod dev/web. Fields are the rest of its request.
func podCall(operation, kind, subresource, fields string) *records.Call {
	const form = `{"operation":%q,"kind":{"kind":%q},"resource":{"resource":"pods"},"subResource":%q,` +
		`"name":"web","namespace":"dev","userInfo":{"username":"alice","groups":["a","system:authenticated"]},%s}`
	return &records.Call{
		Summary: records.Summary{Operation: operation, Kind: kind, Subresource: subresource, Name: "web"},
		Request: fmt.Appendf(nil, form, operation, kind, subresource, fields),
	}
}

const storedPod = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"web-x7k2p","generateName":"web-","uid":"1"},
  "spec":{"priority":0,"volumes":[{"name":"kube-api-access-b4n9z"}],
    "containers":[{"name":"a","volumeMounts":[{"name":"kube-api-access-b4n9z"},{"name":"own"}]}]},
  "status":{"phase":"Running"}}`

func TestAnExportedCallReadsAsItsRequest(t *testing.T) {
	conversion := &records.Call{
		Summary: records.Summary{Hook: proxy.Hook{Type: proxy.Conversion}, To: "v2"},
		Request: []byte(`{"objects":[{"apiVersion":"a/v1","kind":"A","metadata":{"name":"a"}},{"kind":"A"}]}`),
	}
	const both = `"object":` + storedPod + `,"oldObject":` + storedPod
	const options = `"object":{"command":["sh"]}`
	const held = `"deletionTimestamp":"2030-01-01T00:00:00Z","finalizers":["a"]`
	terminating := strings.ReplaceAll(both, `"uid":"1"`, held)
	classy := strings.Replace(storedPod, `"priority":0`, `"priority":7,"priorityClassName":"high"`, 1)
	for want, call := range map[string]*records.Call{
		"Pod dev/web-* by alice [a]":                    podCall("CREATE", "Pod", "", `"object":`+storedPod),
		"setup PriorityClass high; Pod dev/web-* by":    podCall("CREATE", "Pod", "", `"object":`+classy),
		"setup Pod dev/web-x7k2p; delete Pod dev/web-x": podCall("DELETE", "Pod", "", `"oldObject":`+storedPod),
		"setup Pod dev/web-x7k2p; Pod/status dev/web-x": podCall("UPDATE", "Pod", "status", both),
		"setup Pod dev/web; Pod/exec dev/web by alice":  podCall("CONNECT", "PodExecOptions", "exec", options),
		"setup Pod dev/web-x7k2p; setup delete Pod":     podCall("UPDATE", "Pod", "", terminating),
		"setup A a as [v2]":                             conversion,
	} {
		text, err := Export(call)
		if err != nil {
			t.Fatal(err)
		}
		steps, err := readText(t, string(text))
		if got := describe(steps); err != nil || !strings.HasPrefix(got, want) {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func describe(steps []Step) string {
	var all []string
	for _, step := range steps {
		text := step.String()
		if step.Delete {
			text = "delete " + text
		}
		if step.Setup {
			text = "setup " + text
		}
		if step.User != "" {
			text += fmt.Sprint(" by ", step.User, " ", step.Groups)
		}
		if step.ReadAs != nil {
			text += fmt.Sprint(" as ", step.ReadAs)
		}
		all = append(all, text)
	}
	return strings.Join(all, "; ")
}

func TestExportLeavesOutWhatTheServerAdds(t *testing.T) {
	documents, err := documentsFor(podCall("CREATE", "Pod", "", `"object":`+storedPod))
	if err != nil {
		t.Fatal(err)
	}
	jsondoc.Delete(documents[0], "metadata", "annotations")
	const want = `{"apiVersion":"v1","kind":"Pod","metadata":{"generateName":"web-","namespace":"dev"},` +
		`"spec":{"containers":[{"name":"a","volumeMounts":[{"name":"own"}]}]}}`
	if got := string(jsondoc.Encode(documents[0])); got != want {
		t.Error(got)
	}
}

func TestAScaleGivesNoCase(t *testing.T) {
	const scale = `{"kind":"Scale","metadata":{"name":"web"}}`
	call := podCall("UPDATE", "Scale", "scale", `"object":`+scale+`,"oldObject":`+scale)
	call.Request = []byte(strings.Replace(string(call.Request), "pods", "deployments", 1))
	if _, err := Export(call); err == nil || !strings.Contains(err.Error(), "by hand") {
		t.Error(err)
	}
}

func TestOneCaseForEachRequest(t *testing.T) {
	// Each word is a call: m and n are mutating webhooks and v is validating, with the object's version after them.
	for calls, want := range map[string]string{
		"m1 n2 v3":          "m1",
		"m1 m1 v2 v2":       "m1",
		"m1 v2 m3 v4":       "m1 m3",
		"v1 m2 v3":          "v1 m2",
		"v1 v2":             "v1 v2",
		"m1 pause v2":       "m1 v2",
		"m1 m2 n3 n4 v5 v6": "m1 m2",
	} {
		exporter := NewExporter()
		var now time.Time
		var got []string
		for _, word := range strings.Fields(calls) {
			if word == "pause" {
				now = now.Add(time.Minute)
				continue
			}
			call := podCall("CREATE", "Pod", "", `"object":`+strings.Replace(storedPod, "own", word[1:], 1))
			call.Time = now
			call.Hook = proxy.Hook{Type: proxy.Mutating, Name: word[:1]}
			if word[0] == 'v' {
				call.Type = proxy.Validating
			}
			if exported, err := exporter.Add(call); exported != nil || err != nil {
				got = append(got, word)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %s", calls, got)
		}
	}
}

func TestAFileNameIsPlainWhateverTheObjectIsCalled(t *testing.T) {
	call := &records.Call{Summary: records.Summary{Operation: "DELETE", Kind: "Role", Name: "../a:b/\x1b[ä"}}
	if got := FileName(call, nil); got != "delete-role-a-b-e3b0c442.yaml" {
		t.Error(got)
	}
}
