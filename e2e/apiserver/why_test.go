package apiserver

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/why"
)

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

// randomHook repeats the choices that match everything, so that enough requests meet the webhook.
func randomHook(random *rand.Rand, name, clientConfig string) string {
	one := func(choices ...string) string { return pick(random, choices...) }
	selector := func() string {
		return one("{}", "{}", "{}", "{}", "{}", "{}", "{matchLabels: {tier: a}}",
			"{matchExpressions: [{key: tier, operator: NotIn, values: [a]}]}",
			"{matchExpressions: [{key: tier, operator: Exists}]}")
	}
	condition := func(expression string) string { return fmt.Sprintf("[{name: a, expression: %q}]", expression) }

	namespaceSelector := selector()
	objectSelector := selector()
	matchPolicy := one("Exact", "Equivalent")
	groups := one(`"*"`, `"*"`, `"*"`, `""`, `"", apps`, "why.example.com")
	versions := one(`"*"`, `"*"`, "v1", "v2")
	resources := one(`"*"`, `"*"`, `"*/*"`, `"*/*"`, "pods, things", `"pods/*"`, `"*/status"`,
		"deployments, deployments/scale", "namespaces, clusterroles", "pod")
	operations := one(`"*"`, `"*"`, `"*"`, `"*"`, "CREATE, UPDATE", "DELETE, CONNECT", "UPDATE")
	scope := one(`"*"`, `"*"`, `"*"`, "Namespaced", "Cluster")
	conditions := one("[]", "[]", "[]", "[]", "[]", "[]", "[]",
		condition("request.name == 'a'"),
		condition("object.metadata.labels.tier == 'a'"),
		condition("oldObject == null"),
		condition("'system:masters' in request.userInfo.groups && has(request.subResource)"))

	rules := fmt.Sprintf("rules: [{apiGroups: [%s], apiVersions: [%s], resources: [%s], operations: [%s], scope: %s}]",
		groups, versions, resources, operations, scope)
	return h.Hook(name, clientConfig, rules, "failurePolicy: Ignore", "matchPolicy: "+matchPolicy,
		"namespaceSelector: "+namespaceSelector, "objectSelector: "+objectSelector, "matchConditions: "+conditions)
}

type randomRequest struct {
	object, operation, subresource string
}

// send makes the request as a dry run.
func (r randomRequest) send(u *h.User) {
	collection, body := u.Locate(r.object)
	name := jsondoc.Get[string](jsondoc.Parse(body), "metadata", "name")
	at := path.Join(collection, name, r.subresource)
	switch r.operation {
	case "CREATE":
		u.Try(r.object)
	case "UPDATE":
		h.Do(u.PatchRequest(at, "{}").Param("dryRun", "All"))
	case "DELETE":
		h.Do(u.Admin.Request(http.MethodDelete, at).Param("dryRun", "All"))
	case "CONNECT": // which has no dry run, and fails for want of a node
		h.Do(u.Admin.Request(http.MethodPost, at).Param("command", "ls").Param("stdout", "true"))
	}
}

// predict lists the webhooks that "whdev why" expects to be called.
func (r randomRequest) predict(u *h.User) (webhooks []string) {
	result := u.Pipe(r.object, 0, "why", "-f", "-", "-o", "json",
		"--operation", r.operation, "--subresource", r.subresource)
	for _, answer := range h.Lines[why.Answer](u, result.Stdout) {
		if answer.Called {
			webhooks = append(webhooks, answer.Webhook)
		}
	}
	return webhooks
}

// installRandomObjects creates objects of five kinds in two namespaces, and returns requests for them.
func installRandomObjects(u *h.User, random *rand.Rand, otherNamespace string) (requests []randomRequest) {
	const container = "{containers: [{name: a, image: a}]}"
	const template = "{selector: {matchLabels: {a: b}}, " +
		"template: {metadata: {labels: {a: b}}, spec: " + container + "}}"
	for i := range 30 {
		name := []string{"a", "b", "c"}[i/10]
		namespace := []string{u.Namespace, otherNamespace}[i/5%2]
		labels := pick(random, "", "tier: a", "tier: b")
		thingVersion := pick(random, "v1", "v2")
		namespaced := fmt.Sprintf("metadata: {name: %s, labels: {%s}, namespace: %s}", name, labels, namespace)
		clusterScoped := fmt.Sprintf("metadata: {name: %s%d%s, labels: {%s}}", u.Namespace, i, name, labels)

		kind := []struct {
			object       string
			subresources []string
		}{
			{"{apiVersion: v1, kind: Pod, " + namespaced + ", spec: " + container + "}", []string{"status", "exec"}},
			{"{apiVersion: apps/v1, kind: Deployment, " + namespaced + ", spec: " + template + "}", []string{"scale"}},
			{"{apiVersion: why.example.com/" + thingVersion + ", kind: Thing, " + namespaced + "}", []string{"status"}},
			{"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, " + clusterScoped + "}", nil},
			{"{apiVersion: v1, kind: Namespace, " + clusterScoped + "}", nil},
		}[i%5]
		u.Install(kind.object)

		operation := pick(random, "CREATE", "UPDATE", "DELETE")
		requests = append(requests, randomRequest{object: kind.object, operation: operation})
		switch subresource := pick(random, append(kind.subresources, "")...); subresource {
		case "":
		case "exec":
			requests = append(requests, randomRequest{kind.object, "CONNECT", subresource})
		default:
			requests = append(requests, randomRequest{kind.object, "UPDATE", subresource})
		}
	}
	return requests
}

