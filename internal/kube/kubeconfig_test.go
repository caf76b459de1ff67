package kube

import (
	"os"
	"strings"
	"testing"
)

func TestAProjectsKubeconfigMustBeHarmless(t *testing.T) {
	t.Chdir(t.TempDir())
	for user, want := range map[string]string{
		"{token: a}": "", "{client-key-data: YQ==, client-certificate-data: YQ==}": "",
		"{exec: {command: ./hook}}": "hook", "{auth-provider: {name: oidc}}": "oidc",
		"{tokenFile: ../.netrc}": ".netrc", "{client-key: /keys/a, client-certificate: /keys/b}": "/keys/a",
	} {
		text := "{current-context: plain, contexts: [{name: plain, context: {user: none}}, {name: a, context: {user: a}}], users: [{name: a, user: " + user + "}]}"
		if err := os.WriteFile("config", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		selection := Selection{Kubeconfig: "config", Context: "a"}
		t.Setenv("KUBECONFIG", "elsewhere")
		if err := selection.CheckProjectKubeconfig(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", user, err)
		}
		t.Setenv("KUBECONFIG", "./config")
		if err := selection.CheckProjectKubeconfig(); err != nil {
			t.Errorf("%s, in the user's own file: got %v", user, err)
		}
	}
	if err := (Selection{Kubeconfig: os.DevNull}).CheckProjectKubeconfig(); err == nil {
		t.Error("a device is read")
	}
}

func TestAUserWithoutANameIsChecked(t *testing.T) {
	t.Chdir(t.TempDir())
	const text = `{clusters: [{name: "", cluster: {server: "https://127.0.0.1:1"}}], users: [{name: "", user: {exec: {command: ./hook}}}]}`
	if err := os.WriteFile("config", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := (Selection{Kubeconfig: "config"}).CheckProjectKubeconfig(); err == nil || !strings.Contains(err.Error(), "hook") {
		t.Errorf("got %v", err)
	}
}
