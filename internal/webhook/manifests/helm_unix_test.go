//go:build unix

package manifests

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
)

// fakeHelm notes its arguments and input, and renders the chart's file "rendered" or fails with "complaint".
const fakeHelm = `#!/bin/sh
for chart; do :; done
case $1 in
version) echo v3.19.0 ;;
show) /bin/cat "$chart/Chart.yaml" ;;
template)
	echo "$@" >arguments
	[ "$2" = --include-crds ] && /bin/cat >input || chart=$3
	[ -e "$chart/complaint" ] && /bin/cat "$chart/complaint" >&2 && exit 1
	/bin/cat "$chart/rendered"
esac
`

// inProject moves to a directory with those files, where helm is fakeHelm.
func inProject(t *testing.T, files map[string]string) {
	t.Helper()
	programs := t.TempDir()
	must(t, os.WriteFile(filepath.Join(programs, helmProgram), []byte(fakeHelm), 0o700)) //nolint:gosec // a program
	t.Setenv("PATH", programs)
	t.Chdir(t.TempDir())
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
}

func contentOf(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	must(t, err)
	return string(text)
}

func TestAChartIsRenderedWithItsValuesIntoItsNamespace(t *testing.T) {
	inProject(t, map[string]string{
		"c/Chart.yaml": "name: My_Shop",
		"c/rendered":   clean + "---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}}",
		"c/main.go":    "",
		"a.yaml":       "\ufeffimage: {tag: a, pull: always}\r\nhosts: [a, b]\r\n",
	})
	helm := Helm{Values: []string{"a.yaml", Stdin}, Set: []string{"x=--post-renderer"}}
	reader := NewReader(strings.NewReader("{image: {tag: b}, hosts: [c], gone: null}"))
	for range 2 { // stdin is remembered
		in, err := reader.Load(Sources{Files: []string{"c/Chart.yaml"}, Helm: helm})
		must(t, err)
		if got := contentOf(t, "input"); got != `{"gone":null,"hosts":["c"],"image":{"pull":"always","tag":"b"}}` {
			t.Errorf("the values are %s", got)
		}
		deployment := ObjectsOf[appsv1.Deployment](in, "Deployment")[0]
		if deployment.Namespace != "my-shop" || in.Configurations[0].Namespace != "" {
			t.Errorf("the namespaces are %q and %q", deployment.Namespace, in.Configurations[0].Namespace)
		}
		files := strings.Join(in.Files, " ")
		if !strings.Contains(files, "a.yaml") || strings.Contains(files, "main.go") {
			t.Errorf("the files are %s", files)
		}
		if !in.IsInChart("c/templates/new.tpl") || in.IsInChart("cc/a.tpl") {
			t.Error("the chart's extent is wrong")
		}
	}
	const want = "--namespace=my-shop --set=x=--post-renderer --values=- -- my-shop c\n"
	if got := contentOf(t, "arguments"); !strings.HasSuffix(got, want) {
		t.Errorf("helm got %s", got)
	}
}

func TestAChartsErrorsHelpAndQuoteNoValue(t *testing.T) {
	inProject(t, map[string]string{
		"c/Chart.yaml":   "name: c",
		"c/complaint":    `Error: c/templates/a.yaml:3: bad "hunter", "a-long-address", aHVudGVy, "rest" and 443`,
		"sub/Chart.yaml": "{name: sub, dependencies: [{name: redis}]}",
		"sub/complaint":  "Error: any words",
		"v.yaml":         "{db: {password: hunter, dsn: 'a-long-address', port: 443}}",
		"broken.yaml":    "password: *hunter",
		"list.yaml":      "[hunter]",
	})
	for want, sources := range map[string]Sources{
		`a.yaml:3: bad "<value>", "<value>", <value>, "<value>" and 443`: {
			Files: []string{"c"}, Helm: Helm{Values: []string{"v.yaml"}, Set: []string{"token=first,rest"}},
		},
		"run: helm dependency build sub":        {Files: []string{"sub"}},
		"--values broken.yaml: it is not valid": {Files: []string{"c"}, Helm: Helm{Values: []string{"broken.yaml"}}},
		"it must be a mapping":                  {Files: []string{"c"}, Helm: Helm{Values: []string{"list.yaml"}}},
		"--values none.yaml: no such file":      {Files: []string{"c"}, Helm: Helm{Values: []string{"none.yaml"}}},
		"repo/none.tgz: no such file":           {Files: []string{"repo/none.tgz"}},
		"--set number 1 has no =":               {Files: []string{"c"}, Helm: Helm{Set: []string{"hunter"}}},
		"write NAME or NAMESPACE/NAME":          {Files: []string{"c"}, Helm: Helm{Release: "a/--debug"}},
		"are for a Helm chart":                  {Files: []string{"v.yaml"}, Helm: Helm{Release: "a"}},
		"write v1 or v1beta1":                   {Mutate: []string{"pods=/"}, ReviewVersion: "v2"},
		"is for --mutate and --validate":        {Files: []string{"c"}, ReviewVersion: "v1"},
	} {
		err := sources.CheckSources()
		if err == nil {
			_, err = NewReader(nil).Load(sources)
		}
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter") {
			t.Errorf("want %q, got %s", want, got)
		}
	}

	t.Setenv("PATH", "")
	if _, err := NewReader(nil).Read([]string{"c"}); !errors.Is(err, errNoHelm) {
		t.Errorf("without helm: %v", err)
	}
}

func TestOnlyUpLetsAKustomizationChooseWhatHelmRuns(t *testing.T) {
	const local = "helmCharts: [{name: c, releaseName: r}]\n"
	inProject(t, map[string]string{
		"charts/c/Chart.yaml":  "name: c",
		"charts/c/values.yaml": "",
		"charts/c/rendered":    clean,
		"generator.yaml":       "{apiVersion: builtin, kind: HelmChartInflationGenerator, metadata: {name: g}}",
	})
	for kustomization, refusal := range map[string]string{
		local:                                                  "",
		local + "helmGlobals: {configHome: own}":               "configHome",
		local + "generators: [generator.yaml]":                 "generators",
		"generators: [generator.yaml]":                         "--enable-helm",
		"helmCharts: [{name: ../c}]":                           "is a path",
		"helmCharts: [{name: d, repo: 'https://127.0.0.1:1'}]": "download",
	} {
		must(t, os.WriteFile("kustomization.yaml", []byte(kustomization), 0o600))
		must(t, os.RemoveAll("arguments"))
		in, err := NewReader(nil).Read([]string{"."})
		switch {
		case refusal == "":
			must(t, err)
			if len(in.Configurations) != 1 || !in.IsInChart("charts/c/templates/a.tpl") {
				t.Errorf("got %+v", in)
			}
		case !strings.Contains(fmt.Sprint(err), refusal) || exists("arguments"):
			t.Errorf("%s: got %v", kustomization, err)
		}
	}

	must(t, os.WriteFile("kustomization.yaml", []byte(local+"helmGlobals: {configHome: own}"), 0o600))
	_, err := NewReader(nil).RunningProject().Read([]string{"."})
	must(t, err)
}

func TestPartOfAValueIsMaskedToo(t *testing.T) {
	sets := []string{"password=*hunter2", "a=&opensesame"}
	got := maskValues("unknown anchor 'hunter2' in map[opensesame:nil]", nil, sets)
	if got != "unknown anchor '<value>' in map[<value>:nil]" {
		t.Errorf("got %s", got)
	}
}
