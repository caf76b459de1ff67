package planner

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/registration/owner"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/webhook/match"
)

// configuration is a mutating one, with a webhook NAME.a.test for each of the named resources.
func configuration(name, service string, resources ...string) string {
	text := "---\napiVersion: admissionregistration.k8s.io/v1\nkind: MutatingWebhookConfiguration\n" +
		"metadata: {name: " + name + "}\nwebhooks:\n"
	for _, resource := range resources {
		text += fmt.Sprintf(`- name: %s.a.test
  sideEffects: None
  admissionReviewVersions: [v1]
  clientConfig: {service: {namespace: a, name: %s}}
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [%[1]s]}]
`, resource, service)
	}
	return text
}

func load(t *testing.T, text string, sources manifests.Sources) *manifests.Input {
	t.Helper()
	if text != "" {
		sources.Files = []string{manifests.Stdin}
	}
	input, err := manifests.NewReader(strings.NewReader(text)).Load(sources)
	if err != nil {
		t.Fatal(err)
	}
	return input
}

func installed(t *testing.T) []webhook.Configuration {
	t.Helper()
	text := configuration("shop", "shop", "pods", "services") + configuration("policy", "policy", "secrets")
	return load(t, text, manifests.Sources{}).Configurations
}

// decide is what the planner decides without a request to the cluster.
func decide(t *testing.T, planner Planner, options Options, input string) (registration.Desired, error) {
	t.Helper()
	request, err := NewRequest(options, load(t, input, options.Sources))
	if err != nil {
		return registration.Desired{}, err
	}
	planner.Client = &kube.Client{Namespace: "mine"}
	planner.Generation = "abcdef"
	facts := Facts{User: "me", Discovery: kube.BuiltIn(), Inventory: inventory.Inventory{Configurations: installed(t)}}
	desired, _, err := planner.decideWebhooks(request, facts)
	return desired, err
}

// outline is as in "copy mine: pods; tap shop: pods services".
func outline(desired registration.Desired) string {
	var parts []string
	add := func(how string, c webhook.Configuration) {
		part := how + " " + c.Name + ":"
		for _, w := range c.Webhooks {
			part += " " + strings.TrimSuffix(w.Name, ".a.test")
		}
		parts = append(parts, part)
	}
	for _, c := range desired.Copies {
		add("copy", c)
	}
	for _, intercept := range desired.Intercepts {
		how := "intercept"
		if intercept.Tap {
			how = "tap"
		}
		add(how, intercept.Taken())
	}
	for _, shadow := range shadowsOf(desired.Intercepts) {
		add("shadow", shadow.Taken())
	}
	for _, left := range desired.LeftOut {
		parts = append(parts, "not "+left.Webhook)
	}
	return strings.Join(parts, "; ")
}

func TestWhatIsCopiedAndWhatIsIntercepted(t *testing.T) {
	list := strings.Fields
	mine := configuration("mine", "mine", "configmaps", "nodes")
	newerShop := configuration("shop", "shop", "pods", "configmaps")
	tests := []struct {
		options     Options
		input, want string
	}{
		{Options{}, mine, "copy mine: configmaps nodes"},
		{Options{Only: list("nodes.a.test")}, mine, "copy mine: nodes"},
		{Options{Intercept: list("shop shop")}, "", "intercept shop: pods services"},
		{
			Options{Intercept: list("shop"), Tap: list("policy")},
			"",
			"intercept shop: pods services; tap policy: secrets",
		},
		{Options{Intercept: list("shop"), Only: list("pods.a.test")}, mine, "intercept shop: pods"},
		{Options{Intercept: list("shop policy"), Only: list("policy")}, "", "intercept policy: secrets"},
		{Options{Intercept: list("shop"), Only: list("mine pods.a.test")}, mine,
			"copy mine: configmaps nodes; intercept shop: pods"},
		{Options{Intercept: list("shop")}, newerShop, "copy shop-new: configmaps; intercept shop: pods services"},
		{Options{Intercept: list("services.a.test")}, "", "intercept shop: services"},
		{Options{Intercept: list("services.a.test pods.a.test")}, "", "intercept shop: pods services"},
		{Options{Intercept: list("services.a.test shop")}, "", "intercept shop: pods services"},
		{Options{Tap: list("pods.a.test secrets.a.test")}, "", "tap shop: pods; tap policy: secrets"},
		{Options{Shadow: list("shop")}, "", "tap shop: pods services; shadow shop: pods services"},
		{Options{Tap: list("all")}, "", "tap shop: pods services; tap policy: secrets"},
		{
			Options{Shadow: list("pods.a.test"), Tap: list("all")},
			"",
			"tap shop: pods services; tap policy: secrets; shadow shop: pods",
		},
		{
			Options{Intercept: list("pods.a.test"), Tap: list("all")},
			"",
			"intercept shop: pods; tap policy: secrets; not services.a.test",
		},

		// These are errors.
		{Options{Shadow: list("other")}, "", "--shadow other: no such webhook configuration"},
		{Options{Shadow: list("shop policy")}, "", "the input has webhooks for several servers"},
		{
			Options{Intercept: list("pods.a.test"), Shadow: list("services.a.test")},
			"",
			"mutatingwebhookconfiguration/shop: a configuration takes either",
		},
		{
			Options{Intercept: list("pods.a.test"), Tap: list("services.a.test")},
			"",
			"mutatingwebhookconfiguration/shop: a configuration takes either",
		},
		{
			Options{Intercept: list("shpo")},
			"",
			"--intercept shpo: no such webhook configuration is installed; did you mean",
		},
		{Options{Tap: list("other")}, "", "--tap other: no such webhook configuration"},
		{Options{Intercept: list("shop policy")}, "", "the input has webhooks for several servers"},
		{Options{Intercept: list("shop"), Only: list("other")}, mine, "--only other: the input has no such"},
		{Options{Intercept: list("shop"), Only: list("shop other")}, mine, "--only other: the input has no such"},
		{Options{Only: list("shop")}, mine, "--only shop: the input has no such"},
		{Options{Namespaces: list("A")}, mine, `-n "A" is not a namespace's name`},
	}
	for _, test := range tests {
		desired, err := decide(t, Planner{}, test.options, test.input)
		got := outline(desired)
		if err != nil {
			got = err.Error()[:min(len(err.Error()), len(test.want))]
		}
		if got != test.want {
			t.Errorf("%+v: got %q, %v", test.options, got, err)
		}
	}
}

