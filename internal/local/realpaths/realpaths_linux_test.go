package realpaths

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// TestMain lets the test's own program stand in for whdev.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != Command {
		os.Exit(m.Run())
	}
	if err := Enter(os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyTheProcessSeesTheFiles(t *testing.T) {
	source, shared := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(source, "a"), []byte("seen "), 0o600))
	must(t, os.Chmod(shared, 0o777|os.ModeSticky))
	targets := []string{"/whdev-test/deep", "/whdev-test/other", "/etc/whdev-test", shared + "/first/second"}
	plan := Plan{Stage: t.TempDir(), Binds: []Bind{{Source: source + "/a", Target: "/var/run/whdev-test/file"}}}
	for _, target := range targets {
		plan.Binds = append(plan.Binds, Bind{Source: source, Target: target})
	}
	if exec.CommandContext(t.Context(), "unshare", "-Urm", "true").Run() != nil {
		t.Skip("this machine allows no user namespace, or has no unshare")
	}
	must(t, plan.Probe(t.Context()))

	script := "cat " + strings.Join(targets, "/a ") + "/a /var/run/whdev-test/file; pwd; id -u; " +
		"grep CapAmb /proc/self/status; test -s /etc/passwd && echo made >" + shared + "/out"
	command := exec.CommandContext(t.Context(), "sh", "-c", script)
	command.Dir = source
	must(t, plan.Wrap(command))
	output, err := command.CombinedOutput()
	want := fmt.Sprintf("%s%s\n%d\nCapAmb:\t0000000000000000\n", strings.Repeat("seen ", 5), source, os.Geteuid())
	if string(output) != want || err != nil {
		t.Errorf("got %s, %v", output, err)
	}

	for _, path := range []string{"/whdev-test", "/etc/whdev-test", "/var/run/whdev-test", shared + "/first/second"} {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("everyone sees %s", path)
		}
	}
	_, err = os.Stat(shared + "/out")
	must(t, err)
}

func TestAProbeTellsWhatFails(t *testing.T) {
	plan := Plan{Stage: t.TempDir(), Binds: []Bind{{Source: "/no/such/source", Target: "/whdev-test"}}}
	if plan.Probe(t.Context()) == nil {
		t.Error("it passes")
	}
}

func TestAPodsSpecAddsNoCodeAndHidesNothing(t *testing.T) {
	home, project, tools, other := t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("PATH", tools)
	t.Chdir(project)
	must(t, os.Symlink(home, other+"/link"))
	must(t, os.Mkdir(other+"/empty", 0o700))

	for _, allowed := range []string{"/etc/whdev-test", "/usr/local/certificates", "/library", other + "/empty"} {
		if err := Objection(allowed); err != nil {
			t.Errorf("%s: %v", allowed, err)
		}
	}
	for _, code := range []string{
		"/etc/ld.so.preload", "/usr/local/bin/git", "/usr/lib/python3/x", "/lib64/x",
		home + "/.bashrc", project + "/x.go", tools + "/go", other + "/link/.profile",
	} {
		if err := Objection(code); err == nil || errors.Is(err, ErrOccupied) {
			t.Errorf("%s: got %v", code, err)
		}
	}
	for _, occupied := range []string{"/etc", "/etc/passwd", other} {
		if err := Objection(occupied); !errors.Is(err, ErrOccupied) {
			t.Errorf("%s: got %v", occupied, err)
		}
	}
}
