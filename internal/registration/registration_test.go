package registration

import (
	"errors"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

func decode[T any](t *testing.T, text string) (object T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

// shop is an installed configuration with a webhook for pods and one for nodes.
func shop(t *testing.T) webhook.Configuration {
	t.Helper()
	return decode[webhook.Configuration](t, `
kind: MutatingWebhookConfiguration
metadata: {name: shop}
webhooks:
- name: pods.shop.test
  timeoutSeconds: 5
  clientConfig: {service: {namespace: shop, name: webhook, path: /pods}}
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
  matchConditions:
  - {name: theirs, expression: "true"}
  - {name: whdev.dev/intercept-other1, expression: "false"}
- name: nodes.shop.test
  clientConfig: {service: {namespace: shop, name: webhook, path: /nodes}}
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [nodes]}]`)
}

func inNamespace(user, namespace string) scope.Scope {
	return scope.Scope{User: user, Namespaces: []string{namespace}}
}

func viaRelay() Endpoint {
	return Endpoint{Service: &admissionv1.ServiceReference{Name: "relay"}, Prefix: "/secret/", CA: []byte("our CA")}
}

func TestACopyLeadsToTheRunWithinItsScope(t *testing.T) {
	desired := Desired{Scope: inNamespace("me", "mine"), Timeout: 30}
	original := shop(t)
	made := desired.copyOf(original, viaRelay(), false)

	pods := made.Webhooks[0]
	var conditions []string
	for _, condition := range pods.MatchConditions {
		conditions = append(conditions, condition.Name)
	}
	if !slices.Equal(conditions, []string{"theirs", names.ScopeCondition}) {
		t.Errorf("its conditions are %q", conditions)
	}
	service := pods.ClientConfig.Service
	if service.Name != "relay" || !strings.HasPrefix(*service.Path, "/secret/") || *pods.TimeoutSeconds != 30 {
		t.Errorf("got %s", rawclient.Encode(pods))
	}
	if *service.Path == *made.Webhooks[1].ClientConfig.Service.Path {
		t.Error("two webhooks have one path")
	}
	if tapped := desired.copyOf(original, viaRelay(), true); *tapped.Webhooks[0].TimeoutSeconds != 5 {
		t.Error("a tap changes the installed webhook's timeout")
	}
	if untouched := shop(t); string(rawclient.Encode(original)) != string(rawclient.Encode(untouched)) {
		t.Errorf("the original is now %s", rawclient.Encode(original))
	}
}

func TestThePlanListsAllThatIsDesired(t *testing.T) {
	const head = `{"version":1,"tag":"abcdef",`
	const validatingProbe = `{"resource":"validatingwebhookconfigurations","name":"whdev-run-abcdef"}`
	tests := []struct {
		desired             Desired
		plan                string
		needsWebhook, edits bool
	}{
		{
			Desired{Copies: []webhook.Configuration{webhook.NewConfiguration(webhook.ValidatingKind, "a")}},
			head + `"configurations":[` + validatingProbe +
				`,{"resource":"validatingwebhookconfigurations","name":"a--whdev-abcdef"}]}`,
			true, false,
		},
		{
			Desired{Intercepts: []Intercept{{Original: shop(t), Tap: true}}},
			head + `"intercepts":[{"original":{"resource":"mutatingwebhookconfigurations","name":"shop"},` +
				`"twin":"shop--whdev-abcdef"}],` +
				`"configurations":[{"resource":"mutatingwebhookconfigurations","name":"whdev-run-abcdef"}]}`,
			false, true,
		},
		{
			Desired{Conversions: []Conversion{{CRD: "things.example.com"}}},
			head + `"configurations":[` + validatingProbe + `],"crds":["things.example.com"]}`,
			true, true,
		},
	}
	for _, test := range tests {
		plan := test.desired.Plan("abcdef")
		if got := string(rawclient.Encode(plan)); got != test.plan {
			t.Errorf("got %s\nwant %s", got, test.plan)
		}
		if _, foreign := plan.Own(); len(foreign) > 0 {
			t.Errorf("undo would leave %q", foreign)
		}
		if test.desired.NeedsWebhook() != test.needsWebhook || test.desired.EditsInstalled() != test.edits {
			t.Errorf("wrong for %s", test.plan)
		}
	}
}

func TestOnlyAnUnchangedInterceptIsUpdatedInPlace(t *testing.T) {
	mine := inNamespace("me", "mine")
	other := inNamespace("me", "other")
	intercepting := func(within scope.Scope, intercept Intercept) Desired {
		intercept.Original = shop(t)
		return Desired{Scope: within, Intercepts: []Intercept{intercept}}
	}
	whole := intercepting(mine, Intercept{})
	tests := map[string]struct {
		before, after Desired
		inPlace       bool
	}{
		"copies get a new scope":    {Desired{Scope: mine}, Desired{Scope: other}, true},
		"the same intercept":        {whole, whole, true},
		"an intercept's scope":      {whole, intercepting(other, Intercept{}), false},
		"a tap in place of it":      {whole, intercepting(mine, Intercept{Tap: true}), false},
		"fewer of its webhooks":     {whole, intercepting(mine, Intercept{Only: []string{"pods.shop.test"}}), false},
		"the intercept is left out": {whole, Desired{Scope: mine}, false},
	}
	for name, test := range tests {
		if (&Registration{desired: test.before}).CanBecome(test.after) != test.inPlace {
			t.Errorf("wrong for %s", name)
		}
	}
}

func TestClaimsConflictOnlyOverTheSameRequests(t *testing.T) {
	claimOf := func(within scope.Scope, only ...string) string {
		return string(rawclient.Encode(claim{Version: undo.Version, Scope: within, Only: only}))
	}
	tests := map[string]struct {
		generation, claim string
		only              []string
		conflicts         bool
	}{
		"the same namespace":         {"other1", claimOf(inNamespace("you", "mine")), nil, true},
		"another user and namespace": {"other1", claimOf(inNamespace("you", "yours")), nil, false},
		"my nodes":                   {"other1", claimOf(inNamespace("me", "yours")), nil, true},
		"my nodes, which I leave": {
			"other1",
			claimOf(inNamespace("me", "yours")),
			[]string{"pods.shop.test"},
			false,
		},
		"another webhook": {
			"other1", claimOf(inNamespace("me", "mine"), "nodes.shop.test"), []string{"pods.shop.test"}, false,
		},
		"my earlier generation": {"abcdef-2", claimOf(inNamespace("me", "mine")), nil, false},
		"a later version":       {"other1", `{"version":2}`, nil, true},
	}
	discovery := kube.BuiltIn()
	for name, test := range tests {
		intercept := Intercept{Original: shop(t), Only: test.only}
		intercept.Original.Annotations = map[string]string{names.ClaimPrefix + test.generation: test.claim}
		err := intercept.Conflict(inNamespace("me", "mine"), discovery, "abcdef")
		if IsFinal(err) != test.conflicts {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestARemovedExclusionIsNotPutBack(t *testing.T) {
	r := &Registration{plan: undo.Plan{Generation: "other1"}, endpoint: viaRelay(), excluded: map[string]bool{}}
	installed := shop(t)
	isReverted := func(err error) bool { return errors.As(err, new(*revertedError)) }
	if _, err := r.lackingExclusion(Intercept{}, &installed); !isReverted(err) {
		t.Errorf("without the claim: got %v", err)
	}
	installed.Annotations = map[string]string{r.claimName(): "{}"}
	if lacking, err := r.lackingExclusion(Intercept{}, &installed); err != nil || !slices.Equal(lacking, []int{1}) {
		t.Errorf("with a new webhook: got %v, %v", lacking, err)
	}
	r.excluded[r.endpoint.pathOfWebhook(&installed, &installed.Webhooks[1])] = true
	if _, err := r.lackingExclusion(Intercept{}, &installed); !isReverted(err) {
		t.Errorf("with one that had the exclusion: got %v", err)
	}
}

func TestAnUpstreamIsDialedAsTheAPIServerWould(t *testing.T) {
	to := shop(t).Webhooks[0].ClientConfig
	for spec, want := range map[string]string{
		"{clusterIP: 10.0.0.7}":                          "10.0.0.7:443",
		"{clusterIP: 'fd00::7'}":                         "[fd00::7]:443",
		"{type: ExternalName, externalName: hooks.test}": "hooks.test:443",
		"{clusterIP: None}":                              "",
	} {
		upstream := upstreamOf(to, &corev1.Service{Spec: decode[corev1.ServiceSpec](t, spec)})
		if upstream.Address != want || upstream.URL != "https://webhook.shop.svc/pods" {
			t.Errorf("%s: got %+v", spec, upstream)
		}
	}
}

func TestAFinalErrorStaysWhole(t *testing.T) {
	if err := whileDoing("claiming", stopf("no")); !IsFinal(err) || err.Error() != "no" {
		t.Errorf("got %v", err)
	}
	if err := whileDoing("claiming", errors.New("no")); IsFinal(err) || err.Error() != "claiming: no" {
		t.Errorf("got %v", err)
	}
}
