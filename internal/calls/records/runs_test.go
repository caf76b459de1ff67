package records

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/whdev/whdev/internal/local/state"
)

// save records an ended run, whose files are as old as it is.
func save(t *testing.T, dir state.Dir, run Run, calls int) {
	t.Helper()
	release, err := dir.Begin(run.ID)
	must(t, err)
	release()
	must(t, run.Save(dir))
	w := NewWriter(dir.Run(run.ID), DefaultLimits(), func(text string) { t.Error(text) })
	for i := range calls {
		w.Call(&Call{Summary: Summary{Event: "call", ID: i + 1, Version: Version}})
	}
	w.Close()

	must(t, os.Chtimes(dir.Run(run.ID), run.Started, run.Started))
	for _, file := range segments(dir.Run(run.ID)) {
		must(t, os.Chtimes(file.path, run.Started, run.Started))
	}
}

func hoursAgo(hours int) time.Time { return time.Now().Add(-time.Duration(hours) * time.Hour) }

func TestResolve(t *testing.T) {
	dir := state.Dir(t.TempDir())
	here := t.TempDir()
	t.Chdir(here)
	save(t, dir, Run{ID: "empty", Dir: here, Started: hoursAgo(1)}, 0)
	save(t, dir, Run{ID: "elsewhere", Started: hoursAgo(2)}, 5)
	save(t, dir, Run{ID: "here", Dir: here, Started: hoursAgo(3)}, 2)

	for name, want := range map[string]string{
		"1":              "here/1",
		"last":           "here/2",
		"elsewhere/last": "elsewhere/5",
		"3":              "run here has no record of call 3",
		"empty/last":     "run empty has no calls yet",
		"gone/1":         `no run "gone" is recorded; the newest are empty, elsewhere and here`,
		"first":          `"first" names no call`,
	} {
		run, call, err := Resolve(dir, "", name)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%s/%d", run.ID, call.ID)
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s", name, got)
		}
	}

	t.Chdir(t.TempDir())
	if run, err := FindRun(dir, ""); err != nil || run.ID != "elsewhere" {
		t.Errorf("from another directory: got %s, %v", run.ID, err)
	}
}

func TestRunFromHereStaysInItsProject(t *testing.T) {
	dir := state.Dir(t.TempDir())
	project := t.TempDir()
	save(t, dir, Run{ID: "tap", Dir: project, Started: hoursAgo(1)}, 0)
	save(t, dir, Run{ID: "local", Dir: project, To: ":9443", Started: hoursAgo(2)}, 0)
	must(t, os.MkdirAll(filepath.Join(project, "inner", "other", ".git"), 0o700))

	for below, want := range map[string]string{".": "local", "inner": "local", "inner/other": "", "..": ""} {
		t.Chdir(filepath.Join(project, below))
		if got := RunFromHere(dir).ID; got != want {
			t.Errorf("in %s: got %q", below, got)
		}
	}
}

func TestTestsDoNotTakeThePlaceOfOtherRuns(t *testing.T) {
	dir := state.Dir(t.TempDir())
	here := t.TempDir()
	t.Chdir(here)
	chosen := func() string {
		run, err := FindRun(dir, "")
		must(t, err)
		return run.ID + " " + RunFromHere(dir).ID
	}
	for i := range maxRuns + 1 {
		save(t, dir, Run{ID: fmt.Sprint("test", i), Dir: here, To: ":1", IsTest: true, Started: hoursAgo(i)}, 1)
	}
	save(t, dir, Run{ID: "elsewhere", To: ":1", Started: hoursAgo(0)}, 1)
	before := chosen()
	save(t, dir, Run{ID: "own", Dir: here, To: ":1", Started: hoursAgo(100)}, 1)

	must(t, Prune(dir, time.Now()))
	left, err := Runs(dir)
	if got := before + ", " + chosen(); got != "test0 test0, own own" || len(left) != maxTestRuns+2 {
		t.Errorf("%s, of %d runs, %v", got, len(left), err)
	}
}

func TestPrune(t *testing.T) {
	dir := state.Dir(t.TempDir())
	for i := range maxRuns + 1 {
		save(t, dir, Run{ID: fmt.Sprint(i), Started: hoursAgo(i)}, 1)
	}
	save(t, dir, Run{ID: "new and empty", Started: hoursAgo(23)}, 0)
	save(t, dir, Run{ID: "old and empty", Started: hoursAgo(25)}, 0)
	save(t, dir, Run{ID: "alive", Started: hoursAgo(1000)}, 1)
	release, err := dir.Begin("alive")
	must(t, err)
	defer release()

	must(t, Prune(dir, time.Now()))
	for id, want := range map[string]bool{
		fmt.Sprint(maxRuns - 1): true,
		fmt.Sprint(maxRuns):     false,
		"new and empty":         true,
		"old and empty":         false,
		"alive":                 true,
	} {
		_, err := os.Stat(dir.Run(id))
		if kept := err == nil; kept != want {
			t.Errorf("run %s: %v", id, err)
		}
	}
}
