package replay

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/proxy"
)

const (
	configMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {}}"
	opaque    = "{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {key: aHVudGVyMg==}}"
	thing     = "{apiVersion: a.io/v1, kind: Thing, metadata: {name: a}}"
)

const projectManifests = `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
webhooks:
- clientConfig: {url: https://a/mutate}
  rules: [{apiGroups: ["*"], apiVersions: [v1], resources: [configmaps, secrets, things], operations: [CREATE]}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: a.io
  names: {kind: Thing, plural: things}
  versions: [{name: v1, served: true}, {name: v2, served: true}]
  conversion: {strategy: Webhook, webhook: {clientConfig: {url: https://a/convert}}}
`

func readItems(t *testing.T, path, text string) ([]Item, error) {
	t.Helper()
	stdin := []string{manifests.Stdin}
	input, err := manifests.NewReader(strings.NewReader(projectManifests)).Read(stdin)
	if err != nil {
		t.Fatal(err)
	}
	recorded := func(kind string) []proxy.Hook {
		return map[string][]proxy.Hook{"Pod": {{Type: proxy.Validating, Path: "/recorded"}}}[kind]
	}
	return Project{Path: path, Input: input, Recorded: recorded}.Read(manifests.NewReader(strings.NewReader(text)),
		stdin)
}

func readItem(t *testing.T, text string) Item {
	t.Helper()
	items, err := readItems(t, "", text)
	if err != nil {
		t.Fatal(err)
	}
	return items[0]
}

