package harness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/state"
)

// User has a directory, records, a namespace and a kubeconfig of their own.
type User struct {
	testing.TB
	Dir, Namespace, Kubeconfig string
	// Binary and Env are what commands run with.
	Binary string
	Env    []string
	// Admin talks to the cluster directly, whatever becomes of Kubeconfig.
	Admin *kube.Client
	// State is where the user's whdev keeps its runs.
	State state.Dir

	clusterKubeconfig string
}

// NewUser makes one on the suite's cluster, or else on an API server that no other user is on.
func NewUser(tb testing.TB) *User {
	tb.Helper()
	if suite.skipAll != "" {
		suite.skipped.skip(tb, suite.skipAll)
	}
	if suite.servers.dir != "" {
		return NewUserOn(tb, suite.servers.lend(tb))
	}
	return NewUserOn(tb, os.Getenv(KubeconfigVariable))
}

// Colleague makes another user on the same cluster.
func (u *User) Colleague() *User {
	u.Helper()
	return NewUserOn(u.TB, u.clusterKubeconfig)
}

// NewUserOn makes one on the cluster of a kubeconfig.
func NewUserOn(tb testing.TB, kubeconfig string) *User {
	tb.Helper()
	home := tb.TempDir()
	tempDir := filepath.Join(home, "tmp")
	u := &User{
		TB:                tb,
		Dir:               filepath.Join(home, "project"),
		Namespace:         "test-" + state.NewRunID(),
		Kubeconfig:        filepath.Join(home, "kubeconfig"),
		Binary:            Binary(),
		clusterKubeconfig: kubeconfig,
		State:             state.Dir(filepath.Join(home, "state")),
	}
	u.Env = []string{
		"KUBECONFIG=" + u.Kubeconfig, "WHDEV_STATE_DIR=" + string(u.State), "TMPDIR=" + tempDir,
		"GORACE=atexit_sleep_ms=0", "GOFLAGS=-mod=mod -buildvcs=false",
	}
	if dir := os.Getenv(coverDirVariable); dir != "" {
		u.Env = append(u.Env, "GOCOVERDIR="+dir)
	}
	u.Must(os.Mkdir(u.Dir, 0o700))
	u.Must(os.Mkdir(tempDir, 0o700))

	config, err := clientcmd.LoadFromFile(kubeconfig)
	u.Must(err)
	config.Contexts[config.CurrentContext].Namespace = u.Namespace
	u.Must(clientcmd.WriteToFile(*config, u.Kubeconfig))
	u.Admin, err = kube.Connect(kube.Selection{Kubeconfig: u.Kubeconfig})
	u.Must(err)

	u.Install(fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", u.Namespace))
	_ = u.Create("{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}") // a controller may be first
	return u
}

// Sub is the same user within a subtest.
func (u *User) Sub(tb testing.TB) *User {
	tb.Helper()
	sub := *u
	sub.TB = tb
	return &sub
}

// EditKubeconfig changes the user's cluster and credentials.
func (u *User) EditKubeconfig(edit func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) {
	u.Helper()
	config, err := clientcmd.LoadFromFile(u.Kubeconfig)
	u.Must(err)
	current := config.Contexts[config.CurrentContext]
	edit(config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo])
	u.Must(clientcmd.WriteToFile(*config, u.Kubeconfig))
}

// Impersonate gives the user's commands the name and the permissions of someone else.
func (u *User) Impersonate(name string) {
	u.Helper()
	u.EditKubeconfig(func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.Impersonate = name })
}

// Write saves a file in the user's directory as editors do, by renaming.
func (u *User) Write(name, text string) {
	u.Helper()
	path := filepath.Join(u.Dir, name)
	u.Must(os.MkdirAll(filepath.Dir(path), 0o700))
	u.Must(os.WriteFile(path+"~", []byte(text), 0o600))
	u.Must(os.Rename(path+"~", path))
}

// Read returns a file of the user's directory.
func (u *User) Read(name string) string {
	u.Helper()
	text, err := os.ReadFile(filepath.Join(u.Dir, name))
	u.Must(err)
	return string(text)
}

// Edit replaces text that a file must have.
func (u *User) Edit(name, old, replacement string) {
	u.Helper()
	u.Contains(u.Read(name), old)
	u.Write(name, strings.ReplaceAll(u.Read(name), old, replacement))
}

// LineOf returns FILE:LINE for the first place where a file has the text.
func (u *User) LineOf(name, text string) string {
	u.Helper()
	before, _, found := strings.Cut(u.Read(name), text)
	u.Must(Expect(found, "%s lacks %q", name, text))
	return fmt.Sprintf("%s:%d", name, strings.Count(before, "\n")+1)
}

// Example copies one of the repository's examples into the user's directory. The test is skipped
// if the example's language is not installed.
func (u *User) Example(name string) {
	u.Helper()
	u.Must(os.CopyFS(u.Dir, os.DirFS(filepath.Join(Root(), "examples", name))))
	switch name {
	case "controller-runtime":
		u.LendModules("example.com/widgets")
	case "java":
		u.Need("java", "javac")
	case "node":
		u.Need("node")
	case "python":
		u.Need("python3")
	}
}

// LendModules makes the directory a Go module with whdev's own versions, whose builds are cached.
func (u *User) LendModules(module string) {
	u.Helper()
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := os.ReadFile(filepath.Join(Root(), name))
		u.Must(err)
		u.Write(name, strings.Replace(string(text), "module github.com/whdev/whdev", "module "+module, 1))
	}
}

// FreePort returns a port that nothing listens on, and that no other test is given. It lies below
// the range from which systems pick ports by themselves, so it stays free until it is used.
func (u *User) FreePort() string {
	u.Helper()
	const first, count, tries = 20000, 10000, 100
	for range tries {
		port := strconv.Itoa(first + rand.IntN(count))
		if _, given := suite.ports.LoadOrStore(port, true); given {
			continue
		}
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:"+port)
		if err == nil {
			u.Must(listener.Close())
			return port
		}
	}
	u.Fatalf("none of %d ports is free", tries)
	return ""
}
