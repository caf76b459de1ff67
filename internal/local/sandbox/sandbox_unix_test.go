//go:build unix

package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// TestMain plays the part of whdev's hidden command, since Start runs its own program.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == Command {
		_ = Serve(os.Args[2], true, os.Stdin, os.Stdout) // it has reported the error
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
	t.Setenv("XDG_DATA_HOME", "")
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
	_, err := Start(t.Context(), filepath.Join(t.TempDir(), "kubeconfig"), t.Logf)
	if !strings.HasPrefix(fmt.Sprint(err), "starting the sandbox: KUBEBUILDER_ASSETS is") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAReportOfReadinessMeansReady(t *testing.T) {
	for output, want := range map[string]string{
		`{"Etcd":"http://e"}`:                  "<nil>",
		`{"Notice":"50%"} {"Etcd":"http://e"}`: "50%, <nil>",
		`{"Notice":"a"} {"Error":"b"}`:         "a, b",
		"":                                     "its process ended without a word",
		"panic: oops":                          "its process ended without a word",
	} {
		got := ""
		say := func(format string, args ...any) { got += fmt.Sprintf(format, args...) + ", " }
		err := new(Sandbox).awaitReady(json.NewDecoder(strings.NewReader(output)), say)
		got += fmt.Sprint(err)
		if got != want {
			t.Errorf("%q gives %s", output, got)
		}
	}
}

func TestTheCacheServesWithoutADownload(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_DATA_HOME", "")
	t.Setenv("KUBEBUILDER_ASSETS", "")
	t.Setenv("PATH", "")
	empty, err := findServers()
	if _, isCached := newestCached(empty.cache); err != nil || isCached || !empty.needsDownload() {
		t.Fatalf("an empty cache gives %v, %v", empty, err)
	}
	store := func(name string, programs ...string) string {
		dir := filepath.Join(empty.cache, name)
		if err := errors.Join(os.MkdirAll(empty.cache, 0o700), os.Rename(dirWith(t, programs...), dir)); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, "kube-apiserver")
	}

	store("1.29.0"+platformSuffix, "kube-apiserver", "etcd")
	store("1.200.0-plan9-386", "kube-apiserver", "etcd")
	store("1.200.0"+platformSuffix, "etcd")
	if found, isCached := newestCached(empty.cache); isCached {
		t.Errorf("%s is taken", found.apiServer)
	}
	pinned := store(pinnedVersion+platformSuffix, "kube-apiserver", "etcd", controllerManager)
	newest := store("1.100.0"+platformSuffix, "kube-apiserver", "etcd")
	if found, _ := newestCached(empty.cache); found.apiServer != newest {
		t.Errorf("the newest is %s", found.apiServer)
	}
	if found, _ := findServers(); found.apiServer != pinned || !HasControllers() {
		t.Errorf("the pinned version is passed over for %v", found)
	}
}

func TestWhichEtcdReportsWatchProgress(t *testing.T) {
	reports := map[string]bool{"3.4.23": false, "3.5.12": false, "3.5.13": true, "3.6.4": true, "": true}
	for release, want := range reports {
		if reportsWatchProgress("etcd Version: "+release+"\nGo Version: go1.19.8\n") != want {
			t.Errorf("wrong for %q", release)
		}
	}
}
