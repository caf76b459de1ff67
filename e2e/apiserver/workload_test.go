package apiserver

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/kube"
)

const podsPassword = "correct-horse-battery"

// operator is an operator's manifests, in the user's namespace. Its pod listens on port.
type operator struct{ settings, account, deployment, service, hooks string }

func newOperator(u *h.User, port string) operator {
	fill := strings.NewReplacer("NS", u.Namespace, "PORT", port, "SECRET", podsPassword).Replace
	return operator{
		settings: fill(`---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: NS}, data: {MODE: fast, app.yaml: one}}
---
{apiVersion: v1, kind: Secret, metadata: {name: db, namespace: NS}, stringData: {password: SECRET}}
`),
		account: fill(`---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: manager, namespace: NS}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: manager, namespace: NS},
  rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, create]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: manager, namespace: NS},
  roleRef: {kind: Role, name: manager}, subjects: [{kind: ServiceAccount, name: manager, namespace: NS}]}
`),
		deployment: fill(`---
apiVersion: apps/v1
kind: Deployment
metadata: {name: manager, namespace: NS}
spec:
  selector: {matchLabels: {app: manager}}
  template:
    metadata: {labels: {app: manager}}
    spec:
      serviceAccountName: manager
      containers:
      - {name: sidecar, image: a}
      - name: main
        image: a
        command: [/manager]
        args: [--leader-elect, --port=PORT, --config=/etc/whdev-test/app.yaml, --db=$(PASSWORD)]
        ports: [{name: https, containerPort: PORT}]
        envFrom: [{configMapRef: {name: settings}}]
        env:
        - {name: PATH, value: /nowhere}
        - {name: LEVEL, value: info}
        - {name: CERTS, value: /certs}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: password}}}
        volumeMounts: [{name: config, mountPath: /etc/whdev-test}, {name: certs, mountPath: /certs}]
      volumes: [{name: config, configMap: {name: settings}}, {name: certs, secret: {secretName: webhook-cert}}]
`),
		service: "---\n" + h.WithMetadata(h.Service("hooks",
			"selector: {app: manager}, ports: [{port: 443, targetPort: https}]"), fill("namespace: NS")) + "\n",
		hooks: h.Configuration("Mutating", "operator", h.Hook("inside", h.InNamespaces(u),
			fill("clientConfig: {service: {name: hooks, namespace: NS}}"))),
	}
}

func (o operator) all() string { return o.settings + o.account + o.deployment + o.service + o.hooks }

// installOperator leaves out the webhook configuration, which is in hooks.yaml.
func installOperator(u *h.User) operator {
	o := newOperator(u, u.FreePort())
	u.Install(o.settings + o.account + o.deployment + o.service)
	u.Write("hooks.yaml", o.hooks)
	return o
}

func managerPath(u *h.User) string {
	return "/apis/apps/v1/namespaces/" + u.Namespace + "/deployments/manager"
}

func markManagerReady(u *h.User) {
	u.Helper()
	u.Must(u.Patch(managerPath(u)+"/status", `{"status":{"replicas":1,"readyReplicas":1}}`).Err)
}

func upInside(u *h.User, flags ...string) *h.Up {
	u.Helper()
	return u.Up(slices.Concat(flags, u.InsideCommand())...)
}

// commandsClient has the credentials of the webhook that serves Inside.
func commandsClient(u *h.User) *kube.Client {
	u.Helper()
	client, err := kube.Connect(kube.Selection{Kubeconfig: u.Inside("echo $KUBECONFIG")})
	u.Must(err)
	return client
}

func nameOf(u *h.User, client *kube.Client) string {
	u.Helper()
	user, err := client.WhoAmI(u.Context())
	u.Must(err)
	return user.Username
}

func createAs(u *h.User, client *kube.Client, name string) error {
	collection, body := u.Locate(h.ConfigMap(name))
	return h.Do(client.Request(http.MethodPost, collection).Body(body)).Err
}

