//go:build !windows

package volumes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/workload/container"
)

func mount(path string, entries ...string) container.Mount {
	m := container.Mount{Path: path, Files: files{}}
	for _, entry := range entries {
		name, data, _ := strings.Cut(entry, "=")
		m.Files[name] = container.File{Data: []byte(data), Mode: 0o600}
	}
	return m
}

// expect takes PATH=DATA for each file, where no data means that there is no such file.
func expect(t *testing.T, tree *Tree, entries ...string) {
	t.Helper()
	for _, entry := range entries {
		name, want, _ := strings.Cut(entry, "=")
		if got, err := os.ReadFile(tree.Path(name)); string(got) != want {
			t.Errorf("%s has %q, %v", name, got, err)
		}
	}
}

func mustWrite(t *testing.T, tree *Tree, wantChanged string, mounts ...container.Mount) {
	t.Helper()
	if changed, err := tree.Write(mounts); err != nil || fmt.Sprint(changed) != wantChanged {
		t.Fatalf("got %v, %v", changed, err)
	}
}

func TestAVolumeFollowsChangesInOneStep(t *testing.T) {
	tree := &Tree{Root: t.TempDir()}
	mustWrite(t, tree, "[]", mount("/a", "x=1", "sub/y=1", "gone=1"), mount("/b", "x=1"), mount("/c", "x=1"))
	before, _ := os.Readlink(tree.Path("/a/..data"))

	mustWrite(t, tree, "[/a]", mount("/a", "x=2", "sub/y=2", "new=2"), mount("/b", "x=1"))
	expect(t, tree, "/a/x=2", "/a/sub/y=2", "/a/new=2", "/a/..data/x=2", "/b/x=1", "/c/x=", "/a/"+before+"/x=")
	if left, _ := filepath.Glob(tree.Path("/a/*")); len(left) != 5 { // with ..data and one version
		t.Errorf("got %q", left)
	}
}

func TestAMountWithinAnotherHidesPartOfIt(t *testing.T) {
	tree := &Tree{Root: t.TempDir()}
	mustWrite(t, tree, "[]",
		mount("/a", "x=outer", "y=outer", "sub/hidden=outer"),
		mount("/a-b", "x=beside"),
		container.Mount{Path: "/a/cache", Scratch: true},
		mount("/a/sub", "z=inner"),
		mount("/a/x", ".=inner"))
	expect(t, tree, "/a/x=inner", "/a/y=outer", "/a/sub/z=inner", "/a/sub/hidden=", "/a-b/x=beside")
	if err := os.WriteFile(tree.Path("/a/cache/own"), nil, 0o600); err != nil {
		t.Error(err)
	}
}

func TestASingleFileChangesInPlace(t *testing.T) {
	tree := &Tree{Root: t.TempDir()}
	mustWrite(t, tree, "[]", mount("/a/x", ".=one"))
	before, _ := os.Stat(tree.Path("/a/x"))
	mustWrite(t, tree, "[/a/x]", mount("/a/x", ".=2"))
	expect(t, tree, "/a/x=2")
	if after, _ := os.Stat(tree.Path("/a/x")); !os.SameFile(before, after) {
		t.Error("a bind mount would keep the old one")
	}

	// A subPath is a directory while its key is missing.
	mustWrite(t, tree, "[/a/x]", mount("/a/x"))
	mustWrite(t, tree, "[/a/x]", mount("/a/x", ".=3"))
	expect(t, tree, "/a/x=3")
}
