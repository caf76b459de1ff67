package apiserver

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube"
)

// commandsKubeconfig starts whdev with a command that tells its KUBECONFIG, and then waits.
func commandsKubeconfig(u *h.User, args ...string) (*h.Up, string) {
	u.Helper()
	u.Write("kubeconfig.out", "")
	const script = `printf %s "$KUBECONFIG" >kubeconfig.out; exec sleep 300`
	run := u.Start(append(args, "--to", u.FreePort(), "--", "sh", "-c", script)...)
	u.Eventually("the command runs", func() error {
		return h.Expect(u.Read("kubeconfig.out") != "", "it does not")
	})
	return run, u.Read("kubeconfig.out")
}

// withDeadCurrentContext makes the user's own context "work", which is no longer the current one.
func withDeadCurrentContext(u *h.User) {
	config, err := clientcmd.LoadFromFile(u.Kubeconfig)
	u.Must(err)
	config.Contexts["work"] = config.Contexts[config.CurrentContext].DeepCopy()
	config.Contexts[config.CurrentContext].Cluster = "dead"
	config.Clusters["dead"] = config.Clusters[config.Contexts["work"].Cluster].DeepCopy()
	config.Clusters["dead"].Server = "https://127.0.0.1:1"
	u.Must(clientcmd.WriteToFile(*config, u.Kubeconfig))
}

func TestTheCommandGetsOnePrivateKubeconfig(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	withDeadCurrentContext(u)
	up, path := commandsKubeconfig(u, "up", "--context", "work", "--mutate", "pods=/")
	config, err := clientcmd.BuildConfigFromFlags("", path)
	u.Must(err)
	namespaces := kubernetes.NewForConfigOrDie(config).CoreV1().Namespaces()
	_, err = namespaces.Get(t.Context(), u.Namespace, metav1.GetOptions{})
	u.Must(err)
	file := u.Shell(fmt.Sprintf("ls -l %q; cat %[1]q", path))
	u.Contains(file, "-rw-------", "namespace: "+u.Namespace)
	u.Lacks(file, "dead")
	up.Stop()
	u.Shell(fmt.Sprintf("test ! -e %q", path))
}

func TestAReplayedCommandWritesNothing(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	withDeadCurrentContext(u)
	u.Write("whdev.yaml", "context: work\nwrites: allow")
	u.Write("pod.yaml", h.Pod("a", ""))
	u.Must(u.Create(h.ConfigMap("kept")).Err)
	stored := func() string { return string(jsondoc.Encode(u.Get(u.In("configmaps")).Items())) }
	before := stored()
	u.Contains(before, "kept")

	run, path := commandsKubeconfig(u, "replay", "-f", "pod.yaml", "--path", "/mutate")
	u.Lacks(u.Shell(fmt.Sprintf("cat %q", path)), "client-key")
	client, err := kube.Connect(kube.Selection{Kubeconfig: path})
	u.Must(err)
	ctx := t.Context()
	configMaps := client.CoreV1().ConfigMaps(client.Namespace)

	// Reads and reviews pass.
	watch, err := configMaps.Watch(ctx, metav1.ListOptions{})
	u.Must(err)
	u.Contains(fmt.Sprint((<-watch.ResultChan()).Object), "kept")
	watch.Stop()
	_, err = client.WhoAmI(ctx)
	u.Must(err)

	// Writes succeed, and change nothing.
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }
	_, err = configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named("new")}, metav1.CreateOptions{})
	u.Must(err)
	_, err = configMaps.Update(ctx, &corev1.ConfigMap{ObjectMeta: named("kept")}, metav1.UpdateOptions{})
	u.Must(err)
	u.Must(configMaps.Delete(ctx, "kept", metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})) // in protobuf
	u.Must(configMaps.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	kept := u.In("configmaps/kept")
	u.Must(h.Do(client.Request(http.MethodDelete, kept).Body([]byte(`{"propagationPolicy":"Background"}`))).Err)
	u.Must(h.Do(client.Request(http.MethodDelete, kept)).Err)
	u.Equal(stored(), before)

	// The rest is refused.
	lease := &coordinationv1.Lease{ObjectMeta: named("leader")}
	_, err = client.CoordinationV1().Leases(u.Namespace).Create(ctx, lease, metav1.CreateOptions{})
	u.Contains(fmt.Sprint(err), "no Lease")
	u.Contains(h.Do(client.Request(http.MethodPost, u.In("pods/a/exec"))).String(), "no dry run")
	wrongToken := client.Request(http.MethodGet, "/api").SetHeader("Authorization", "Bearer guess")
	u.Contains(h.Do(wrongToken).String(), "not the gateway's token")

	u.Contains(u.Shell(`ls "$TMPDIR"`), "whdev-command")
	run.Kill()
	u.Eventually("the watchdog deletes the kubeconfig", func() error {
		return h.Expect(!strings.Contains(u.Shell(`ls "$TMPDIR"`), "whdev-command"), "it is there")
	})
}

