package manifests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
)

func readText(t *testing.T, text string) *Input {
	t.Helper()
	in, err := NewReader(strings.NewReader(text)).Read([]string{Stdin})
	if err != nil {
		t.Fatal(err)
	}
	return in
}

// project is a configuration and a CRD whose webhooks share a Service.
func project(name string) string {
	configuration := strings.NewReplacer("shop", name, "pods.example", name+".example").Replace(clean)
	return configuration + fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.crd}
spec:
  group: crd
  conversion:
    strategy: Webhook
    webhook: {clientConfig: {caBundle: '${CA}', service: {name: %[1]s, namespace: %[1]s}}}
---
`, name)
}

func TestSelect(t *testing.T) {
	two := project("shop") + project("mail")
	for _, test := range []struct{ input, only, want, wantErr string }{
		{input: project("shop"), want: "shop shop.crd"},
		{input: two, only: "mail", want: "mail mail.crd"},
		{input: two, only: "shop.example.com", want: "shop shop.crd"},
		{input: two, only: "crd/mail.crd", want: "mail.crd"},
		{input: two, wantErr: "mail.mail.svc:  --only mail.example.com"},
		{input: two, only: "post", wantErr: "--only post: the input has no such"},
		{input: project("shop") + clean, wantErr: "both define mutatingwebhookconfiguration/shop"},
		{input: project("mail") + clean + "  timeoutSeconds: 31", only: "mail", want: "mail mail.crd"},
		{input: project("mail") + clean + "  timeoutSeconds: 31", only: "shop", wantErr: "from 1 to 30"},
	} {
		selection, err := readText(t, test.input).Select(strings.Fields(test.only))
		var names []string
		for _, c := range selection.Configurations {
			names = append(names, c.Name)
		}
		for _, crd := range selection.Converted {
			names = append(names, crd.Name)
		}
		if got := strings.Join(names, " "); got != test.want || !strings.Contains(fmt.Sprint(err), test.wantErr) {
			t.Errorf("--only %q: got %q, %v", test.only, got, err)
		}
	}
}

func TestShorthand(t *testing.T) {
	for value, want := range map[string]string{
		"Pods=/Mutate":          `pods.mutate.whdev /Mutate [CREATE UPDATE] [""] [pods]`,
		"deployments=/m":        `deployments.mutate.whdev /m [CREATE UPDATE] ["apps"] [deployments]`,
		"events=":               `events.mutate.whdev / [CREATE UPDATE] [""] [events]`,
		"things.a.io/status=/m": `things-status.mutate.whdev /m [CREATE UPDATE] ["a.io"] [things/status]`,
		"pods/exec=/m":          `pods-exec.mutate.whdev /m [CONNECT] [""] [pods/exec]`,
		"*=/m":                  `all.mutate.whdev /m [CREATE UPDATE] ["*"] [*]`,
	} {
		in, err := NewReader(nil).Load(Sources{Mutate: []string{value}})
		if err != nil {
			t.Fatal(err)
		}
		in.ResolveShorthand(kube.BuiltIn())

		hook := in.Configurations[0].Webhooks[0]
		rule := hook.Rules[0]
		path := webhook.Path(hook.ClientConfig)
		got := fmt.Sprintf("%s %s %v %q %v", hook.Name, path, rule.Operations, rule.APIGroups, rule.Resources)
		if got != want {
			t.Errorf("%s: got %s", value, got)
		}
	}
}

func TestShorthandMistakesAndRepeats(t *testing.T) {
	if _, err := NewReader(nil).Load(Sources{Validate: []string{"/validate"}}); err == nil {
		t.Error("a path alone is taken")
	}
	in, err := NewReader(nil).Load(Sources{Validate: []string{"pods=/a", "pods=/b"}})
	if err != nil || in.Configurations[0].Webhooks[1].Name != "pods-2.validate.whdev" {
		t.Errorf("got %+v, %v", in.Configurations, err)
	}
}

func TestNoWebhooks(t *testing.T) {
	for text, want := range map[string]string{
		"kind: ConfigMap":                         "among 1 other object",
		clean[:strings.Index(clean, "webhooks:")]: "has an empty webhooks list",
	} {
		if err := readText(t, text).NoWebhooks(); !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestItemsTakeTheirKindFromTheirList(t *testing.T) {
	in := readText(t, "{apiVersion: v1, kind: PodList, items: [{metadata: {name: a}}]}")
	if got := string(in.Objects[0].WithTypeMeta()); got != `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"}}` {
		t.Errorf("got %s", got)
	}
}