func TestAFlagsResourceGetsItsGroupFromTheCluster(t *testing.T) {
	desired, err := decide(
		t,
		Planner{},
		Options{Sources: manifests.Sources{Mutate: []string{"deployments=/mutate"}}},
		"",
	)
	if err != nil {
		t.Fatal(err)
	}
	if groups := desired.Copies[0].Webhooks[0].Rules[0].APIGroups; !slices.Equal(groups, []string{"apps"}) {
		t.Errorf("got %q", groups)
	}
}

func TestTheDefaultScopeIsOneNamespaceOrAWholeSandbox(t *testing.T) {
	tests := []struct {
		sandbox    bool
		namespaces []string
		want       string
	}{{false, nil, "mine"}, {true, nil, "all namespaces"}, {true, []string{"a"}, "a"}}
	for _, test := range tests {
		within, err := Planner{Client: &kube.Client{Namespace: "mine"}, Sandbox: test.sandbox}.
			scopeOf(Request{Options: Options{Namespaces: test.namespaces}}, "me")
		if err != nil || within.Brief() != test.want {
			t.Errorf("%+v: got %s, %v", test, within, err)
		}
	}
}

func TestAWebhookThatIsInstalledIsNotRegisteredTwice(t *testing.T) {
	copies := load(t, configuration("renamed", "shop", "pods", "nodes"), manifests.Sources{}).Configurations
	err := Request{}.refuseDoubles(copies, installed(t))
	if err == nil || !strings.Contains(err.Error(), "already has pods.a.test installed") ||
		!strings.Contains(err.Error(), "  --intercept shop\n") {
		t.Errorf("got %v", err)
	}
	alongside := Request{Options: Options{Alongside: true}}
	if err := alongside.refuseDoubles(copies, installed(t)); err != nil {
		t.Errorf("with --alongside: got %v", err)
	}
	copies[0].Webhooks[0].Rules[0].Resources = []string{"nodes"}
	if err := (Request{}).refuseDoubles(copies, installed(t)); err != nil {
		t.Errorf("with the same name for other requests: got %v", err)
	}
}

func TestRunsOverlapInBothScopeAndRules(t *testing.T) {
	var found inventory.Inventory
	addRun := func(generation, namespace, resource string) {
		text := configuration(names.CopyName("a", generation), "a", resource)
		c := load(t, text, manifests.Sources{}).Configurations[0]
		c.Labels = names.Labels(generation)
		record := owner.Record{Scope: scope.Scope{User: "you", Namespaces: []string{namespace}}}
		found.Configurations = append(found.Configurations, c)
		found.Runs = append(found.Runs, inventory.Run{Generation: generation, Record: record})
	}
	addRun("abcdef", "mine", "pods")
	addRun("shares", "mine", "pods")
	addRun("apart1", "yours", "pods")
	addRun("apart2", "mine", "secrets")

	desired, err := decide(t, Planner{}, Options{}, configuration("mine", "mine", "pods"))
	overlapping := Planner{Generation: "abcdef-2"}.Overlapping(desired, found)
	if err != nil || len(overlapping) != 1 || overlapping[0].ID() != "shares" {
		t.Errorf("got %+v, %v", overlapping, err)
	}
}

func TestLaterMutationsOfTheSameRequestsFollowATakenOne(t *testing.T) {
	original := webhook.NewConfiguration(webhook.MutatingKind, "shop")
	for _, entry := range []string{"a:pods", "b:pods", "c:nodes", "d:pods,secrets", "e:secrets", "f:services"} {
		name, resources, _ := strings.Cut(entry, ":")
		rule := match.Rule{Operations: []admissionv1.OperationType{admissionv1.Create}}
		rule.APIGroups = []string{""}
		rule.Resources = strings.Split(resources, ",")
		original.Webhooks = append(original.Webhooks, webhook.Webhook{Name: name, Rules: []match.Rule{rule}})
	}
	for only, want := range map[string]string{"b": "d e", "a d": "b e", "c": "", "e": "", "": ""} {
		got := following(registration.Intercept{Original: original, Only: strings.Fields(only)})
		if strings.Join(got, " ") != want {
			t.Errorf("with %q taken, %q follow", only, got)
		}
	}
	original.Kind = webhook.ValidatingKind
	if got := following(registration.Intercept{Original: original, Only: []string{"a"}}); got != nil {
		t.Errorf("validating webhooks have no order, and %q follow", got)
	}
}
