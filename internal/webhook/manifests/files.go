package manifests

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// maxFiles stops a walk that was pointed at a home directory.
const maxFiles = 10000

// descriptor is a pipe that the shell has opened, as for -f <(helm template .).
var descriptor = regexp.MustCompile(`^/(dev/stdin|(dev|proc/self)/fd/\d+)$`)

var errNotAFile = errors.New("it is a pipe, a device or a directory, and not a file; for a pipe, use -f -")

// checkFile refuses what could take for ever to open or to read.
func checkFile(path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return errors.Unwrap(err)
	case !info.Mode().IsRegular() && !descriptor.MatchString(path):
		return errNotAFile
	case info.Size() > 2*MaxFile: // UTF-16 takes twice the bytes
		return errTooLarge
	}
	return nil
}

// ReadFile is ReadText for a named file.
func ReadFile(path string) ([]byte, error) {
	if err := checkFile(path); err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer func() { _ = file.Close() }()
	return ReadText(file)
}

// readFile is ReadFile for a path that may be stdin or a pipe, which can be read only once.
func (r Reader) readFile(path string) ([]byte, error) {
	if path == Stdin {
		return r.stdin.readAll()
	}
	if !descriptor.MatchString(path) {
		return ReadFile(path)
	}
	if r.pipes[path] == nil {
		r.pipes[path] = sync.OnceValues(func() ([]byte, error) { return ReadFile(path) })
	}
	return r.pipes[path]()
}

// FilesIn lists the YAML and JSON files in a directory and below it, in order. It passes over pipes and devices.
func FilesIn(dir string) ([]string, error) { return filesBelow(dir, IsManifestName) }

func filesBelow(dir string, isWanted func(name string) bool) ([]string, error) {
	var files []string
	// The separator makes the walk follow a link to a directory.
	err := filepath.WalkDir(dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}

		isRoot := filepath.Clean(path) == filepath.Clean(dir)
		ignored := !isRoot && isIgnoredName(entry.Name())
		if entry.IsDir() && ignored {
			return filepath.SkipDir
		}
		if entry.IsDir() || ignored || !isWanted(entry.Name()) || errors.Is(checkFile(path), errNotAFile) {
			return nil
		}

		files = append(files, path)
		if len(files) > maxFiles {
			return fmt.Errorf("%s holds more than %d manifests; name a directory further down", dir, maxFiles)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return files, nil
}

func isIgnoredName(name string) bool {
	return strings.HasPrefix(name, ".") || name == "node_modules" || name == "vendor"
}

// IsManifestName reports whether a directory's file of that name is read.
func IsManifestName(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}