func TestTheGatewayRefusesAnAPIThatItCannotPlace(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "placed.example.com"
	u.Install(h.CRD(group, "{strategy: None}"))
	u.Install(h.Permit("placer", `apiGroups: [apps, `+group+`], resources: ["*"], verbs: [deletecollection]`))
	u.Must(u.Create(h.Thing(group, "v1", "kept")).Err)
	u.Impersonate("placer")
	u.Write("pod.yaml", h.Pod("a", ""))
	run, path := commandsKubeconfig(u, "replay", "-f", "pod.yaml", "--path", "/mutate")
	defer run.Kill()
	client, err := kube.Connect(kube.Selection{Kubeconfig: path})
	u.Must(err)
	deleteAll := func(collection string) error { return h.Do(client.Request(http.MethodDelete, collection)).Err }

	u.Eventually("a built-in group goes on", func() error {
		return deleteAll("/apis/apps/v1/namespaces/" + u.Namespace + "/deployments")
	})
	u.Contains(fmt.Sprint(deleteAll(u.Things(group, "v1"))), "neither its APIService nor its CRD")
	mayGetCRDs := h.Add("/rules/-",
		`{"apiGroups":["apiextensions.k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}`)
	u.Must(u.Patch("/apis/rbac.authorization.k8s.io/v1/clusterroles/placer", mayGetCRDs).Err)
	u.Eventually("a custom resource goes on", func() error { return deleteAll(u.Things(group, "v1")) })
	u.Must(u.Get(u.Things(group, "v1") + "/kept").Err)
}

func TestAReplayedCommandMayWriteWhereItIsTold(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "sandbox.example.com"
	u.Write("pod.yaml", h.Pod("a", ""))
	u.Write("crd.yaml", h.CRD(group, "{strategy: None}"))
	u.Write("whdev.yaml", "sandbox: true\nf: crd.yaml")
	run, path := commandsKubeconfig(u, "check", "-f", "pod.yaml", "--path", "/mutate")
	inside := h.NewUserOn(t, path)
	u.Must(inside.Create(h.Thing(group, "v1", "a")).Err)
	u.Contains(u.Get("/api/v1/namespaces/"+inside.Namespace).String(), "not found")
	u.Must(run.Process.Signal(syscall.SIGTERM))
	u.Eventually("the sandbox stops", func() error {
		return h.Expect(inside.Get("/version").Err != nil, "it answers")
	})

	_, path = commandsKubeconfig(u, "replay", "-f", "pod.yaml", "--path", "/mutate",
		"--context", u.Admin.Selection.Context, "--writes", "allow")
	u.Must(u.Get("/api/v1/namespaces/" + h.NewUserOn(t, path).Namespace).Err)
}

func TestADeadCommandShowsItsLastLines(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Write("pod.yaml", h.Pod("a", ""))
	for _, command := range []string{"replay", "check"} {
		const script = "seq 1000 1100; echo no such flag >&2; exit 2"
		result := u.Run(1, command, "-f", "pod.yaml", "--path", "/", "--to", u.FreePort(), "--", "sh", "-c", script)
		said := result.Stderr
		u.Contains(said, "1100\n  no such flag", "exit status 2")
		u.Lacks(said, "1050\n")
	}
}

func TestFilesGoToTheProjectsOwnRun(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Write("pod.yaml", h.Pod("a", ""))
	u.Write("whdev.yaml", "to: "+u.FreePort())
	var calls atomic.Int64
	to := u.Webhook(func(e h.Exchange) { calls.Add(1); e.Allow() })
	up := u.Up("--validate", "secrets=/", "--to", to)
	u.Contains(u.Run(0, "replay", "-f", "pod.yaml", "--path", "/validate").Stderr, to, "run "+up.Ready.Run)
	u.Contains(u.Run(0, "check", "-f", "pod.yaml", "--path", "/validate").Stderr, to)

	neighbour := u.Sub(t)
	neighbour.Dir = filepath.Join(u.Dir, "..", "neighbour")
	neighbour.Write("pod.yaml", h.Pod("a", ""))
	neighbour.Write("whdev.yaml", "to: "+to)
	sent := calls.Load()
	refusal := neighbour.Run(1, "replay", "-f", "pod.yaml", "--path", "/validate").Stderr
	u.Contains(refusal, to, "belongs to run "+up.Ready.Run, "--to")
	if calls.Load() != sent || sent < 2 {
		t.Errorf("%d calls, then %d", sent, calls.Load())
	}
}

func TestASignalEndsAWaitForInput(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	for _, command := range []string{"doctor", "replay"} {
		waiting := u.Command(t.Context(), u.Binary, command, "-f", "-")
		stdin, err := waiting.StdinPipe()
		u.Must(err)
		run := u.StartCommand(waiting)
		_, err = stdin.Write([]byte(strings.Repeat("\n", 1<<20))) // it returns once whdev reads
		u.Must(err)
		u.Must(run.Process.Signal(syscall.SIGTERM))
		run.Wait(1)
	}
}

func TestAWebhookMayLogItsOwnPatch(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("python")
	u.Edit("app.py", `response["uid"] =`, `made = base64.b64encode(b"made-up-" + request["uid"].encode()).decode()
        patch = json.dumps([{"op": "add", "path": "/data/made", "value": made}])
        response.update(patchType="JSONPatch", patch=base64.b64encode(patch.encode()).decode())
        key = base64.b64decode(request["object"]["data"]["key"])
        print("patch", patch, response, base64.b64decode(made), repr(key))
        __import__("time").sleep(0.2)
        response["uid"] =`)
	up := u.StartUp("--mutate", "secrets=/mutate", "--to", u.FreePort())
	up.Await("is ready")
	stored := u.Create(`{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {key: 'it''s "ä" swordfish'}}`)
	u.Must(stored.Err)
	u.Contains(up.Await("webhook | patch"), "/data/made", "[redacted]")
	up.Stop()
	u.Contains(up.Output(), "made: '[redacted ")
	everything := up.Output() + u.Shell(`cat "$WHDEV_STATE_DIR"/runs/*/*`)
	u.Lacks(everything, "swordfish", "made-up-", jsondoc.Get[string](stored.Object, "data", "made")[:16], "bWFkZS11cC")
}
