// Package volumes keeps a container's volumes in a private directory, each under its mountPath, and
// replaces their files as a kubelet does.
package volumes

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/whdev/whdev/internal/workload/container"
)

// dataLink leads to the current version of a volume's files. Programs watch it by this name.
const dataLink = "..data"

type files = map[string]container.File

// Tree is the directory. It is for one goroutine at a time.
type Tree struct {
	Root string
	// written has the files of each outermost mount.
	written map[string]files
}

// Write brings the directory up to date, and returns the mountPaths whose files have changed since
// the last time. Each mount must come before those within it.
func (t *Tree) Write(mounts []container.Mount) (changed []string, _ error) {
	wanted := outermost(mounts)
	var errs []error
	for mountPath := range t.written {
		if wanted[mountPath] == nil {
			errs = append(errs, os.RemoveAll(t.Path(mountPath)))
		}
	}
	for _, mountPath := range slices.Sorted(maps.Keys(wanted)) {
		before, existed := t.written[mountPath]
		if reflect.DeepEqual(before, wanted[mountPath]) {
			continue
		}
		if err := write(t.Path(mountPath), before, wanted[mountPath]); err != nil {
			errs = append(errs, fmt.Errorf("writing the volume at %s: %w", mountPath, err))
		}
		if existed {
			changed = append(changed, mountPath)
		}
	}
	for _, mount := range mounts {
		if mount.Scratch {
			errs = append(errs, os.MkdirAll(t.Path(mount.Path), 0o700))
		}
	}
	t.written = wanted
	return changed, errors.Join(errs...)
}

// Path is where the tree has a path of the container.
func (t *Tree) Path(inContainer string) string {
	return filepath.Join(t.Root, filepath.FromSlash(inContainer))
}

// outermost joins each mount's files to those of the mount that it lies within, of which it hides a part.
func outermost(mounts []container.Mount) map[string]files {
	joined := map[string]files{}
	for _, mount := range mounts {
		if mount.Scratch {
			continue
		}
		outer, within := mount.Path, "."
		for other := range joined {
			if rest, isWithin := container.Below(other, mount.Path); isWithin {
				outer = other
				within = rest
			}
		}
		all := files{}
		for name, file := range joined[outer] {
			if _, isHidden := container.Below(within, name); !isHidden && within != "." {
				all[name] = file
			}
		}
		for name, file := range mount.Files {
			all[path.Join(within, name)] = file
		}
		joined[outer] = all
	}
	return joined
}

func write(target string, before, after files) error {
	_, wasFile := before["."]
	only, isFile := after["."]
	if before != nil && wasFile != isFile { // a subPath's key has come or gone
		if err := os.RemoveAll(target); err != nil {
			return err
		}
		before = nil
	}
	if isFile {
		return writeFile(target, only) // in place, since a bind mount holds on to the file
	}
	if err := os.MkdirAll(target, 0o700); err != nil {
		return err
	}
	if err := swapVersion(target, after); err != nil {
		return err
	}
	return relink(target, topNames(before), topNames(after))
}

func writeFile(name string, file container.File) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	return os.WriteFile(name, file.Data, file.Mode)
}

// swapVersion writes all files to a new directory, and then moves dataLink there in one step.
func swapVersion(dir string, all files) error {
	version, err := os.MkdirTemp(dir, "..version-")
	if err != nil {
		return err
	}
	for name, file := range all {
		if err := writeFile(filepath.Join(version, filepath.FromSlash(name)), file); err != nil {
			return err
		}
	}
	link := filepath.Join(dir, dataLink)
	previous, _ := os.Readlink(link) // there is none at first
	if err := os.Symlink(filepath.Base(version), link+"_tmp"); err != nil {
		return err
	}
	if err := os.Rename(link+"_tmp", link); err != nil || previous == "" {
		return err
	}
	return os.RemoveAll(filepath.Join(dir, filepath.Base(previous)))
}

// relink gives each name in a volume a link through dataLink.
func relink(dir string, before, after sets.Set[string]) error {
	var errs []error
	for name := range after.Difference(before) {
		errs = append(errs, os.Symlink(filepath.Join(dataLink, name), filepath.Join(dir, name)))
	}
	for name := range before.Difference(after) {
		errs = append(errs, os.Remove(filepath.Join(dir, name)))
	}
	return errors.Join(errs...)
}

// topNames are the files and directories that lie directly in a volume.
func topNames(all files) sets.Set[string] {
	names := sets.New[string]()
	for name := range all {
		top, _, _ := strings.Cut(name, "/")
		names.Insert(top)
	}
	return names
}
