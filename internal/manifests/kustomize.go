package manifests

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// ErrNoProject reports a folder with nothing to read by default.
var ErrNoProject = errors.New("no webhooks are named and this is not a kubebuilder or operator-sdk project; " +
	"pass -f with their manifests, or try --mutate pods=/mutate")

// FindProject returns the kustomization of the kubebuilder or operator-sdk
// project that the working folder is in.
func FindProject() (string, error) {
	dir := "."
	for range 8 {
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
	return slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(name string) bool { return exists(dir, name) })
}

// recordingFS notes the files that kustomize reads, and decodes them as all
// other input is.
type recordingFS struct {
	filesys.FileSystem
	in *Input
}

func (r recordingFS) ReadFile(path string) ([]byte, error) {
	r.in.Files = append(r.in.Files, path)
	if IsManifestName(path) && exists(path) {
		return ReadFile(path)
	}
	return r.FileSystem.ReadFile(path)
}

var missingFile = regexp.MustCompile(`(?:lstat|open) ([^:']+): no such file`)

func (in *Input) addKustomization(dir string) error {
	return in.addText(dir, func() ([]byte, error) {
		resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(recordingFS{filesys.MakeFsOnDisk(), in}, dir)
		if err == nil {
			return resources.AsYaml()
		}
		if missing := missingFile.FindStringSubmatch(err.Error()); missing != nil {
			in.Files = append(in.Files, missing[1])
			return nil, fmt.Errorf("the kustomization needs %s, which does not exist%s", missing[1], makeManifestsHint(missing[1]))
		}
		return nil, fmt.Errorf("kustomize: %w", err)
	})
}

var generatedFile = regexp.MustCompile(`(^|/)(webhook/manifests\.yaml|crd/bases(/.*)?|rbac/role\.yaml)$`)

func makeManifestsHint(path string) string {
	if generatedFile.MatchString(filepath.ToSlash(path)) {
		return "; run `make manifests` to generate it"
	}
	return ""
}
