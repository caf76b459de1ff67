package container

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func field(name, path string) string {
	return fmt.Sprintf("{name: %s, valueFrom: {fieldRef: {fieldPath: %q}}}", name, path)
}

func amount(name, resource, divisor string) string {
	const form = "{name: %s, valueFrom: {resourceFieldRef: {resource: %s, divisor: %q}}}"
	return fmt.Sprintf(form, name, resource, divisor)
}

func list(items ...string) string { return "[" + strings.Join(items, ", ") + "]" }

func TestVariablesAreResolvedAsTheKubeletDoes(t *testing.T) {
	for _, test := range []struct{ container, env, leftOut string }{
		{
			`envFrom: [{configMapRef: {name: settings}}, {prefix: DB_, secretRef: {name: db}}],
			 env: [{name: MODE, value: "$(MODE)er"}]`,
			"DB_password=pw MODE=faster app.yaml=a: 1", "",
		},
		{
			`env: [{name: A, value: "$(B) $$(A) $$ $(A $x"}, {name: B, value: b}, {name: C, value: "$(B)$$$(B)"}]`,
			"A=$(B) $(A) $ $(A $x B=b C=b$b", "",
		},
		{
			`env: [{name: A, valueFrom: {secretKeyRef: {name: none, key: k, optional: true}}},
			       {name: B, valueFrom: {configMapKeyRef: {name: settings, key: k, optional: true}}}],
			 envFrom: [{secretRef: {name: none, optional: true}}]`,
			"", "",
		},
		{
			`env: [{name: A, valueFrom: {secretKeyRef: {name: closed, key: k, optional: true}}},
			       {name: B, value: "x$(A)"}, {name: C, valueFrom: {secretKeyRef: {name: db, key: k}}}]`,
			"", "A: the Secret closed is closed; B: it needs A; C: the Secret db has no key k",
		},
		{
			"env: " + list(field("A", "metadata.namespace"), field("B", "metadata.name"), field("C", "status.podIP"),
				field("D", "metadata.labels['tier']"), field("E", "spec.serviceAccountName"), field("F", "spec.x")),
			"A=shop B=hooks-whdev C=127.0.0.1 D=b E=default", "F: the downward API has no field spec.x",
		},
		{
			"resources: {limits: {cpu: 1500m}, requests: {memory: 64Mi}}, env: " + list(
				amount("A", "limits.cpu", "0"), amount("B", "requests.cpu", "1m"),
				amount("C", "requests.memory", "1Mi"), amount("D", "limits.memory", "1")),
			"A=2 B=1500 C=64", "D: the container sets no limits.memory, so its value is the node's",
		},
		{
			`env: [{name: HOME, value: /h}, {name: PATH, value: /p}, {name: KUBECONFIG, value: k},
			       {name: PYTHONPATH, value: p}, {name: LD_PRELOAD, value: l}, {name: GOGC, value: $(HOME)}]`,
			"GOGC=/h", "HOME, KUBECONFIG, LD_PRELOAD, PATH, PYTHONPATH: this machine has its own",
		},
		{`env: [{name: "A=B", value: a}, {name: C, value: "a\0"}]`, "",
			"A=B: that is no variable's name; C: its value has a NUL byte"},
	} {
		tr := newTrial(t, strings.ReplaceAll(test.container, "\t", " "), "")
		expect(t, tr.env(), test.env)
		expect(t, tr.leftOut(), test.leftOut)
	}
}

func TestFieldsAreOfARunningPod(t *testing.T) {
	tr := newTrial(t, "env: "+list(field("A", "metadata.name"), field("B", "spec.nodeName")), "")
	tr.spec.Pod = &corev1.Pod{Spec: corev1.PodSpec{NodeName: "node-1"}}
	tr.spec.Pod.Name = "hooks-x1"
	expect(t, tr.env(), "A=hooks-x1 B=node-1")
}

func TestTheUsersValueWinsAndFeedsOthers(t *testing.T) {
	tr := newTrial(t, `args: [--b=$(A)],
  env: [{name: A, valueFrom: {secretKeyRef: {name: closed, key: k}}}, {name: B, value: $(A)!}]`, "")
	tr.local.Users = map[string]string{"A": "mine"}
	values, shown := tr.args()
	expect(t, fmt.Sprint(tr.env(), " ", values, " ", shown, " ", tr.translate().Overruled, tr.leftOut()),
		"B=mine! --b=mine --b=$(A) [A]")
}

func TestAValueThatDoublesItselfIsCutOff(t *testing.T) {
	variables := []string{"{name: A, value: ab}"}
	for range 60 {
		variables = append(variables, "{name: A, value: $(A)$(A)}")
	}
	tr := newTrial(t, "env: "+list(variables...), "")
	expect(t, tr.env()+tr.leftOut(), "A: it is longer than 128 KiB; A: it needs A")
}
