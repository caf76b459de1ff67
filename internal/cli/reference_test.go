package cli

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "rewrite docs/reference.md")

const generatedFrom = "<!-- The rest is written by make docs. -->\n"

func reference() string {
	var out strings.Builder
	for _, command := range new(app).newRoot().Commands() {
		if command.Hidden {
			continue
		}
		description := cmp.Or(command.Long, command.Short+".")
		fmt.Fprintf(&out, "\n## %s\n\n`%s`\n\n%s\n", command.CommandPath(), command.UseLine(), description)
		if command.Example != "" {
			example := strings.ReplaceAll(strings.TrimSpace(command.Example), "\n  ", "\n")
			fmt.Fprintf(&out, "\n```sh\n%s\n```\n", example)
		}
		out.WriteString("\n| flag | meaning |\n|---|---|\n")
		command.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Hidden {
				return
			}
			value, usage := pflag.UnquoteUsage(f)
			name := strings.TrimPrefix("-"+f.Shorthand+", --"+f.Name+" "+strings.ToUpper(value), "-, ")
			fmt.Fprintf(&out, "| `%s` | %s |\n", strings.TrimSpace(name), usage)
		})
	}
	return out.String()
}

func TestReference(t *testing.T) {
	const file = "../../docs/reference.md"
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	head, _, _ := strings.Cut(string(text), generatedFrom)
	want := head + generatedFrom + reference()
	if *update {
		if err := os.WriteFile(file, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if string(text) != want {
		t.Fatal("docs/reference.md is out of date; run make docs")
	}
}
