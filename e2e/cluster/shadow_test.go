//go:build e2e

package cluster

import (
	"encoding/base64"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/calls/records"
)

// nextVersion does what the installed webhook does, with another patch. It has three bugs.
const nextVersion = `package main

import (
	"encoding/json"
	"net/http"
	"os"
)

type limits struct{ most int }

func serve(w http.ResponseWriter, r *http.Request) {
	var review struct {
		Request struct {
			UID, Name string
			DryRun    bool
		}
	}
	_ = json.NewDecoder(r.Body).Decode(&review)
	println("chatter about", review.Request.Name)
	response := map[string]any{"uid": review.Request.UID, "allowed": review.Request.DryRun}
	value := "yes"
	switch review.Request.Name {
	case "strict":
		response["allowed"] = false
		response["status"] = map[string]string{"message": "a stricter rule"}
	case "default":
		value = "perhaps"
	case "nil":
		var none *limits
		response["allowed"] = none.most > 0
	}
	if response["allowed"] == true {
		response["patchType"] = "JSONPatch"
		response["patch"], _ = json.Marshal([]map[string]any{
			{"op": "add", "path": "/metadata/annotations", "value": map[string]string{}},
			{"op": "add", "path": "/metadata/annotations/installed", "value": value},
		})
	}
	_ = json.NewEncoder(w).Encode(map[string]any{
		"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response,
	})
}

func main() {
	http.HandleFunc("/shop", serve)
	panic(http.ListenAndServe("127.0.0.1:"+os.Args[1], nil))
}
`

func TestAShadowCatchesSeededBugs(t *testing.T) {
	u := h.NewUser(t)
	installShop(u, u)
	before := u.Essence(h.Shop)
	u.Write("go.mod", "module next\n\ngo 1.22\n")
	u.Write("main.go", nextVersion)
	port := u.FreePort()
	up := u.StartUp("--shadow", "shop", "--to", port, "--", "go", "run", ".", port)
	up.Await("--writes dry-run")
	up.Await("is ready")

	for _, test := range [][2]string{
		{"alike", ""},
		{"strict", `the local one denies it with "a stricter rule"`},
		{"nil", u.LineOf("main.go", "none.most")},
		{"default", "+     installed: perhaps"},
	} {
		u.Contains(u.Accepted(u.Create(h.ConfigMap(test[0]))), `"installed":"yes"`)
		if test[1] != "" {
			up.Await(test[1])
		}
	}
	u.Edit("main.go", `"perhaps"`, `"yes"`)
	up.Await("call 2: still differs")
	up.Await("call 4: no longer differs")
	up.Stop()
	u.Contains(up.Output(), "shadow: 4 calls: 1 the same, 3 different, 0 not compared; list them")
	u.Lacks(up.Output(), "/alike", "chatter")
	u.Equal(u.Essence(h.Shop), before)

	listed := u.Run(0, "logs", "--finding", "shadow-differs").Stdout
	u.Contains(listed, "/strict", "/nil", "/default", "nil pointer", "installed: perhaps")
	u.Lacks(listed, "/alike")
	u.Contains(u.Run(0, "show", "2").Stdout, "the local webhook's response:", "message: a stricter rule")
	u.Contains(u.Run(0, "show", "1").Stdout, "the local webhook's answer is the same")
}

func TestAHangingShadowChangesNoAnswer(t *testing.T) {
	u := h.NewUser(t)
	installShop(u, u)
	var copies atomic.Int64
	release := make(chan struct{})
	defer close(release)
	hanging := u.Webhook(func(h.Exchange) {
		copies.Add(1)
		<-release
	})
	up := u.Up("--shadow", "shop.example.com", "--to", hanging, "--timeout")

	const calls = 20
	for range calls {
		u.Must(u.Meets("installed"))
	}
	u.Eventually("a copy arrives", func() error { return h.Expect(copies.Load() > 0, "none has") })
	up.Stop()
	u.Contains(up.Output(), fmt.Sprintf(`"calls":%d,"same":0,"differs":0,"notCompared":%[1]d`, calls))
	u.Contains(up.Output(), `"complete":true`)
	u.Equal(fmt.Sprint(strings.Count(up.Output(), `"result":"not-compared"`)), fmt.Sprint(calls))
}

func TestAShadowCountsTheCallsThatItsLinkLoses(t *testing.T) {
	u := h.NewUser(t)
	installShop(u, u)
	link := u.ThroughLink(0, 0)
	up := u.Up("--shadow", "shop", "-n", u.Namespace, "--to", u.Labeller("laptop"))

	link.Silence(true)
	for range 3 {
		u.Must(u.Meets("installed"))
	}
	link.Drop()
	link.Silence(false)
	up.Await("reconnected")
	u.Must(u.Try(h.ConfigMap("after")).Err)
	up.Call("that differs", func(c *records.Call) bool {
		return c.Name == "after" && c.Shadow.Result == records.ShadowDiffers
	})
	up.Stop()
	u.Contains(up.Output(), `"calls":4,"same":0`)
}

func TestTapAllLeavesOutWhatItCannotTap(t *testing.T) {
	u := h.NewUser(t)
	installed := installShop(u, u)
	u.Install(h.Configuration("Validating", "policy",
		h.Hook("gone", h.UnusedRules()),
		h.Hook("onhost", h.UnusedRules(), "clientConfig: {url: 'https://localhost:1/'}"),
		h.Hook("fine", h.UnusedRules(), installed.ClientConfig("/fine"))))
	other := u.Colleague()
	othersRun := other.Up(mutating(other, "-n", other.Namespace)...)
	before := u.Essence(h.Validating + "/policy")

	up := u.StartUp("--tap", "all", "-n", u.Namespace)
	up.Await("is ready")
	u.Must(u.Meets("installed"))
	up.Await("ConfigMap " + u.Namespace + "/a")
	up.Stop()
	u.Contains(up.Output(), "tapped       shop.example.com", "tapped       fine.example.com",
		"leaves out gone.example.com in policy: finding the Service",
		"leaves out onhost.example.com in policy: its url")
	u.Lacks(up.Output(), "tapped       gone", "configmaps.mutate.whdev", "shadow:")
	u.Equal(u.Essence(h.Validating+"/policy"), before)
	othersRun.Stop()

	up = u.Up("--tap", "all", "-n", u.Namespace)
	u.Accepted(u.Delete(h.Validating + "/policy"))
	up.Await("the run is rebuilt")
	u.Accepted(u.Try(h.ConfigMap("later")))
	up.CallFor("later")
}

func TestAShadowKeepsSecrets(t *testing.T) {
	const password = "correct-horse-battery"
	u := h.NewUser(t)
	hook := h.Hook("shop", u.InstallWebhook().ClientConfig("/shop"), h.InNamespaces(u),
		h.Rules("", "configmaps,secrets", "CREATE"))
	u.Install(h.Configuration("Mutating", "shop", hook))
	u.AwaitInstalled()
	leaking := u.Webhook(func(e h.Exchange) { e.Patch(h.Add("/metadata/annotations", `{"copy":"`+password+`"}`)) })
	up := u.StartUp("--shadow", "shop", "--to", leaking, "-v")
	up.Await("is ready")

	u.Accepted(u.Create("{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {a: " + password + "}}"))
	up.Await("shadow-differs")
	up.Stop()
	stored := u.Shell(fmt.Sprintf("cat %q/*/calls-*", u.State.Runs()))
	u.Contains(stored, "metadata.annotations.copy")
	encoded := base64.StdEncoding.EncodeToString([]byte(password))
	u.Lacks(up.Output()+stored+u.Run(0, "show", "1").All(), password, encoded)
}
