package records

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/local/state"
)

func ids(t *testing.T, dir state.Dir) (all []int) {
	t.Helper()
	if err := NewReader(dir, "run").Read(func(e Entry) error { all = append(all, e.ID); return nil }, func(*Update) {}); err != nil {
		t.Fatal(err)
	}
	return all
}

func write(t *testing.T, limits Limits, count int) (dir state.Dir, warnings []string) {
	t.Helper()
	dir = state.Dir(t.TempDir())
	if err := os.MkdirAll(dir.Run("run"), 0o700); err != nil {
		t.Fatal(err)
	}
	w := NewWriter(dir.Run("run"), limits, func(text string) { warnings = append(warnings, text) })
	for id := 1; id <= count; id++ {
		w.Call(&Call{Summary: Summary{Event: "call", ID: id, Version: Version}, Request: fmt.Appendf(nil, `{"a":%q}`, strings.Repeat("x", 1000))})
	}
	w.Close()
	return dir, warnings
}

// Version 1 is released: these files must open, whole, in every later whdev.
func TestVersion1Opens(t *testing.T) {
	run, call, err := Resolve("testdata/v1", "", "abcdef/1")
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprint(run.To, " ", call.Object(), " ", call.Hook.Name, " ", call.Verdict, " ", call.Timing.Timeout, " ", call.Stored, " ", call.Diff())
	want := "127.0.0.1:9443 ConfigMap default/a m.example.com patched 10000 the stored object lacks part of the patch [{  data:} {+   c: d}]"
	if got != want || !findings.Has(call.Findings, findings.PatchDiscardedByServer) || jsondoc.Get[string](jsondoc.Parse(call.Request), "uid") != "1" {
		t.Fatalf("got %s, %v", got, call.Findings)
	}
}

func TestLaterVersionIsRefused(t *testing.T) {
	if _, err := ParseCall([]byte(`{"event":"call","id":1,"version":2}`)); !errors.As(err, new(VersionError)) {
		t.Fatalf("got %v", err)
	}
}

func TestTornLastLineLosesOnlyItself(t *testing.T) {
	dir, _ := write(t, DefaultLimits(), 3)
	file := segments(dir.Run("run"))[0].path
	info, err := os.Stat(file)
	if err != nil || info.Mode().Perm() != 0o600 {
		t.Fatal(info, err)
	}
	for _, cut := range []int64{1, 2, 500, 1100} {
		if err := os.Truncate(file, info.Size()-cut); err != nil || !slices.Equal(ids(t, dir), []int{1, 2}) {
			t.Fatal(cut, ids(t, dir), err)
		}
	}
}

func TestOldestCallsMakeWay(t *testing.T) {
	dir, warnings := write(t, Limits{SegmentBytes: 100 << 10, Segments: 3}, 3000)
	if kept := ids(t, dir); len(kept) > 1000 || kept[len(kept)-1] != 3000 || len(warnings) != 1 {
		t.Fatalf("%d kept; warnings: %v", len(kept), warnings)
	}
	if _, err := Find(dir, "run", 2990); err != nil {
		t.Fatal(err)
	}
}

func TestFailedWritesAreCounted(t *testing.T) {
	var warnings []string
	w := NewWriter(filepath.Join(t.TempDir(), "gone"), DefaultLimits(), func(text string) { warnings = append(warnings, text) })
	w.Call(&Call{})
	if w.Close(); !strings.Contains(fmt.Sprint(warnings), "1 record not saved") {
		t.Fatal(warnings)
	}
}
