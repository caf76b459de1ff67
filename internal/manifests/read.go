package manifests

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// maxFiles stops a walk that was pointed at a home folder.
const maxFiles = 10000

// Input is everything that was read.
type Input struct {
	Configurations []Configuration
	CRDs           []CRD
	// Objects are all the others.
	Objects []Object
	// Sources are what the user named, and Files all that was opened for them.
	Sources, Files []string
}

// Reader reads inputs. It may be used again, and then remembers standard input.
type Reader struct{ stdin func() ([]byte, error) }

// NewReader returns a Reader for which "-" is stdin.
func NewReader(stdin io.Reader) Reader {
	return Reader{sync.OnceValues(func() ([]byte, error) { return ReadText(stdin) })}
}

// Read reads files, folders and kustomizations. With an error it still returns
// the Files that it had opened, whose next edit may mend it.
func (r Reader) Read(paths []string) (*Input, error) {
	in := &Input{}
	for _, path := range paths {
		var err error
		if path == Stdin {
			in.Sources = append(in.Sources, "stdin")
			err = in.addText("stdin", r.stdin)
		} else {
			in.Sources = append(in.Sources, path)
			err = in.addPath(path)
		}
		if err != nil {
			return in, err
		}
	}
	in.applyCSVConversions()
	return in, nil
}

// Documents returns the documents of one file, whatever they are.
func (r Reader) Documents(path string) ([]Object, error) {
	read := r.stdin
	if path != Stdin {
		read = func() ([]byte, error) { return ReadFile(path) }
	}
	return objectsIn(path, read)
}

// ReadFile is ReadText for a named file.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer func() { _ = file.Close() }()
	return ReadText(file)
}

func (in *Input) addPath(path string) error {
	info, err := os.Stat(path)
	switch {
	case strings.Contains(path, "://"):
		return fmt.Errorf("%s: -f takes no URL; download it, or pipe it to -f -", path)
	case err != nil:
		in.Files = append(in.Files, path)
		return fmt.Errorf("%s: %w%s", path, errors.Unwrap(err), makeManifestsHint(path))
	case !info.IsDir() && isKustomization(filepath.Base(path)):
		return in.addKustomization(filepath.Dir(path))
	case !info.IsDir():
		return in.addFile(path)
	case exists(path, "Chart.yaml"):
		return fmt.Errorf("%s is a Helm chart; render it: helm template %[1]s | whdev up -f -", path)
	}
	for _, dir := range []string{path, filepath.Join(path, "default"), filepath.Join(path, "config", "default")} {
		if hasKustomization(dir) {
			return in.addKustomization(dir)
		}
	}
	in.Files = append(in.Files, path)
	files, err := FilesIn(path)
	for _, file := range files {
		if err := in.addFile(file); err != nil {
			return err
		}
	}
	return err
}

// FilesIn lists the YAML and JSON files in a folder and below it, in order.
func FilesIn(dir string) ([]string, error) {
	var files []string
	err := filepath.WalkDir(dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := entry.Name()
		skip := filepath.Clean(path) != filepath.Clean(dir) && (strings.HasPrefix(name, ".") || name == "node_modules" || name == "vendor")
		switch {
		case entry.IsDir() && skip:
			return filepath.SkipDir
		case !entry.IsDir() && !skip && IsManifestName(name):
			if files = append(files, path); len(files) > maxFiles {
				return fmt.Errorf("%s holds more than %d manifests; name a folder further down", dir, maxFiles)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return files, nil
}

// IsManifestName reports whether a folder's file of that name is read.
func IsManifestName(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

func (in *Input) addFile(path string) error {
	in.Files = append(in.Files, path)
	return in.addText(path, func() ([]byte, error) { return ReadFile(path) })
}

func (in *Input) addText(source string, read func() ([]byte, error)) error {
	objects, err := objectsIn(source, read)
	if err != nil {
		return err
	}
	for _, object := range objects {
		if err := in.add(object); err != nil {
			return fmt.Errorf("%s: %s: %w", source, object, err)
		}
	}
	return nil
}

func exists(elements ...string) bool {
	_, err := os.Stat(filepath.Join(elements...))
	return err == nil
}
