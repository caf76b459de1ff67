package realpaths

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// holdsCode matches the places from which a system loads programs, libraries and start-up scripts.
var holdsCode = regexp.MustCompile(`^(/usr(/local)?)?/(s?bin|lib(32|64|x32|exec)?|go|include)(/|$)` +
	`|^/(proc|sys|dev|nix)(/|$)|^/etc/(ld\.so|ld-musl|profile|bash|python|gitconfig|ssh)`).MatchString

// ErrOccupied is the objection to a path that is in use.
var ErrOccupied = errors.New("this machine has files of its own there")

// Objection says why a volume is not to be shown at a path, or returns nil. A pod's spec must neither
// hide what the user has, nor add to the code that this machine runs.
func Objection(target string) error {
	existing, missing := splitExisting(target)
	resolved := filepath.Join(existing, missing)
	if isCodeOrUsers(target) || isCodeOrUsers(resolved) {
		return errors.New("this machine keeps programs or your own files there")
	}
	if missing == "" && !IsEmptyDirectory(resolved) {
		return ErrOccupied
	}
	return nil
}

// IsEmptyDirectory is false for one that cannot be read.
func IsEmptyDirectory(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0
}

func isCodeOrUsers(path string) bool {
	home, _ := os.UserHomeDir() // an empty one is passed over
	workDir, _ := os.Getwd()
	for _, dir := range append(filepath.SplitList(os.Getenv("PATH")), home, workDir) {
		if filepath.IsAbs(dir) && strings.HasPrefix(path+"/", filepath.Clean(dir)+"/") {
			return true
		}
	}
	return holdsCode(path)
}

// splitExisting divides a path into the part that exists, with its links resolved, and the rest.
func splitExisting(path string) (existing, missing string) {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		resolved, err := filepath.EvalSymlinks(path)
		if err == nil {
			return resolved, missing
		}
		missing = filepath.Join(filepath.Base(path), missing)
	}
	return path, missing
}