func TestWhyAgreesWithTheAPIServer(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	labelled := u.Colleague()
	u.Must(u.Patch("/api/v1/namespaces/"+labelled.Namespace, `{"metadata":{"labels":{"tier":"a"}}}`).Err)
	u.Install(h.CRD("why.example.com", "{strategy: None}"))
	random := rand.New(rand.NewPCG(7, 2027))
	requests := installRandomObjects(u, random, labelled.Namespace)

	var mu sync.Mutex
	var called, hooks []string
	server := u.Trusted("127.0.0.1", h.Handler(func(e h.Exchange) {
		mu.Lock()
		defer mu.Unlock()
		// The server has writes of its own, and why asks it who the user is.
		if e.UserInfo.Username != "system:apiserver" && e.Resource.Resource != "selfsubjectreviews" {
			called = append(called, e.Path[1:]+".example.com")
		}
		e.Allow()
	}))
	for i := range 40 {
		hooks = append(hooks, randomHook(random, fmt.Sprint("h", i), server.ClientConfig(fmt.Sprint("/h", i))))
	}
	u.Install(h.Configuration("Mutating", "why", append(hooks, h.Hook("marker", server.ClientConfig("/marker")))...))
	seen := func(send func()) []string {
		send()
		mu.Lock()
		defer mu.Unlock()
		defer func() { called = nil }()
		return called
	}
	u.Eventually("the configuration is loaded", func() error {
		return h.Expect(len(seen(func() { u.Try(h.ConfigMap("a")) })) > 0, "no call")
	})

	matches := 0
	for _, request := range requests {
		predicted := request.predict(u)
		if actual := seen(func() { request.send(u) }); !slices.Equal(predicted, actual) {
			t.Errorf("%v:\nwhy says   %v\nthe server %v", request, predicted, actual)
		}
		matches += len(predicted)
	}
	if pairs := len(requests) * len(hooks); pairs < 500 || matches < pairs/20 {
		t.Errorf("%d pairs with %d matches prove too little", pairs, matches)
	}
}

func TestWhyNamesTheNearMiss(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	other := u.Colleague()
	const podRule = `rules: [{apiGroups: [""], resources: [pods], operations: [CREATE], `
	misses := map[string][2]string{
		"singular":  {h.Rules("", "pod", "CREATE"), `spelt "pods"`},
		"group":     {h.Rules("core", "pods", "CREATE"), `in the group ""`},
		"operation": {h.Rules("", "pods", "UPDATE"), "does not have CREATE"},
		"scope":     {podRule + "apiVersions: [v1], scope: Cluster}]", "scope: Cluster"},
		"version":   {podRule + "apiVersions: [v2]}]", "at version v1"},
		"selector":  {"namespaceSelector: {matchLabels: {inject: 'on'}}", "has no label inject"},
		"condition": {"matchConditions: [{name: never, expression: 'false'}]", `"never" is false`},
	}
	var hooks []string
	for name, miss := range misses {
		fields := []string{miss[0], "failurePolicy: Ignore"}
		if !strings.HasPrefix(miss[0], "rules") {
			fields = append(fields, h.Rules("", "pods", "CREATE"))
		}
		hooks = append(hooks, h.Hook(name, fields...))
	}
	u.Install(h.Configuration("Validating", "misses", hooks...))
	other.Up("--mutate", "pods=/", "--to", u.FreePort())
	said := u.Pipe(h.Pod("a", ""), 0, "why", "-f", "-").Stdout
	u.Contains(said, "whdev scope", "takes only everyone's requests in namespace "+other.Namespace)
	u.Lacks(said, "called", "probe")
	for _, miss := range misses {
		u.Contains(said, miss[1])
	}
}
