//go:build e2e

package cluster

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/kube"
)

// needsStore is a webhook's Deployment that is not installed. Its account may exec into pods.
const needsStore = `---
apiVersion: apps/v1
kind: Deployment
metadata: {name: manager}
spec:
  template:
    spec:
      serviceAccountName: manager
      containers: [{name: a, env: [{name: STORE, value: "http://store.NS.svc/page"}]}]
`

const mayExec = `---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: manager}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: manager},
  rules: [{apiGroups: [""], resources: [pods/exec], verbs: [get, create]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: manager},
  roleRef: {kind: Role, name: manager}, subjects: [{kind: ServiceAccount, name: manager}]}
`

func TestTheCommandReachesAServiceAndAPod(t *testing.T) {
	u := h.NewUser(t)
	u.Need("curl")
	serving := func(name string) {
		u.StartPod(name, "app: store", "echo "+name+" >/work/page; exec httpd -f -p 8080 -h /work")
	}
	serving("one")
	port := u.FreePort()
	u.Install(mayExec + "---\n" + h.Service("store", "selector: {app: store}, ports: "+
		"[{name: http, port: 80, targetPort: 8080}, {name: other, port: "+port+", targetPort: 8080}]"))
	deployment := strings.ReplaceAll(needsStore, "NS", u.Namespace)
	u.Write("all.yaml", h.Configuration("Mutating", "m", h.Hook("inside"))+deployment)
	flags := []string{"-f", "all.yaml", "--to", u.FreePort(), "--workload"}
	u.Contains(u.UpFails(append(flags, "--forward", "svc/store:81")...), "no such TCP port; it has 80/TCP")

	forwards := []string{"--forward", "svc/store:80", "--forward", "svc/store:other"}
	up := u.Up(slices.Concat(flags, forwards, u.InsideCommand())...)
	const fetch = "curl -sS --noproxy '*' "
	u.AwaitInside(fetch+"$STORE", "one")
	manyAtOnce := "for i in $(seq 12); do " + fetch + "$STORE $STORE $STORE & done | grep -cx one"
	u.Equal(u.Inside(manyAtOnce), "36")

	// The gateway carries exec, as the ServiceAccount.
	client, err := kube.Connect(kube.Selection{Kubeconfig: u.Inside("echo $KUBECONFIG")})
	u.Must(err)
	stream, err := client.Pod(u.Namespace, "one").Exec(t.Context(), "main", "cat", "/work/page")
	u.Must(err)
	page, err := io.ReadAll(stream)
	u.Must(err)
	u.Equal(string(page), "one\n")

	// The forward follows the Service to its next pod.
	u.Must(u.Delete(u.In("pods/one")).Err)
	serving("two")
	u.AwaitInside(fetch+"$STORE", "two")

	u.NeedUserNamespaces()
	u.Equal(u.Inside(fmt.Sprintf("%s http://store.%s.svc.cluster.local:%s/page", fetch, u.Namespace, port)), "two")
	up.Stop()
}
