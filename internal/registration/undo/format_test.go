package undo

import (
	"reflect"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/kube/names"
)

// Version 1 is released: a cluster may hold these for any later whdev to undo.
func TestVersion1Opens(t *testing.T) {
	plan, err := Parse(`{"version":1,"tag":"abcdef","intercepts":[{"original":{"resource":"mutatingwebhookconfigurations","name":"a"},"twin":"b"}],` +
		`"configurations":[{"resource":"validatingwebhookconfigurations","name":"c"}],"crds":["d"]}`)
	want := Plan{1, "abcdef", []Intercept{{names.Ref{Resource: "mutatingwebhookconfigurations", Name: "a"}, "b"}}, []names.Ref{{Resource: "validatingwebhookconfigurations", Name: "c"}}, []string{"d"}}
	if err != nil || !reflect.DeepEqual(plan, want) {
		t.Errorf("got %+v, %v", plan, err)
	}
	redirect, err := ParseRedirect(`{"version":1,"tag":"abcdef","original":{"strategy":"Webhook","webhook":{"clientConfig":{"service":{"namespace":"a","name":"b"},"caBundle":"b2xk"},` +
		`"conversionReviewVersions":["v1"]}},"ours":{"url":"https://c","caBundle":"bmV3"},"annotations":{"d":"e"}}`)
	if err != nil {
		t.Fatal(err)
	}
	restored := redirect.reverse(Conversion{"Webhook", &ConversionWebhook{redirect.Ours, []string{"v1"}}})
	if !reflect.DeepEqual(restored, redirect.Original) || string(restored.Webhook.ClientConfig.CABundle) != "old" || redirect.Annotations["d"] != "e" {
		t.Errorf("got %+v", restored.Webhook)
	}
}

func TestLaterVersionIsLeftAlone(t *testing.T) {
	if _, err := Parse(`{"version":2}`); err == nil || !strings.Contains(err.Error(), "newer whdev") {
		t.Fatalf("got %v", err)
	}
}
