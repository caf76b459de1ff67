package inventory

import (
	"reflect"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

func installed(name string) webhook.Configuration {
	return webhook.NewConfiguration(webhook.MutatingKind, name)
}

func ofRun(name, generation string) webhook.Configuration {
	c := installed(name)
	c.Labels = names.Labels(generation)
	return c
}

func ref(name string) names.Ref { return names.RefOf(webhook.MutatingKind, name) }

func TestLeftoversTellTheirOwnPlans(t *testing.T) {
	claimed := installed("claimed")
	claimed.Annotations = map[string]string{names.ClaimPrefix + "aaaaaa": "{}", names.ClaimPrefix + "../x": "{}"}
	claimed.Webhooks = []webhook.Webhook{{MatchConditions: []admissionv1.MatchCondition{
		{Name: names.ClaimPrefix + "aaaaaa"}, {Name: names.ClaimPrefix + "bbbbbb"}, {Name: "theirs"},
	}}}

	longStep := undo.NewIntercept(ref(strings.Repeat("x", 253)), "cccccc")
	intercepting := ofRun(longStep.Copy, "cccccc")
	intercepting.Finalizers = []string{names.InterceptFinalizer}
	ownPlan := undo.Plan{Version: undo.Version, Intercepts: []undo.Intercept{longStep}}
	intercepting.Annotations = map[string]string{names.PlanAnnotation: string(rawclient.Encode(ownPlan))}

	unannotated := ofRun("shop--whdev-dddddd", "dddddd")
	unannotated.Finalizers = []string{names.InterceptFinalizer}

	redirected := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		Name:        "things.example.com",
		Annotations: map[string]string{names.RedirectAnnotation: `{"version":1,"tag":"aaaaaa"}`},
	}}
	configurations := []webhook.Configuration{
		claimed, intercepting, unannotated,
		installed("untouched"),
		ofRun("whdev-run-aaaaaa", "aaaaaa"),
		ofRun("policy-with-forged-labels", "eeeeee"),
	}

	got := plansFromObjects(configurations, []metav1.PartialObjectMetadata{redirected, {}})
	want := map[string]undo.Plan{
		"aaaaaa": {
			Intercepts:     []undo.Intercept{undo.NewIntercept(ref("claimed"), "aaaaaa")},
			Configurations: []names.Ref{ref("whdev-run-aaaaaa")},
			CRDs:           []string{"things.example.com"},
		},
		"bbbbbb": {Intercepts: []undo.Intercept{undo.NewIntercept(ref("claimed"), "bbbbbb")}},
		"cccccc": {Intercepts: []undo.Intercept{longStep}},
		"dddddd": {Intercepts: []undo.Intercept{undo.NewIntercept(ref("shop"), "dddddd")}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %s", rawclient.Encode(got))
	}
	if others := (Inventory{Configurations: configurations}).Installed(); len(others) != 2 {
		t.Errorf("%d configurations are not whdev's", len(others))
	}
}

func TestARunIsAliveWhileItBeatsAndHasNotEndedHere(t *testing.T) {
	local := state.Dir(t.TempDir())
	release, err := local.Begin("ended1")
	if err != nil {
		t.Fatal(err)
	}
	release()

	now := time.Now()
	tests := []struct {
		generation string
		silence    time.Duration
		alive      bool
	}{
		{"remote", timeouts.RunDead, true},
		{"remote", timeouts.RunDead + time.Second, false},
		{"ended1-2", 0, false},
	}
	for _, test := range tests {
		role := metav1.ObjectMeta{
			Labels:            names.Labels(test.generation),
			CreationTimestamp: metav1.NewTime(now.Add(-test.silence)),
		}
		if run := runOf(role, now, local); run.Alive != test.alive || run.Age != test.silence {
			t.Errorf("%+v: got %+v", test, run)
		}
	}
}
