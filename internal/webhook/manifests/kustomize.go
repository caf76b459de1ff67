package manifests

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/kballard/go-shellquote"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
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

func isKustomization(name string) bool {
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
	in          *Input
	remoteBases bool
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
	if err == nil && !r.remoteBases {
		err = refuseRemoteBases(text) // behind a link, a kustomization has any name
	}
	return text, err
}

var (
	missingFile = regexp.MustCompile(`(?:lstat|open) ([^:']+): no such file`)
	holdsSecret = regexp.MustCompile(`(?m)^\W*kind\W+Secret\b|^secretGenerator`)
	// repository is what kustomize takes for one, and clones.
	repository = regexp.MustCompile(`(?i)^(git::|github\.com[/:]|[a-z][a-z0-9-]*@|(ssh|file|https?)://)`)
)

func refuseRemoteBases(text []byte) error {
	var kustomization types.Kustomization
	if err := kustomization.Unmarshal(text); err != nil {
		return nil //nolint:nilerr // it is none, or kustomize reports it
	}

	entries := slices.Concat(
		kustomization.Resources,
		kustomization.Bases, //nolint:staticcheck // kustomize still follows them
		kustomization.Components,
		kustomization.Generators,
		kustomization.Transformers,
		kustomization.Validators,
	)
	if at := slices.IndexFunc(entries, repository.MatchString); at >= 0 {
		return fmt.Errorf("kustomize could run git to get %q, and only whdev up runs programs for a project; "+
			"if you trust it, pipe the output of `kubectl kustomize DIR` to this same command, with -f -", entries[at])
	}
	return nil
}

func (in *Input) addKustomization(dir string, remoteBases bool) error {
	return in.addText(dir, func() ([]byte, error) { return in.render(dir, remoteBases) })
}

func (in *Input) render(dir string, remoteBases bool) ([]byte, error) {
	files := &recordingFS{FileSystem: filesys.MakeFsOnDisk(), in: in, remoteBases: remoteBases}
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(files, dir)
	if err == nil {
		return resources.AsYaml()
	}

	if files.refused != nil {
		return nil, files.refused
	}
	if parts := missingFile.FindStringSubmatch(err.Error()); parts != nil {
		missing := parts[1]
		in.Files = append(in.Files, missing)
		return nil, fmt.Errorf("the kustomization needs %s, which does not exist%s",
			missing, makeManifestsHint(missing))
	}
	if files.sawSecret {
		return nil, fmt.Errorf("kustomize fails, and its words could quote a Secret; to read them, run: "+
			"kubectl kustomize %s", shellquote.Join(dir))
	}
	return nil, fmt.Errorf("kustomize: %w", err)
}

var generatedFile = regexp.MustCompile(`(^|/)(webhook/manifests\.yaml|crd/bases(/.*)?|rbac/role\.yaml)$`)

func makeManifestsHint(path string) string {
	if generatedFile.MatchString(filepath.ToSlash(path)) {
		return "; run `make manifests` to generate it"
	}
	return ""
}
