//go:build unix

package manifests

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestHugeInputsAreRefusedBeforeTheyGrow(t *testing.T) {
	t.Chdir(t.TempDir())
	laughs := "a0: &a0 [x, x]\n"
	for i := range 80 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	aliases := func(n int) string {
		return "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", n) + "]\n"
	}
	must(t, os.WriteFile("kustomization.yaml", []byte("resources: [input.yaml]"), 0o600))
	for name, text := range map[string]string{
		"aliases":        aliases(3000),
		"nested aliases": laughs,
		"YAML items":     strings.Repeat("- a\n", 2*maxValues),
		"JSON items":     "[" + strings.Repeat("{},", maxValues) + "{}]",
		"documents":      strings.Repeat("---\na\n", 2*maxValues),
	} {
		must(t, os.WriteFile("input.yaml", []byte(text), 0o600))
		for _, path := range []string{"input.yaml", "."} {
			var err error
			allocated := allocatedBy(func() { _, err = NewReader(nil).Read([]string{path}) })
			if err == nil || !strings.Contains(err.Error(), "over the limit") ||
				!strings.Contains(err.Error(), "input.yaml") || allocated > 2*MaxFile {
				t.Errorf("%s in %s: %d MiB, and %.200v", name, path, allocated>>20, err)
			}
		}
	}
}

func TestValuesWithoutCommasAreCounted(t *testing.T) {
	if _, err := Documents([]byte("{}" + strings.Repeat(" 1", maxValues))); !errors.Is(err, errTooManyValues) {
		t.Errorf("got %v", err)
	}
}

func TestFilesShareTheLimitOnAliases(t *testing.T) {
	t.Chdir(t.TempDir())
	text := "a: &a " + strings.Repeat("x", 1<<10) + "\nb: [" + strings.Repeat("*a,", 4) + "]\n"
	must(t, os.WriteFile("a.yaml", []byte(text), 0o600))
	reader := NewReader(nil)
	*reader.copies = size{bytes: MaxFile - 12<<10}
	if _, err := reader.readPath(&Input{}, "a.yaml"); err != nil {
		t.Errorf("the first reading: %v", err)
	}
	if _, err := reader.Documents("a.yaml"); err != nil {
		t.Errorf("the second reading: %v", err)
	}
	if _, err := reader.readPath(&Input{}, "a.yaml"); !errors.Is(err, errTooManyCopies) {
		t.Errorf("as a manifest: got %v", err)
	}
	if _, err := reader.Documents("a.yaml"); !errors.Is(err, errTooManyCopies) {
		t.Errorf("as documents: got %v", err)
	}
	if _, err := reader.Read([]string{"a.yaml"}); err != nil {
		t.Errorf("a new input inherits the count: %v", err)
	}
}

func TestOrdinaryAliasesAreRead(t *testing.T) {
	documents, err := Documents([]byte("a: &common {x: 1}\nb: {<<: *common, z: '*'}"))
	if err != nil || string(documents[0]) != `{"a":{"x":1},"b":{"x":1,"z":"*"}}` {
		t.Fatalf("%s, %v", documents, err)
	}
}

func TestPipesAndSparseFilesAreNotRead(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, syscall.Mkfifo("pipe.yaml", 0o600))
	must(t, os.Symlink("/dev/stdin", "link.yaml"))
	must(t, os.WriteFile("hooks.yaml", []byte(clean), 0o600))
	if in, err := NewReader(nil).Read([]string{"."}); err != nil || len(in.Configurations) != 1 {
		t.Errorf("the directory gives %v", err)
	}
	must(t, syscall.Mkfifo("pipe.env", 0o600))
	must(t, os.WriteFile("sparse", nil, 0o600))
	must(t, os.Truncate("sparse", 30<<30))
	for kustomization, want := range map[string]string{
		"resources: [pipe.yaml]":                            "is a pipe",
		"configMapGenerator: [{name: a, envs: [pipe.env]}]": "is a pipe",
		"configMapGenerator: [{name: a, files: [sparse]}]":  "over the limit",
	} {
		must(t, os.WriteFile("kustomization.yaml", []byte(kustomization), 0o600))
		if _, err := NewReader(nil).Read([]string{"."}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", kustomization, err)
		}
	}
	if _, err := NewReader(nil).Documents("pipe.yaml"); err == nil || !strings.Contains(err.Error(), "-f -") {
		t.Errorf("the pipe itself gives %v", err)
	}
}

func TestAShellsPipeIsRead(t *testing.T) {
	from, into, err := os.Pipe()
	must(t, err)
	_, err = into.WriteString(clean)
	must(t, err)
	must(t, into.Close())
	if in, err := NewReader(nil).Read([]string{fmt.Sprint("/dev/fd/", from.Fd())}); err != nil ||
		len(in.Configurations) != 1 {
		t.Error(err)
	}
	must(t, from.Close())
}

func TestReadingRunsNoGit(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("PATH", t.TempDir())
	for _, line := range []string{
		"resources: ['file:///repo//a']", "Components: ['git@localhost:a/b']", "bases: ['git::ssh://localhost/a/b']",
	} {
		must(t, os.WriteFile("kustomization.yaml", []byte(line), 0o600))
		if _, err := NewReader(nil).Read([]string{"."}); err == nil ||
			!strings.Contains(err.Error(), "kubectl kustomize") {
			t.Errorf("%s: got %v", line, err)
		}
		must(t, os.Rename("kustomization.yaml", "linked"))
		must(t, os.Symlink("linked", "kustomization.yaml"))
		if _, err := NewReader(nil).Read([]string{"."}); err == nil ||
			!strings.Contains(err.Error(), "kubectl kustomize") {
			t.Errorf("%s, behind a link: got %v", line, err)
		}
		must(t, os.Remove("kustomization.yaml"))
	}
}

func TestErrorsQuoteNoSecret(t *testing.T) {
	t.Chdir(t.TempDir())
	const value, head = "swordfish", "kind: Secret\nstringData:\n"
	for _, text := range []string{
		head + "  a: *" + value, head + "  a: !!int " + value, head + "  a: {{" + value + ": 1}}",
		head + "  ? [" + value + "]\n  : b",
		head + "  a: b\n--- " + value, head + "  a: &" + value + " [*" + value + "]", head + "  a: {~: " + value + "}",
	} {
		if _, err := Documents([]byte(text)); err == nil || strings.Contains(err.Error(), value) {
			t.Errorf("%q gives %v", text, err)
		}
	}
	if _, err := Documents([]byte(head + "  a: b: " +
		value)); err == nil || !strings.Contains(err.Error(), "line 3: mapping values") {
		t.Errorf("a syntax error loses its line: %v", err)
	}
	must(t, os.WriteFile("kustomization.yaml", []byte("secretGenerator: [{name: a, literals: ["+value+"]}]"), 0o600))
	if _, err := NewReader(nil).Read([]string{"."}); err == nil || strings.Contains(err.Error(), value) {
		t.Errorf("kustomize gives %v", err)
	}
}
