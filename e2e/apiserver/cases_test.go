package apiserver

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
)

func writeCase(u *h.User, name string, documents ...string) {
	u.Write("cases/"+name+".yaml", strings.Join(documents, "\n---\n"))
}

func expectedOf(u *h.User, name string) string {
	return strings.TrimPrefix(u.Read("cases/"+name+".expected.yaml"), "version: 1\nsteps:")
}

// with adds whdev's annotations, each given as "key: value", to an object that the harness has written.
func with(object string, annotations ...string) string {
	return h.WithMetadata(object, "annotations: {whdev.dev/"+strings.Join(annotations, ", whdev.dev/")+"}")
}

// named is a document with nothing but a name and the given fields.
func named(apiVersion, kind, name, fields string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}", apiVersion, kind, name, fields)
}

// everythingIn writes a validating webhook for all requests in an API group.
func everythingIn(name, group string) string {
	return h.Hook(name, h.Rules(group, "*/*", "*"))
}

// describeRequest warns with what a webhook sees, so that the expected file has it.
func describeRequest(e h.Exchange) {
	request := jsondoc.Parse(e.Raw)
	seen := fmt.Sprint(e.Operation, " ", e.ObjectKind.Kind, " by ", e.UserInfo.Username)
	for _, path := range [][]string{
		{"object", "metadata", "annotations"}, {"object", "data"}, {"oldObject", "data"}, {"object", "command"},
		{"object", "spec", "replicas"}, {"oldObject", "status", "message"}, {"object", "status", "message"},
	} {
		if value, isSet := jsondoc.Lookup(request, path...); isSet {
			seen += fmt.Sprintf(" %s=%v", strings.Join(path, "."), value)
		}
	}
	if e.UserInfo.Username == "alice" {
		seen += fmt.Sprint(" ", jsondoc.Get[jsondoc.List](request, "userInfo", "groups"))
	}
	e.Respond(`"allowed":true,"warnings":[` + string(jsondoc.Encode(seen)) + `]`)
}

func TestWhatACaseCanSay(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Write("hooks.yaml", h.Configuration("Validating", "all", everythingIn("core", ""), everythingIn("apps", "apps")))
	writeCase(u, "life",
		named("v1", "ConfigMap", "a", "data: {a: '1', b: '2'}"),
		with(named("v1", "ConfigMap", "a", "data: {a: '3'}"), "user: alice", "groups: 'dev, ops'"),
		with(named("v1", "ConfigMap", "a", ""), "operation: DELETE"),
		h.WithMetadata(h.ConfigMap("a"), "namespace: kube-system"),
		named("v1", "ConfigMap", "typo", "dta: {}"),
	)
	inNew := func(object string) string { return h.WithMetadata(object, "namespace: new") }
	running := strings.Replace(h.Pod("p", "serviceAccountName: own"), "spec:", "status: {message: old}, spec:", 1)
	writeCase(u, "subresources",
		inNew(with(running, "setup: true")),
		inNew(with(named("v1", "Pod", "p", "status: {message: new}"), "subresource: status")),
		inNew(with(named("v1", "Pod", "p", "command: [sh, -c]"), "subresource: exec", "user: bob")),
		inNew(with(named("v1", "Pod", "p", ""), "subresource: eviction")),
		with(h.Deployment("d", "app: d"), "setup: true"),
		with(named("apps/v1", "Deployment", "d", "spec: {replicas: 3}"), "subresource: scale"),
	)
	writeCase(u, "own-crd",
		with(named("apiextensions.k8s.io/v1", "CustomResourceDefinition", "gears.lab.test", `spec: {group: lab.test,
  scope: Cluster, names: {kind: Gear, plural: gears}, versions: [{name: v1, served: true, storage: true,
  schema: {openAPIV3Schema: {type: object, properties: {teeth: {type: integer, default: 8}}}}}]}`), "setup: true"),
		with(named("lab.test/v1", "Gear", "g", ""), "read-as: v1"),
	)

	result := u.Run(0, "test", "--update", "-f", "hooks.yaml", "--to", u.Webhook(describeRequest))
	u.Contains(result.Stdout, "3 updated", "no webhook was called")
	u.Equal(expectedOf(u, "life"), `
- request: CREATE ConfigMap a
  outcome: accept
  warnings:
  - CREATE ConfigMap by whdev-test object.data=map[a:1 b:2]
- request: UPDATE ConfigMap a as alice
  outcome: accept
  warnings:
  - UPDATE ConfigMap by alice object.data=map[a:3] oldObject.data=map[a:1 b:2] [dev ops system:authenticated]
- request: DELETE ConfigMap a
  outcome: accept
  warnings:
  - DELETE ConfigMap by whdev-test oldObject.data=map[a:3]
- request: CREATE ConfigMap kube-system/a
  outcome: accept
  warnings:
  - CREATE ConfigMap by whdev-test object.data=map[a:b]
- request: CREATE ConfigMap typo
  outcome: refuse
  message: 'ConfigMap in version "v1" cannot be handled as a ConfigMap: strict decoding error: unknown field "dta"'
`)
	u.Equal(expectedOf(u, "subresources"), `
- request: UPDATE Pod/status new/p
  outcome: accept
  warnings:
  - UPDATE Pod by whdev-test oldObject.status.message=old object.status.message=new
- request: CONNECT Pod/exec new/p as bob
  outcome: accept
  warnings:
  - CONNECT PodExecOptions by bob object.command=[sh -c]
- request: CREATE Pod/eviction new/p
  outcome: accept
  warnings:
  - CREATE Eviction by whdev-test
- request: UPDATE Deployment/scale d
  outcome: accept
  warnings:
  - UPDATE Scale by whdev-test object.spec.replicas=3
`)
	u.Contains(expectedOf(u, "own-crd"), "teeth: 8")
}

