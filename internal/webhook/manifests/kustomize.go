package manifests

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"github.com/kballard/go-shellquote"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// ErrNoProject reports a directory with nothing to read by default.
var ErrNoProject = errors.New("no webhooks are named and this is not a kubebuilder or operator-sdk project; " +
	"pass -f with their manifests, or try --mutate pods=/mutate")

// FindProject returns the kustomization of the kubebuilder or operator-sdk
// project that the working directory is in.
func FindProject() (string, error) {
	const maxLevelsUp = 8
	dir := "."
	for range maxLevelsUp {
		if found := filepath.Join(dir, "config", "default"); hasKustomization(found) {
			return found, nil
		}
		if exists(dir, "go.mod") || exists(dir, ".git") {
			break
		}
		dir = filepath.Join(dir, "..")
	}
	return "", ErrNoProject
}

// IsKustomization reports whether a file of that name is one.
func IsKustomization(name string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), name)
}

func hasKustomization(dir string) bool {
	return slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(name string) bool {
		return exists(dir, name)
	})
}

// recordingFS notes the files that kustomize reads, and holds them to the same
// limits and decoding as all other input.
type recordingFS struct {
	filesys.FileSystem
	in *Input
	// runsProject is the Reader's, and withHelm says that kustomize may run helm.
	runsProject, withHelm bool
	// values are those that charts are given.
	values jsondoc.List
	// total is all that was read, a file as often as it was.
	total size
	// refused is the first file that was not handed over. Kustomize would bury the reason.
	refused error
	// sawSecret says that kustomize's errors could quote one.
	sawSecret bool
}

func (r *recordingFS) ReadFile(path string) ([]byte, error) {
	r.in.Files = append(r.in.Files, path)
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		return r.FileSystem.ReadFile(path)
	}
	text, err := r.read(path)
	if err != nil && r.refused == nil {
		r.refused = fmt.Errorf("%s: %w", path, err)
	}
	r.sawSecret = r.sawSecret || holdsSecret.Match(text)
	return text, err
}

func (r *recordingFS) read(path string) ([]byte, error) {
	if err := checkFile(path); err != nil {
		return nil, err
	}
	text, err := r.FileSystem.ReadFile(path)
	if err == nil && IsManifestName(path) {
		text, err = ReadText(bytes.NewReader(text))
	}
	if err == nil {
		err = r.total.addText(text)
	}
	if err == nil {
		err = r.admit(path, text)
	}
	return text, err
}

// admit looks at every file, since behind a link a kustomization has any name.
func (r *recordingFS) admit(path string, text []byte) error {
	var kustomization types.Kustomization
	if err := kustomization.Unmarshal(text); err != nil {
		return nil //nolint:nilerr // it is none, or kustomize reports it
	}
	kustomization.FixKustomization()
	if remote := remoteBaseOf(&kustomization); remote != "" && !r.runsProject {
		return onlyUpRuns(fmt.Sprintf("kustomize could run git to get %q", remote))
	}
	return r.admitCharts(filepath.Dir(path), &kustomization)
}

var (
	missingFile = regexp.MustCompile(`(?:lstat|open) ([^:']+): no such file`)
	holdsSecret = regexp.MustCompile(`(?m)^\W*kind\W+Secret\b|^secretGenerator`)
	// repository is what kustomize takes for one, and clones.
	repository = regexp.MustCompile(`(?i)^(git::|github\.com[/:]|[a-z][a-z0-9-]*@|(ssh|file|https?)://)`)
)

func remoteBaseOf(kustomization *types.Kustomization) string {
	entries := slices.Concat(
		kustomization.Resources,
		kustomization.Components,
		kustomization.Generators,
		kustomization.Transformers,
		kustomization.Validators,
	)
	if at := slices.IndexFunc(entries, repository.MatchString); at >= 0 {
		return entries[at]
	}
	return ""
}

func onlyUpRuns(reason string) error {
	return fmt.Errorf("%s, and only whdev up runs programs for a project; if you trust it, pipe the output of "+
		"`kubectl kustomize --enable-helm DIR` to this same command, with -f -", reason)
}

// kustomize renders the kustomization in dir, and notes its files in the input.
func (r Reader) kustomize(in *Input, dir string) ([]Object, error) {
	render := func() ([]byte, error) {
		files := &recordingFS{FileSystem: filesys.MakeFsOnDisk(), in: in, runsProject: r.runsProject}
		text, err := files.render(dir)
		if errors.Is(err, errNeedsHelm) {
			files = &recordingFS{FileSystem: files.FileSystem, in: in, runsProject: r.runsProject, withHelm: true}
			return files.render(dir)
		}
		return text, err
	}
	return objectsIn(dir, render, r.copies)
}

// stderrLock keeps one rendering from restoring what another has set aside.
var stderrLock sync.Mutex

// muteStderr drops kustomize's deprecation notes, which it has no option for. They are about a project's
// style, and whdev's own output does not go through these two variables.
func muteStderr() (restore func()) {
	stderrLock.Lock()
	stderr := os.Stderr
	logged := log.Writer()
	os.Stderr = nil // a write to a nil file fails, and kustomize goes on
	log.SetOutput(io.Discard)
	return func() {
		os.Stderr = stderr
		log.SetOutput(logged)
		stderrLock.Unlock()
	}
}

func (r *recordingFS) render(dir string) ([]byte, error) {
	defer muteStderr()()
	options := krusty.MakeDefaultOptions()
	options.PluginConfig.HelmConfig = types.HelmConfig{Enabled: r.withHelm, Command: helmProgram}
	resources, err := krusty.MakeKustomizer(options).Run(r, dir)
	if err == nil {
		return resources.AsYaml()
	}

	if r.refused != nil {
		return nil, r.refused
	}
	if parts := missingFile.FindStringSubmatch(err.Error()); parts != nil {
		missing := parts[1]
		r.in.Files = append(r.in.Files, missing)
		return nil, fmt.Errorf("the kustomization needs %s, which does not exist%s",
			missing, makeManifestsHint(missing))
	}
	if r.sawSecret {
		return nil, fmt.Errorf("kustomize fails, and its words could quote a Secret; to read them, run: "+
			"kubectl kustomize --enable-helm %s", shellquote.Join(dir))
	}
	return nil, fmt.Errorf("kustomize: %s", maskValues(err.Error(), r.values, nil))
}

var generatedFile = regexp.MustCompile(`(^|/)(webhook/manifests\.yaml|crd/bases(/.*)?|rbac/role\.yaml)$`)

func makeManifestsHint(path string) string {
	if generatedFile.MatchString(filepath.ToSlash(path)) {
		return "; run `make manifests` to generate it"
	}
	return ""
}
