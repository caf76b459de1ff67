// Package manifests reads webhook configurations, CRDs and the objects around
// them from files, directories, kustomizations, Helm charts, OLM bundles and flags.
// Reader.Load gives an Input, and Input.Select the part of it that one run serves.
package manifests

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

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
	// charts are the directories of Helm charts.
	charts []string
}

// Reader reads inputs. It may be used again, and then remembers standard input and pipes.
// It is for one goroutine at a time.
type Reader struct {
	stdin       *standardInput
	pipes       map[string]func() ([]byte, error)
	runsProject bool
	helm        Helm
	// copies is what YAML aliases have added to the size of one Read, or of all calls of Documents.
	copies *size
}

// NewReader returns a Reader for which "-" is stdin.
func NewReader(stdin io.Reader) Reader {
	return Reader{
		stdin:  &standardInput{from: stdin},
		pipes:  map[string]func() ([]byte, error){},
		copies: &size{},
	}
}

// RunningProject returns a Reader that lets kustomize run git for a base in another repository, and helm
// with its downloads and a project's plugins. It is for a command that runs the project's code anyway.
func (r Reader) RunningProject() Reader {
	r.runsProject = true
	return r
}

// WithHelm returns a Reader that renders charts in that way.
func (r Reader) WithHelm(helm Helm) Reader {
	r.helm = helm
	return r
}

// Read reads files, directories, kustomizations and charts. With an error it still returns
// the Files that it had opened, whose next edit may mend it.
func (r Reader) Read(paths []string) (*Input, error) {
	r.copies = &size{}
	in := &Input{}
	var objects []Object
	var readErr error
	for _, path := range paths {
		var found []Object
		found, readErr = r.readPath(in, path)
		if readErr != nil {
			break
		}
		objects = append(objects, found...)
	}

	for _, object := range withoutReplaced(objects) {
		if err := in.add(object); err != nil {
			return in, fmt.Errorf("%s: %s: %w", object.Source, object, err)
		}
	}
	in.applyCSVConversions()
	return in, readErr
}

// Documents returns the documents of one file or chart, whatever they are.
func (r Reader) Documents(path string) ([]Object, error) {
	if IsChart(path) {
		objects, _, err := r.renderChart(path)
		return withoutReplaced(objects), err
	}
	return r.objectsOfFile(path, path)
}

func (r Reader) objectsOfFile(source, path string) ([]Object, error) {
	return objectsIn(source, func() ([]byte, error) { return r.readFile(path) }, r.copies)
}

// readPath returns the objects at a path, and notes it and its files in the input.
func (r Reader) readPath(in *Input, path string) ([]Object, error) {
	switch {
	case path == Stdin:
		in.Sources = append(in.Sources, "stdin")
		return r.objectsOfFile("stdin", path)
	case IsChart(path):
		return r.readChart(in, path)
	case strings.HasPrefix(path, "oci://"):
		return nil, fmt.Errorf("%s: -f takes no URL; get the chart with `helm pull`, and name its archive", path)
	case strings.Contains(path, "://"):
		return nil, fmt.Errorf("%s: -f takes no URL; download it, or pipe it to -f -", path)
	}

	in.Sources = append(in.Sources, path)
	info, err := os.Stat(path)
	switch {
	case err != nil:
		in.Files = append(in.Files, path)
		return nil, fmt.Errorf("%s: %w%s", path, errors.Unwrap(err), makeManifestsHint(path))
	case info.IsDir():
		return r.readDirectory(in, path)
	case IsKustomization(filepath.Base(path)):
		return r.kustomize(in, filepath.Dir(path))
	}
	in.Files = append(in.Files, path)
	return r.objectsOfFile(path, path)
}

func (r Reader) readChart(in *Input, path string) ([]Object, error) {
	in.noteChart(path)
	for _, file := range r.helm.Values {
		if file != Stdin && !descriptor.MatchString(file) {
			in.Files = append(in.Files, file)
		}
	}
	objects, installed, err := r.renderChart(path)
	in.Sources = append(in.Sources, fmt.Sprintf("%s as the release %s/%s", path, installed.namespace, installed.name))
	return objects, err
}

// readDirectory renders the directory's kustomization, or a kubebuilder project's. Otherwise it reads each file.
func (r Reader) readDirectory(in *Input, path string) (objects []Object, err error) {
	for _, dir := range []string{path, filepath.Join(path, "default"), filepath.Join(path, "config", "default")} {
		if hasKustomization(dir) {
			return r.kustomize(in, dir)
		}
	}

	in.Files = append(in.Files, path)
	files, err := FilesIn(path)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		in.Files = append(in.Files, file)
		found, err := r.objectsOfFile(file, file)
		if err != nil {
			return nil, err
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

func exists(elements ...string) bool {
	_, err := os.Stat(filepath.Join(elements...))
	return err == nil
}
