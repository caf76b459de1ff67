package records

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/local/state"
)

func ids(t *testing.T, dir state.Dir) (all []int) {
	t.Helper()
	visit := func(e Entry) error {
		all = append(all, e.ID)
		return nil
	}
	must(t, NewReader(dir, "run").Read(visit, func(*Update) {}))
	return all
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, limits Limits, count int) (dir state.Dir, warnings []string) {
	t.Helper()
	dir = state.Dir(t.TempDir())
	if err := os.MkdirAll(dir.Run("run"), 0o700); err != nil {
		t.Fatal(err)
	}
	w := NewWriter(dir.Run("run"), limits, func(text string) { warnings = append(warnings, text) })
	for id := 1; id <= count; id++ {
		w.Call(&Call{
			Summary: Summary{Event: "call", ID: id, Version: Version},
			Request: fmt.Appendf(nil, `{"a":%q}`, strings.Repeat("x", 1000)),
		})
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
	got := fmt.Sprint(run.To, " ", call.Object(), " ", call.Hook.Name, " ", call.Verdict, " ", call.Timing.Timeout,
		" ", call.Stored, " ", call.Diff())
	want := "127.0.0.1:9443 ConfigMap default/a m.example.com patched 10000 the stored object lacks part of the " +
		"patch [{  data:} {+   c: d}]"
	if got != want || !findings.Has(call.Findings, findings.PatchDiscardedByServer) ||
		jsondoc.Get[string](jsondoc.Parse(call.Request), "uid") != "1" {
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
	warn := func(text string) { warnings = append(warnings, text) }
	w := NewWriter(filepath.Join(t.TempDir(), "gone"), DefaultLimits(), warn)
	w.Call(&Call{})
	w.Close()
	if !strings.Contains(fmt.Sprint(warnings), "1 record not saved") {
		t.Fatal(warnings)
	}
}

func TestUpdatesReachTheirCalls(t *testing.T) {
	dir, _ := write(t, DefaultLimits(), 2)
	update := func(id int, stored string) {
		u := &Update{Stored: stored}
		u.Redact("run", id, nil)
		w := NewWriter(dir.Run("run"), DefaultLimits(), func(text string) { t.Error(text) })
		w.Update(u)
		w.Close()
	}
	var seen []string
	visit := func(e Entry) error {
		loaded, loadErr := e.Load()
		reparsed, parseErr := ParseCall(e.Line())
		must(t, errors.Join(loadErr, parseErr))
		if loaded.Stored != reparsed.Stored || len(reparsed.Request) == 0 {
			t.Errorf("its line reads as %+v", reparsed)
		}
		seen = append(seen, fmt.Sprint("call ", e.ID, " ", loaded.Stored))
		return nil
	}
	late := func(u *Update) { seen = append(seen, fmt.Sprint("late ", u.ID, " ", u.Stored)) }

	reader := NewReader(dir, "run")
	update(1, "early")
	must(t, reader.Read(visit, late))
	update(2, "afterwards")
	must(t, reader.Follow(t.Context(), visit, late, func() error { return nil }))
	if want := []string{"call 1 early", "call 2 ", "late 2 afterwards"}; !slices.Equal(seen, want) {
		t.Errorf("got %q", seen)
	}
}

func TestALaterFindingReplacesOneOfItsCode(t *testing.T) {
	original := Summary{Findings: []findings.Finding{{Code: "a", Message: "old"}, {Code: "b"}}}
	updated := original
	updated.Apply(&Update{Findings: []findings.Finding{{Code: "a", Message: "new"}}})
	if want := []findings.Finding{{Code: "b"}, {Code: "a", Message: "new"}}; !slices.Equal(updated.Findings, want) {
		t.Errorf("got %v", updated.Findings)
	}
	if original.Findings[0].Message != "old" {
		t.Errorf("a copy has changed too: %v", original.Findings)
	}
}

func TestFilter(t *testing.T) {
	now := time.Now()
	call := &Summary{Time: now, Kind: "Pod", Namespace: "shop", Verdict: "denied"}
	call.Hook.Name = "pods.example.com"
	call.Configuration = "checks"
	call.Findings = []findings.Finding{{Code: "slow-handler", Severity: findings.Warning}}

	for _, filter := range []Filter{
		{}, {Webhook: "example"}, {Webhook: "checks"}, {Kind: "pods"}, {Namespace: "shop", Verdict: "denied"},
		{Finding: "any"}, {Finding: "warning"}, {Finding: "slow-handler"}, {Since: now, Until: now},
	} {
		if !filter.Picks(call) {
			t.Errorf("%+v drops it", filter)
		}
	}
	for _, filter := range []Filter{
		{Webhook: "check"}, {Kind: "po"}, {Namespace: "mail"}, {Verdict: "failed"}, {Finding: "error"},
		{Since: now.Add(1)}, {Until: now.Add(-1)},
	} {
		if filter.Picks(call) {
			t.Errorf("%+v picks it", filter)
		}
	}
}

func TestObject(t *testing.T) {
	for want, call := range map[string]Summary{
		"Namespace shop":    {Kind: "Namespace", Namespace: "shop", Name: "shop"},
		"Pod/status shop/a": {Kind: "Pod", Subresource: "status", Namespace: "shop", Name: "a"},
		"Scale shop/a":      {Kind: "Scale", Subresource: "scale", Namespace: "shop", Name: "a"},
		"Thing a +2":        {Kind: "Thing", Name: "a", Objects: 3},
	} {
		if got := call.Object(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestALineIsSafeToPrint(t *testing.T) {
	call := &Call{Request: []byte("{\n\"a\": \"ä\u009b\u202e\xff\"\n}")}
	const want = `,"request":{"a":"ä\u009b\u202e\ufffd"},"response":{}}` + "\n"
	if got := string(call.Line()); !strings.HasSuffix(got, want) {
		t.Errorf("got %q", got)
	}
}