func TestCasesDoNotSeeEachOther(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	labelled := "namespaceSelector: {matchLabels: {strict: 'yes'}}"
	u.Write("hooks.yaml", h.Configuration("Validating", "all",
		h.Hook("keep", h.Rules("*", "*", "DELETE"), "objectSelector: {matchLabels: {keep: 'yes'}}"),
		h.Hook("strict", h.Rules("", "secrets", "CREATE"), labelled)))
	secretIn := func(namespace string) string {
		return h.WithMetadata(named("v1", "Secret", "s", ""), "namespace: "+namespace)
	}
	namespace := func(name string) string {
		return h.WithMetadata(named("v1", "Namespace", name, ""), "labels: {strict: 'yes'}")
	}
	stubborn := func(object string) string {
		return h.WithMetadata(object, "labels: {keep: 'yes'}", "finalizers: [example.com/never]")
	}
	for i := range 3 {
		writeCase(u, fmt.Sprint("case-", i),
			secretIn("default"), secretIn("team"),
			namespace("default"), namespace("team"), h.WithMetadata(named("v1", "Secret", "t", ""), "namespace: team"),
			stubborn(h.ConfigMap("a")), stubborn(named("rbac.authorization.k8s.io/v1", "ClusterRole", "r", "")),
			h.Service("fixed", "clusterIP: 10.0.0.99, type: NodePort, ports: [{port: 80, nodePort: 30099}]"),
			with(named("rbac.authorization.k8s.io/v1", "ClusterRole", "view", ""), "operation: DELETE"),
		)
	}

	writeCase(u, "unselected", secretIn("team"))

	to := u.Webhook(func(e h.Exchange) { e.Deny("no") })
	result := u.Run(0, "test", "--update", "-f", "hooks.yaml", "--to", to)
	u.Contains(result.Stdout, "no webhook was called; strict.example.com", "namespace team has no label strict")
	u.Lacks(result.Stderr, "selector-mismatch")
	for i := range 3 {
		u.Equal(expectedOf(u, fmt.Sprint("case-", i)), `
- request: CREATE Secret default/s
  outcome: accept
- request: CREATE Secret team/s
  outcome: accept
- request: UPDATE Namespace default
  outcome: accept
- request: UPDATE Namespace team
  outcome: accept
- request: CREATE Secret team/t
  outcome: deny
  message: "no"
- request: CREATE ConfigMap a
  outcome: accept
- request: CREATE ClusterRole r
  outcome: accept
- request: CREATE Service fixed
  outcome: accept
- request: DELETE ClusterRole view
  outcome: accept
`)
	}
}

