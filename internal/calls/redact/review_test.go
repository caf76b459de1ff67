package redact

import (
	"encoding/base64"
	"regexp"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

const password = "correct-horse-battery"

var keyedPlaceholder = regexp.MustCompile(`\[redacted [0-9a-f]{6}\]`)

// short writes each keyed placeholder as #, and each other as *.
func short(text string) string {
	return strings.ReplaceAll(keyedPlaceholder.ReplaceAllString(text, "#"), Withheld, "*")
}

func TestEncodings(t *testing.T) {
	r := knowing("pa/ss ä😀&")
	for _, encoded := range []string{
		`pa\/ss \u00e4\ud83d\ude00\u0026`,
		`pa/ss \u{e4}\U0001f600&`,
		`pa/ss \303\244😀&`,
		"pa%2Fss+%C3%A4%F0%9F%98%80%26",
		"pa/ss &auml;&#x1f600;&amp;",
		"pa~1ss ä😀&",
		"70612f737320c3a4f09f988026",
		"112, 97, 47, 115, 115, 32, -61, -92, -16, -97, -104, -128, 38",
		b64(b64("pa/ss ä😀&")),
	} {
		if got := short(r.Text("<" + encoded + ">")); got != "<*>" {
			t.Errorf("%s: got %s", encoded, got)
		}
	}
}

func TestAValueOverSeveralLines(t *testing.T) {
	got := knowing("first-line\nsecond-line").Lines([]string{"saw first-line", "second-line.", "more"})
	if short(strings.Join(got, "|")) != "saw *|*.|more" {
		t.Errorf("got %q", got)
	}
}

func TestSecretsInARequest(t *testing.T) {
	for _, test := range []struct{ object, want string }{
		{`{"data":{"a":"YQ=="},"kind":"Secret","type":"Opaque"}`, `{"data":{"a":"#"},"kind":"Secret","type":"Opaque"}`},
		{`{"kind":"Secret","other":1,"stringData":{"a":"b"}}`, `{"kind":"Secret","other":"#","stringData":{"a":"#"}}`},
		{`{"items":[{"data":{"a":"YQ=="},"kind":"Secret"}]}`, `{"items":[{"data":{"a":"#"},"kind":"Secret"}]}`},
		{`{"ref":{"kind":"Secret","name":"a"}}`, `{"ref":{"kind":"Secret","name":"a"}}`},
		{
			`{"kind":"Secret","metadata":{"annotations":{"a":"b","copy":"{\"data\":{}}"}}}`,
			`{"kind":"Secret","metadata":{"annotations":{"a":"b","copy":"#"}}}`,
		},
	} {
		got, hidden := New().Request([]byte(`{"oldObject":` + test.object + `}`))
		if short(string(got)) != `{"oldObject":`+test.want+`}` || hidden != (test.object != test.want) {
			t.Errorf("%s: got %s", test.object, got)
		}
	}
}

func TestResponses(t *testing.T) {
	for _, test := range []struct {
		response string
		secret   bool
		want     string
	}{
		{`{"allowed": true, "extra": "a"}`, false, `{"allowed": true, "extra": "a"}`},
		{`{"allowed": true, "extra": "a"}`, true, `{"allowed":true,"extra":"*"}`},
		{`{"status":{"message":"bad ` + password + `"}}`, false, `{"status":{"message":"bad *"}}`},
		{`{"auditAnnotations":{"` + password + `":"a"}}`, false, `{"auditAnnotations":{"#":"a"}}`},
		{`{"convertedObjects":[{"a":"` + password + `"}]}`, false, `{"convertedObjects":[{"a":"*"}]}`},
		{`{"patch":"not base64"}`, true, `{"patch":"*"}`},
	} {
		got, _ := knowing(password).Response([]byte(test.response), test.secret)
		if short(string(got)) != test.want {
			t.Errorf("%s: got %s", test.response, got)
		}
	}
}

func TestPatchesStayPatches(t *testing.T) {
	for _, test := range []struct {
		operation string
		secret    bool
		want      string
	}{
		{`"path":"/data/new","value":"bmV3"`, true, `"path":"/data/new","value":"#"`},
		{`"path":"/data/new","value":"bmV3"`, false, `"path":"/data/new","value":"bmV3"`},
		{`"path":"/metadata/labels/a","value":"b"`, true, `"path":"/metadata/labels/a","value":"b"`},
		{`"path":"/a","value":"` + password + `"`, false, `"path":"/a","value":"*"`},
		{`"from":"/data/` + password + `","op":"move"`, true, `"from":"/data/#","op":"move"`},
		{`"value":"no path"`, true, `"value":"*"`},
	} {
		response, _ := knowing(password).Response([]byte(`{"patch":"`+b64("[{"+test.operation+"}]")+`"}`), test.secret)
		got, err := base64.StdEncoding.DecodeString(jsondoc.Get[string](jsondoc.Parse(response), "patch"))
		if err != nil || short(string(got)) != "[{"+test.want+"}]" {
			t.Errorf("%s: got %s, %v", test.operation, got, err)
		}
	}
}

func TestBodiesOfFailedCalls(t *testing.T) {
	for _, test := range []struct {
		body   string
		secret bool
		want   string
	}{
		{"error: " + password, false, "error: *"},
		{"error: anything", true, "*"},
		{`{"kind":"A"} and more`, true, "*"},
		{`{"error":"a","kind":"A","request":{}}`, true, `{"error":"*","kind":"A"}`},
	} {
		if got := knowing(password).Body([]byte(test.body), nil, test.secret); short(got) != test.want {
			t.Errorf("%s: got %s", test.body, got)
		}
	}
}

func TestStandInsDecode(t *testing.T) {
	hidden, _ := New().Request(secretWith(password))
	standIn := jsondoc.Get[string](jsondoc.Parse(StandIns(hidden)), "object", "data", "key")
	if got, err := base64.StdEncoding.DecodeString(standIn); err != nil || short(string(got)) != "#" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestANilRedactorHidesNothing(t *testing.T) {
	var r *Redactor
	request := secretWith(password)
	r.Witness(request)(nil)
	if got, hidden := r.Request(request); hidden || string(got) != string(request) || r.Text(password) != password {
		t.Errorf("got %s", got)
	}
}
