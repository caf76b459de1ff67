package audit

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/webhook"
)

func TestAPatchThatLeavesTheSameObjectIsNoChange(t *testing.T) {
	const object = `{"metadata":{"name":"a"},"spec":{"containers":[{"name":"a"}],"overhead":{"cpu":"1"}}}`
	for _, test := range []struct {
		kind, operation string
		changes         bool
	}{
		{"Pod", `"op":"replace","path":"/metadata/name","value":"a"`, false},
		{"Pod", `"op":"replace","path":"/spec/overhead/cpu","value":"1000m"`, false},
		{"Pod", `"op":"add","path":"/spec/ofALaterRelease","value":true`, true},
		{"Pod", `"op":"remove","path":"/spec/overhead"`, true},
		{"Thing", `"op":"add","path":"/status","value":{"ready":false}`, false},
		{"Thing", `"op":"remove","path":"/spec"`, true},
	} {
		patch := []byte("[{" + test.operation + "}]")
		patched, err := analyze.ApplyPatch([]byte(object), patch)
		if err != nil {
			t.Fatal(err)
		}
		kind := metav1.GroupVersionKind{Version: "v1", Kind: test.kind}
		review := &webhook.Review{ObjectKind: kind, Object: []byte(object)}
		if got := changesObject(analyze.Report{Review: review, Patch: patch, Patched: patched}); got != test.changes {
			t.Errorf("%s %s: got %v", test.kind, patch, got)
		}
	}
}
