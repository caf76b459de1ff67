package check

import (
	"bytes"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

const widgetCRD = `
spec:
  group: a
  versions:
  - name: v1
    schema: &schema
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            x-kubernetes-validations: [{rule: "!(has(self.file) && has(self.url))"}]
            properties:
              size: {type: integer}
              colour: {type: string}
              timeout: {type: string}
              mode: {type: string, enum: [A, B, C]}
              enabled: {type: boolean, default: true}
              file: {type: string}
              url: {type: string}
              ports: {type: array, items: {type: object, properties: {name: {type: string}, number: {type: integer}}}}
  - name: v2
    schema: *schema
`

const widget = `{"apiVersion":"a/v1","kind":"Widget","metadata":{"name":"a"},"spec":{"size":1}}`

// converting edits the spec on its way to v2. What edit returns, if anything, refuses the object.
func converting(edit func(spec jsondoc.Object) string) handler {
	return func(request jsondoc.Value) jsondoc.Object {
		object := jsondoc.Get[jsondoc.Object](request, "objects", "0")
		object["apiVersion"] = jsondoc.Get[string](request, "desiredAPIVersion")
		if spec := jsondoc.Get[jsondoc.Object](object, "spec"); spec != nil && object["apiVersion"] == "a/v2" {
			if message := edit(spec); message != "" {
				return jsondoc.Object{"result": jsondoc.Object{"status": "Failure", "message": message}}
			}
		}
		return jsondoc.Object{"result": jsondoc.Object{"status": "Success"}, "convertedObjects": jsondoc.List{object}}
	}
}

// checked returns the failures' messages, and the remarks.
func checked(t *testing.T, handle handler, crdText string, item replay.Item) (messages, remarks string) {
	t.Helper()
	var crd webhook.CRD
	if err := yaml.Unmarshal([]byte(crdText), &crd); err != nil {
		t.Fatal(err)
	}
	checker, _ := checkerFor(t, handle)
	checker.CRD = func(kind schema.GroupKind) *webhook.CRD { return map[string]*webhook.CRD{"Widget": &crd}[kind.Kind] }
	failures, err := checker.Check(t.Context(), item)
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, failure := range failures {
		for _, f := range failure.Call.Findings {
			if f.Code == failure.Code {
				lines = append(lines, f.Message+" ("+failure.Variant+")")
			}
		}
	}
	return strings.Join(lines, "\n"), strings.Join(checker.Remarks, "\n")
}

func convertWidget() replay.Item {
	return replay.Item{Request: replay.Request{
		Hook:   proxy.Hook{Type: proxy.Conversion, Path: "/"},
		Review: "apiextensions.k8s.io/v1",
		Body:   []byte(`{"desiredAPIVersion":"a/v2","objects":[` + widget + `]}`),
	}}
}

func expectText(t *testing.T, name, got, want string) {
	t.Helper()
	if isUnwanted := want == "" && got != ""; isUnwanted || !strings.Contains(got, want) {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

func TestFilledRoundTrips(t *testing.T) {
	for name, test := range map[string]struct {
		edit            func(spec jsondoc.Object) string
		failure, remark string
	}{
		"sound": {func(jsondoc.Object) string { return "" }, "", "v2 through v1: tried with 14 fields added, which"},
		"two dropped": {func(spec jsondoc.Object) string {
			delete(spec, "colour")
			jsondoc.Delete(spec, "ports", "0", "number")
			return ""
		}, "through v1 loses spec.colour and spec.ports[0].number", "all"},
		"zeroed": {func(spec jsondoc.Object) string {
			spec["colour"] = ""
			return ""
		}, "loses spec.colour", "all"},
		"behind a rule": {func(spec jsondoc.Object) string {
			delete(spec, "url")
			return ""
		}, "loses spec.url", "all"},
		"one of an enum": {func(spec jsondoc.Object) string {
			if spec["mode"] == "C" {
				spec["mode"] = "A"
			}
			return ""
		}, "changes spec.mode", "all"},
		"only beside one of an enum": {func(spec jsondoc.Object) string {
			if spec["mode"] == "B" {
				delete(spec, "colour")
			}
			return ""
		}, "loses spec.colour", "all"},
		"one of an enum refused": {func(spec jsondoc.Object) string {
			if spec["mode"] == "B" {
				return "unknown mode"
			}
			return ""
		}, "", "not checked:\nspec.mode=\"B\": the webhook refuses it: unknown mode"},
		"omitempty under a default": {func(spec jsondoc.Object) string {
			if spec["enabled"] == false {
				delete(spec, "enabled")
			}
			return ""
		}, "changes spec.enabled", "all"},
		"only the first item": {func(spec jsondoc.Object) string {
			if ports := jsondoc.Get[jsondoc.List](spec, "ports"); len(ports) > 1 {
				spec["ports"] = ports[:1]
			}
			return ""
		}, "loses spec.ports[1]", "all"},
		"parsed": {func(spec jsondoc.Object) string {
			if timeout, isSet := spec["timeout"].(string); isSet {
				parsed, _ := time.ParseDuration(timeout)
				spec["timeout"] = parsed.String()
			}
			return ""
		}, "", "all"},
		"refused beside a drop": {func(spec jsondoc.Object) string {
			delete(spec, "colour")
			if spec["file"] != nil {
				return "no such file"
			}
			return ""
		}, "through v1 loses spec.colour (", "spec.file: the webhook refuses it: no such file"},
	} {
		failures, remarks := checked(t, converting(test.edit), widgetCRD, convertWidget())
		expectText(t, name, failures, test.failure)
		expectText(t, name, remarks, test.remark)
	}
}

func TestTheSamplesOwnEnumIsVaried(t *testing.T) {
	item := convertWidget()
	item.Request.Body = bytes.Replace(item.Request.Body, []byte(`"size":1`), []byte(`"mode":"A"`), 1)
	alwaysA := func(spec jsondoc.Object) string {
		spec["mode"] = "A"
		return ""
	}
	failures, _ := checked(t, converting(alwaysA), widgetCRD, item)
	expectText(t, "always A", failures, "changes spec.mode")
}

func TestAnEnumThatIsTooLongIsNotCalledChecked(t *testing.T) {
	crd := strings.Replace(widgetCRD, "[A, B, C]", "[A, B, C, D, E, F, G, H, I, J, K, L, M]", 1)
	_, remarks := checked(t, converting(func(jsondoc.Object) string { return "" }), crd, convertWidget())
	expectText(t, "13 values", remarks, "not checked:\nthe values of each enum after the first 12")
}

func TestAServerErrorIsNoRefusal(t *testing.T) {
	found := []findings.Finding{findings.New(findings.Error, findings.HTTPErrorNotReview, "no review")}
	for status, isFault := range map[int]bool{http.StatusBadRequest: false, http.StatusInternalServerError: true} {
		call := &records.Call{Summary: records.Summary{Status: status, Findings: found}}
		if got := conversionRefusal(variant{}, call).fault != nil; got != isFault {
			t.Errorf("%d: got %v", status, got)
		}
	}
}

func TestAFieldThatTheOtherVersionPrunesIsLost(t *testing.T) {
	const narrow = "schema: {openAPIV3Schema: {type: object, properties: " +
		"{spec: {type: object, properties: {size: {type: integer}}}}}}"
	crd := strings.Replace(widgetCRD, "schema: *schema", narrow, 1)
	failures, _ := checked(t, converting(func(jsondoc.Object) string { return "" }), crd, convertWidget())
	expectText(t, "pruned", failures,
		"through v2 loses spec.colour, spec.file, spec.mode, spec.ports, spec.timeout and spec.url")
}

// keeping removes each field of the spec but the known ones.
func keeping(isKnown func(string) bool) handler {
	return func(request jsondoc.Value) jsondoc.Object {
		var operations []string
		for key := range jsondoc.Get[jsondoc.Object](request, "object", "spec") {
			if !isKnown(key) {
				operations = append(operations, `{"op":"remove","path":"/spec/`+key+`"}`)
			}
		}
		return patching(strings.Join(operations, ","))
	}
}

// answeringWith gives a response to an object that has the field of its spec, and allows any other.
func answeringWith(field string, response jsondoc.Object) handler {
	return func(request jsondoc.Value) jsondoc.Object {
		if _, has := jsondoc.Lookup(request, "object", "spec", field); has {
			return response
		}
		return patching("")
	}
}

func TestFilledAdmission(t *testing.T) {
	createWidget := createPod()
	createWidget.Request.Body = []byte(`{"operation":"CREATE","name":"a","object":` + widget + `}`)
	denial := jsondoc.Object{"allowed": false, "status": jsondoc.Object{"message": "not here"}}
	for name, test := range map[string]struct {
		item            replay.Item
		handle          handler
		failure, remark string
	}{
		"sound": {createPod(), needing("uid"), "", "fields added, which is all"},
		"chokes": {
			createPod(), answeringWith("hostAliases", nil),
			"(with spec.hostAliases added)", "spec.hostAliases: the call fails",
		},
		"denies": {createPod(), answeringWith("hostPID", denial), "", "spec.hostPID: the webhook refuses it: not here"},
		"overwrites a list": {
			createPod(),
			whenThereIs(`{"op":"add","path":"/spec/volumes","value":[{"name":"mine"}]}`, "object"),
			"the patch drops spec.volumes[0] (", "all",
		},
		"removes on purpose": {
			createPod(), keeping(func(key string) bool { return key != "hostPID" }), "", "removes spec.hostPID",
		},
		"has older types": {
			createWidget,
			keeping(func(key string) bool { return strings.Contains("size timeout mode enabled file url ports", key) }),
			"the patch drops spec.colour (", "all",
		},
	} {
		failures, remarks := checked(t, test.handle, widgetCRD, test.item)
		expectText(t, name, failures, test.failure)
		expectText(t, name, remarks, test.remark)
	}
}

func TestAFieldOfOnlyTheOtherVersionIsFilled(t *testing.T) {
	const wider = "schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, " +
		"x-kubernetes-preserve-unknown-fields: true, properties: {shade: {type: string}}}}}}"
	crd := strings.Replace(widgetCRD, "schema: *schema", wider, 1)
	failures, _ := checked(t, converting(func(jsondoc.Object) string { return "" }), crd, convertWidget())
	expectText(t, "v2's own", failures, "through v1 loses spec.shade and spec.whdevExtra")
}
