//go:build e2e

package cluster

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/tunnel"
	"github.com/whdev/whdev/tunnel/wire"
)

func TestRelayCarriesCallsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	up := u.Up(mutating(u)...)
	u.Must(u.Create(h.ConfigMap("one")).Err)
	u.Contains(u.Get(u.In("configmaps/one")).String(), `"by":"laptop"`)
	name := names.RunPrefix + up.Ready.Run
	u.Contains(u.Get("/api/v1/namespaces/"+name).String(), `"pod-security.kubernetes.io/enforce":"restricted"`)
	role, err := kube.Get[rbacv1.ClusterRole](t.Context(), u.Admin, names.ClusterRolesPath+"/"+name)
	u.Must(err)
	u.Must(h.Expect(len(role.Rules) > 0, "the role has no rules"))
	for _, rule := range role.Rules {
		u.Contains(fmt.Sprint(rule.ResourceNames), up.Ready.Run)
	}
	up.Stop()
	u.Must(u.OwnRegistered())
	u.Must(labelled(u, ""))
	u.Eventually("the rest is deleted", u.OwnLeftovers)
}

func TestLargestObjectsPass(t *testing.T) {
	u := h.NewUser(t)
	const group = "large.example.com"
	u.Install(h.CRD(group, "{strategy: None}"))
	var size atomic.Int64
	u.Up("--validate", "things=/", "--to", u.Webhook(func(e h.Exchange) { size.Store(int64(len(e.Raw))); e.Allow() }))
	noise := func(n int) string {
		data := make([]byte, n/2)
		_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data)
		return fmt.Sprintf("%x", data)
	}
	// etcd stores 1.5 MiB, and the API server takes 3 MiB.
	u.Must(u.Create(strings.Replace(h.Thing(group, "v1", "a"), "one", "x"+noise(1400<<10), 1)).Err)
	update := u.PatchRequest(u.Things(group, "v1")+"/a", `{"spec":{"a":"`+noise(3000<<10)+`"}}`)
	u.Must(h.Do(update.Param("dryRun", "All")).Err)
	if size.Load() < 4400<<10 {
		t.Fatalf("the review had %d bytes", size.Load())
	}
}

func TestRelayServesOnlyItsRun(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	var reached atomic.Int64
	to := u.Serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) }))
	up := u.Up("--validate", "secrets=/mutate", "--to", to)
	pod := u.Admin.Pod(names.RunPrefix+up.Ready.Run, names.RunPrefix+up.Ready.Run)
	for _, path := range []string{"/", "/mutate", "/metrics"} {
		stream, err := pod.PortForward(tunnel.DefaultPort)
		u.Must(err)
		unverified := &tls.Config{InsecureSkipVerify: true} //nolint:gosec // a stranger has no CA
		conn := tls.Client(kube.AsConn(stream), unverified)
		_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}", path)
		u.Must(err)
		status := make([]byte, len("HTTP/1.1 404"))
		_, err = io.ReadFull(conn, status)
		u.Must(err)
		u.Contains(string(status), "404")
		u.Must(stream.Close())
	}
	stream, err := pod.PortForward(tunnel.DefaultPort + 1)
	u.Must(err)
	if link, err := tunnel.Handshake(stream, bytes.Repeat([]byte{1}, wire.TokenSize)); err == nil {
		if _, err := link.Receive(); err == nil {
			t.Error("the relay took a wrong token")
		}
	}
	u.Lacks(up.Output(), "dropped")
	if reached.Load() != 0 {
		t.Error("a stranger reached the laptop")
	}
}

func TestLeastPermissionsUseExec(t *testing.T) {
	u := h.NewUser(t)
	u.Impersonate("newcomer")
	flags := mutating(u)
	refusal := u.UpFails(flags...)
	u.Install(refusal[strings.Index(refusal, "apiVersion:"):])
	up := u.Up(flags...)
	u.Contains(up.Output(), "by exec")
	u.Must(labelled(u, "laptop"))
	up.KillWithWatchdog()
	u.Eventually("the relay cleans up", u.Leftovers)
}

