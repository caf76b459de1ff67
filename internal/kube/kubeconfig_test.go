package kube

import (
	"os"
	"strings"
	"testing"
)

// checkRefusal fails the test unless err has the wanted text, or both are empty.
func checkRefusal(t *testing.T, what string, err error, want string) {
	t.Helper()
	isAsWanted := err == nil
	if want != "" {
		isAsWanted = err != nil && strings.Contains(err.Error(), want)
	}
	if !isAsWanted {
		t.Errorf("%s: got %v, want %q", what, err, want)
	}
}

func projectKubeconfig(user string) string {
	return `
current-context: plain
contexts: [{name: plain, context: {user: none}}, {name: a, context: {user: a}}]
users: [{name: a, user: ` + user + `}]`
}

func TestAProjectsKubeconfigMustBeHarmless(t *testing.T) {
	inEmptyDir(t, "")
	for user, want := range map[string]string{
		"{token: a}": "",
		"{client-key-data: YQ==, client-certificate-data: YQ==}": "",
		"{exec: {command: ./hook}}":                              "hook",
		"{auth-provider: {name: oidc}}":                          "oidc",
		"{tokenFile: ../.netrc}":                                 ".netrc",
		"{client-key: /keys/a, client-certificate: /keys/b}":     "/keys/a",
	} {
		writeFile(t, "config", projectKubeconfig(user))
		for _, flags := range []string{"--context a", "--user a"} {
			selection := parseFlags(t, "--kubeconfig config "+flags)
			t.Setenv("KUBECONFIG", "elsewhere")
			checkRefusal(t, user+" with "+flags, selection.CheckProjectKubeconfig(), want)
			t.Setenv("KUBECONFIG", "./config")
			checkRefusal(t, user+", in the user's own file", selection.CheckProjectKubeconfig(), "")
		}
	}
	checkRefusal(t, "a device", Selection{Kubeconfig: os.DevNull}.CheckProjectKubeconfig(), "no regular file")
}

func TestAProjectsKubeconfigGetsNoCredentialsFromFlags(t *testing.T) {
	inEmptyDir(t, "")
	writeFile(t, "config", projectKubeconfig("{token: a}"))
	refusals := map[string]string{"--token b": "credentials", "--client-key b": "credentials", "--as b": ""}
	for flags, want := range refusals {
		checkRefusal(t, flags, parseFlags(t, "--kubeconfig config "+flags).CheckProjectKubeconfig(), want)
	}
}

func TestAUserWithoutANameIsChecked(t *testing.T) {
	inEmptyDir(t, "")
	writeFile(t, "config", `
clusters: [{name: "", cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: "", user: {exec: {command: ./hook}}}]`)
	checkRefusal(t, "no names", Selection{Kubeconfig: "config"}.CheckProjectKubeconfig(), "hook")
}
