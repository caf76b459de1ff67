package callerror

import (
	"strconv"
	"testing"
)

const (
	failed = `Internal error occurred: failed calling webhook "a.example.com": `
	post   = failed + `failed to call webhook: Post "https://a.b.svc:443/c?timeout=10s": `
	denied = `admission webhook "a.example.com" denied the request`
)

func TestTheMostTellingCauseComesFirst(t *testing.T) {
	for text, want := range map[string]Cause{
		post + "EOF":                                       ConnectionClosed,
		post + "context\n deadline exceeded":               NoAnswer,
		post + "Address is not allowed":                    AddressNotAllowed,
		post + "Service Unavailable":                       Proxy,
		post + `service "a" not found`:                     NoService,
		post + `no endpoints available for service "a"`:    NoBackend,
		post + "x509: certificate is valid for b, not a":   WrongCertificateName,
		post + "x509: unhandled critical extension":        CallFailed,
		failed + "webhook response was absent":             NoResponse,
		denied + `: secret "EOF" not found`:                Denial,
		denied + ": panic: boom [recovered]":               RecoveredPanic,
		denied + " without explanation":                    DenialWithoutMessage,
		`error when creating "EOF.yaml": ` + failed + "oh": CallFailed,
		strconv.Quote(post + `service "a" not found`):      NoService,
	} {
		got := Parse(text)
		if got.Cause() != want || got.Webhook != "a.example.com" {
			t.Errorf("%s: got %+v, want %q", text, got, want)
		}
	}
}

func TestLessTellingCausesAreKept(t *testing.T) {
	got := Parse(post + "proxyconnect tcp: dial tcp 10.0.0.1:3128: connect: connection refused")
	if !got.Has(BadCertificate, Proxy) || !got.Has(NoBackend) || got.Has(BadCertificate) {
		t.Errorf("got %q", got.Causes)
	}
}

func TestWhatATextNames(t *testing.T) {
	for _, test := range []struct {
		text, kind    string
		names, denied bool
	}{
		{text: post + "EOF", names: true},
		{text: denied + ": no", names: true, denied: true},
		{text: "conversion webhook for example.com/v1, Kind=Thing failed: EOF", kind: "Thing", names: true},
		{text: "my manager denied the request"},
	} {
		got := Parse(test.text)
		if got.NamesWebhook() != test.names || got.Denied() != test.denied || got.Kind.Kind != test.kind {
			t.Errorf("%s: got %+v", test.text, got)
		}
	}
	if got := Of(nil); got.Cause() != Unknown || got.NamesWebhook() {
		t.Errorf("no error gives %+v", got)
	}
}
