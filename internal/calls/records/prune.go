package records

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/whdev/whdev/internal/local/state"
)

const (
	// Ended runs are removed, oldest first, past either of these.
	maxRuns       = 50
	maxTotalBytes = 1 << 30
	// maxTestRuns are kept beside those.
	maxTestRuns = 5
	// keepEmptyRuns is how long a run without calls is kept. It does not count against the limits.
	keepEmptyRuns = 24 * time.Hour
)

// usage is what a run has on the disk.
type usage struct {
	run       string
	lastWrite time.Time
	bytes     int64
	isTest    bool
}

func usageOf(dir state.Dir, entry fs.DirEntry) usage {
	run, _ := readRun(dir, entry.Name())
	u := usage{run: run.ID, isTest: run.IsTest}
	if info, err := entry.Info(); err == nil {
		u.lastWrite = info.ModTime()
	}
	for _, file := range segments(dir.Run(u.run)) {
		if info, err := os.Stat(file.path); err == nil {
			u.bytes += info.Size()
			u.lastWrite = info.ModTime()
		}
	}
	return u
}

// Prune removes the ended runs that are past the limits.
func Prune(dir state.Dir, now time.Time) error {
	entries, err := os.ReadDir(dir.Runs())
	if err != nil {
		return err
	}
	var newestFirst []usage
	for _, entry := range entries {
		newestFirst = append(newestFirst, usageOf(dir, entry))
	}
	slices.SortFunc(newestFirst, func(a, b usage) int { return b.lastWrite.Compare(a.lastWrite) })

	var runs, testRuns int
	var totalBytes int64
	for _, u := range newestFirst {
		surplus := now.Sub(u.lastWrite) > keepEmptyRuns
		switch {
		case u.isTest:
			testRuns++
			surplus = testRuns > maxTestRuns
		case u.bytes > 0:
			runs++
			totalBytes += u.bytes
			surplus = runs > maxRuns || totalBytes > maxTotalBytes
		}
		if dir.Liveness(u.run) != state.Ended {
			continue
		}

		dir.RemoveCredentials(u.run)
		if surplus {
			err = errors.Join(err, os.RemoveAll(dir.Run(u.run)))
		}
	}
	return err
}
