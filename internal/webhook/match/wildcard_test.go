package match

import (
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/kube"
)

func TestAllOfAnAbsentGroupIsNoMisspelling(t *testing.T) {
	all := []string{"*"}
	rule := Rule{Rule: admissionv1.Rule{APIGroups: []string{"networking.mesh.io"}, APIVersions: all, Resources: all}}
	if got := FindUnserved(rule, kube.BuiltIn()); len(got) != 1 || got[0].Hint != "" {
		t.Errorf("got %+v", got)
	}
}