func TestTheCommandGetsItsInstalledPodsSettings(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	installOperator(u)
	u.Env = append(u.Env, "LEVEL=mine")
	to := u.FreePort()
	up := upInside(u, "-f", "hooks.yaml", "--workload", "--real-paths=false", "--to", to, "--kubeconfig-flag")
	files := filepath.Join(u.State.PodFiles(up.Ready.Run), "files")

	u.Equal(u.Inside("echo $MODE $LEVEL $POD_NAMESPACE $PASSWORD"), "fast mine "+u.Namespace+" "+podsPassword)
	u.Equal(u.Inside("echo $ARGS"), fmt.Sprintf("--port=%s --config=%s/etc/whdev-test/app.yaml --db=%s --kubeconfig=%s",
		to, files, podsPassword, u.State.CommandKubeconfig(up.Ready.Run)))
	u.Equal(u.Inside("cmp $CERTS/tls.key $WHDEV_TLS_KEY && ls /etc/whdev-test 2>/dev/null || echo same"), "same")
	u.Equal(nameOf(u, commandsClient(u)), "system:serviceaccount:"+u.Namespace+":manager")
	u.Equal(u.Shell(fmt.Sprintf(". %q; printf '%%s' $PASSWORD $LEVEL", up.Ready.EnvFile)), podsPassword+"mine")
	u.Contains(up.Output(), "as installed; container main", "your own value stands for LEVEL", "PATH: this machine",
		"--leader-elect: leader election needs", "a fixed path will miss /certs, /etc/whdev-test",
		`--db=\$\(PASSWORD\)`, "started with [redacted]")

	// A file follows its ConfigMap, and the process goes on. A variable takes a restart.
	pid := u.Inside("echo $PID")
	u.Must(u.Create(h.ConfigMap("unrelated")).Err)
	u.Must(u.Patch(managerPath(u), h.Remove("/spec/template/spec/containers/1/envFrom")).Err)
	u.AwaitInside("echo ${MODE:-unset}", "unset")
	restarted := u.Inside("echo $PID")
	u.Must(u.Patch(u.In("configmaps/settings"), `{"data":{"app.yaml":"two"}}`).Err)
	u.AwaitInside("cat "+files+"/etc/whdev-test/app.yaml", "two")
	u.Must(h.Expect(restarted != pid && restarted == u.Inside("echo $PID"), "the wrong change has restarted it"))

	up.Kill()
	u.Eventually("the watchdog deletes the files", func() error {
		_, err := os.Stat(u.State.PodFiles(up.Ready.Run))
		return h.Expect(err != nil, "they are there")
	})
	u.Lacks(up.Output()+u.Shell(`cat "$WHDEV_STATE_DIR"/runs/*/*`), podsPassword)
}

func TestFixedPathsAndInClusterConfigurationWork(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.NeedUserNamespaces()
	u.Need("curl")
	installOperator(u)
	markManagerReady(u)
	up := upInside(u, "-f", "hooks.yaml", "--workload") // which listens on the pod's port

	const asAPod = `cd /var/run/secrets/kubernetes.io/serviceaccount
curl -sS --noproxy '*' --cacert ca.crt -H "Authorization: Bearer $(cat token)" \
  https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT/api/v1/namespaces/$(cat namespace)/`
	u.Contains(u.Inside(asAPod+"configmaps/settings"), `"MODE": "fast"`)
	u.Contains(u.Inside(asAPod+"secrets/db"), `:manager\" cannot get`)
	u.Contains(u.Inside("echo $ARGS"), "--leader-elect ") // it can never win

	u.Must(u.Patch(u.In("configmaps/settings"), `{"data":{"new":"file"}}`).Err)
	u.AwaitInside("cat /etc/whdev-test/app.yaml /etc/whdev-test/new", "onefile")
	u.Shell("test ! -e /etc/whdev-test")
	token := u.Inside("cat /var/run/secrets/kubernetes.io/serviceaccount/token")
	up.Stop()
	u.Lacks(up.Output(), token[len(token)-40:])
	u.Shell(fmt.Sprintf("test ! -e %q", u.State.PodFiles(up.Ready.Run)))
}

func TestARefusedRequestNamesTheMissingRule(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	installOperator(u)
	denying := u.Trusted("127.0.0.1", h.Handler(func(e h.Exchange) { e.Deny("not today") }))
	u.Install(h.Configuration("Validating", "denying", h.Hook("denying", denying.ClientConfig("/"), h.InNamespaces(u),
		`matchConditions: [{name: a, expression: "object.metadata.name == 'denied'"}]`)))
	up := upInside(u, "-f", "hooks.yaml", "--workload")
	client := commandsClient(u)

	// A webhook's 403 is no missing rule.
	u.Eventually("it is denied", func() error { return h.Has(fmt.Sprint(createAs(u, client, "denied")), "not today") })
	u.Contains(h.Do(client.Request(http.MethodGet, "/api/v1/secrets")).String(), "forbidden")
	u.Contains(up.Await(`"code":"forbidden"`), "manager may not list or watch secrets cluster-wide",
		`resources: [secrets], verbs: [list, watch]`)
	u.Lacks(up.Output(), "may not create")

	// The command outlasts its ServiceAccount.
	u.Must(u.Delete(u.In("serviceaccounts/manager")).Err)
	u.Must(u.Create("{apiVersion: v1, kind: ServiceAccount, metadata: {name: manager}}").Err)
	u.Eventually("it has a token of the new one", func() error {
		user, err := client.WhoAmI(t.Context())
		return cmp.Or(err, u.Get(u.In("serviceaccounts/manager")).Has(user.UID))
	})
}

