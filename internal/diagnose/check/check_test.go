package check

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

const pod = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a","uid":"1","labels":{"app":"web"}},` +
	`"spec":{"nodeName":"n","containers":[{"name":"a","image":"a","args":["x"]}]}}`

// handler returns the fields of a response, or nil for HTTP 500.
type handler func(request jsondoc.Value) jsondoc.Object

func checkerFor(t *testing.T, handle handler) (*Checker, *httptest.Server) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		review := jsondoc.Get[jsondoc.Object](jsondoc.Parse(body))
		response := handle(review["request"])
		if response == nil {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		response["uid"] = jsondoc.Get[string](review, "request", "uid")
		review["response"] = response
		_, _ = w.Write(jsondoc.Encode(review))
	}))
	t.Cleanup(server.Close)

	target, err := proxy.ParseTarget(server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	return &Checker{
		Player:   replay.Player{Target: target},
		CRD:      func(schema.GroupKind) *webhook.CRD { return nil },
		Progress: func(int, int, string) {},
	}, server
}

func createPod() replay.Item {
	return replay.Item{Request: replay.Request{
		Hook:   proxy.Hook{Type: proxy.Mutating, Path: "/", Operations: []string{"*"}},
		Review: "admission.k8s.io/v1",
		Body:   []byte(`{"operation":"CREATE","name":"a","kind":{"version":"v1","kind":"Pod"},"object":` + pod + `}`),
	}}
}

func patching(operation string) jsondoc.Object {
	return jsondoc.Object{"allowed": true, "patchType": "JSONPatch", "patch": []byte("[" + operation + "]")}
}

// needing fails on a request that lacks the field.
func needing(path ...string) handler {
	return func(request jsondoc.Value) jsondoc.Object {
		if value, _ := jsondoc.Lookup(request, path...); value == nil {
			return nil
		}
		return patching("")
	}
}

// whenThereIs patches only an object that has the field.
func whenThereIs(operation string, path ...string) handler {
	return func(request jsondoc.Value) jsondoc.Object {
		if needing(path...)(request) == nil {
			return patching("")
		}
		return patching(operation)
	}
}

func describe(failures []Failure) string {
	var lines []string
	for _, f := range failures {
		lines = append(lines, fmt.Sprintf("%s %s (%s)", f.Code, f.Variant, f.Command))
	}
	return strings.Join(lines, "; ")
}

func TestFaultyWebhooks(t *testing.T) {
	for _, test := range []struct {
		handle handler
		want   string
	}{
		{needing("uid"), ""},
		{needing("nothing"), "http-error-not-review as it is (replay)"},
		{needing("object"), "http-error-not-review as DELETE, with a null object (replay)"},
		{
			whenThereIs(`{"op":"add","path":"/metadata/labels/a","value":"b"}`, "object"),
			"patch-missing-parent without metadata.labels (replay)",
		},
		{
			whenThereIs(`{"op":"add","path":"/spec/containers/0/args/-","value":"b"}`,
				"object", "spec", "containers", "0", "args"),
			"not-idempotent with its own output fed back (check)",
		},
		{
			whenThereIs(`{"op":"remove","path":"/spec/`+unknownField+`"}`, "object", "spec", unknownField),
			"drops-unknown-fields with a field that the handler does not know (check)",
		},
	} {
		checker, _ := checkerFor(t, test.handle)
		failures, err := checker.Check(t.Context(), createPod())
		if got := describe(failures); err != nil || got != test.want {
			t.Errorf("got %q, %v; want %q", got, err, test.want)
		}
		if again, _ := checker.Check(t.Context(), createPod()); len(again) > 0 {
			t.Errorf("a second check repeats %q", describe(again))
		}
	}
}

func TestTheSavedInputIsTheSmallest(t *testing.T) {
	checker, _ := checkerFor(t,
		whenThereIs(`{"op":"add","path":"/metadata/labels/a","value":"b"}`, "object", "spec", "nodeName"))
	failures, err := checker.Check(t.Context(), createPod())
	if err != nil || len(failures) != 1 {
		t.Fatal(describe(failures), err)
	}
	path, err := failures[0].Save(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	data, readErr := os.ReadFile(path)
	saved, err := records.ParseCall(data)
	if err := errors.Join(readErr, err); err != nil {
		t.Fatal(err)
	}

	const want = `{"containers":[{"image":"a","name":"a"}],"nodeName":"n"}`
	spec, _ := jsondoc.Lookup(jsondoc.Parse(saved.Request), "object", "spec")
	if got := string(jsondoc.Encode(spec)); got != want || saved.Verdict != "" {
		t.Errorf("saved %s, with the verdict %q", got, saved.Verdict)
	}
}

func TestALossyConversion(t *testing.T) {
	checker, _ := checkerFor(t, func(request jsondoc.Value) jsondoc.Object {
		object := jsondoc.Get[jsondoc.Object](request, "objects", "0")
		object["apiVersion"] = jsondoc.Get[string](request, "desiredAPIVersion")
		jsondoc.Delete(object, "spec", "size")
		return jsondoc.Object{"result": jsondoc.Object{"status": "Success"}, "convertedObjects": jsondoc.List{object}}
	})
	failures, err := checker.Check(t.Context(), replay.Item{Request: replay.Request{
		Hook:   proxy.Hook{Type: proxy.Conversion, Path: "/"},
		Review: "apiextensions.k8s.io/v1",
		Body:   []byte(`{"desiredAPIVersion":"a/v2","objects":[{"apiVersion":"a/v1","kind":"A","spec":{"size":1}}]}`),
	}})
	if got := describe(failures); err != nil || got != "conversion-lossy there and back (check)" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAWebhookThatIsNotThere(t *testing.T) {
	checker, server := checkerFor(t, needing("uid"))
	server.Close()
	if _, err := checker.Check(t.Context(), createPod()); !strings.Contains(fmt.Sprint(err), "nothing is listening") {
		t.Errorf("got %v", err)
	}
}

func TestOptionalFields(t *testing.T) {
	var crd webhook.CRD
	if err := yaml.UnmarshalStrict([]byte(`
spec:
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            required: [a]
            properties: {a: {}, b: {default: 1}, l: {items: {properties: {c: {}}}}}
`), &crd); err != nil {
		t.Fatal(err)
	}
	crds := func(kind schema.GroupKind) *webhook.CRD { return map[string]*webhook.CRD{"A": &crd}[kind.Kind] }

	const custom = `{"apiVersion":"a/v1","kind":"A","spec":{"a":1,"b":1,"l":[{"c":0},{"c":1},{"c":2},{"c":3}]}}`
	for text, want := range map[string][]string{
		pod:    {"metadata.labels", "metadata.labels.app", "spec.containers[0].args", "spec.nodeName"},
		custom: {"spec", "spec.l", "spec.l[0].c", "spec.l[1].c", "spec.l[3].c"},
	} {
		object := jsondoc.Parse([]byte(text))
		var got []string
		for _, path := range sampleOptionalFields(object, shapeOf(object, crds)) {
			got = append(got, path.String())
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
