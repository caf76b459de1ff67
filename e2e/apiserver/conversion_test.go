package apiserver

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	f "github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/webhook"
)

func things(u *h.User, group, version string) string {
	return fmt.Sprintf("/apis/%s/%s/namespaces/%s/things", group, version, u.Namespace)
}

func same(e h.Exchange) { e.Convert(func(jsondoc.Object) {}) }

func TestConversionIsTakenOnlyWhereThatIsSafe(t *testing.T) {
	u, other := h.NewUser(t), h.NewUser(t)
	const group, path = "safe.example.com", names.CRDsPath + "/things.safe.example.com"
	crd := strings.Replace(h.CRD(group, h.ScaffoldConversion), "{name: things."+group+"}", "{name: things."+group+", annotations: {cert-manager.io/inject-ca-from: a/b}}", 1)
	u.Write("crd.yaml", crd)
	other.Write("crd.yaml", crd)
	flags := []string{"-f", "crd.yaml", "--to", u.Webhook(same)}
	u.Contains(u.Run(1, append([]string{"up"}, flags...)...).Stderr, "not installed", "--install-crds")
	u.Install(crd)
	original := h.Essence(u.Get(path))

	up := u.Up(flags...)
	u.Must(u.Create(h.Thing(group, "v2", "mine")).Err)
	up.Call("that converts", func(c *records.Call) bool { return c.Verdict == analyze.Converted && c.From == "v2" && c.To == "v1" })
	u.Lacks(fmt.Sprint(jsondoc.Keys(jsondoc.Get[jsondoc.Object](u.Get(path).Object, "metadata", "annotations"))), "inject-ca-from")
	u.Contains(other.Run(1, "up", "--intercept", "crd/things."+group, "--to", u.FreePort()).Stderr, "run "+up.Ready.Run+" holds the conversion")
	up.Stop()
	u.Contains(h.Essence(u.Get(path)), original)

	up = other.Up("--intercept", "crd/things."+group, "--to", flags[3])
	u.Eventually("a read at v2 fails as it would without the run", func() error {
		said := u.Get(things(u, group, "v2") + "/mine").String()
		return h.Expect(strings.Contains(said, "outside the run's namespaces") && strings.Contains(said, "does not exist"), "got %s", said)
	})
	up.Stop()
	up = other.Up("--intercept", "crd/things."+group, "-A", "--to", flags[3])
	u.Eventually("a read at v2", func() error { return u.Get(things(u, group, "v2") + "/mine").Err })
	up.Kill(true)
	// Even with the owner ClusterRole gone, the CRD says how to undo the edit.
	u.Must(u.Delete(names.ClusterRolesPath + "/whdev-run-" + up.Ready.Run).Err)
	u.Run(0, "down")
	u.Contains(h.Essence(u.Get(path)), original)
	u.Must(u.Leftovers())

	up = u.Up(flags...)
	u.Must(u.Patch(path, `{"spec":{"conversion":{"webhook":{"clientConfig":{"url":"https://elsewhere.invalid/","caBundle":null}}}}}`).Err)
	up.Wait(1)
	u.Contains(up.Output(), `field manager "tester"`)
	u.Contains(u.Get(path).String(), "elsewhere.invalid", "inject-ca-from")
}

func TestConversionFindings(t *testing.T) {
	u := h.NewUser(t)
	const group = "bad.example.com"
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	u.Install(u.Read("crd.yaml"))
	edit := func(change func(jsondoc.Object)) func(h.Exchange) { return func(e h.Exchange) { e.Convert(change) } }
	tests := map[string]struct {
		code   f.Code
		answer func(h.Exchange)
	}{
		"old-version": {f.ConversionBadResponse, edit(func(o jsondoc.Object) { o["apiVersion"] = group + "/v2" })},
		"no-metadata": {f.ConversionBadResponse, edit(func(o jsondoc.Object) { delete(o, "metadata") })},
		"other-kind":  {f.ConversionBadResponse, edit(func(o jsondoc.Object) { o["kind"] = "Other" })},
		"bad-label": {f.ConversionBadResponse, edit(func(o jsondoc.Object) {
			jsondoc.Get[jsondoc.Object](o, "metadata")["labels"] = jsondoc.Object{"a": "no spaces"}
		})},
		"no-status":   {f.ConversionBadResponse, func(e h.Exchange) { e.Respond(`"convertedObjects":[]`) }},
		"no-objects":  {f.ConversionBadResponse, func(e h.Exchange) { e.Respond(`"result":{"status":"Success"}`) }},
		"refused":     {f.ConversionFailsOnOneObject, func(e h.Exchange) { e.Respond(`"result":{"status":"Failure","message":"no"}`) }},
		"no-uid":      {f.UIDMismatch, func(e h.Exchange) { e.UID = ""; same(e) }},
		"no-typemeta": {f.MissingTypeMeta, func(e h.Exchange) { e.Say(`{"response":{}}`) }},
		"panic":       {f.HandlerPanic, func(h.Exchange) { panic(http.ErrAbortHandler) }},
		"lossy":       {f.ConversionLossy, edit(func(o jsondoc.Object) { jsondoc.Delete(o, "spec", "b") })},
	}
	up := u.Up("-f", "crd.yaml", "--to", u.Webhook(func(e h.Exchange) {
		if test, ok := tests[webhook.HeadOf(e.Objects[0]).Metadata.Name]; ok {
			test.answer(e)
			return
		}
		same(e)
	}))
	for name, test := range tests {
		answer := u.Try(h.Thing(group, "v2", name))
		call := up.Call("with "+string(test.code), func(c *records.Call) bool { return c.Name == name && f.Has(c.Findings, test.code) })
		if call.Outcome != outcomeOf(answer) {
			t.Errorf("%s: whdev predicts %s, and the API server says: %s", name, call.Outcome, answer)
		}
	}
}

func TestThousandStoredObjects(t *testing.T) {
	u := h.NewUser(t)
	const group = "many.example.com"
	u.Install(h.CRD(group, "{strategy: None}"))
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	for i := range 1000 {
		u.Must(u.Create(h.Thing(group, "v1", fmt.Sprint("thing-", i))).Err)
	}
	var converted atomic.Int64
	up := u.Start("up", "-f", "crd.yaml", "--to", u.Webhook(func(e h.Exchange) { converted.Add(int64(len(e.Objects))); same(e) }))
	up.Await("is ready")
	u.Eventually("every object is converted", func() error {
		err := u.Get(things(u, group, "v2")).Err
		return h.Expect(err == nil && converted.Load() >= 1000, "%d so far: %v", converted.Load(), err)
	})
	up.Stop()
	if u.Contains(up.Output(), "more like it"); strings.Count(up.Output(), "\n") > 120 {
		t.Fatalf("the terminal got %d lines", strings.Count(up.Output(), "\n"))
	}
}
