package apiserver

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/why"
)

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

func randomHook(random *rand.Rand, name, clientConfig string) string {
	one := func(choices ...string) string { return pick(random, choices...) }
	selector := func() string {
		return one("{}", "{}", "{}", "{}", "{}", "{}", "{matchLabels: {tier: a}}", "{matchExpressions: [{key: tier, operator: NotIn, values: [a]}]}", "{matchExpressions: [{key: tier, operator: Exists}]}")
	}
	return h.Hook(name, clientConfig, "failurePolicy: Ignore", "namespaceSelector: "+selector(), "objectSelector: "+selector(), "matchPolicy: "+one("Exact", "Equivalent"),
		fmt.Sprintf("rules: [{apiGroups: [%s], apiVersions: [%s], resources: [%s], operations: [%s], scope: %s}]",
			one(`"*"`, `"*"`, `"*"`, `""`, `"", apps`, "why.example.com"), one(`"*"`, `"*"`, "v1", "v2"),
			one(`"*"`, `"*"`, `"*/*"`, `"*/*"`, "pods, things", `"pods/*"`, `"*/status"`, "deployments, deployments/scale", "namespaces, clusterroles", "pod"),
			one(`"*"`, `"*"`, `"*"`, `"*"`, "CREATE, UPDATE", "DELETE, CONNECT", "UPDATE"), one(`"*"`, `"*"`, `"*"`, "Namespaced", "Cluster")),
		"matchConditions: "+one("[]", "[]", "[]", "[]", "[]", "[]", "[]", `[{name: a, expression: "request.name == 'a'"}]`, `[{name: a, expression: "object.metadata.labels.tier == 'a'"}]`,
			`[{name: a, expression: "oldObject == null"}]`, `[{name: a, expression: "'system:masters' in request.userInfo.groups && has(request.subResource)"}]`))
}

type randomRequest struct {
	object, operation, subresource string
}

// send makes the request as a dry run.
func (r randomRequest) send(u *h.User) {
	collection, body := u.Locate(r.object)
	path := strings.TrimSuffix(collection+"/"+jsondoc.Get[string](jsondoc.Parse(body), "metadata", "name")+"/"+r.subresource, "/")
	request := map[string]*rest.Request{
		"CREATE":  u.Post(r.object),
		"UPDATE":  u.Admin.Request(http.MethodPatch, path).SetHeader("Content-Type", "application/merge-patch+json").Body([]byte("{}")),
		"DELETE":  u.Admin.Request(http.MethodDelete, path),
		"CONNECT": u.Admin.Request(http.MethodPost, path).Param("command", "ls").Param("stdout", "true"),
	}[r.operation]
	if r.operation != "CONNECT" { // which has none, and fails for want of a node
		request.Param("dryRun", "All")
	}
	h.Do(request)
}

func TestWhyAgreesWithTheAPIServer(t *testing.T) {
	u, labelled := h.NewUser(t), h.NewUser(t)
	u.Must(u.Patch("/api/v1/namespaces/"+labelled.Namespace, `{"metadata":{"labels":{"tier":"a"}}}`).Err)
	u.Install(h.CRD("why.example.com", "{strategy: None}"))
	random := rand.New(rand.NewPCG(7, 2027))
	var requests []randomRequest
	for i := range 30 {
		metadata := fmt.Sprintf("metadata: {name: %s, labels: {%s}", []string{"a", "b", "c"}[i/10], pick(random, "", "tier: a", "tier: b"))
		inNamespace := metadata + ", namespace: " + []string{u.Namespace, labelled.Namespace}[i/5%2] + "}"
		kinds := [][]string{
			{"{apiVersion: v1, kind: Pod, " + inNamespace + ", spec: {containers: [{name: a, image: a}]}}", "status", "exec"},
			{"{apiVersion: apps/v1, kind: Deployment, " + inNamespace + ", spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}}", "scale"},
			{"{apiVersion: why.example.com/" + pick(random, "v1", "v2") + ", kind: Thing, " + inNamespace + "}", "status"},
			{"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, " + strings.Replace(metadata, "name: ", fmt.Sprint("name: why", i), 1) + "}}"},
			{"{apiVersion: v1, kind: Namespace, " + strings.Replace(metadata, "name: ", fmt.Sprint("name: ", u.Namespace, i), 1) + "}}"},
		}
		kind := kinds[i%5]
		u.Install(kind[0])
		requests = append(requests, randomRequest{kind[0], pick(random, "CREATE", "UPDATE", "DELETE"), ""})
		if subresource := pick(random, append(kind[1:], "")...); subresource != "" {
			requests = append(requests, randomRequest{kind[0], map[bool]string{true: "CONNECT", false: "UPDATE"}[subresource == "exec"], subresource})
		}
	}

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
	u.Eventually("the configuration is loaded", func() error { return h.Expect(len(seen(func() { u.Try(h.ConfigMap("a")) })) > 0, "no call") })

	matches := 0
	for _, request := range requests {
		var predicted []string
		for _, answer := range h.Lines[why.Answer](u, u.Pipe(request.object, 0, "why", "-f", "-", "--operation", request.operation, "--subresource", request.subresource, "-o", "json").Stdout) {
			if answer.Called {
				predicted = append(predicted, answer.Webhook)
			}
		}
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
	u, other := h.NewUser(t), h.NewUser(t)
	misses := map[string][2]string{
		"singular":  {h.Rules("", "pod", "CREATE"), `spelt "pods"`},
		"group":     {h.Rules("core", "pods", "CREATE"), `in the group ""`},
		"operation": {h.Rules("", "pods", "UPDATE"), "does not have CREATE"},
		"scope":     {`rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Cluster}]`, "scope: Cluster"},
		"version":   {`rules: [{apiGroups: [""], apiVersions: [v2], resources: [pods], operations: [CREATE]}]`, "at version v1"},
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
