//go:build unix

package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// TestMain plays the part of whdev's hidden command, since Start runs its own program.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == Command {
		_ = Serve(os.Args[2], os.Stdin, os.Stdout) // it has reported the error
		return
	}
	m.Run()
}

// dirWith has programs that are never run.
func dirWith(t *testing.T, programs ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, program := range programs {
		if err := os.WriteFile(filepath.Join(dir, program), nil, 0o500); err != nil { //nolint:gosec // a program
			t.Fatal(err)
		}
	}
	return dir
}

func TestWhereTheProgramsComeFrom(t *testing.T) {
	both := dirWith(t, "kube-apiserver", "etcd")
	others := dirWith(t, "kube-apiserver", "etcd")
	onlyEtcd := dirWith(t, "etcd")
	t.Setenv("HOME", t.TempDir())
	for name, test := range map[string]struct{ assets, path, want string }{
		"the assets come first": {both, others, both},
		"PATH is next":          {"", others, others},
		"a download is last":    {"", onlyEtcd, "download"},
	} {
		t.Setenv("KUBEBUILDER_ASSETS", test.assets)
		t.Setenv("PATH", test.path)
		environment, err := New()
		if err != nil {
			t.Fatal(err)
		}
		got := filepath.Dir(environment.ControlPlane.APIServer.Path)
		if environment.DownloadBinaryAssets {
			got = "download"
		}
		if got != test.want || *environment.UseExistingCluster {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestTheHelpersErrorReachesTheCaller(t *testing.T) {
	t.Setenv("KUBEBUILDER_ASSETS", dirWith(t, "etcd"))
	t.Setenv("PATH", "")
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	_, err := Start(t.Context(), filepath.Join(t.TempDir(), "kubeconfig"))
	if !strings.HasPrefix(fmt.Sprint(err), "starting the sandbox: KUBEBUILDER_ASSETS is") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAnEmptyReportMeansReady(t *testing.T) {
	for output, want := range map[string]string{
		`{"Error":""}`: "<nil>",
		"":             "its process ended without a word",
		"panic: oops":  "its process ended without a word",
	} {
		if got := fmt.Sprint(readReport(strings.NewReader(output))); got != want {
			t.Errorf("%q gives %s", output, got)
		}
	}
}