func TestWhatVariesIsMasked(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const password = "correct-horse-battery"
	var tier atomic.Pointer[string]
	tier.Store(new("gold"))
	to := u.Webhook(func(e h.Exchange) {
		switch {
		case e.Path != "/stamp":
			e.Deny(e.Path + " dislikes " + e.Name)
		case e.IsSecret():
			e.Patch(h.Add("/data", `{"pin":"MTIzNA=="}`))
		case e.Name == "random":
			e.Patch(h.Add("/data", fmt.Sprintf(`{"nonce":%q,"tier":%q}`, rand.Text(), *tier.Load())))
		default:
			const stamps = `{"id":%q,"at":%q,"unix":"%d","epoch":"1970-01-01T00:00:00Z"}`
			now := time.Now()
			annotations := fmt.Sprintf(stamps, uuid.NewUUID(), now.Format(time.RFC3339Nano), now.Unix())
			e.Patch(h.Add("/metadata/annotations", annotations))
		}
	})
	pods := h.Rules("", "pods", "CREATE")
	stamp := h.Hook("stamp", h.Rules("", "pods,configmaps,secrets", "CREATE"))
	u.Write("hooks.yaml", h.Configuration("Mutating", "m", stamp)+
		h.Configuration("Validating", "v", h.Hook("b", pods), h.Hook("a", pods)))
	writeCase(u, "stamps", strings.Replace(h.Pod("web-", ""), "name:", "generateName:", 1))
	writeCase(u, "secret", named("v1", "Secret", "s", "stringData: {password: "+password+"}"))
	writeCase(u, "random", h.ConfigMap("random"))
	test := []string{"test", "-f", "hooks.yaml", "--to", to}

	first := u.Run(1, append(test, "--update")...)
	u.Contains(first.Stdout, "FAIL  cases/random.yaml", "write <any> for what varies", "1 failed, 2 updated")
	u.Lacks(first.All(), password, "MTIzNA")
	u.Equal(expectedOf(u, "stamps"), `
- request: CREATE Pod web-*
  outcome: deny
  message: |-
    /a dislikes web-<any>
    /b dislikes web-<any>
  change:
    metadata.annotations.at: <time>
    metadata.annotations.epoch: "1970-01-01T00:00:00Z"
    metadata.annotations.id: <uid>
    metadata.annotations.unix: <time>
`)
	u.Contains(expectedOf(u, "secret"), "data.password: <removed>", "data.pin: <any>")

	const byHand = "\ufeff# Written by hand.\r\nsteps:\r\n" +
		"- {change: {data.tier: gold, data.nonce: <any>, data.a: <removed>},\r\n" +
		"   outcome: accept, request: CREATE ConfigMap random}\r\n"
	u.Write("cases/random.expected.yaml", byHand)
	u.Contains(u.Run(0, append(test, "--update")...).Stdout, "3 passed")
	u.Equal(u.Read("cases/random.expected.yaml"), byHand)

	tier.Store(new("silver"))
	u.Run(0, append(test, "--update")...)
	u.Contains(expectedOf(u, "random"), "data.nonce: <any>", "data.tier: silver")
}

