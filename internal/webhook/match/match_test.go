package match

import (
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
)

func resource(group, version, name, kind string) kube.Resource {
	groupVersion := schema.GroupVersion{Group: group, Version: version}
	name, subresource, _ := strings.Cut(name, "/")
	return kube.Resource{
		GroupVersionResource: groupVersion.WithResource(name),
		Subresource:          subresource,
		Kind:                 groupVersion.WithKind(kind),
		Namespaced:           name != "nodes",
	}
}

func served() *kube.Discovery {
	return &kube.Discovery{Unlisted: []string{"metrics.k8s.io"}, Resources: []kube.Resource{
		resource("", "v1", "pods", "Pod"),
		resource("", "v1", "pods/status", "Pod"),
		resource("", "v1", "nodes", "Node"),
		resource("", "v1", "events", "Event"),
		resource("events.k8s.io", "v1", "events", "Event"),
		resource("batch", "v1", "cronjobs", "CronJob"),
		resource("shop.example.com", "v1", "things", "Thing"),
		resource("shop.example.com", "v2", "things", "Thing"),
		resource("shop.example.com", "v1", "thingys", "Thingy"),
		resource(admissionv1.GroupName, "v1", "validatingwebhookconfigurations", "ValidatingWebhookConfiguration"),
	}}
}

// rule reads "OPERATION GROUP VERSION RESOURCE", with "core" for the core group.
func rule(text string) Rule {
	parts := strings.Fields(text)
	return Rule{
		Operations: []admissionv1.OperationType{admissionv1.OperationType(parts[0])},
		Rule: admissionv1.Rule{
			APIGroups: []string{strings.TrimPrefix(parts[1], "core")}, APIVersions: parts[2:3], Resources: parts[3:],
		},
	}
}

// decide is about an object with the label app=web, in a namespace with the label team=shop.
// The request is "OPERATION RESOURCE", and the webhook has one rule and further fields in YAML.
func decide(t *testing.T, request, ruleText, fields string) Decision {
	t.Helper()
	hook := admissionv1.MutatingWebhook{Rules: []Rule{rule(ruleText)}}
	if err := yaml.UnmarshalStrict([]byte(fields), &hook); err != nil {
		t.Fatal(err)
	}

	operation, name, _ := strings.Cut(request, " ")
	r := Request{
		Operation:       admissionv1.OperationType(operation),
		Namespace:       "shop",
		NamespaceLabels: map[string]string{"team": "shop"},
		User:            &user.DefaultInfo{Name: "me"},
	}
	r.Resource, _ = served().Find(func(other kube.Resource) bool { return other.Name() == name })
	r.Object = &unstructured.Unstructured{}
	r.Object.SetGroupVersionKind(r.Resource.Kind)
	r.Object.SetLabels(map[string]string{"app": "web"})
	if r.Operation == admissionv1.Delete {
		r.OldObject = r.Object
		r.Object = nil
	}
	return NewMatcher(served(), nil).Decide(t.Context(), &hook, r)
}

func TestRulesAndSelectors(t *testing.T) {
	const all = "* * * */*"
	for _, test := range []struct {
		request, rule, fields string
		want                  Miss
		says                  string
	}{
		{"CREATE pods", "CREATE core v1 pods", "", NoMiss, "it names CREATE on pods"},
		{"UPDATE pods/status", all, "", NoMiss, "pods/status"},
		{"CREATE things", "CREATE shop.example.com v2 things", "", NoMiss, "converted to shop.example.com/v2"},
		{"CREATE events", "CREATE events.k8s.io v1 events", "", NoMiss, "converted to events.k8s.io/v1"},
		{"CREATE things", "CREATE shop.example.com v2 things", "matchPolicy: Exact", OtherVersion, "not convert"},
		{"DELETE pods", "CREATE core v1 pods", "", NearRule, "does not have DELETE"},
		{"CREATE pods", "CREATE core v1 Pod", "", NearRule, `spelt "pods"`},
		{"CREATE cronjobs", "CREATE batch/v1 v1 cronjobs", "", NearRule, "goes in apiVersions"},
		{"UPDATE pods/status", "UPDATE core v1 *", "", Subresource, "add pods/status"},
		{"CREATE pods", "CREATE batch v1 cronjobs", "", Unrelated, "they are for cronjobs"},
		{"CREATE things", "CREATE shop.example.com v1 thingys", "", Unrelated, "they are for thingys"},
		{"CREATE pods", all, "rules: []", Unrelated, "no rules"},
		{"CREATE validatingwebhookconfigurations", all, "", Unrelated, "never sends"},
		{"CREATE pods", all, "namespaceSelector: {matchLabels: {team: shop}}", NoMiss, ""},
		{"CREATE pods", all, "namespaceSelector: {matchLabels: {team: mail}}", Selector, "shop has team=shop"},
		{"CREATE pods", all, "namespaceSelector: {matchLabels: {app: web}}", Selector, "only an objectSelector"},
		{"CREATE nodes", all, "namespaceSelector: {matchLabels: {team: mail}}", NoMiss, ""},
		{"DELETE pods", all, "objectSelector: {matchLabels: {app: web}}", NoMiss, ""},
		{"CREATE pods", all, "objectSelector: {matchLabels: {tier: db}}", Selector, "the Pod has no label tier"},
		{"CONNECT pods", all, "objectSelector: {matchLabels: {app: web}}", Selector, "a CONNECT request"},
	} {
		got := decide(t, test.request, test.rule, test.fields)
		if got.Miss != test.want || got.Called != (test.want == NoMiss) || !strings.Contains(got.Reason, test.says) {
			t.Errorf("%+v: got %+v", test, got)
		}
	}
}

