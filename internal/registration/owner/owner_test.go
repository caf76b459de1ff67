package owner

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/registration/undo"
)

func TestTheRelayMayTouchOnlyWhatThePlanNames(t *testing.T) {
	mutating := func(name string) names.Ref { return names.RefOf("MutatingWebhookConfiguration", name) }
	plan := undo.Plan{
		Generation:     "abcdef",
		Configurations: []names.Ref{mutating("whdev-run-abcdef"), mutating("a--whdev-abcdef")},
		Intercepts:     []undo.Intercept{undo.NewIntercept(mutating("shop"), "abcdef")},
		CRDs:           []string{"things.example.com"},
	}
	var got []string
	for _, rule := range rules(plan) {
		got = append(got, strings.Join(slices.Concat(rule.Verbs, rule.Resources, rule.ResourceNames), " "))
	}
	want := []string{
		"get delete clusterroles whdev-run-abcdef",
		"get delete mutatingwebhookconfigurations whdev-run-abcdef a--whdev-abcdef",
		"get patch mutatingwebhookconfigurations shop",
		"get patch delete mutatingwebhookconfigurations shop--whdev-abcdef",
		"get patch customresourcedefinitions things.example.com",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// Version 1 is released: another user's whdev reads this.
func TestVersion1OfARecord(t *testing.T) {
	const stored = `{"version":1,"machine":"laptop","route":"relay",` +
		`"scope":{"user":"me","namespaces":["a"],"all":true}}`
	record := Record{
		Machine: "laptop",
		Route:   "relay",
		Scope:   scope.Scope{User: "me", Namespaces: []string{"a"}, All: true},
	}
	if written := annotations(record, undo.Plan{})["whdev.dev/run"]; written != stored {
		t.Errorf("it is written as %s", written)
	}
	record.Version = 1
	read := RecordOf(metav1.ObjectMeta{Annotations: map[string]string{"whdev.dev/run": stored}})
	if !reflect.DeepEqual(read, record) {
		t.Errorf("it is read as %+v", read)
	}
}

func TestOnlyTheHeartbeatCountsAsABeat(t *testing.T) {
	at := func(second int64) *metav1.Time { return &metav1.Time{Time: time.Unix(second, 0)} }
	role := metav1.ObjectMeta{
		CreationTimestamp: *at(1),
		ManagedFields:     []metav1.ManagedFieldsEntry{{Manager: "kubectl", Time: at(9)}},
	}
	if got := LastBeat(role).Unix(); got != 1 {
		t.Errorf("before the first beat: got %d", got)
	}
	role.ManagedFields = append(role.ManagedFields, metav1.ManagedFieldsEntry{Manager: "whdev-heartbeat", Time: at(5)})
	if got := LastBeat(role).Unix(); got != 5 {
		t.Errorf("after it: got %d", got)
	}
}
