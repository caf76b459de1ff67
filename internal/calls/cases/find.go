package cases

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/webhook/manifests"
)

const (
	// DefaultDir has the cases of a project that names none.
	DefaultDir = "cases"
	// ExpectedSuffix follows a case's name in that of the file beside it.
	ExpectedSuffix = ".expected.yaml"
)

// ExpectedFile is where a case's results are written down.
func ExpectedFile(file string) string {
	return strings.TrimSuffix(file, filepath.Ext(file)) + ExpectedSuffix
}

// Found are the files at some paths.
type Found struct {
	Cases []string
	// Orphans are expected files with no case beside them.
	Orphans []string
}

// Find lists the cases at the paths, each once. In a directory it passes over kustomizations, and those of
// the other files and directories that lie within it. It fails if a path has no case.
func Find(paths, others []string) (Found, error) {
	var found Found
	caseOf := map[string]string{}
	for _, path := range paths {
		here, err := findAt(filepath.Clean(path), others)
		if err != nil {
			return Found{}, err
		}
		found.Orphans = append(found.Orphans, here.Orphans...)
		for _, file := range here.Cases {
			expected := absolute(ExpectedFile(file))
			earlier, isTaken := caseOf[expected]
			if isTaken && absolute(earlier) != absolute(file) {
				return Found{}, fmt.Errorf("%s and %s would share %s; rename one", earlier, file, ExpectedFile(file))
			}
			if !isTaken {
				caseOf[expected] = file
				found.Cases = append(found.Cases, file)
			}
		}
	}
	return found, nil
}

func absolute(path string) string {
	whole, _ := filepath.Abs(path) // it fails only without a working directory, where nothing is found
	return whole
}

func isAtOrBelow(path, parent string) bool {
	relative, err := filepath.Rel(absolute(parent), absolute(path))
	return err == nil && filepath.IsLocal(relative)
}

func findAt(path string, others []string) (Found, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Found{}, fmt.Errorf("there are no cases: %s does not exist; "+
			"save a manifest there, or name the cases' files or directories", path)
	case err != nil:
		return Found{}, fmt.Errorf("finding the cases: %w", err)
	case info.IsDir():
		return findIn(path, others)
	case !strings.HasSuffix(path, ExpectedSuffix):
		return Found{Cases: []string{path}}, nil
	}

	// The shell's *.yaml names these too.
	file, hasCase := caseBeside(path)
	if !hasCase {
		return Found{}, fmt.Errorf("%s has no case beside it; delete it, or bring its case back", path)
	}
	return Found{Cases: []string{file}}, nil
}

func caseBeside(expected string) (file string, found bool) {
	name, isExpected := strings.CutSuffix(expected, ExpectedSuffix)
	if !isExpected {
		return "", false
	}
	for _, extension := range []string{".yaml", ".yml", ".json"} {
		file = name + extension
		if _, err := os.Stat(file); err == nil {
			return file, true
		}
	}
	return "", false
}

func findIn(dir string, others []string) (found Found, err error) {
	files, err := manifests.FilesIn(dir)
	if err != nil {
		return Found{}, fmt.Errorf("finding the cases: %w", err)
	}
	for _, file := range files {
		_, hasCase := caseBeside(file)
		isOthers := func(other string) bool { return isAtOrBelow(file, other) && !isAtOrBelow(dir, other) }
		switch {
		case slices.ContainsFunc(others, isOthers) || manifests.IsKustomization(filepath.Base(file)):
		case !strings.HasSuffix(file, ExpectedSuffix):
			found.Cases = append(found.Cases, file)
		case !hasCase:
			found.Orphans = append(found.Orphans, file)
		}
	}
	if len(found.Cases) == 0 {
		return Found{}, fmt.Errorf("there are no cases in %s; save a manifest there, "+
			"or make cases of recorded calls with whdev show --export case", dir)
	}
	return found, nil
}

// Watched are the files and directories to watch for the cases at the paths.
func Watched(paths []string) (watched []string) {
	for _, path := range paths {
		watched = append(watched, path)
		if file, hasCase := caseBeside(path); hasCase {
			watched = append(watched, file)
		} else if manifests.IsManifestName(path) {
			watched = append(watched, ExpectedFile(path))
		}
	}
	return watched
}

// FilesAt returns a test of whether an absolute path could be that of a case at the paths, or of its expected file.
func FilesAt(paths []string) func(file string) bool {
	watched := map[string]bool{}
	for _, path := range Watched(paths) {
		watched[absolute(path)] = true
	}
	return func(file string) bool {
		nearest := file
		for !watched[nearest] && nearest != filepath.Dir(nearest) {
			nearest = filepath.Dir(nearest)
		}
		return watched[nearest] && manifests.IsManifestName(file)
	}
}

// AreChangedBy reports whether a save among the watched files may be of a case, or of its expected file.
func AreChangedBy(saved []string) bool { return slices.ContainsFunc(saved, manifests.IsManifestName) }
