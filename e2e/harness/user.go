package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/state"
)

// WaitLimit bounds each wait. It is long, since no test judges speed.
const WaitLimit = 90 * time.Second

// User has a directory, records, a namespace and a kubeconfig of their own.
type User struct {
	testing.TB
	Dir, Namespace, Kubeconfig string
	// Binary and Env are what commands run with.
	Binary string
	Env    []string
	// Admin talks to the cluster directly, whatever becomes of Kubeconfig.
	Admin *kube.Client
}

// NewUser makes one on the package's cluster.
func NewUser(tb testing.TB) *User {
	tb.Helper()
	return NewUserOn(tb, os.Getenv(KubeconfigVariable))
}

// NewUserOn makes one on another cluster.
func NewUserOn(tb testing.TB, kubeconfig string) *User {
	tb.Helper()
	home := tb.TempDir()
	u := &User{TB: tb, Binary: Binary(), Dir: filepath.Join(home, "project"), Namespace: "test-" + state.NewRunID(), Kubeconfig: filepath.Join(home, "kubeconfig")}
	u.Env = []string{
		"KUBECONFIG=" + u.Kubeconfig, "WHDEV_STATE_DIR=" + filepath.Join(home, "state"), "TMPDIR=" + filepath.Join(home, "tmp"),
		"GORACE=atexit_sleep_ms=0", "GOFLAGS=-mod=mod -buildvcs=false",
	}
	u.Must(os.Mkdir(u.Dir, 0o700))
	u.Must(os.Mkdir(filepath.Join(home, "tmp"), 0o700))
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

// Must ends the test on an error.
func (u *User) Must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

// Contains fails the test unless text has every part.
func (u *User) Contains(text string, parts ...string) {
	u.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			u.Fatalf("missing %q in:\n%s", part, text)
		}
	}
}

// Lacks fails the test if text has any part.
func (u *User) Lacks(text string, parts ...string) {
	u.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			u.Fatalf("unwanted %q in:\n%s", part, text)
		}
	}
}

// Within fails the test unless try succeeds in time, and returns how long that took.
func (u *User) Within(limit time.Duration, what string, try func() error) time.Duration {
	u.Helper()
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		err := try()
		if err == nil {
			return time.Since(start)
		}
		if time.Since(start) > limit {
			u.Fatalf("not within %s: %s: %v", limit, what, err)
		}
	}
}

// Eventually is Within the harness's patience.
func (u *User) Eventually(what string, try func() error) {
	u.Helper()
	u.Within(WaitLimit, what, try)
}

// Expect is an error unless ok.
func Expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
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

// Example copies one of the repository's examples into the user's directory. For
// Go it also lends the repository's modules.
func (u *User) Example(name string) {
	u.Helper()
	u.Must(os.CopyFS(u.Dir, os.DirFS(filepath.Join(Root(), "examples", name))))
	if name == "controller-runtime" {
		u.LendModules("example.com/widgets")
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

// FreePort is one that nothing listens on.
func (u *User) FreePort() string {
	u.Helper()
	listener, err := new(net.ListenConfig).Listen(u.Context(), "tcp", "127.0.0.1:0")
	u.Must(err)
	u.Must(listener.Close())
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port) //nolint:forcetypeassert // it is TCP
}

// Command prepares a program to run as the user.
func (u *User) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, program, args...)
	command.Dir, command.Env, command.WaitDelay = u.Dir, append(os.Environ(), u.Env...), time.Second
	return command
}

// Need skips the test unless the programs are on PATH. In CI it fails it.
func (u *User) Need(programs ...string) {
	u.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
			u.Skip("this test needs " + program)
		} else {
			u.Must(err)
		}
	}
}

// Shell runs a script that must succeed.
func (u *User) Shell(script string) string {
	u.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
	defer cancel()
	output, err := u.Command(ctx, "sh", "-ec", script).CombinedOutput()
	if err != nil {
		u.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// Result is what a command left.
type Result struct {
	Stdout, Stderr string
}

// All is both streams.
func (r Result) All() string { return r.Stdout + r.Stderr }

// Run runs whdev, which must end with the given status.
func (u *User) Run(status int, args ...string) Result {
	u.Helper()
	return u.Pipe("", status, args...)
}

// Pipe is Run with standard input. A negative status stands for any.
func (u *User) Pipe(stdin string, status int, args ...string) Result {
	u.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*WaitLimit)
	defer cancel()
	var stdout, stderr bytes.Buffer
	command := u.Command(ctx, u.Binary, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := command.Run()
	result := Result{stdout.String(), stderr.String()}
	if command.ProcessState == nil || status >= 0 && command.ProcessState.ExitCode() != status || strings.Contains(result.Stderr, "DATA RACE") {
		u.Fatalf("whdev %s: %v, want status %d\n%s", strings.Join(args, " "), err, status, result.All())
	}
	return result
}

// Lines decodes output with one object a line.
func Lines[T any](u *User, output string) (all []T) {
	u.Helper()
	for line := range strings.Lines(output) {
		var one T
		u.Must(json.Unmarshal([]byte(line), &one))
		all = append(all, one)
	}
	return all
}
