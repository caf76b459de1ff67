package testrun

import (
	"path/filepath"
	"testing"
)

func TestWhichFilesAreNoCode(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	isOwn := Flags{Paths: []string{"cases", "one.yaml"}, JUnit: "out/junit.xml"}.ownFiles()
	for name, want := range map[string]bool{
		"cases/a.yaml":               true,
		"cases/deep/a.expected.yaml": true,
		"one.yaml":                   true,
		"one.expected.yaml":          true,
		"out/junit.xml":              true,
		"cases/app.py":               false,
		"cases-old/a.yaml":           false,
		"settings.yaml":              false,
	} {
		if got := isOwn(filepath.Join(dir, name)); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
