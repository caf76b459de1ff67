package apiserver

import (
	"fmt"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// droppingB has a seeded bug. It writes a zero where it should copy spec.b, as Go does without omitempty.
func droppingB(e h.Exchange) {
	e.Convert(func(object jsondoc.Object) {
		if spec := jsondoc.Get[jsondoc.Object](object, "spec"); spec != nil {
			spec["b"] = ""
		}
	})
}

func thingWith(group, name, spec string) string {
	return fmt.Sprintf("{apiVersion: %s/v2, kind: Thing, metadata: {name: %s}, spec: %s}", group, name, spec)
}

func TestCheckCatchesADroppedFieldThatTheSampleLacks(t *testing.T) {
	const group = "check.example.com"
	u := h.NewUser(t)
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	u.Write("sample.yaml", thingWith(group, "small", "{a: one}"))
	check := func(status int, handle func(h.Exchange)) h.Result {
		return u.Run(status, "check", "-f", "sample.yaml", "--webhooks", "crd.yaml", "--to", u.Webhook(handle))
	}
	u.Contains(check(0, h.Exchange.ConvertUnchanged).Stderr, "v1 through v2: tried with", "which is all", "0 failures")
	u.Contains(check(1, droppingB).All(), "loses spec.b", "1 failure in")
}

func TestALiveRunChecksEachNewSetOfFields(t *testing.T) {
	const group = "shapes.example.com"
	u := h.NewUser(t)
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	u.Cleanup(func() { u.RemoveCRD("things." + group) })
	up := u.Up("-f", "crd.yaml", "--install-crds", "-n", u.Namespace, "--to", u.Webhook(droppingB))

	// The first has the same keys as the second, and nothing to lose.
	u.Eventually("it is served", func() error { return u.Create(thingWith(group, "empty", `{a: one, b: ""}`)).Err })
	u.Accepted(u.Create(thingWith(group, "full", "{a: one, b: two}")))
	u.Contains(up.Finding(findings.ConversionLossy).Message, "loses spec.b")

	// Its first call has nothing to lose either, so only the run's CRD can show the bug.
	u.Write("first.json", u.Run(0, "show", "1", "--export", "fixture").Stdout)
	u.Contains(u.Run(1, "check", "1").Stdout, "loses spec.b")
	up.Stop()
	elsewhere := u.Colleague()
	elsewhere.Write("first.json", u.Read("first.json"))
	said := elsewhere.Run(1, "check", "-f", "first.json", "--to", u.Webhook(h.Exchange.ConvertUnchanged)).Stderr
	u.Contains(said, "does not pass without its CRD")
}
