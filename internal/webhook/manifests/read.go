// Package manifests reads webhook configurations, CRDs and the objects around
// them from files, directories, kustomizations, OLM bundles and flags. Reader.Load
// gives an Input, and Input.Select the part of it that one run serves.
package manifests

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/kballard/go-shellquote"

	"github.com/whdev/whdev/internal/webhook"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// Input is everything that was read.
type Input struct {
	Configurations []webhook.Configuration
	CRDs           []webhook.CRD
	// Objects are all the others.
	Objects []Object
	// Sources are what the user named, and Files all that was opened for them.
	Sources, Files []string

	// shorthands are the webhooks of --mutate and --validate. They share their rules with Configurations.
	shorthands []webhook.Webhook
	// copies is what YAML aliases have added to the input's size.
	copies size
}

// Reader reads inputs. It may be used again, and then remembers standard input.
type Reader struct {
	stdin       func() ([]byte, error)
	remoteBases bool
	// copies is shared by all calls of Documents.
	copies *size
}

// NewReader returns a Reader for which "-" is stdin.
func NewReader(stdin io.Reader) Reader {
	return Reader{copies: &size{}, stdin: sync.OnceValues(func() ([]byte, error) { return ReadText(stdin) })}
}

// WithRemoteBases returns a Reader that lets kustomize run git for a base in
// another repository. It is for a command that runs the project's code anyway.
func (r Reader) WithRemoteBases() Reader {
	r.remoteBases = true
	return r
}

// Read reads files, directories and kustomizations. With an error it still returns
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
			err = in.addPath(path, r.remoteBases)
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
	return objectsIn(path, read, r.copies)
}

func (in *Input) addPath(path string, remoteBases bool) error {
	if strings.Contains(path, "://") {
		return fmt.Errorf("%s: -f takes no URL; download it, or pipe it to -f -", path)
	}

	info, err := os.Stat(path)
	switch {
	case err != nil:
		in.Files = append(in.Files, path)
		return fmt.Errorf("%s: %w%s", path, errors.Unwrap(err), makeManifestsHint(path))
	case info.IsDir():
		return in.addDirectory(path, remoteBases)
	case isKustomization(filepath.Base(path)):
		return in.addKustomization(filepath.Dir(path), remoteBases)
	}
	return in.addFile(path)
}

// addDirectory renders the directory's kustomization, or a kubebuilder project's. Otherwise it reads each file.
func (in *Input) addDirectory(path string, remoteBases bool) error {
	if exists(path, "Chart.yaml") {
		return fmt.Errorf("%s is a Helm chart; pipe the output of `helm template %s` to this same command, with -f -",
			path, shellquote.Join(path))
	}
	for _, dir := range []string{path, filepath.Join(path, "default"), filepath.Join(path, "config", "default")} {
		if hasKustomization(dir) {
			return in.addKustomization(dir, remoteBases)
		}
	}

	in.Files = append(in.Files, path)
	files, err := FilesIn(path)
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := in.addFile(file); err != nil {
			return err
		}
	}
	return nil
}

func (in *Input) addFile(path string) error {
	in.Files = append(in.Files, path)
	return in.addText(path, func() ([]byte, error) { return ReadFile(path) })
}

func (in *Input) addText(source string, read func() ([]byte, error)) error {
	objects, err := objectsIn(source, read, &in.copies)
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
