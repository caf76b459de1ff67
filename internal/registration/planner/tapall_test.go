package planner

import (
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/webhook"
)

func TestWhatTapAllLeavesOut(t *testing.T) {
	for reason, edit := range map[string]func(*webhook.Configuration){
		"addon manager": func(c *webhook.Configuration) {
			c.Labels = map[string]string{addonModeLabel: "Reconcile"}
		},
		"already intercepts": func(c *webhook.Configuration) {
			c.Annotations = map[string]string{names.ClaimPrefix + "other1": "?"}
		},
		"own host": func(c *webhook.Configuration) {
			c.Webhooks[0].ClientConfig = admissionv1.WebhookClientConfig{URL: new("https://localhost:8443")}
		},
		"no room": func(c *webhook.Configuration) {
			c.Webhooks[0].MatchConditions = make([]admissionv1.MatchCondition, maxMatchConditions)
		},
	} {
		all := installed(t)
		edit(&all[1])
		desired := registration.Desired{Discovery: kube.BuiltIn()}
		desired.Intercepts, desired.LeftOut = Planner{Generation: "abcdef"}.tapTheRest(desired, all, nil, nil)
		got := outline(desired)
		isLeftOut := got == "tap shop: pods services; not secrets.a.test"
		if !isLeftOut || !strings.Contains(desired.LeftOut[0].Reason, reason) {
			t.Errorf("%s: got %s, for %v", reason, got, desired.LeftOut)
		}
	}
}

func TestWithoutDropsWebhooksAndThenConfigurations(t *testing.T) {
	all := installed(t)
	taps, _ := Planner{}.tapTheRest(registration.Desired{}, all, nil, nil)
	kept := Without(taps, []registration.LeftOut{
		{Configuration: all[0].Ref(), Webhook: "pods.a.test"},
		{Configuration: all[1].Ref(), Webhook: "secrets.a.test"},
	})
	if got := outline(registration.Desired{Intercepts: kept}); got != "tap shop: services" {
		t.Errorf("got %s", got)
	}
}
