package records

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/proxy"
)

const runFile = "run.json"

// Run is what is kept of a run beside its calls.
type Run struct {
	Version int       `json:"version"`
	ID      string    `json:"run"`
	Started time.Time `json:"started"`
	// Dir is where it was started, and To its local webhook.
	Dir     string `json:"folder"`
	To      string `json:"to,omitempty"`
	Context string `json:"context"`
	Route   string `json:"route"`
	Scope   string `json:"scope"`
	// IsTest marks a run of "whdev test". Those are many, and must not take the place of the user's own.
	IsTest bool `json:"test,omitempty"`
	// Registered is nil in a record that does not say.
	Registered *Registered `json:"registered,omitempty"`
}

// Registered is what a run last had in its cluster.
type Registered struct {
	Webhooks []proxy.Hook `json:"webhooks"`
}

// Save writes the description of a run that has begun.
func (r Run) Save(dir state.Dir) error {
	r.Version = Version
	return private.WriteFile(filepath.Join(dir.Run(r.ID), runFile), Line(r))
}

// Runs lists the recorded runs, newest first.
func Runs(dir state.Dir) ([]Run, error) {
	entries, err := os.ReadDir(dir.Runs())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("listing the recorded runs: %w", err)
	}

	var runs []Run
	for _, entry := range entries {
		if run, isDescribed := readRun(dir, entry.Name()); isDescribed {
			runs = append(runs, run)
		}
	}
	slices.SortFunc(runs, func(a, b Run) int { return b.Started.Compare(a.Started) })
	return runs, nil
}

// readRun finds no description of a run that never got as far as a call.
func readRun(dir state.Dir, id string) (run Run, isDescribed bool) {
	stored, err := os.ReadFile(filepath.Join(dir.Run(id), runFile))
	if err == nil {
		err = json.Unmarshal(stored, &run)
	}
	run.ID = id
	return run, err == nil
}

// testsLast keeps the order otherwise.
func testsLast(runs []Run) []Run {
	isTest := func(r Run) bool { return r.IsTest }
	isOther := func(r Run) bool { return !r.IsTest }
	return append(slices.DeleteFunc(slices.Clone(runs), isTest), slices.DeleteFunc(slices.Clone(runs), isOther)...)
}

// FindRun returns the run with that id. Without an id it returns the newest
// that is alive or has calls, from the working directory if there is one, and a test only for want of another.
func FindRun(dir state.Dir, id string) (Run, error) {
	runs, err := Runs(dir)
	if err != nil {
		return Run{}, err
	}
	if len(runs) == 0 {
		return Run{}, fmt.Errorf("no run is recorded in %s; start one with whdev up", dir)
	}
	if id == "" {
		run := defaultRun(dir, testsLast(runs))
		return run, checkVersion(run.Version)
	}

	var ids []string
	for _, run := range runs {
		if run.ID == id {
			return run, checkVersion(run.Version)
		}
		ids = append(ids, run.ID)
	}
	return Run{}, fmt.Errorf("no run %q is recorded; the newest are %s", id, words.List(ids))
}

// defaultRun chooses among runs, which are newest first.
func defaultRun(dir state.Dir, runs []Run) Run {
	here, _ := os.Getwd() // without one, no run is from here
	inUse := func(r Run) bool { return dir.Liveness(r.ID) == state.Alive || len(segments(dir.Run(r.ID))) > 0 }
	if at := slices.IndexFunc(runs, func(r Run) bool { return r.Dir == here && inUse(r) }); at >= 0 {
		return runs[at]
	}
	if at := slices.IndexFunc(runs, inUse); at >= 0 {
		return runs[at]
	}
	return runs[0]
}

// IsFromHere reports whether the run was started in the working directory, or above it in the same project.
func (r Run) IsFromHere() bool {
	dir, err := os.Getwd()
	if err != nil {
		return false
	}
	for dir != r.Dir {
		parent := filepath.Dir(dir)
		if parent == dir || isProjectRoot(dir) {
			return false
		}
		dir = parent
	}
	return true
}

func isProjectRoot(dir string) bool {
	return slices.ContainsFunc([]string{".git", "go.mod", "whdev.yaml"}, func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	})
}

// RunFromHere returns this project's live run with a local webhook, or else its newest, or else the zero Run.
func RunFromHere(dir state.Dir) Run {
	runs, _ := Runs(dir) // there is none among what cannot be listed
	runs = slices.DeleteFunc(testsLast(runs), func(r Run) bool { return r.To == "" || !r.IsFromHere() })
	if len(runs) == 0 {
		return Run{}
	}
	alive := slices.IndexFunc(runs, func(r Run) bool { return dir.Liveness(r.ID) == state.Alive })
	return runs[max(alive, 0)]
}
