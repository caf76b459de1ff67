package launch

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/local/volumes"
	"github.com/whdev/whdev/internal/workload"
	"github.com/whdev/whdev/internal/workload/container"
)

func TestFlagsThatDoNotGoTogether(t *testing.T) {
	one := func(value string) []string { return []string{value} }
	for _, test := range []struct {
		flags         Flags
		command, want string
	}{
		{Flags{Workload: AnyWorkload, Writes: gateway.DryRun, Args: one("-v")}, "", "<nil>"},
		{Flags{KubeconfigFlag: true}, "go run ./cmd -v", "<nil>"},
		{Flags{Workload: "manager"}, "", `--workload "manager" names no workload`},
		{Flags{Forwards: one("db:1")}, "", `--forward "db:1": write svc/NAME:PORT`},
		{Flags{Env: one("hunter2")}, "app", "--env takes NAME=VALUE"},
		{Flags{Args: one("-v")}, "app", "--container, --arg and --env-file need --workload"},
		{Flags{Writes: gateway.DryRun}, "", "--writes dry-run, --env and --kubeconfig-flag need"},
		{Flags{KubeconfigFlag: true}, "make run", "--arg and --kubeconfig-flag add arguments, which make"},
	} {
		if got := fmt.Sprint(test.flags.Check(strings.Fields(test.command))); !strings.HasPrefix(got, test.want) {
			t.Errorf("%+v: got %s", test.flags, got)
		}
	}
}

func TestAShellReadsTheEnvFileAsText(t *testing.T) {
	values := []string{"", "plain", "a b", "$(touch x) `touch x` $HOME", "it's \"$HOME\" `touch x` \\", "a\nb\n", "#x"}
	dir := t.TempDir()
	for _, value := range values {
		text := envFileText(map[string]string{"A": value, "$(touch x)\ntouch x": "", "touch x;": ""})
		if err := os.WriteFile(filepath.Join(dir, "env"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		shell := exec.CommandContext(t.Context(), "sh", "-c", `. ./env; printf %s "$A"; test ! -e x`)
		shell.Dir = dir
		if got, err := shell.CombinedOutput(); string(got) != value || err != nil {
			t.Errorf("%q: got %q, %v", value, got, err)
		}
	}
}

func TestOnlyWhdevsOwnEnvFileIsReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), ".env")
	for text, isOwn := range map[string]bool{envFileText(nil): true, "A=b\n": false, "": false} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := checkReplaceable(path); (err == nil) != isOwn {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func causeIn(hints []hint, output string) string {
	found, _ := explainDeath(strings.Split(output, "\n"), func() []hint { return hints })
	return strings.TrimPrefix(found.Message, "the process ended on ")
}

func TestADeathForWantOfThePod(t *testing.T) {
	spec := container.Spec{Container: corev1.Container{
		Args:         []string{"--policy-dir=/p"},
		Env:          []corev1.EnvVar{{Name: "POD_NAMESPACE"}, {Name: "MINE"}},
		VolumeMounts: []corev1.VolumeMount{{MountPath: "/etc/whdev-test"}},
	}}
	env := map[string]string{"MINE": "set"}
	for output, want := range map[string]string{
		"Error: no environment variable POD_NAMESPACE":              "the variable POD_NAMESPACE",
		"Traceback\nKeyError: 'POD_NAMESPACE'":                      "the variable POD_NAMESPACE",
		"open /etc/whdev-test/a.yaml: no such file or directory":    "a file in /etc/whdev-test",
		"unable to load configuration, KUBERNETES_SERVICE_HOST and": "the in-cluster configuration",
		`Error: required flag(s) "policy-dir" not set`:              "the flag --policy-dir",
		"POD_NAMESPACE is default\npanic: index out of range":       "",
		"error: MINE is wrong, and so is MY_POD_NAMESPACE":          "",
		"open /etc/whdev-tests: no such file":                       "",
	} {
		got := causeIn(hintsForPod(spec, []string{"app"}, env), output)
		if cause, _, _ := strings.Cut(got, ","); cause != want {
			t.Errorf("%q: got %q", output, got)
		}
	}

	spec.Container.EnvFrom = []corev1.EnvFromSource{{}}
	if got := causeIn(hintsForPod(spec, nil, env), "KeyError: 'API_TOKEN'"); !strings.Contains(got, "envFrom") {
		t.Errorf("got %q", got)
	}
	missed := hintsForMissedPaths(map[string]error{"/etc/app": errors.New("not Linux")}, volumes.Tree{})
	if got := causeIn(missed, "ENOENT /etc/app/a"); !strings.HasPrefix(got, "the fixed path /etc/app") {
		t.Errorf("got %q", got)
	}
}

func TestAForbiddenFindingNamesTheRule(t *testing.T) {
	of := workload.Workload{Ref: workload.Ref{Namespace: "shop"}}
	missing := kube.Permission{Group: "apps", Resource: "deployments", Verbs: []string{"list", "watch"}}
	finding := forbiddenFinding(of, missing, true, false)
	if finding.Message != "the ServiceAccount shop/default may not list or watch deployments.apps cluster-wide" {
		t.Errorf("got %s", finding.Message)
	}
	for _, line := range []string{
		`- {apiGroups: ["apps"], resources: [deployments], verbs: [list, watch]}`,
		"// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=list;watch",
	} {
		if !slices.Contains(strings.Split(finding.Fix, "\n"), line) {
			t.Errorf("%s lacks %s", finding.Fix, line)
		}
	}
}

func TestWhatRestartsTheProcess(t *testing.T) {
	before := &start{env: []string{"A=1", "B=1", "C=", "B=2"}}
	after := &start{env: []string{"B=2", "A=2", "D=1"}, args: []container.Text{{Value: "-v"}}}
	if got := fmt.Sprint(after.changesFrom(before), after.changesFrom(after)); got != "[A C D arguments] []" {
		t.Errorf("got %s", got)
	}
}

func TestAMountPointThatWhdevLeftIsNotTheMachinesOwn(t *testing.T) {
	empty, shared := t.TempDir(), t.TempDir()
	if err := os.Chmod(shared, 0o700|os.ModeSticky); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(exists(empty), exists(shared), exists(filepath.Dir(empty))); got != "false true true" {
		t.Errorf("got %s", got)
	}
}
