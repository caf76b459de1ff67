package reload

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"

	"github.com/whdev/whdev/internal/webhook/manifests"
)

// alwaysIgnored are tools' directories, editors' scratch files, output and files
// that no build reads.
const alwaysIgnored = `.git .hg .jj .idea .vscode .DS_Store node_modules __pycache__ .venv venv .tox .*_cache .gradle /target /build /dist
*~ .#* #*# .*.sw? *.tmp *___jb_* 4913 .goutputstream-* sed?????? *-go-tmp-umask __debug_bin*
*.log *.jsonl *.out *.pid *.pyc *.class *.md *_test.go`

// ignorer applies .gitignore files between the built-in patterns and the user's.
type ignorer struct {
	builtIn, user []gitignore.Pattern
	byFolder      map[string][]gitignore.Pattern
}

func steps(path string) []string { return strings.Split(filepath.ToSlash(path), "/") }

func patterns(lines []string, folder string) (parsed []gitignore.Pattern) {
	for _, line := range lines {
		parsed = append(parsed, gitignore.ParsePattern(line, steps(folder)))
	}
	return parsed
}

// load reads a directory's .gitignore, if it has one.
func (i *ignorer) load(folder string) {
	text, _ := manifests.ReadFile(filepath.Join(folder, ".gitignore")) // most directories have none
	var lines []string
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimRight(line, "\r\n"); strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	if delete(i.byFolder, folder); len(lines) > 0 {
		i.byFolder[folder] = patterns(lines, folder)
	}
}

// loadAbove reads the files between a directory and the top of its repository.
func (i *ignorer) loadAbove(folder string) {
	var above []string
	for ; folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		above = append(above, folder)
		if _, err := os.Stat(filepath.Join(folder, ".git")); err == nil {
			for _, inside := range above {
				i.load(inside)
			}
			return
		}
	}
}

// ignores judges a path by what lies below root, so that naming an ignored
// directory as a root watches it.
func (i *ignorer) ignores(root, path string, isDir bool) bool {
	all, top := steps(path), steps(root)
	verdict := func(list []gitignore.Pattern, path []string) gitignore.MatchResult {
		for at := len(list) - 1; at >= 0; at-- {
			if result := list[at].Match(path, isDir); result != gitignore.NoMatch && list[at].Match(top, true) == gitignore.NoMatch {
				return result
			}
		}
		return gitignore.NoMatch
	}
	result := verdict(i.user, all)
	for folder := filepath.Dir(path); result == gitignore.NoMatch && folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		result = verdict(i.byFolder[folder], all)
	}
	if result == gitignore.NoMatch {
		result = verdict(i.builtIn, append([]string{"root"}, all[min(len(top), len(all)):]...))
	}
	return result == gitignore.Exclude
}
