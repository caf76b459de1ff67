package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// errNeedsHelm ends a rendering that began without helm, so that it can begin again with it.
var errNeedsHelm = errors.New("the kustomization has helmCharts")

// admitCharts notes the charts of the kustomization in dir, or refuses to have them rendered.
//
// Kustomize lets a project choose helm's home, and so its plugins, which are any programs. It does that
// for helmGlobals, and for a generator, whose settings whdev does not see.
func (r *recordingFS) admitCharts(dir string, kustomization *types.Kustomization) error {
	if r.withHelm && !r.runsProject && len(kustomization.Generators) > 0 {
		return onlyUpRuns("its generators could have helm run a plugin")
	}
	if len(kustomization.HelmCharts) == 0 {
		return nil
	}
	if !r.withHelm {
		return errNeedsHelm
	}
	if _, err := exec.LookPath(helmProgram); err != nil {
		return errNoHelm
	}

	globals := *cmp.Or(kustomization.HelmGlobals, &types.HelmGlobals{})
	if globals.ConfigHome != "" && !r.runsProject {
		return onlyUpRuns("its configHome could have helm run a plugin")
	}
	for _, chart := range kustomization.HelmCharts {
		if !filepath.IsLocal(chart.Name) { // kustomize makes a file's name of it
			return fmt.Errorf("the chart's name %q is a path; give its directory as helmGlobals.chartHome", chart.Name)
		}
		location := locateChart(dir, globals, chart)
		r.in.noteChart(location)
		needsDownload := chart.Repo != "" && !exists(location, chartFile)
		if needsDownload && !r.runsProject {
			return onlyUpRuns(fmt.Sprintf("helm would download the chart %q into the project", chart.Name))
		}
		r.noteValues(dir, chart)
	}
	return nil
}

// locateChart is where kustomize looks for a chart, and where it downloads it to.
func locateChart(dir string, globals types.HelmGlobals, chart types.HelmChart) string {
	home := cmp.Or(globals.ChartHome, types.HelmDefaultHome)
	if !filepath.IsAbs(home) {
		home = filepath.Join(dir, home)
	}
	if chart.Version != "" && chart.Repo != "" {
		home = filepath.Join(home, chart.Name+"-"+chart.Version)
	}
	return filepath.Join(home, chart.Name)
}

// noteValues keeps what a chart is given, to mask it in helm's words.
func (r *recordingFS) noteValues(dir string, chart types.HelmChart) {
	r.values = append(r.values, jsondoc.Parse(jsondoc.Encode(chart.ValuesInline)))
	for _, file := range append([]string{chart.ValuesFile}, chart.AdditionalValuesFiles...) {
		text, _ := ReadFile(filepath.Join(dir, file)) // kustomize reports what cannot be read
		documents, _ := Documents(text)
		for _, document := range documents {
			r.values = append(r.values, jsondoc.Parse(document))
		}
	}
}
