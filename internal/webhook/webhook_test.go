package webhook

import (
	"reflect"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/proxy"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestBackendAndPath(t *testing.T) {
	for clientConfig, want := range map[string]string{
		"service: {name: a, namespace: b}":                          "a.b.svc /",
		"service: {name: a, namespace: b, port: 8443, path: /c/d/}": "a.b.svc:8443 /c/d",
		"service: {name: a, namespace: b, path: /c d}":              "a.b.svc /c%20d",
		"url: https://example.com:443/c":                            "example.com /c",
		"url: https://${HOST}:9443//c":                              "${HOST}:9443 /c",
	} {
		parsed := decode[admissionv1.WebhookClientConfig](t, clientConfig)
		if got := Backend(parsed) + " " + Path(parsed); got != want {
			t.Errorf("%s: got %q, want %q", clientConfig, got, want)
		}
	}
}

func TestConversionClientConfig(t *testing.T) {
	for conversion, want := range map[string]bool{
		"null":                false,
		"{strategy: Webhook}": false,
		"{strategy: None, webhook: {clientConfig: {url: 'https://a'}}}":    false,
		"{strategy: Webhook, webhook: {clientConfig: {url: 'https://a'}}}": true,
	} {
		crd := decode[CRD](t, "spec: {conversion: "+conversion+"}")
		if _, got := ConversionClientConfig(&crd); got != want {
			t.Errorf("%s: got %v", conversion, got)
		}
	}
}

func TestHookOf(t *testing.T) {
	configuration := NewConfiguration(MutatingKind, "shop")
	hook := decode[Webhook](t, "{name: a.b.c, rules: [{operations: [UPDATE, CREATE]}, {operations: [CREATE]}]}")
	want := proxy.Hook{
		Type:          proxy.Mutating,
		Configuration: "shop",
		Name:          "a.b.c",
		Path:          "/",
		FailurePolicy: "Fail",
		Operations:    []string{"CREATE", "UPDATE"},
	}
	if got := HookOf(&configuration, &hook); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	if !configuration.IsNamed("MutatingWebhookConfiguration/shop") || configuration.IsNamed("Shop") {
		t.Error("only the kind may be in any case")
	}
}

func TestParseReview(t *testing.T) {
	const request = `{"uid":"1", "kind":{"kind":"Secret"},"object":{"kind":"Secret","metadata":{"generateName":"a-"}}}`
	review, err := ParseReview(Envelope("admission.k8s.io/v1", "AdmissionReview", []byte(request)))
	if err != nil {
		t.Fatal(err)
	}
	if string(review.Raw) != request || !review.IsSecret() || HeadOf(review.Object).String() != "Secret a-*" {
		t.Errorf("got %+v", review)
	}

	for body, want := range map[string]string{
		`<html>`:                "not a review",
		`{"request":null}`:      "no request",
		`{"Request":{}}`:        "no request",
		`{"request":{"uid":1}}`: "malformed",
	} {
		if _, err := ParseReview([]byte(body)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", body, err)
		}
	}
}
