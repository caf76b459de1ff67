package why

import (
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/webhook/match"
)

func TestOperation(t *testing.T) {
	for _, test := range []struct {
		question Question
		want     admissionv1.OperationType
	}{
		{Question{}, admissionv1.Create},
		{Question{Operation: "delete", Subresource: "exec"}, admissionv1.Delete},
		{Question{Subresource: "exec"}, admissionv1.Connect},
		{Question{Subresource: "eviction"}, admissionv1.Create},
		{Question{Subresource: "scale"}, admissionv1.Update},
		{Question{Operation: "patch"}, ""},
	} {
		got, _ := test.question.operation()
		if valid := test.question.Validate() == nil; got != test.want || valid != (test.want != "") {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestAServiceAccountHasItsGroups(t *testing.T) {
	got := new(Asker).user(Question{As: "system:serviceaccount:shop:web"}).GetGroups()
	if !slices.Equal(got, []string{"system:serviceaccounts", "system:serviceaccounts:shop", "system:authenticated"}) {
		t.Errorf("got %q", got)
	}
}

// The create of a Namespace is judged by its own labels, so this needs no cluster.
func TestAnswersAsJSON(t *testing.T) {
	input, err := manifests.NewReader(strings.NewReader(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: shop}
webhooks:
- name: a.b.c
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE]}]
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: mail}}
`)).Read([]string{manifests.Stdin})
	if err != nil {
		t.Fatal(err)
	}
	discovery := kube.BuiltIn()
	asker := &Asker{
		discovery: discovery, matcher: match.NewMatcher(discovery, nil), configurations: input.Configurations,
	}

	const hook = `"type":"validating","configuration":"shop","webhook":"a.b.c",`
	for i, want := range []string{
		`[{"event":"webhook","request":"CREATE namespaces shop/shop, by me",` + hook +
			`"called":true,"clause":"rules[0]","reason":"it names CREATE on namespaces"}]`,
		`[{"event":"webhook","request":"CREATE namespaces mail/mail, by me",` + hook +
			`"called":false,"clause":"namespaceSelector","reason":"it wants kubernetes.io/metadata.name=shop, ` +
			`and namespace mail has kubernetes.io/metadata.name=mail","code":"selector-mismatch"}]`,
	} {
		_, answers, err := asker.Ask(t.Context(), input.Objects[i], Question{As: "me"})
		if got := string(jsondoc.Encode(answers)); err != nil || got != want {
			t.Errorf("got %s, %v", got, err)
		}
	}
}
