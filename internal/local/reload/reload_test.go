package reload

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestGoRunIsSplit(t *testing.T) {
	const build = "go build -buildvcs=false -ldflags=-s -w -o BIN "
	for command, want := range map[string]string{
		"go run ./cmd --port 1":              build + "./cmd; BIN --port 1",
		"go run -race -tags a,b a.go b.go x": build + "-race -tags a,b a.go b.go; BIN x",
		"go run -gcflags=all=-N . in.go":     build + "-gcflags=all=-N .; BIN in.go",
		"go run example.com/tool@latest":     "; go run example.com/tool@latest",
		"go run -exec wrapper .":             "; go run -exec wrapper .",
		"make run":                           "; make run",
	} {
		r := recipeFor(strings.Fields(command), "", "BIN", "-mod=mod")
		if got := strings.Join(r.build, " ") + "; " + strings.Join(r.run, " "); got != want {
			t.Errorf("%s: got %s", command, got)
		}
	}
}

func TestGOFLAGSKeepsItsOwnLinkerFlags(t *testing.T) {
	r := recipeFor([]string{"go", "run", "."}, "", "BIN", `-trimpath "-ldflags=-X main.version=1"`)
	if got := strings.Join(r.build, " "); got != "go build -buildvcs=false -o BIN ." {
		t.Errorf("got %s", got)
	}
}

func TestWhatCountsAsASave(t *testing.T) {
	t.Chdir(t.TempDir())
	run := func(script string) {
		t.Helper()
		if output, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", script, err, output)
		}
	}
	run("mkdir -p src gen/named; echo a >src/a.go; echo b >gen/named/b.go")
	run(`printf '\357\273\277/gen\r\n*.cache\r\n' >.gitignore`) // as an editor on Windows saves it
	w, err := NewWatcher(t.Context(), []string{"*.txt", "!README.md"})
	if err == nil {
		err = w.Add(".", "gen/named", "gen/deploy/hooks.yaml")
	}
	if err != nil {
		t.Fatal(err)
	}
	here, _ := os.Getwd()
	for i, step := range [][2]string{
		{"echo b >src/a.go", "src/a.go"},
		{"echo c >src/.a.go.swp; mv src/.a.go.swp src/a.go", "src/a.go"},
		{"echo c >src/a.go; touch src/a.go; chmod 600 src/a.go", ""},
		{"echo 1 >gen/x.go; echo 1 >src/x.cache; echo 1 >notes.txt; echo 1 >run.log", ""},
		{"printf 'ELF\\0' >app; mkdir .git; echo 1 >.git/HEAD", ""},
		{"(sleep 0.2; echo c) >src/a.go", ""},
		{"echo 1 >README.md", "README.md"},
		{"echo 1 >gen/named/b.go", "gen/named/b.go"},
		{"mkdir -p new/deep; echo 1 >new/deep/n.go", "new/deep/n.go"},
		{"mv new old", "new/deep/n.go old/deep/n.go"},
		{"echo 2 >old/deep/n.go", "old/deep/n.go"},
		{"rm -r src; mkdir src; echo d >src/a.go", "src/a.go"},
		{"echo e >src/a.go", "src/a.go"},
		{"mkdir gen/deploy; echo 1 >gen/deploy/hooks.yaml", "gen/deploy/hooks.yaml"},
		{"rm -r gen/deploy", "gen/deploy/hooks.yaml"},
		{"mkdir gen/deploy; sleep 0.1; echo 2 >gen/deploy/hooks.yaml", "gen/deploy/hooks.yaml"},
		{"dd of=disk.img bs=1 count=0 seek=30G; mkfifo old/.gitignore old/pipe.yaml", ""},
		{"echo 3 >old/deep/n.go", "old/deep/n.go"},
		{": >old/deep/n.go; sleep 3.5", "old/deep/n.go"},
		{"rm -r old", "old/deep/n.go"},
	} {
		// The marker comes last, so whatever else counts has come by then.
		run(step[0] + "; sleep 0.05; echo " + strings.Repeat("x", i+1) + " >marker")
		got := map[string]bool{}
		for !got["marker"] {
			select {
			case paths := <-w.Changes:
				for _, path := range paths {
					got[strings.TrimPrefix(path, here+string(filepath.Separator))] = true
				}
			case <-time.After(20 * time.Second):
				t.Fatalf("%s: the marker was missed", step[0])
			}
		}
		delete(got, "marker")
		if names := strings.Join(slices.Sorted(maps.Keys(got)), " "); names != step[1] {
			t.Errorf("%s: got %q, want %q", step[0], names, step[1])
		}
	}
}

func TestWatchLimitIsExplained(t *testing.T) {
	if err := explainLimit(syscall.ENOSPC, "here"); !strings.Contains(err.Error(), "max_user_watches") {
		t.Fatal(err)
	}
}
