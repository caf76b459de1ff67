package doctor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/diagnose/findings"
)

func TestNoPatchLeadsToAnotherProjectsService(t *testing.T) {
	const crd = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: things.shop.acme.com}, spec: {group: shop.acme.com,
  conversion: {strategy: Webhook, webhook: {clientConfig: {service: {namespace: %s, name: %s}}}}}}`
	const policyEngine = `
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: policy},
  webhooks: [{name: a.b.c,
  clientConfig: {service: {namespace: policy, name: policy-webhook-service}},
  rules: [{apiGroups: [shop.acme.com, cert-manager.io]}]}]}`
	for _, test := range []struct{ named, services, meant string }{
		{"system/webhook-service", "shop/shop-webhook-service", "shop-webhook-service"},
		{"system/webhook-service", "mail/mail-webhook-service shop/shop-webhook-service", "shop-webhook-service"},
		{"shop/shop-webhok", "shop/shop-webhook", "shop-webhook"},
		{"system/webhook-service", "mail/mail-webhook-service", ""},
		{"system/webhook-service", "mail/webhook-service", ""},
		{"system/webhook-service", "acme/acme-webhook-service", ""},
		{"system/webhook-service", "policy/policy-webhook-service", ""},
		{"operators/shop-webhook-service", "operators/mail-webhook-service", ""},
		{"system/webhook-service", "one/shop-webhook-service two/shop-webhook-service", ""},
	} {
		namespace, name, _ := strings.Cut(test.named, "/")
		text := fmt.Sprintf(crd, namespace, name) + policyEngine
		for service := range strings.FieldsSeq(test.services) {
			namespace, name, _ := strings.Cut(service, "/")
			text += fmt.Sprintf("\n---\n{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: %s}}",
				namespace, name)
		}
		var fix string
		for _, f := range examine(t, text) {
			if f.Code == findings.WrongServiceRef && strings.HasPrefix(f.Subject, "crd/") {
				fix = f.Fix
			}
		}
		patches := strings.Contains(fix, "kubectl patch")
		namesMeant := strings.Contains(fix, `"value":"`+test.meant+`"`)
		wantPatch := test.meant != ""
		if fix == "" || patches != wantPatch || namesMeant != wantPatch {
			t.Errorf("%+v: the fix is %q", test, fix)
		}
	}
}