func TestACaseThatProvesNothingFails(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	to := u.Webhook(func(e h.Exchange) {
		switch e.Name {
		case "ignored":
			e.Say("no review")
		case "discarded":
			e.Patch(h.Add("/metadata/nonsense", `"a"`))
		default:
			e.Allow()
		}
	})
	u.Write("hooks.yaml", h.Configuration("Mutating", "m", h.Hook("m", "failurePolicy: Ignore")))
	test := []string{"test", "--junit", "junit.xml", "-f", "hooks.yaml", "--to", to}
	u.Must(os.Mkdir(filepath.Join(u.Dir, "cases"), 0o700))
	u.Contains(u.Run(1, test...).Stderr, "there are no cases in cases")
	u.Contains(failuresIn(u, "junit.xml")["whdev test"], "there are no cases")

	accepted := func(name string) string { return "steps: [{request: CREATE ConfigMap " + name + ", outcome: accept}]" }
	reasons := map[string]string{
		"ignored":    "ignore-hides-failure",
		"discarded":  "patch-discarded-by-server",
		"missing":    "cases/missing.expected.yaml is missing",
		"later":      "it has version 2",
		"unserved":   "does not serve v1 ConfigMop; did you mean v1 ConfigMap?",
		"not-there":  "there is no such object",
		"fewer":      "step 2, CREATE ConfigMap gone",
		"unreadable": "did not find expected",
	}
	for name := range reasons {
		writeCase(u, name, h.ConfigMap(name))
		u.Write("cases/"+name+".expected.yaml", accepted(name))
	}
	u.Must(os.Remove(filepath.Join(u.Dir, "cases/missing.expected.yaml")))
	u.Write("cases/later.expected.yaml", "version: 2\nother: form")
	u.Edit("cases/fewer.expected.yaml", "}]", "}, {request: CREATE ConfigMap gone, outcome: accept}]")
	writeCase(u, "unserved", named("v1", "ConfigMop", "a", ""))
	writeCase(u, "not-there", with(h.ConfigMap("a"), "operation: DELETE"))
	writeCase(u, "unreadable", "a: [")

	u.Contains(u.Run(1, test...).Stdout, "0 passed, 8 failed")
	for name, reason := range reasons {
		u.Contains(failuresIn(u, "junit.xml")["cases/"+name+".yaml"], reason)
	}
	events := u.Run(1, append(test, "--update", "-o", "json")...).Stdout
	u.Contains(events, `"passed":0,"failed":6,"updated":2`)
	u.Equal(u.Read("cases/later.expected.yaml"), "version: 2\nother: form")
	u.Equal(u.Read("cases/ignored.expected.yaml"), accepted("ignored"))
}

func TestACrashNamesItsLineAndSparesTheNextCase(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("node")
	const line = "function validate(pod) {"
	const crash = ` if (pod.metadata.name === "root") return new Promise(() => setImmediate(() => pod.a.b));`
	u.Edit("app.js", line, line+crash)
	u.Edit("app.js", "...decide(", "...await decide(")
	result := u.Run(1, "test", "--to", u.FreePort())
	u.Contains(result.Stdout, "FAIL  cases/root.yaml", "process-died", u.LineOf("app.js", line))
	u.Contains(result.Stdout, "ok    cases/team-label.yaml")
}

func TestTheScriptGetsTheSandboxAndDecidesTheStatus(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Write("whdev.yaml", "{validate: configmaps=/, context: production, n: mine, intercept: other, fault: deny}")
	to := u.Webhook(func(e h.Exchange) { e.Deny("not " + e.Name) })
	u.Write("map.yaml", h.ConfigMap("today"))
	u.Env = append(u.Env, "WHDEV="+u.Binary)

	const script = `echo "existing=$USE_EXISTING_CLUSTER"; "$WHDEV" why --context envtest -f map.yaml; exit 7`
	result := u.Run(7, "test", "--exec", script, "--to", to, "--junit", "junit.xml")
	u.Contains(result.Stdout, "existing=true", "called", "configmaps.validate.whdev")
	u.Contains(failuresIn(u, "junit.xml")["--exec"], "status 7")

	run := u.Start("test", "--to", to, "--exec", "sleep 600 & echo $! >child; echo started; wait")
	run.Await("started")
	u.Must(run.Process.Signal(syscall.SIGINT))
	run.Wait(1)
	u.Eventually("the script's child has ended", func() error {
		return h.Has(u.Shell(`grep -qs 'State:.[^Z]' "/proc/$(cat child)/status" || echo gone`), "gone")
	})
}