func TestManifestsAloneAreEnough(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Write("all.yaml", newOperator(u, u.FreePort()).all())
	u.Write(".env", "MINE=1\n")
	u.Contains(u.UpFails("-f", "all.yaml", "--workload", "--env-file", ".env"), "whdev did not write it")
	u.Equal(u.Read(".env"), "MINE=1\n")

	up := upInside(u, "-f", "all.yaml", "--workload", "deploy/manager", "--env", "LEVEL=debug", "--env-file", "ide.env")
	u.Equal(u.Inside("echo $MODE $LEVEL $PASSWORD"), "fast debug "+podsPassword)
	u.Contains(up.Output(), "from the input", "your own, so a missing permission will not show")
	u.Equal(nameOf(u, commandsClient(u)), nameOf(u, u.Admin))

	u.Edit("all.yaml", "MODE: fast", "MODE: slow")
	u.AwaitInside("echo $MODE", "slow")
	u.Contains(u.Read("ide.env"), "MODE=slow\n")
	up.Stop()
	u.Shell("test ! -e ide.env")
	u.Must(u.Gone(u.In("configmaps/settings")))
}

func TestASandboxHasThePodsAccountAndFollowsItsRules(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Write("all.yaml", newOperator(u, u.FreePort()).all())
	up := upInside(u, "--sandbox", "-f", "all.yaml", "--workload")
	inside := h.NewUserOn(t, up.Ready.Kubeconfig)
	inside.Namespace = u.Namespace
	client := commandsClient(inside)
	get := func(rest string) error { return h.Do(client.Request(http.MethodGet, u.In(rest))).Err }

	u.Must(get("configmaps/settings"))
	u.Contains(fmt.Sprint(get("secrets/db")), "forbidden")
	up.Await("may not get secrets in the namespace " + u.Namespace)
	u.Edit("all.yaml", "resources: [configmaps], verbs", "resources: [configmaps, secrets], verbs")
	u.Eventually("the saved rule holds", func() error { return get("secrets/db") })
	u.Edit("all.yaml", "kind: RoleBinding,", "kind: Unknown,")
	u.Eventually("the binding goes", func() error { return h.Has(fmt.Sprint(get("secrets/db")), "forbidden") })
}

func TestAProcessThatMissesItsPodIsToldOfTheFlag(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Need("python3")
	installOperator(u)
	u.Write("app.py", "import os\nos.environ['POD_NAMESPACE']\n")
	said := u.UpFails("-f", "hooks.yaml", "--to", u.FreePort(), "--", "python3", "app.py")
	u.Contains(said, "needs-workload", "the variable POD_NAMESPACE", "pass --workload",
		"deploy/"+u.Namespace+"/manager")
}

func TestAnIDEGetsAnEnvFileAndTheArguments(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	installOperator(u)
	up := u.Up("-f", "hooks.yaml", "--workload")
	u.Contains(up.Output(), "env file  "+up.Ready.EnvFile, "arguments --port=", "whdev does not start the process")
	u.InsideCommand()
	script := fmt.Sprintf("set -a; . %q; exec python3 inside.py", up.Ready.EnvFile)
	u.StartCommand(u.Command(t.Context(), "sh", "-c", script))
	u.AwaitInside("echo $MODE; ls $CERTS", "fast\nca.crt\ntls.crt\ntls.key")
}

func TestAWorkloadThatCannotBeReadIsNamedWithWhatIsMissing(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	installOperator(u)
	u.Contains(u.UpFails("-f", "hooks.yaml", "--workload=deploy/other"), "neither the cluster nor the input has")
	u.Contains(u.UpFails("-f", "hooks.yaml", "--workload", "--container", "app"), "it has sidecar and main")

	u.Install(h.Permit("no-secrets", `apiGroups: [apps, rbac.authorization.k8s.io, admissionregistration.k8s.io],
  resources: ["*"], verbs: ["*"]}, {apiGroups: [""], resources: [services, configmaps, nodes, namespaces],
  verbs: [get, list, create]`))
	u.Impersonate("no-secrets")
	up := upInside(u, "-f", "hooks.yaml", "--workload")
	u.Contains(up.Output(), "PASSWORD: the Secret db is not yours to read", "--db: it needs PASSWORD",
		"that takes create on serviceaccounts/token")
	u.Equal(nameOf(u, commandsClient(u)), "no-secrets")
}
