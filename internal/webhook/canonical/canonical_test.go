package canonical

import (
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

func TestWhatTheAPIServerTellsApart(t *testing.T) {
	for _, test := range []struct {
		kind, a, b string
		areEqual   bool
	}{
		{"Pod", `{"spec":{"containers":[{}]}}`, `{"spec":{"containers":[{"resources":{}}]}}`, true},
		{"Pod", `{"spec":{"overhead":{"cpu":"1"}}}`, `{"spec":{"overhead":{"cpu":"1000m"}}}`, true},
		{"Pod", `{"spec":{}}`, `{"spec":{"securityContext":{}}}`, false},
		{"Pod", `{"spec":{"ofALaterRelease":1}}`, `{"spec":{"ofALaterRelease":2}}`, false},
		{"Pod", `{"spec":{"ofALaterRelease":1}}`, `{"spec":{}}`, false},
		{"Pod", `{"spec":{"hostname":1}}`, `{"spec":{}}`, false},
		{"Thing", `{"metadata":{}}`, `{"metadata":{"creationTimestamp":null,"labels":{},"managedFields":[]}}`, true},
		{"Thing", `{"metadata":{}}`, `{"metadata":{"labels":{"a":""}}}`, false},
		{"Thing", `{}`, `{"status":{"ready":false}}`, true},
		{"Thing", `{}`, `{"status":{"ready":true}}`, false},
		{"Thing", `{"spec":{}}`, `{"spec":{"suspend":false}}`, false},
		{"Thing", `{"spec":{}}`, `{"spec":{"selector":{}}}`, false},
	} {
		kind := schema.GroupVersionKind{Version: "v1", Kind: test.kind}
		a, b := Both(kind, jsondoc.Parse([]byte(test.a)), jsondoc.Parse([]byte(test.b)))
		if reflect.DeepEqual(a, b) != test.areEqual {
			t.Errorf("%s %s and %s became %v and %v", test.kind, test.a, test.b, a, b)
		}
	}
}
