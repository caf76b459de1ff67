package apiserver

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
)

const lastApplied = "kubectl.kubernetes.io/last-applied-configuration"

// applyClientSide sends what "kubectl apply" does: a three-way patch from its annotation.
func applyClientSide(u *h.User, group, yaml string) error {
	_, plain := u.Locate(yaml)
	annotated := jsondoc.Parse(plain)
	metadata := jsondoc.Get[jsondoc.Object](annotated, "metadata")
	metadata["annotations"] = jsondoc.Object{lastApplied: string(plain) + "\n"}
	current := u.Get(h.CRDPath(group))
	if current.Err != nil {
		return u.Create(string(jsondoc.Encode(annotated))).Err
	}
	last := jsondoc.Get[string](current.Object, "metadata", "annotations", lastApplied)
	patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(
		[]byte(last), jsondoc.Encode(annotated), jsondoc.Encode(current.Object))
	u.Must(err)
	request := u.Admin.Request(http.MethodPatch, h.CRDPath(group))
	request.SetHeader("Content-Type", string(types.MergePatchType))
	return h.Do(request.Param("fieldManager", "kubectl-client-side-apply").Body(patch)).Err
}

func TestMakeInstallDoesNotEndTheRun(t *testing.T) {
	t.Parallel()
	const group = "reapplied.example.com"
	crd := h.CRD(group, h.ScaffoldConversion)
	clientSide := func(u *h.User) error { return applyClientSide(u, group, crd) }
	serverSide := func(u *h.User) error { return u.Apply("kubectl", crd).Err }
	byWhdev := func(*h.User) error { return nil }
	for name, test := range map[string]struct{ first, again func(*h.User) error }{
		"client-side":              {clientSide, clientSide},
		"server-side":              {serverSide, serverSide},
		"client-side, after whdev": {byWhdev, clientSide},
		"server-side, after whdev": {byWhdev, serverSide},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := h.NewUser(t)
			t.Cleanup(func() { u.RemoveCRD("things." + group) })
			u.Write("crd.yaml", crd)
			u.Must(test.first(u))
			flags := []string{"-f", "crd.yaml", "--install-crds", "--to", u.Webhook(h.Marking("laptop"))}
			up := u.Up(flags...)
			for range 4 {
				u.Must(test.again(u))
				up.Await("redirected again")
				u.Eventually("it converts", func() error { return u.Try(h.Thing(group, "v2", "a")).Has("laptop") })
			}
			up.Stop()
			u.Lacks(up.Output(), "rebuilding")
			applied := u.Essence(h.CRDPath(group))
			u.Contains(applied, `"name":"webhook-service"`)
			u.Lacks(applied, "caBundle", "whdev.dev/conversion", `"url"`)

			before := applied + managers(u, "things."+group)
			u.Up(flags...).Stop()
			u.Equal(u.Essence(h.CRDPath(group))+managers(u, "things."+group), before)
		})
	}
}

func TestAToolThatKeepsRevertingEndsTheRun(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "synced.example.com"
	crd := h.CRD(group, h.ScaffoldConversion)
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	u.Must(u.Apply("gitops", crd).Err)
	u.Write("crd.yaml", crd)
	up := u.Up("-f", "crd.yaml", "--to", u.Webhook(h.Exchange.ConvertUnchanged))
	for range 7 {
		u.Must(u.Apply("gitops", crd).Err)
		up.Await("redirected again")
	}
	u.Must(u.Apply("gitops", crd).Err)
	up.Wait(1)
	u.Contains(up.Output(), `field manager "gitops"`, "does not fight")
	u.Must(u.Leftovers())
}

// gadgets writes a CRD with the given versions, of which the last is stored, and with some fields in its spec.
func gadgets(group, fields, conversion string, versions ...string) string {
	var all []string
	for at, name := range versions {
		all = append(all, fmt.Sprintf("{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: "+
			"{type: object, properties: {spec: {type: object, properties: {%s}}}}}}",
			name, at == len(versions)-1, fields))
	}
	return fmt.Sprintf("{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, "+
		"metadata: {name: things.%s}, spec: {group: %[1]s, scope: Namespaced, "+
		"names: {kind: Thing, plural: things}, conversion: %s, versions: [%s]}}",
		group, conversion, strings.Join(all, ", "))
}

