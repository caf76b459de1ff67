package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/kube"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, kubeconfig []byte) *kube.Client {
	t.Helper()
	file := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(file, kubeconfig, 0o600))
	client, err := kube.Connect(kube.Selection{Kubeconfig: file})
	must(t, err)
	return client
}

// apiServer knows a few APIServices and one CRD, and echoes any other request.
func apiServer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	known := map[string]string{
		"v1.aggregated.example.com": `{"spec":{"service":{}}}`,
		"v1.local.example.com":      `{"spec":{}}`,
		"things.crd.example.com":    `{}`,
	}
	kind := path.Base(path.Dir(r.URL.Path))
	if kind != "apiservices" && kind != "customresourcedefinitions" {
		//nolint:gosec // no browser reads this
		_, _ = fmt.Fprintf(w, "%s ?%s %s", r.Method, r.URL.RawQuery, r.Header.Get("Authorization"))
		return
	}
	object, found := known[path.Base(r.URL.Path)]
	if !found {
		w.WriteHeader(http.StatusForbidden)
	}
	_, _ = io.WriteString(w, object)
}

func TestRequestsGoOnAsTheUser(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(apiServer))
	defer server.Close()
	user := connect(t, fmt.Appendf(nil, `{current-context: a,
  contexts: [{name: a, context: {cluster: a, user: a, namespace: mine}}],
  users: [{name: a, user: {token: users-own}}],
  clusters: [{name: a, cluster: {server: %q, insecure-skip-tls-verify: true}}]}`, server.URL))
	ca, err := certs.LoadCA(t.TempDir(), time.Now())
	must(t, err)
	gateway, err := Start(t.Context(), Options{CA: ca, Cluster: func() *kube.Client { return user }})
	must(t, err)
	defer gateway.Close()

	process := connect(t, gateway.Kubeconfig)
	if strings.Contains(string(gateway.Kubeconfig), "users-own") || process.Namespace != "mine" {
		t.Errorf("the process gets %s", gateway.Kubeconfig)
	}
	expect := func(method, target, authorization, want string) {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), method, process.API.Base+target, nil)
		must(t, err)
		request.Header.Set("Authorization", authorization) // if it is empty, the transport has the token
		response, err := process.API.Client.Do(request)
		must(t, err)
		defer func() { _ = response.Body.Close() }()
		if got, _ := io.ReadAll(response.Body); !strings.Contains(string(got), want) {
			t.Errorf("%s %s: got %s, want %s", method, target, got, want)
		}
	}

	const dryRun = "POST ?dryRun=All&dryRun=All&dryRun=All Bearer users-own"
	expect("GET", "/api/v1/pods", "", "GET ? Bearer users-own")
	expect("GET", "/api/v1/pods", "Bearer users-own", "not the gateway's token")
	expect("POST", "/apis/local.example.com/v1/things", "", dryRun)
	expect("POST", "/apis/apps/v1/deployments", "", dryRun)
	expect("POST", "/apis/crd.example.com/v1/things", "", dryRun)
	expect("POST", "/apis/aggregated.example.com/v1/things", "", `"code":403`)
	expect("POST", "/apis/unknown.example.com/v1/things", "", `"code":403`)
	server.Close()
	expect("GET", "/api/v1/pods", "", "whdev: contacting 127.0.0.1")
}

func TestAPauseLetsOnlyLeasesBeWritten(t *testing.T) {
	var gateway Gateway
	gateway.allowsWrites.Store(true)
	mayWrite := func() string {
		lease := httptest.NewRequestWithContext(t.Context(), "PUT", "/apis/coordination.k8s.io/v1/leases/a", nil)
		pod := httptest.NewRequestWithContext(t.Context(), "PUT", "/api/v1/namespaces/a/pods/a", nil)
		return fmt.Sprint(gateway.mayWrite(lease), gateway.mayWrite(pod))
	}
	resume := gateway.PauseWrites()
	paused := mayWrite()
	resume()
	resumed := mayWrite()
	gateway.StopWrites()
	gateway.PauseWrites()
	if got := paused + ", " + resumed + ", " + mayWrite(); got != "true false, true true, false false" {
		t.Error(got)
	}
}

func TestWritesHasTwoValues(t *testing.T) {
	for value, want := range map[string]Writes{"allow": Allow, "dry-run": DryRun, "dryrun": ""} {
		var got Writes
		if err := got.Set(value); got != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q, %v", value, got, err)
		}
	}
}
