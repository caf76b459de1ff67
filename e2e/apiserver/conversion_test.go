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

func TestConversionIsTakenOnlyWhereThatIsSafe(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	other := u.Colleague()
	const group, path = "safe.example.com", names.CRDsPath + "/things.safe.example.com"
	crd := h.WithMetadata(h.CRD(group, h.ScaffoldConversion), "annotations: {cert-manager.io/inject-ca-from: a/b}")
	u.Write("crd.yaml", crd)
	other.Write("crd.yaml", crd)
	flags := []string{"-f", "crd.yaml", "--to", u.Webhook(h.Exchange.ConvertUnchanged)}
	u.Contains(u.UpFails(flags...), "not installed", "--install-crds")
	u.Install(crd)
	original := u.Essence(path)

	up := u.Up(flags...)
	u.Must(u.Create(h.Thing(group, "v2", "mine")).Err)
	up.Call("that converts", func(c *records.Call) bool {
		return c.Verdict == analyze.Converted && c.From == "v2" && c.To == "v1"
	})
	annotations := jsondoc.Get[jsondoc.Object](u.Get(path).Object, "metadata", "annotations")
	annotationKeys := fmt.Sprint(jsondoc.Keys(annotations))
	u.Contains(annotationKeys, "whdev.dev/conversion")
	u.Lacks(annotationKeys, "inject-ca-from")
	refusal := other.UpFails("--intercept", "crd/things."+group, "--to", u.FreePort())
	u.Contains(refusal, "run "+up.Ready.Run+" holds the conversion")
	up.Stop()
	u.Equal(u.Essence(path), original)

	up = other.Up("--intercept", "crd/things."+group, "--to", flags[3])
	u.Eventually("a read at v2 fails as it would without the run", func() error {
		return u.Get(u.Things(group, "v2")+"/mine").Has("outside the run's namespaces", "does not exist")
	})
	up.Stop()
	up = other.Up("--intercept", "crd/things."+group, "-A", "--to", flags[3])
	u.Eventually("a read at v2", func() error { return u.Get(u.Things(group, "v2") + "/mine").Err })
	up.KillWithWatchdog()
	// Even with the owner ClusterRole gone, the CRD says how to undo the edit.
	u.Must(u.Delete(h.OwnerPath(up.Ready.Run)).Err)
	u.Run(0, "down")
	u.Equal(u.Essence(path), original)
	u.Must(u.Leftovers())

	up = u.Up(flags...)
	const elsewhere = `{"url":"https://elsewhere.invalid/","caBundle":null}`
	u.Must(u.Patch(path, mergeClientConfig(elsewhere)).Err)
	up.Wait(1)
	u.Contains(up.Output(), `field manager "tester"`)
	u.Contains(u.Get(path).String(), "elsewhere.invalid", "inject-ca-from")
}

func TestConversionFindings(t *testing.T) {
	t.Parallel()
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
		"no-status":  {f.ConversionBadResponse, func(e h.Exchange) { e.Respond(`"convertedObjects":[]`) }},
		"no-objects": {f.ConversionBadResponse, func(e h.Exchange) { e.Respond(`"result":{"status":"Success"}`) }},
		"refused": {f.ConversionFailsOnOneObject, func(e h.Exchange) {
			e.Respond(`"result":{"status":"Failure","message":"no"}`)
		}},
		"no-uid":      {f.UIDMismatch, func(e h.Exchange) { e.UID = ""; e.ConvertUnchanged() }},
		"no-typemeta": {f.MissingTypeMeta, func(e h.Exchange) { e.Say(`{"response":{}}`) }},
		"panic":       {f.HandlerPanic, func(h.Exchange) { panic(http.ErrAbortHandler) }},
		"lossy":       {f.ConversionLossy, edit(func(o jsondoc.Object) { jsondoc.Delete(o, "spec", "b") })},
	}
	to := u.Webhook(func(e h.Exchange) {
		if test, ok := tests[webhook.HeadOf(e.Objects[0]).Metadata.Name]; ok {
			test.answer(e)
			return
		}
		e.ConvertUnchanged()
	})
	up := u.Up("-f", "crd.yaml", "--to", to)
	for name, test := range tests {
		answer := u.Try(h.Thing(group, "v2", name))
		call := up.Call("with "+string(test.code), func(c *records.Call) bool {
			return c.Name == name && f.Has(c.Findings, test.code)
		})
		if call.Outcome != outcomeOf(answer) {
			t.Errorf("%s: whdev predicts %s, and the API server says: %s", name, call.Outcome, answer)
		}
	}
}

func TestThousandStoredObjects(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "many.example.com"
	u.Install(h.CRD(group, "{strategy: None}"))
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	for i := range 1000 {
		u.Must(u.Create(h.Thing(group, "v1", fmt.Sprint("thing-", i))).Err)
	}
	var converted atomic.Int64
	to := u.Webhook(func(e h.Exchange) {
		converted.Add(int64(len(e.Objects)))
		e.ConvertUnchanged()
	})
	up := u.StartUp("-f", "crd.yaml", "--to", to)
	up.Await("is ready")
	u.Eventually("every object is converted", func() error {
		err := u.Get(u.Things(group, "v2")).Err
		return h.Expect(err == nil && converted.Load() >= 1000, "%d so far: %v", converted.Load(), err)
	})
	up.Stop()
	u.Contains(up.Output(), "more like it")
	if strings.Count(up.Output(), "\n") > 120 {
		t.Fatalf("the terminal got %d lines", strings.Count(up.Output(), "\n"))
	}
}

// mergeClientConfig writes a merge patch for the clientConfig of a CRD's conversion webhook.
func mergeClientConfig(fields string) string {
	return `{"spec":{"conversion":{"webhook":{"clientConfig":` + fields + `}}}}`
}
