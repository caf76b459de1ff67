// Package private writes files that only their owner can read, in directories that
// no other user controls.
package private

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// MkdirAll makes dir, unless another user could replace it or what is in it.
func MkdirAll(dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if err := checkPath(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("making the directory %s: %w", dir, err)
	}
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	return errors.Join(checkPath(dir), checkPath(resolved))
}

// checkPath checks dir and each directory above it, as far as they exist.
func checkPath(dir string) error {
	for path := dir; ; path = filepath.Dir(path) {
		info, err := os.Lstat(path)
		if err == nil {
			if why := controlledByOthers(info, path == dir); why != "" {
				return fmt.Errorf("will not write into %s: %s %s", dir, path, why)
			}
		} else if !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("checking the directory %s: %w", dir, err)
		}
		if path == filepath.Dir(path) {
			return nil
		}
	}
}

// WriteFile replaces path in one step, so that no reader sees a part of data.
func WriteFile(path string, data []byte) error { return write(path, data, 0o600) }

// Replace is WriteFile for a file of the user's project. It follows a link and keeps the file's mode.
// A new file can be read by all.
func Replace(path string, data []byte) error {
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	target, _ := filepath.EvalSymlinks(path) // empty for a new file
	return write(cmp.Or(target, path), data, mode)
}

func write(path string, data []byte, mode fs.FileMode) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".whdev-*")
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	_, err = file.Write(data)
	err = errors.Join(err, file.Chmod(mode), file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, errors.Join(err, os.Remove(file.Name())))
	}
	return nil
}