func TestProxyAndExpiringCredentials(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	var tunnels atomic.Int64
	var server string
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		far, err := new(net.Dialer).DialContext(t.Context(), "tcp", server)
		near, _, hijackErr := http.NewResponseController(w).Hijack()
		if err != nil || hijackErr != nil {
			return
		}
		tunnels.Add(1)
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
		_, _ = io.Copy(near, far)
		_ = near.Close()
	}))
	t.Cleanup(proxy.Close)
	// A token dies with its account.
	logIn := func() {
		u.Must(u.Create("{apiVersion: v1, kind: ServiceAccount, metadata: {name: me}}").Err)
		token := h.Do(u.Admin.Request(http.MethodPost, u.In("serviceaccounts/me/token")).Body([]byte(`{"spec":{}}`)))
		const form = `{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":%q}}`
		u.Write("credential", fmt.Sprintf(form, jsondoc.Get[string](token.Object, "status", "token")))
	}
	logIn()
	u.Install(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %s},
  roleRef: {kind: ClusterRole, name: cluster-admin},
  subjects: [{kind: ServiceAccount, name: me, namespace: %[1]s}]}`, u.Namespace))
	u.EditKubeconfig(func(c *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		server = strings.TrimPrefix(c.Server, "https://")
		c.ProxyURL = proxy.URL
		*user = clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion:      "client.authentication.k8s.io/v1",
			Command:         "cat",
			Args:            []string{u.Dir + "/credential"},
			InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		}}
	})
	up := u.Up(mutating(u)...)
	u.Must(labelled(u, "laptop"))
	u.Must(u.Delete(u.In("serviceaccounts/me")).Err)
	up.Await("credentials have expired")
	logIn()
	up.AwaitReady()
	u.Must(labelled(u, "laptop"))
	up.Stop()
	if tunnels.Load() < 3 {
		t.Errorf("only %d connections went through the proxy", tunnels.Load())
	}
	u.Eventually("everything is deleted", u.OwnLeftovers)
}

func TestHardClusters(t *testing.T) {
	u := h.NewUser(t)
	works := func(flags ...string) {
		t.Helper()
		up := u.Up(mutating(u, flags...)...)
		u.Must(labelled(u, "laptop"))
		up.Stop()
	}
	const uidRange = `{"metadata":{"annotations":{"openshift.io/sa.scc.uid-range":"1000770000/10000"}}}`
	u.Must(u.Patch("/api/v1/namespaces/"+u.Namespace, uidRange).Err)
	up := u.Up(mutating(u, "--relay-namespace", u.Namespace, "--relay-port", "9443")...)
	pod := u.Get(u.In("pods/whdev-run-" + up.Ready.Run)).String()
	u.Contains(pod, `"runAsUser":1000770000`, `"containerPort":9443`, `"sidecar.istio.io/inject":"false"`)
	u.Must(labelled(u, "laptop"))
	up.Stop()
	works("--relay-host-network")
	u.Must(u.Create(`{apiVersion: v1, kind: Secret, type: kubernetes.io/dockerconfigjson, metadata: {name: pull},
  stringData: {.dockerconfigjson: '{}'}}`).Err)
	works("--relay-pull-secret", "pull")

	for _, node := range u.Get("/api/v1/nodes").Items() {
		path := "/api/v1/nodes/" + jsondoc.Get[string](node, "metadata", "name")
		u.Must(u.Patch(path, `{"spec":{"taints":[{"key":"example.com/busy","effect":"NoSchedule"}]}}`).Err)
		t.Cleanup(func() {
			original := jsondoc.Encode(jsondoc.Get[jsondoc.List](node, "spec", "taints"))
			u.Patch(path, fmt.Sprintf(`{"spec":{"taints":%s}}`, original))
		})
	}
	works()
	u.Contains(u.UpFails(mutating(u, "--relay-image", "127.0.0.1:1/none")...), "cannot pull", "--relay-image")
	u.Eventually("everything is deleted", u.Leftovers)
}

func TestUnreachableRelayIsExplained(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	// A Service that leads to the wrong port stands in for a firewall.
	u.Install("{apiVersion: v1, kind: Namespace, metadata: {name: " + u.Namespace + "-relay}}")
	up := u.StartUp(mutating(u, "--relay-namespace", u.Namespace+"-relay")...)
	u.Eventually("the Service is there", func() error {
		services := "/api/v1/namespaces/" + u.Namespace + "-relay/services"
		name := jsondoc.Get[string](u.Get(services).Object, "items", "0", "metadata", "name")
		return u.Patch(services+"/"+name, h.Replace("/spec/ports/0/targetPort", `1`)).Err
	})
	u.Contains(up.Await("cannot reach whdev"), "connection refused")
	u.Must(labelled(u, ""))
	up.Wait(1)
	u.Eventually("everything is deleted", u.OwnLeftovers)
}
