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
)

const (
	runFile = "run.json"

	// Ended runs are removed, oldest first, past either of these.
	maxRuns       = 50
	maxTotalBytes = 1 << 30
)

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
}

// Save writes the description of a run that has begun.
func (r Run) Save(dir state.Dir) error {
	r.Version = Version
	return private.WriteFile(filepath.Join(dir.Run(r.ID), runFile), Line(r))
}

// Runs lists the recorded runs, newest first.
func Runs(dir state.Dir) ([]Run, error) {
	folders, err := os.ReadDir(dir.Runs())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("listing the recorded runs: %w", err)
	}
	var runs []Run
	for _, folder := range folders {
		var run Run
		stored, err := os.ReadFile(filepath.Join(dir.Run(folder.Name()), runFile))
		if err == nil && json.Unmarshal(stored, &run) == nil { // otherwise it never got as far as a call
			run.ID = folder.Name()
			runs = append(runs, run)
		}
	}
	slices.SortFunc(runs, func(a, b Run) int { return b.Started.Compare(a.Started) })
	return runs, nil
}

// FindRun returns the run with that id. Without an id it returns the newest
// that is alive or has calls, from the working directory if there is one.
func FindRun(dir state.Dir, id string) (Run, error) {
	runs, err := Runs(dir)
	if err != nil {
		return Run{}, err
	}
	if len(runs) == 0 {
		return Run{}, fmt.Errorf("no run is recorded in %s; start one with whdev up", dir)
	}
	here, _ := os.Getwd() // without one, no run is from here
	inUse := func(r Run) bool { return dir.Liveness(r.ID) == state.Alive || len(segments(dir.Run(r.ID))) > 0 }
	wishes := []func(Run) bool{func(r Run) bool { return r.Dir == here && inUse(r) }, inUse, func(Run) bool { return true }}
	if id != "" {
		wishes = []func(Run) bool{func(r Run) bool { return r.ID == id }}
	}
	for _, wish := range wishes {
		if at := slices.IndexFunc(runs, wish); at >= 0 {
			return runs[at], checkVersion(runs[at].Version)
		}
	}
	var ids []string
	for _, run := range runs {
		ids = append(ids, run.ID)
	}
	return Run{}, fmt.Errorf("no run %q is recorded; the newest are %s", id, words.List(ids))
}

// IsFromHere reports whether the run was started in the working directory, or above it in the same project.
func (r Run) IsFromHere() bool {
	folder, err := os.Getwd()
	for ; err == nil && folder != r.Dir; folder = filepath.Dir(folder) {
		isTop := slices.ContainsFunc([]string{".git", "go.mod", "whdev.yaml"}, func(name string) bool {
			_, err := os.Stat(filepath.Join(folder, name))
			return err == nil
		})
		if isTop || folder == filepath.Dir(folder) {
			return false
		}
	}
	return err == nil
}

// RunFromHere returns this project's live run with a local webhook, or else its newest, or else the zero Run.
func RunFromHere(dir state.Dir) Run {
	runs, _ := Runs(dir) // there is none among what cannot be listed
	runs = slices.DeleteFunc(runs, func(r Run) bool { return r.To == "" || !r.IsFromHere() })
	if len(runs) == 0 {
		return Run{}
	}
	alive := slices.IndexFunc(runs, func(r Run) bool { return dir.Liveness(r.ID) == state.Alive })
	return runs[max(alive, 0)]
}

// Prune removes the ended runs that are past the limits. Runs without calls
// do not count, and go after a day.
func Prune(dir state.Dir, now time.Time) error {
	folders, err := os.ReadDir(dir.Runs())
	if err != nil {
		return err
	}
	type usage struct {
		id    string
		last  time.Time
		bytes int64
	}
	var all []usage
	for _, folder := range folders {
		u := usage{id: folder.Name()}
		if info, err := folder.Info(); err == nil {
			u.last = info.ModTime()
		}
		for _, file := range segments(dir.Run(u.id)) {
			if info, err := os.Stat(file.path); err == nil {
				u.bytes, u.last = u.bytes+info.Size(), info.ModTime()
			}
		}
		all = append(all, u)
	}
	slices.SortFunc(all, func(a, b usage) int { return b.last.Compare(a.last) })
	kept, total := 0, int64(0)
	for _, u := range all {
		surplus := now.Sub(u.last) > 24*time.Hour
		if u.bytes > 0 {
			kept, total = kept+1, total+u.bytes
			surplus = kept > maxRuns || total > maxTotalBytes
		}
		if dir.Liveness(u.id) != state.Ended {
			continue
		}
		_ = os.Remove(dir.CommandKubeconfig(u.id)) // it is there only if the watchdog was killed too
		if surplus {
			err = errors.Join(err, os.RemoveAll(dir.Run(u.id)))
		}
	}
	return err
}
