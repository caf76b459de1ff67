package settings

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func read(text string, args ...string) (string, error) {
	flags := pflag.NewFlagSet("up", pflag.ContinueOnError)
	files := flags.StringArrayP("filename", "f", nil, "")
	namespaces := flags.StringSliceP("namespace", "n", nil, "")
	to := flags.String("to", "", "")
	ui := flags.String("ui", "", "")
	sandbox := flags.Bool("sandbox", false, "")
	flags.StringP("server", "s", "", "")
	MarkCommandLineOnly(flags.Lookup("server"))

	s, err := parse([]byte(text), flags)
	if err == nil {
		err = flags.Parse(args)
	}
	if err == nil {
		err = s.Apply(flags)
	}
	return fmt.Sprintf("%q %q %s %s %v %q", *files, *namespaces, *to, *ui, *sandbox, s.Command), err
}

// Version 1 is released: each of these must mean the same to every later whdev.
func TestVersion1Opens(t *testing.T) {
	const want = `["a" "b"] ["dev"] 8443 off true ["python" "my app.py"]`
	for _, text := range []string{
		"version: 1\nfilename: [a, b]\nnamespace: dev\nto: 8443\nui: 'off'\nsandbox: true\n" +
			"command: [python, my app.py]",
		"# mine\r\n---\r\nf:\r\n- a\r\n- b\r\nn: dev\r\nto: '8443'\r\nui: off\r\n" +
			"sandbox: yes\r\ncommand: python 'my app.py'\r\n",
		`{"filename": ["a", "b"], "namespace": ["dev"], "to": 8443, "ui": "off", ` +
			`"sandbox": true, "command": ["python", "my app.py"]}`,
	} {
		if got, err := read(text); err != nil || got != want {
			t.Errorf("%q gives %s, %v", text, got, err)
		}
	}
}

func TestCommandLineWins(t *testing.T) {
	if got, err := read("f: a\nto: 1", "-f", "b"); err != nil || !strings.HasPrefix(got, `["b"] [] 1`) {
		t.Fatal(got, err)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"sandbx: true":    "did you mean sandbox",
		"files: a":        "did you mean filename",
		"to: [1, 2]":      "one value",
		"to: {a: b}":      "plain values",
		"sandbox: maybe":  "takes a bool",
		"version: 2":      "newer whdev",
		"- a":             "one mapping",
		"to: 1\nto: 2":    "to",
		`command: "a 'b"`: "command: Unterminated",
		"server: a":       "pass --server",
		"s: a":            "pass --server",
		"servers: a":      "the keys are the flags",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", text, want, err)
		}
	}
}