// playerFor serves a webhook at /mutate, whose response has the fields that respond returns.
func playerFor(t *testing.T, respond func(request jsondoc.Value) jsondoc.Object) Player {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("/mutate", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		request := jsondoc.Get[jsondoc.Object](jsondoc.Parse(body), "request")
		response := respond(request)
		response["uid"] = request["uid"]
		_, _ = w.Write(jsondoc.Encode(jsondoc.Object{
			"apiVersion": admissionReview, "kind": "AdmissionReview", "response": response,
		}))
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	target, err := proxy.ParseTarget(server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	return Player{Target: target, Redactor: redact.New()}
}

func setting(value string) func(jsondoc.Value) jsondoc.Object {
	return func(jsondoc.Value) jsondoc.Object {
		patch := fmt.Appendf(nil, `[{"op":"add","path":"/data/b","value":%q}]`, value)
		return jsondoc.Object{"allowed": true, "patchType": "JSONPatch", "patch": patch}
	}
}

func denying(message string) func(jsondoc.Value) jsondoc.Object {
	return func(jsondoc.Value) jsondoc.Object {
		return jsondoc.Object{"status": jsondoc.Object{"message": message}}
	}
}

func TestWhereAFileIsSent(t *testing.T) {
	const review = "{kind: AdmissionReview, request: {operation: CREATE, kind: {version: v1, kind: Secret}}}"
	for _, test := range []struct{ text, path, want, wantErr string }{
		{text: configMap, want: "mutating /mutate"},
		{text: configMap, path: "/validate", want: "validating /validate"},
		{text: configMap, path: "/convert", wantErr: "needs its versions"},
		{text: thing, want: "mutating /mutate, conversion /convert"},
		{text: thing, path: "/convert", want: "conversion /convert"},
		{text: thing, path: "/mutate", want: "mutating /mutate"},
		{text: review, want: "mutating /mutate"},
		{text: "{kind: ConversionReview, request: {}}", want: "conversion /convert"},
		{text: "{event: call, type: validating, path: /a, request: {}}", path: "/b", want: "validating /b"},
		{text: "{apiVersion: v1, kind: Pod}", want: "validating /recorded"},
		{text: "{apiVersion: v1, kind: Node}", wantErr: "no webhook for a Node"},
		{text: "resources: [a]\n---\nevent: ready", wantErr: "holds no saved call"},
		{text: "a: b", wantErr: "lacks apiVersion or kind"},
	} {
		items, err := readItems(t, test.path, test.text)
		var hooks []string
		for _, item := range items {
			hooks = append(hooks, fmt.Sprint(item.Request.Hook.Type, " ", item.Request.Hook.Path))
		}
		if got := strings.Join(hooks, ", "); got != test.want || !strings.Contains(fmt.Sprint(err), test.wantErr) {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}

func TestAReplayIsADryRunUnlessItIsForReal(t *testing.T) {
	player := playerFor(t, func(request jsondoc.Value) jsondoc.Object {
		return denying(fmt.Sprint(jsondoc.Get[bool](request, "dryRun"),
			jsondoc.Get[jsondoc.List](request, "options", "dryRun")))(request)
	})
	item := readItem(t, configMap)
	player.Await(t.Context())
	if call := player.Play(t.Context(), item); call.Message != "true [All]" || call.Object() != "ConfigMap default/a" {
		t.Errorf("got %q for %s", call.Message, call.Object())
	}
	player.ForReal = true
	if got := player.Play(t.Context(), item).Message; got != "false []" {
		t.Errorf("for real: got %q", got)
	}
}

func TestAFixtureIsComparedWithItsRecording(t *testing.T) {
	for _, test := range []struct {
		name, object string
		then, now    func(jsondoc.Value) jsondoc.Object
		changed      bool
	}{
		{"the same patch", configMap, setting("a"), setting("a"), false},
		{"another patch", configMap, setting("a"), setting("b"), true},
		{"another verdict", configMap, setting("a"), denying("no"), true},
		{"the same denial", configMap, denying("no"), denying("no"), false},
		{"another message", configMap, denying("no"), denying("never"), true},
		{"only placeholders differ", opaque, setting("YWFhYQ=="), setting("YmJiYg=="), false},
	} {
		recorded := playerFor(t, test.then).Play(t.Context(), readItem(t, test.object))
		fixture, err := Export(t.Context(), recorded, "fixture", nil)
		if err != nil {
			t.Fatal(err)
		}

		got := playerFor(t, test.now).Play(t.Context(), readItem(t, string(fixture))).Replay
		hasNote := got.Note == RedactedNote
		if got.Changed != test.changed || got.Was != recorded.Verdict || hasNote != (test.object == opaque) {
			t.Errorf("%s: got %+v", test.name, got)
		}
	}
}

func TestAFixtureWithItsSecretsIsComparedByTheirValues(t *testing.T) {
	showing := playerFor(t, setting("YWFhYQ=="))
	showing.Redactor = nil
	fixture, err := Export(t.Context(), showing.Play(t.Context(), readItem(t, opaque)), "fixture", nil)
	if err != nil {
		t.Fatal(err)
	}
	for value, isChanged := range map[string]bool{"YWFhYQ==": false, "YmJiYg==": true} {
		got := playerFor(t, setting(value)).Play(t.Context(), readItem(t, string(fixture)))
		if line := string(got.Line()); got.Replay.Changed != isChanged || strings.Contains(line, value) {
			t.Errorf("%s: got %s", value, line)
		}
	}
}

func TestAWrongPathIsCorrected(t *testing.T) {
	item := readItem(t, configMap)
	item.Request.Hook.Path = "/wrong"
	call := playerFor(t, setting("a")).Play(t.Context(), item)
	if got := fmt.Sprint(call.Findings); !strings.Contains(got, "it answers at /mutate:") {
		t.Errorf("got %s", got)
	}
}

func TestEditing(t *testing.T) {
	item := readItem(t, configMap)
	edited, err := item.Edited([]byte(strings.Replace(item.Text(), "CREATE", "DELETE", 1)))
	if err != nil || jsondoc.Get[string](jsondoc.Parse(edited.Request.Body), "operation") != "DELETE" {
		t.Errorf("got %s, %v", edited.Request.Body, err)
	}
	for _, text := range []string{"", "[a]", "a: b: c", "uid: 1"} {
		if _, err := item.Edited([]byte(text)); err == nil {
			t.Errorf("%q is taken", text)
		}
	}
}

func TestExportAsCurl(t *testing.T) {
	call := &records.Call{Request: []byte(`{"name":"a\nEOF"}`)}
	call.Path = "/a b\x1b"
	call.Review = admissionReview
	got, err := Export(t.Context(), call, "curl", &proxy.Target{Scheme: "https", Host: "127.0.0.1", Port: "1"})

	const want = `curl -sS -k -H 'Content-Type: application/json' --data-binary @- 'https://127.0.0.1:1/a b' <<'EOF'
{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"dryRun":true,"name":"a\nEOF"}}
EOF
`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
	if _, err := Export(t.Context(), call, "wget", nil); err == nil {
		t.Error("an unknown format is taken")
	}
}