func TestACRDThatWhdevInstalledFollowsSaves(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group, one, two = "follows.example.com", "a: {type: string}", "a: {type: string}, b: {type: string}"
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	flags := []string{"-f", "crd.yaml", "--mutate", "secrets=/", "--to", u.Webhook(h.Exchange.ConvertUnchanged)}
	u.Write("crd.yaml", gadgets(group, one, "{strategy: None}", "v1"))
	up := u.Up(append(flags, "--install-crds")...)
	u.Must(u.Create(h.Thing(group, "v1", "old")).Err)
	save := func(fields, conversion string, versions ...string) {
		u.Write("crd.yaml", gadgets(group, fields, conversion, versions...))
		up.Await("updated 1 CRD")
		up.Await("the registration is updated")
	}
	keeps := func(version, want string) {
		u.Eventually(version+" keeps "+want, func() error { return u.Try(h.Thing(group, version, "a")).Has(want) })
	}
	save(one, h.ScaffoldConversion, "v2", "v1")
	keeps("v2", `"spec":{"a":"one"}`)
	save(two, h.ScaffoldConversion, "v2", "v1")
	keeps("v2", `"b":"two"`)
	u.Eventually("the old object is read", func() error { return u.Get(u.Things(group, "v2") + "/old").Err })
	u.Must(u.Delete(u.Things(group, "v2") + "/old").Err) // or the storage version would stay
	save(two, h.ScaffoldConversion, "v2")
	u.Contains(up.Output(), "keeps v1, which the input no longer has")
	u.Must(u.Get(h.CRDPath(group)).Has(`"storedVersions":["v1","v2"]`))
	up.Stop()
	u.Lacks(up.Output(), "differs from the input", "rebuilding")

	u.Write("crd.yaml", gadgets(group, one, h.ScaffoldConversion, "v2"))
	up = u.Up(flags...)
	up.Stop()
	u.Contains(up.Output(), "differs from the input: v2 also has spec.b;", "--install-crds")
	up = u.Up(append(flags, "--install-crds")...)
	u.Contains(up.Output(), "updated 1 CRD")
}

func TestAnyOtherCRDIsSaidToDiffer(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "differs.example.com"
	u.Write("crd.yaml", gadgets(group, "a: {type: string}", "{strategy: None}", "v1"))
	u.Install(u.Read("crd.yaml"))
	before := u.Essence(h.CRDPath(group))
	up := u.Up("-f", "crd.yaml", "--install-crds", "--mutate", "secrets=/", "--to", u.FreePort())
	u.Lacks(up.Output(), "differs from")
	u.Edit("crd.yaml", "a: {type: string}", "a: {type: string}, b: {type: string}")
	up.Await("differs from the input: v1 lacks spec.b")
	u.Equal(u.Essence(h.CRDPath(group)), before)
}

func TestManyAbsentCRDsTakeOneLine(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Write("a.yaml", h.CRD("absent-a.example.com", h.ScaffoldConversion))
	u.Write("b.yaml", h.CRD("absent-b.example.com", h.ScaffoldConversion))
	up := u.Up("-f", "a.yaml", "-f", "b.yaml", "--mutate", "secrets=/", "--to", u.FreePort())
	u.Contains(up.Output(), "2 CRDs with a conversion webhook are not installed (things.absent-a.example.com and")
	u.Lacks(up.Output(), "stay as they are")
}

func TestFollowingASaveLosesNoObject(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group, fields = "guarded.example.com", "a: {type: string}"
	t.Cleanup(func() { u.RemoveCRD("things." + group) })
	u.Write("crd.yaml", gadgets(group, fields, h.ScaffoldConversion, "v2", "v1"))
	to := u.Webhook(h.Exchange.ConvertUnchanged)
	up := u.Up("-f", "crd.yaml", "--install-crds", "--mutate", "secrets=/", "--to", to)
	u.Must(u.Create(h.Thing(group, "v1", "a")).Err)

	u.Write("crd.yaml", gadgets(group, fields, h.ScaffoldConversion, "v1", "v2"))
	up.Await("keeps v1 as its storage version")
	up.Await("the registration is updated")
	u.Write("crd.yaml", gadgets(group, "other: {type: string}", "{strategy: None}", "v2"))
	up.Await("does not follow the input, which has no conversion webhook")
	up.Await("the registration is updated")
	up.Stop()

	u.Must(u.Get(h.CRDPath(group)).Has(`"strategy":"Webhook"`, `"storedVersions":["v1"]`))
	u.Eventually("it is read without whdev", func() error { return u.Get(u.Things(group, "v1")).Has(`"a":"one"`) })
	u.Must(u.Delete(u.Things(group, "v1") + "/a").Err)
}
