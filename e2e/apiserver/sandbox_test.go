package apiserver

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/kballard/go-shellquote"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/local/sandbox"
)

// controlPlaneScripts are programs that run the suite's own API server and etcd, by their names.
func controlPlaneScripts(u *h.User) map[string]string {
	environment, err := sandbox.New()
	u.Must(err)
	script := func(path string) string { return "#!/bin/sh\nexec " + shellquote.Join(path) + ` "$@"` + "\n" }
	return map[string]string{
		"kube-apiserver": script(environment.ControlPlane.APIServer.Path),
		"etcd":           script(environment.ControlPlane.Etcd.Path),
	}
}

// useOnly leaves the user's whdev no programs but these scripts.
func useOnly(u *h.User, scripts map[string]string) {
	dir := u.TempDir()
	for name, script := range scripts {
		u.Must(os.WriteFile(filepath.Join(dir, name), []byte(script), 0o700)) //nolint:gosec // a program
	}
	u.Env = append(u.Env, "KUBEBUILDER_ASSETS="+dir, "PATH="+dir)
}

func addVolume(e h.Exchange) { e.Patch(h.Add("/spec/volumes/-", `{"name":"scratch","emptyDir":{}}`)) }

func TestASandboxWithoutTheControllerManager(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	useOnly(u, controlPlaneScripts(u))
	up := u.Up("--sandbox", "--mutate", "pods=/", "--to", u.Webhook(addVolume))
	u.Contains(up.Output(), "Deployments will make no pods")

	inside := h.NewUserOn(t, up.Ready.Kubeconfig)
	pod := inside.Accepted(inside.Create(h.Pod("a", "")))
	u.Contains(pod, `"serviceAccountName":"default"`, "kube-api-access-", `"scratch"`)
	u.Eventually("the token volume has its CA", func() error {
		return inside.Get(inside.In("configmaps/kube-root-ca.crt")).Has("BEGIN CERTIFICATE")
	})

	watching, err := inside.Admin.CoreV1().Pods(inside.Namespace).Watch(t.Context(), metav1.ListOptions{})
	u.Must(err)
	defer watching.Stop()
	if event := <-watching.ResultChan(); event.Type != watch.Added {
		t.Errorf("a watch without a resourceVersion begins with %v", event.Object)
	}
	checkAggregatedRoleOfAToken(inside)
}

func checkAggregatedRoleOfAToken(u *h.User) {
	accounts := u.Admin.CoreV1().ServiceAccounts(u.Namespace)
	token, err := accounts.CreateToken(u.Context(), "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	u.Must(err)
	config := rest.AnonymousClientConfig(u.Admin.Config)
	config.BearerToken = token.Status.Token
	client, err := kubernetes.NewForConfig(config)
	u.Must(err)
	listSecrets := func() error {
		_, err := client.CoreV1().Secrets(u.Namespace).List(u.Context(), metav1.ListOptions{})
		return err
	}
	u.Contains(fmt.Sprint(listSecrets()), "forbidden", "system:serviceaccount:"+u.Namespace+":default")

	u.Accepted(u.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: view},
  roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: default}]}`))
	u.Accepted(u.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole,
  metadata: {name: more, labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}},
  rules: [{apiGroups: [""], resources: [secrets], verbs: [list]}]}`))
	u.Eventually("the aggregated role is filled", listSecrets)
}

func TestASandboxWithTheControllerManager(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	if !sandbox.HasControllers() {
		t.Skip("kube-controller-manager is not installed, and envtest's download lacks it")
	}
	up := u.Up("--sandbox", "--mutate", "pods=/", "--to", u.Webhook(addVolume))
	u.Lacks(up.Output(), "will make no pods")

	inside := h.NewUserOn(t, up.Ready.Kubeconfig)
	inside.Accepted(inside.Create(h.Deployment("shop", "app: shop")))
	u.Eventually("the Deployment has a pod", func() error { return inside.Get(inside.In("pods")).Has(`"scratch"`) })
	up.Await("system:serviceaccount:kube-system:replicaset-controller")

	namespace := "/api/v1/namespaces/" + inside.Namespace
	inside.Accepted(inside.Delete(namespace))
	u.Eventually("the namespace goes", func() error { return inside.Gone(namespace) })
}

func TestASandboxSaysThatItsControllerManagerHasEnded(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	scripts := controlPlaneScripts(u)
	scripts["kube-controller-manager"] = "#!/bin/sh\necho unknown flag >&2\nexit 1\n"
	useOnly(u, scripts)
	up := u.StartUp("--sandbox", "--mutate", "pods=/", "--to", u.FreePort())
	u.Contains(up.Await("has ended"), "makes no pods", "unknown flag")
}

// mockIndex serves envtest's index with one release, and its archive.
func mockIndex(u *h.User, version string, scripts map[string]string) *httptest.Server {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	for name, script := range scripts {
		u.Must(files.WriteHeader(&tar.Header{Name: "envtest/" + name, Mode: 0o755, Size: int64(len(script))}))
		_, err := files.Write([]byte(script))
		u.Must(err)
	}
	u.Must(files.Close())
	u.Must(zipped.Close())

	routes := http.NewServeMux()
	routes.HandleFunc("/archive", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive.Bytes()) })
	server := httptest.NewServer(routes)
	u.Cleanup(server.Close)
	routes.HandleFunc("/index", func(w http.ResponseWriter, _ *http.Request) {
		const index = "releases: {v9.9.9: {}, v%s: {envtest-v%[1]s-%s-%s.tar.gz: {hash: '%x', selfLink: '%s/archive'}}}"
		hash := sha512.Sum512(archive.Bytes())
		_, _ = fmt.Fprintf(w, index, version, runtime.GOOS, runtime.GOARCH, hash, server.URL)
	})
	return server
}

func TestTheSandboxDownloadsItsPinnedVersionOnce(t *testing.T) {
	u := h.NewUser(t)
	scripts := controlPlaneScripts(u)
	home := t.TempDir()
	t.Setenv("HOME", home)
	for _, name := range []string{"KUBEBUILDER_ASSETS", "PATH", "XDG_DATA_HOME"} {
		t.Setenv(name, "")
	}
	first, err := sandbox.New()
	u.Must(err)
	index := mockIndex(u, first.DownloadBinaryAssetsVersion, scripts)
	first.DownloadBinaryAssetsIndexURL = index.URL + "/index"
	_, err = first.Start()
	u.Must(err)
	_ = first.Stop() // a server that is slow to stop is killed

	second, err := sandbox.New()
	u.Must(err)
	if second.DownloadBinaryAssets {
		t.Fatal("the second start would download again")
	}
	u.Contains(second.ControlPlane.APIServer.Path, home, first.DownloadBinaryAssetsVersion)
}
