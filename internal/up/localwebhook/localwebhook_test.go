package localwebhook

import (
	"path/filepath"
	"slices"
	"testing"
)

func TestWhichPathsReloadTheCommand(t *testing.T) {
	dir := t.TempDir()
	tests := map[string]struct {
		flags CommandFlags
		want  []string
	}{
		"a program on PATH":         {CommandFlags{Command: []string{"python"}}, []string{"."}},
		"a program built elsewhere": {CommandFlags{Command: []string{"bin/hook"}}, []string{".", "bin/hook"}},
		"one that whdev builds":     {CommandFlags{Command: []string{"bin/hook"}, Build: "make"}, []string{"."}},
		"--watch":                   {CommandFlags{Command: []string{"bin/hook"}, Watch: []string{dir}}, []string{dir}},
		"--watch of nothing":        {CommandFlags{Watch: []string{filepath.Join(dir, "missing")}}, nil},
	}
	for name, test := range tests {
		got, err := test.flags.watchedPaths()
		if !slices.Equal(got, test.want) || (err != nil) != (test.want == nil) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestTheCertificatesDirectoryIsAbsolute(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	if got := (Webhook{CertDir: "tls"}).Dir(); got != filepath.Join(dir, "tls") {
		t.Errorf("got %s", got)
	}
}
