package manifests

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
)

const (
	helmProgram = "helm"
	chartFile   = "Chart.yaml"
	helmTimeout = 2 * time.Minute
	// maxHelmError is what is shown of helm's own words.
	maxHelmError = 2000
)

var errNoHelm = errors.New("a Helm chart is rendered by your own helm, which is not on PATH; install Helm 3 or 4")

// Helm says how each chart of an input is rendered.
type Helm struct {
	// Values are files, and Set are KEY=VALUE, as helm takes them.
	Values, Set []string
	// Release is [NAMESPACE/]NAME. The default for both is the chart's name, so that a selector which
	// spares the release's namespace does not spare the user's.
	Release string
}

// Check refuses flags that are wrong, or that none of the paths would use.
func (h Helm) Check(paths []string) error {
	isGiven := len(h.Values) > 0 || len(h.Set) > 0 || h.Release != ""
	mayBeChart := func(path string) bool { return IsChart(path) || isMissing(path) }
	if isGiven && !slices.ContainsFunc(paths, mayBeChart) {
		return errors.New("--values, --set and --release are for a Helm chart; name its directory or archive with -f")
	}
	if at := slices.IndexFunc(h.Set, func(set string) bool { return !strings.Contains(set, "=") }); at >= 0 {
		return fmt.Errorf("--set number %d has no =; write KEY=VALUE", at+1)
	}
	installed := h.release("chart")
	if len(validation.IsDNS1123Label(installed.namespace)) > 0 || !isDNSName(installed.name) {
		return fmt.Errorf("--release %q: write NAME or NAMESPACE/NAME, in lower case", h.Release)
	}
	return nil
}

// With replaces each setting that other has, as a flag replaces its key in whdev.yaml.
func (h Helm) With(other Helm) Helm {
	if len(other.Values) > 0 {
		h.Values = other.Values
	}
	if len(other.Set) > 0 {
		h.Set = other.Set
	}
	h.Release = cmp.Or(other.Release, h.Release)
	return h
}

func isMissing(path string) bool { return path != Stdin && !exists(path) }

// IsChart reports whether a path is a Helm chart's directory, its Chart.yaml or its archive.
func IsChart(path string) bool {
	isArchive := strings.HasSuffix(path, ".tgz") || strings.HasSuffix(path, ".tar.gz")
	if isArchive && checkFile(path) == nil { // helm would look for a missing one in its repositories
		return true
	}
	return exists(chartDir(path), chartFile)
}

// chartDir is the path itself, unless that is a Chart.yaml.
func chartDir(path string) string {
	if filepath.Base(path) == chartFile {
		return filepath.Dir(path)
	}
	return path
}

type release struct{ namespace, name string }

func (h Helm) release(chartName string) release {
	if namespace, name, hasBoth := strings.Cut(h.Release, "/"); hasBoth {
		return release{namespace: namespace, name: name}
	}
	name := cmp.Or(h.Release, strings.NewReplacer("_", "-", ".", "-").Replace(strings.ToLower(chartName)))
	return release{namespace: strings.ReplaceAll(name, ".", "-"), name: name}
}

// chartMetadata is what whdev reads of a Chart.yaml.
type chartMetadata struct {
	Name         string
	Dependencies []struct{ Name string }
}

// renderChart returns what `helm install` would create. Helm runs no code of the chart's but its templates.
func (r Reader) renderChart(path string) ([]Object, release, error) {
	path = chartDir(path)
	given, err := r.readValues()
	if err != nil {
		return nil, release{}, err
	}
	metadata, err := readChartMetadata(path)
	if err != nil {
		return nil, release{}, fmt.Errorf("%s: %w", path, err)
	}

	installed := r.helm.release(metadata.Name)
	arguments := []string{"template", "--include-crds", "--skip-tests", "--namespace=" + installed.namespace}
	for _, set := range r.helm.Set {
		arguments = append(arguments, "--set="+set)
	}
	// The values go by a pipe, so that those from a pipe of the user's are never on disk.
	arguments = append(arguments, "--values=-", "--", installed.name, path)
	render := func() ([]byte, error) {
		text, err := runHelm(jsondoc.Encode(given), arguments...)
		if err != nil {
			return nil, explainRender(maskValues(err.Error(), given, r.helm.Set), path, metadata)
		}
		return text, nil
	}
	objects, err := objectsIn(path, render, r.copies)
	putInNamespace(objects, installed.namespace)
	return objects, installed, err
}

