package container

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/workload"
)

// trial is a pod of the Deployment shop/hooks, whose webhook listens on 8443 and is to listen on 9443.
type trial struct {
	spec  Spec
	data  Data
	local Local
}

// newTrial takes the fields of the container, and those of the pod's spec.
func newTrial(t *testing.T, container, pod string) *trial {
	t.Helper()
	var template corev1.PodTemplateSpec
	text := fmt.Sprintf("{metadata: {labels: {app: a, tier: b}}, spec: {containers: [{name: main, %s}], %s}}",
		container, pod)
	if err := yaml.UnmarshalStrict([]byte(text), &template); err != nil {
		t.Fatal(err)
	}
	w := workload.Workload{
		Ref:        workload.Ref{Kind: workload.Deployment, Namespace: "shop", Name: "hooks"},
		Template:   template,
		Service:    "hooks",
		TargetPort: intstr.FromInt32(8443),
	}
	tr := &trial{
		spec: Spec{Workload: w, Container: template.Spec.Containers[0]},
		data: Data{Contents: map[workload.Source]workload.Content{}, Tokens: map[string]Token{"": {Value: "jwt"}}},
		local: Local{
			Root:         "/private",
			Port:         9443,
			Serving:      Pair{Cert: []byte("CERT"), Key: []byte("KEY"), CA: []byte("CA")},
			APIServerCA:  []byte("GATEWAY"),
			Own:          map[string]string{"KUBECONFIG": "/k", "PORT": "9443"},
			TakesPodArgs: true,
			Exists:       func(path string) bool { return path == "/tmp" || path == "/etc" },
		},
	}
	tr.has(workload.ConfigMap, "settings", "MODE=fast", "app.yaml=a: 1")
	tr.has(workload.Secret, "db", "password=pw")
	tr.data.Contents[workload.Source{Kind: workload.Secret, Name: "closed"}] = workload.Content{
		Err: errors.New("is closed"),
	}
	return tr
}

func (tr *trial) has(kind, name string, entries ...string) {
	data := map[string][]byte{}
	for _, entry := range entries {
		key, value, _ := strings.Cut(entry, "=")
		data[key] = []byte(value)
	}
	tr.data.Contents[workload.Source{Kind: kind, Name: name}] = workload.Content{Data: data}
}

func (tr *trial) translate() Settings { return Translate(tr.spec, tr.data, tr.local) }

func (tr *trial) env() string {
	var all []string
	for _, variable := range tr.translate().Env {
		all = append(all, variable.Name+"="+variable.Value)
	}
	return strings.Join(all, " ")
}

func (tr *trial) args() (values, shown string) {
	for _, arg := range tr.translate().Args {
		values += " " + arg.Value
		shown += " " + arg.Shown
	}
	return strings.TrimSpace(values), strings.TrimSpace(shown)
}

// files are those outside the ServiceAccount's directory.
func (tr *trial) files() string {
	var all []string
	for _, mount := range tr.translate().Mounts {
		for _, name := range slices.Sorted(maps.Keys(mount.Files)) {
			if mount.Path != ServiceAccountPath {
				all = append(all, fmt.Sprintf("%s/%s=%s", mount.Path, name, mount.Files[name].Data))
			}
		}
	}
	return strings.Join(all, " ")
}

func (tr *trial) leftOut() string { return strings.Join(tr.translate().LeftOut, "; ") }

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

func TestWhatAContainerRefersTo(t *testing.T) {
	tr := newTrial(t, `envFrom: [{configMapRef: {name: a}}],
  env: [{name: A, valueFrom: {secretKeyRef: {name: b, key: k}}}, {name: B, value: b}],
  volumeMounts: [{name: p, mountPath: /p}]`, `volumes: [{name: unused, secret: {secretName: unused}},
  {name: p, projected: {sources: [{secret: {name: b}}, {configMap: {name: c}},
    {serviceAccountToken: {path: t, audience: vault}}]}}]`)
	expect(t, fmt.Sprintf("%s %q", tr.spec.Sources(), tr.spec.Audiences()),
		`[ConfigMap a Secret b ConfigMap c] ["vault" ""]`)
}

func TestOtherContainersAreNamed(t *testing.T) {
	tr := newTrial(t, "image: a}, {name: proxy", "initContainers: [{name: first}]")
	expect(t, tr.leftOut(),
		"the pod's init containers: whdev does not run them; the container proxy: whdev runs one command")
}
