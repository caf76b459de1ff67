package banner

import (
	"os"
	"slices"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/webhook"
)

// configuration has a webhook for each resource, which is also its name.
func configuration(kind string, resources ...string) webhook.Configuration {
	c := webhook.NewConfiguration(kind, "shop")
	for _, resource := range resources {
		rule := admissionv1.RuleWithOperations{Rule: admissionv1.Rule{Resources: []string{resource}}}
		c.Webhooks = append(c.Webhooks, webhook.Webhook{Name: resource, Rules: []admissionv1.RuleWithOperations{rule}})
	}
	return c
}

func copying(resources ...string) registration.Desired {
	return registration.Desired{
		Scope:  scope.Scope{User: "me", Namespaces: []string{"mine"}},
		Copies: []webhook.Configuration{configuration(webhook.MutatingKind, resources...)},
	}
}

func TestTheBannerSaysHowEachWebhookIsTaken(t *testing.T) {
	desired := copying("pods")
	desired.Copies = append(desired.Copies, configuration(webhook.ValidatingKind, "nodes"))
	desired.Intercepts = []registration.Intercept{
		{Original: configuration(webhook.MutatingKind, "jobs", "left"), Only: []string{"jobs"}},
		{Original: configuration(webhook.MutatingKind, "secrets"), Tap: true},
	}
	desired.Conversions = []registration.Conversion{
		{CRD: "a.test", Path: "/convert", Namespaces: []string{"mine"}},
		{CRD: "b.test", Path: "/convert"},
	}
	want := []Row{
		{"mutating", "pods at /, for pods"},
		{"validating", "nodes at /, for nodes"},
		{"intercepted", "jobs at /, for jobs"},
		{"tapped", "secrets at /, for secrets"},
		{"conversion", "a.test at /convert, for objects in mine"},
		{"conversion", "b.test at /convert, for everyone's objects"},
	}
	if got := WebhookRows(desired); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestALongListIsCut(t *testing.T) {
	for count, want := range map[int]string{9: "pods at /, for pods", 10: "and 2 more"} {
		rows := WebhookRows(copying(slices.Repeat([]string{"pods"}, count)...))
		if len(rows) != 9 || rows[8][1] != want {
			t.Errorf("%d webhooks: got %q", count, rows)
		}
	}
}

func TestTheSuggestedCommandIsADryRunWithinTheScope(t *testing.T) {
	t.Chdir(t.TempDir())
	check := func(desired registration.Desired, flags []string, contextNamespace, want string) {
		t.Helper()
		if got := SuggestCommand(desired, flags, contextNamespace); got != want+" --dry-run=server" {
			t.Errorf("got %s", got)
		}
	}
	check(copying("widgets", "pods", "secrets"), nil, "mine", "kubectl run demo --image=busybox")
	check(copying("*"), []string{"--context", "a b"}, "other", "kubectl --context 'a b' -n mine create configmap demo")
	check(copying("widgets"), nil, "mine", "kubectl apply -f OBJECT.yaml")
	if err := os.MkdirAll("config/samples", 0o700); err != nil {
		t.Fatal(err)
	}
	check(copying("widgets"), nil, "mine", "kubectl apply -k config/samples")
}

func TestAWebhookForAllOfAGroupNamesTheGroup(t *testing.T) {
	desired := copying("*/*")
	desired.Copies[0].Webhooks[0].Rules[0].APIGroups = []string{"a.test", ""}
	if got := WebhookRows(desired)[0][1]; got != "*/* at /, for all of a.test and all of the core group" {
		t.Errorf("got %q", got)
	}
}