func TestTheCommandWritesDuringCasesOnlyIfThatIsAllowed(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	command := u.InsideCommand()
	u.Need("curl")
	u.Write("write.sh", `value() { sed -n "s/^ *$1: //p" "$KUBECONFIG"; }
printf %s "$(value client-certificate-data)" | base64 -d >client.pem
printf %s "$(value client-key-data)" | base64 -d >>client.pem
[ -s client.pem ] && set -- --cert client.pem || set -- -H "Authorization: Bearer $(value token)"
curl -sSk --noproxy '*' -o /dev/null -w '%{http_code}' "$@" --json '{"metadata":{"name":"side-effect"}}' \
  "$(value server | sed 's|/$||')/api/v1/namespaces/default/serviceaccounts"`)
	writes := named("v1", "ConfigMap", "a", "data: {script: sh write.sh}")
	for _, name := range []string{"first", "second"} {
		writeCase(u, name, writes, named("v1", "ServiceAccount", "side-effect", ""))
	}
	test := []string{"test", "--update", "--mutate", "configmaps=/", "--to", u.FreePort()}

	u.Run(0, slices.Concat(test, command)...)
	u.Contains(expectedOf(u, "first"), "CREATE ServiceAccount", base64.StdEncoding.EncodeToString([]byte("201")))
	u.Run(0, slices.Concat(test, []string{"--writes", "allow"}, command)...)
	u.Contains(expectedOf(u, "first"), "UPDATE ServiceAccount")
	u.Equal(expectedOf(u, "second"), expectedOf(u, "first"))
}

func TestACasesSecretsAreHiddenAndMaskNoOtherCase(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const password = "correct-horse-battery"
	u.Write("hooks.yaml", h.Configuration("Mutating", "m", h.Hook("m", h.Rules("", "configmaps,secrets", "*"))))
	secret := func(fields string) string { return named("v1", "Secret", "s", fields) }
	writeCase(u, "a-misspelt", secret("stringData: {tier: production}"),
		secret("imutable: true, stringData: {password: "+password+"}"))
	writeCase(u, "b-unrelated", h.ConfigMap("a"))
	test := func(status int, label string, flags ...string) string {
		flags = append(flags, "-f", "hooks.yaml", "--junit", "junit.xml", "--to", u.Labeller(label))
		return u.Run(status, append([]string{"test"}, flags...)...).All() + u.Read("junit.xml")
	}

	u.Lacks(test(1, "production"), password)
	u.Lacks(test(0, "production", "--update")+expectedOf(u, "a-misspelt"), password)
	u.Contains(expectedOf(u, "a-misspelt"), "labels.by: <secret>", "imutable")
	u.Contains(expectedOf(u, "b-unrelated"), "labels.by: production")
	u.Contains(test(1, "staging"), "0 passed, 2 failed")

	test(0, "production")
	u.Write("whdev.yaml", "nonsense: true")
	u.Contains(test(1, "production"), `failures="1"`)
}

func TestAPolicyIsInForceForItsCaseAlone(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "admissionregistration.k8s.io/v1"
	policy := named(group, "ValidatingAdmissionPolicy", "p", `spec: {validations: [{expression: "false"}],
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}}`)
	binding := named(group, "ValidatingAdmissionPolicyBinding", "p", "spec: {policyName: p, validationActions: [Deny]}")
	writeCase(u, "a", policy, binding, h.Pod("web", ""))
	writeCase(u, "b", h.Pod("web", ""))
	said := u.Run(0, "test", "--update", "--validate", "pods=/v", "--to", u.Webhook(h.Exchange.Allow)).Stdout
	u.Contains(said, "1 case met no webhook")
	u.Contains(expectedOf(u, "a"), "outcome: refuse")
	u.Contains(expectedOf(u, "b"), "outcome: accept")
}

func TestWatchReloadsCodeThatLiesAmongTheCases(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("python")
	u.Shell("mv app.py cases/")
	u.Edit("whdev.yaml", "app.py", "cases/app.py")
	run := u.Start("test", "--watch", "--to", u.FreePort())
	run.Await("2 passed")
	u.Edit("cases/app.py", `"unknown"`, `"nobody"`)
	run.Await("+   metadata.labels.team: nobody")
	run.Await("waiting for a save")
	u.Must(run.Process.Signal(syscall.SIGINT))
	run.Wait(1)
}