func readChartMetadata(path string) (metadata chartMetadata, err error) {
	text, err := runHelm(nil, "show", "chart", "--", path)
	if err != nil {
		return metadata, err
	}
	return metadata, yaml.Unmarshal(text, &metadata)
}

func runHelm(stdin []byte, arguments ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), helmTimeout)
	defer cancel()
	helm := exec.CommandContext(ctx, helmProgram, arguments...)
	helm.Stdin = bytes.NewReader(stdin)
	helm.WaitDelay = time.Second
	var output, complaint limitedBuffer
	helm.Stdout = &output
	helm.Stderr = &complaint

	err := helm.Run()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, errNoHelm
	case ctx.Err() != nil:
		return nil, fmt.Errorf("helm has not finished within %s; look for a loop in the templates", helmTimeout)
	case len(output) > MaxFile:
		return nil, errTooLarge
	case err != nil:
		// whdev has no such flag.
		said := strings.ReplaceAll(string(complaint), "Use --debug flag to render out invalid YAML", "")
		return nil, fmt.Errorf("helm %s: %s", arguments[0], cmp.Or(strings.TrimSpace(said), err.Error()))
	}
	return output, nil
}

// limitedBuffer fails once it is over MaxFile.
type limitedBuffer []byte

func (b *limitedBuffer) Write(text []byte) (int, error) {
	if len(*b) > MaxFile {
		return 0, errTooLarge
	}
	*b = append(*b, text...)
	return len(text), nil
}

func explainRender(complaint, dir string, metadata chartMetadata) error {
	var missing []string
	vendored, _ := os.ReadDir(filepath.Join(dir, "charts")) // without it, all are missing
	for _, dependency := range metadata.Dependencies {
		isIt := func(entry os.DirEntry) bool { return strings.HasPrefix(entry.Name(), dependency.Name) }
		if exists(dir, chartFile) && !slices.ContainsFunc(vendored, isIt) {
			missing = append(missing, dependency.Name)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the chart depends on %s, which its charts directory lacks; run: helm dependency build %s",
			words.List(missing), shellquote.Join(dir))
	}
	const advice = "mend the chart, or give it values with --values or --set"
	return fmt.Errorf("%s\n%s", words.Cut(complaint, maxHelmError), advice)
}

// putInNamespace does what helm does on install to a namespaced object that names no namespace.
func putInNamespace(objects []Object, namespace string) {
	var own Input
	for _, object := range objects {
		if object.Kind == crdKind {
			_ = own.addCRD(object) // it is reported when the input takes it
		}
	}
	known := kube.BuiltIn().With(own.CRDs)

	for i, object := range objects {
		resource, _ := known.ForKind(object.GroupVersionKind())
		if object.Namespace != "" || !resource.Namespaced {
			continue
		}
		doc := jsondoc.Parse(object.JSON)
		if metadata := jsondoc.Get[jsondoc.Object](doc, "metadata"); metadata != nil {
			metadata["namespace"] = namespace
			objects[i].Namespace = namespace
			objects[i].JSON = jsondoc.Encode(doc)
		}
	}
}

// noteChart lists a chart among the files, before it is rendered: their next save may mend an error.
func (in *Input) noteChart(path string) {
	dir := chartDir(path)
	in.Files = append(in.Files, dir)
	if !exists(dir, chartFile) {
		return
	}
	in.charts = append(in.charts, dir)
	// A chart may share its directory with the webhook's source, which is no part of the input.
	for _, name := range []string{chartFile, "values.yaml", "values.schema.json", ".helmignore"} {
		in.Files = append(in.Files, filepath.Join(dir, name))
	}
	for _, name := range []string{"templates", "crds", "charts"} {
		files, _ := filesBelow(filepath.Join(dir, name), func(string) bool { return true }) // each is optional
		in.Files = append(in.Files, files...)
	}
}

// IsInChart reports whether a file lies in one of the input's charts, whose templates can read any such file.
func (in *Input) IsInChart(file string) bool {
	file, err := filepath.Abs(file)
	return err == nil && slices.ContainsFunc(in.charts, func(dir string) bool {
		dir, err := filepath.Abs(dir)
		return err == nil && strings.HasPrefix(file, dir+string(filepath.Separator))
	})
}