func TestConditions(t *testing.T) {
	for _, test := range []struct {
		operation, name, expression string
		want                        Miss
		wantError                   ConditionError
	}{
		{"CREATE", "a", "request.userInfo.username == 'me'", NoMiss, NoConditionError},
		{"CREATE", "a", "false", ConditionFalse, NoConditionError},
		{"CREATE", names.ClaimPrefix + "abc", "false", ConditionFalse, NoConditionError},
		{"CREATE", names.ScopeCondition, "false", OutsideScope, NoConditionError},
		{"CREATE", "a", "1 +", ConditionFailed, DoesNotCompile},
		{"DELETE", "a", "object.kind == 'Pod'", ConditionFailed, ReadsNull},
		{"CREATE", "a", "oldObject.kind == 'Pod'", ConditionFailed, ReadsNull},
		{"CREATE", "a", "'a' in object.metadata.annotations", ConditionFailed, ReadsAbsentMetadata},
		{"CREATE", "a", "object.spec.replicas > 1", ConditionFailed, OtherConditionError},
	} {
		const format = "{failurePolicy: Ignore, matchConditions: [{name: %q, expression: %q}]}"
		got := decide(t, test.operation+" pods", "* * * *", fmt.Sprintf(format, test.name, test.expression))
		if got.Miss != test.want || got.ConditionError != test.wantError {
			t.Errorf("%+v: got %+v", test, got)
		}
	}
}

func TestFindUnserved(t *testing.T) {
	for text, want := range map[string]string{
		"* core v1 pods nodes":            "[]",
		"* metrics.k8s.io v1 anything":    "[]",
		"* core v2 pods":                  "[{pods in the core group pods is at version v1, not v2}]",
		"* core v1 cronjobs":              `[{cronjobs in the core group cronjobs is in the group "batch", not ""}]`,
		"* batch.example.com v1 cronjobs": "[{cronjobs in group batch.example.com }]",
	} {
		if got := fmt.Sprint(FindUnserved(rule(text), served())); got != want {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

type testScope struct{ user, namespace string }

func (s testScope) SharesUser(other testScope) bool      { return s.user == other.user }
func (s testScope) SharesNamespace(other testScope) bool { return s.namespace == other.namespace }

func TestCollide(t *testing.T) {
	mine := testScope{"me", "shop"}
	sameUser := testScope{"me", "mail"}
	sameNamespace := testScope{"you", "shop"}
	for _, test := range []struct {
		a, b  string
		other testScope
		want  bool
	}{
		{"CREATE core v1 pods", "* * * *", sameNamespace, true},
		{"CREATE core v1 pods", "* * * *", sameUser, false},
		{"CREATE core v1 nodes", "* * * *", sameUser, true},
		{"CREATE core v1 nodes", "* * * *", sameNamespace, false},
		{"CREATE new.io v1 news", "CREATE new.io v2 news", sameNamespace, true},
		{"CREATE core v1 pods", "UPDATE core v1 pods", mine, false},
		{"* core v1 pods", "* core v1 pods/status", mine, false},
	} {
		if got := Collide([]Rule{rule(test.a)}, mine, []Rule{rule(test.b)}, test.other, served()); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}
