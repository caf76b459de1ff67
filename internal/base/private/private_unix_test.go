//go:build unix

package private

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWhoControlsADirectory(t *testing.T) {
	me := uint32(os.Geteuid())
	const safe, theirs, writable = "", "belongs to another user", "is writable by other users"
	for name, test := range map[string]struct {
		mode     fs.FileMode
		uid, gid uint32
		isTarget bool
		want     string
	}{
		"mine":                     {0o755, me, me, true, safe},
		"root's":                   {0o755, 0, 0, true, safe},
		"another user's":           {0o700, me + 1, me, false, theirs},
		"open to all":              {0o777, me, me, false, writable},
		"open to my own group":     {0o775, me, me, true, safe},
		"open to a shared group":   {0o775, me, me + 1, true, writable},
		"sticky, above the target": {0o777 | fs.ModeSticky, 0, 0, false, safe},
		"sticky, as the target":    {0o777 | fs.ModeSticky, 0, 0, true, writable},
		"my link":                  {0o777 | fs.ModeSymlink, me, me, true, safe},
		"another user's link":      {0o777 | fs.ModeSymlink, me + 1, me, true, theirs},
	} {
		file := &fstest.MapFile{Mode: test.mode, Sys: &syscall.Stat_t{Uid: test.uid, Gid: test.gid}}
		info, err := fstest.MapFS{"a": file}.Lstat("a")
		must(t, err)
		got := controlledByOthers(info, test.isTarget)
		if !strings.HasPrefix(got, test.want) || (got == safe) != (test.want == safe) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestMkdirAllLooksAboveAndBehindLinks(t *testing.T) {
	root := t.TempDir()
	open := filepath.Join(root, "open")
	must(t, os.Mkdir(open, 0o700))
	must(t, os.Chmod(open, 0o777)) //nolint:gosec // it is what must be refused
	must(t, os.Symlink(open, filepath.Join(root, "link")))
	for _, dir := range []string{"open/a/b", "link/c"} {
		if err := MkdirAll(filepath.Join(root, dir)); err == nil || !strings.Contains(err.Error(), "open is writable") {
			t.Errorf("%s: got %v", dir, err)
		}
	}

	must(t, MkdirAll(filepath.Join(root, "a", "b")))
	info, err := os.Stat(filepath.Join(root, "a", "b"))
	must(t, err)
	if info.Mode().Perm() != 0o700 {
		t.Errorf("a new directory has mode %s", info.Mode())
	}
}

func TestWriteFileReplacesAndLeavesNothingElse(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "key")
	must(t, os.Symlink(filepath.Join(dir, "elsewhere"), path))
	must(t, WriteFile(path, []byte("new")))
	info, err := os.Lstat(path)
	must(t, err)
	if text, _ := os.ReadFile(path); string(text) != "new" || info.Mode() != 0o600 {
		t.Errorf("got %q with mode %s", text, info.Mode())
	}

	must(t, os.Mkdir(filepath.Join(dir, "directory"), 0o700))
	if WriteFile(filepath.Join(dir, "directory"), nil) == nil {
		t.Error("a directory was replaced")
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 2 {
		t.Errorf("the directory has %v", entries)
	}
}
