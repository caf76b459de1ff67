package undo

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
)

func mutating(name string) names.Ref   { return names.RefOf("MutatingWebhookConfiguration", name) }
func validating(name string) names.Ref { return names.RefOf("ValidatingWebhookConfiguration", name) }

// Version 1 is released: a cluster may hold these for any later whdev to undo.
const (
	planVersion1 = `{"version":1,"tag":"abcdef",` +
		`"intercepts":[{"original":{"resource":"mutatingwebhookconfigurations","name":"a"},"twin":"b"}],` +
		`"configurations":[{"resource":"validatingwebhookconfigurations","name":"c"}],"crds":["d"]}`
	redirectVersion1 = `{"version":1,"tag":"abcdef","original":{"strategy":"Webhook","webhook":` +
		`{"clientConfig":{"service":{"namespace":"a","name":"b"},"caBundle":"b2xk"},` +
		`"conversionReviewVersions":["v1"]}},` +
		`"ours":{"url":"https://c","caBundle":"bmV3"},"annotations":{"d":"e"}}`
)

func TestVersion1OfAPlanOpens(t *testing.T) {
	plan, err := Parse(planVersion1)
	want := Plan{
		Version:        1,
		Generation:     "abcdef",
		Intercepts:     []Intercept{{Original: mutating("a"), Copy: "b"}},
		Configurations: []names.Ref{validating("c")},
		CRDs:           []string{"d"},
	}
	if err != nil || !reflect.DeepEqual(plan, want) {
		t.Errorf("got %+v, %v", plan, err)
	}
	if written := string(rawclient.Encode(want)); written != planVersion1 {
		t.Errorf("it is written as %s", written)
	}
}

func TestVersion1OfARedirectOpens(t *testing.T) {
	redirect, err := ParseRedirect(redirectVersion1)
	if err != nil {
		t.Fatal(err)
	}
	redirected := &ConversionWebhook{ClientConfig: redirect.Ours, ConversionReviewVersions: []string{"v1"}}
	restored := redirect.reverse(Conversion{Strategy: "Webhook", Webhook: redirected})
	hasOldBundle := string(restored.Webhook.ClientConfig.CABundle) == "old"
	if !reflect.DeepEqual(restored, redirect.Original) || !hasOldBundle || redirect.Annotations["d"] != "e" {
		t.Errorf("got %+v", restored.Webhook)
	}
	if written := string(rawclient.Encode(redirect)); written != redirectVersion1 {
		t.Errorf("it is written as %s", written)
	}
}

func TestLaterVersionIsLeftAlone(t *testing.T) {
	_, planErr := Parse(`{"version":2}`)
	_, redirectErr := ParseRedirect(`{"version":2}`)
	for _, err := range []error{planErr, redirectErr} {
		if !errors.Is(err, ErrLaterVersion) || !strings.Contains(err.Error(), "newer whdev") {
			t.Errorf("got %v", err)
		}
	}
}

func TestDamagedRecordsAreRefused(t *testing.T) {
	for _, stored := range []string{"", "{", "{}"} {
		if _, err := Parse(stored); err == nil || errors.Is(err, ErrLaterVersion) {
			t.Errorf("the plan %q: got %v", stored, err)
		}
	}
	for _, stored := range []string{"{", "{}", `{"version":1,"tag":"../cluster-admin"}`} {
		if _, err := ParseRedirect(stored); err == nil {
			t.Errorf("the redirect %q opens", stored)
		}
	}
}
