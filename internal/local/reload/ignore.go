package reload

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"

	"github.com/whdev/whdev/internal/webhook/manifests"
)

// alwaysIgnored has a line each for tools' directories, build output, editors' scratch files,
// and files that no build reads.
const alwaysIgnored = `
.git .hg .jj .idea .vscode .DS_Store node_modules __pycache__ .venv venv .tox .*_cache .gradle
/target /build /dist
*~ .#* #*# .*.sw? *.tmp *___jb_* 4913 .goutputstream-* sed?????? *-go-tmp-umask __debug_bin*
*.log *.jsonl *.out *.pid *.pyc *.class *.md *_test.go`

// anyRoot stands for a watched root in the built-in patterns, which apply below each of them.
const anyRoot = "root"

// ignorer decides which paths are watched. The user's patterns win over .gitignore files, the
// nearest first, and those win over the built-in patterns.
type ignorer struct {
	builtIn, user []gitignore.Pattern
	byDir         map[string][]gitignore.Pattern
}

func newIgnorer(userPatterns []string, workDir string) ignorer {
	return ignorer{
		builtIn: parsePatterns(strings.Fields(alwaysIgnored), anyRoot),
		user:    parsePatterns(userPatterns, workDir),
		byDir:   map[string][]gitignore.Pattern{},
	}
}

func splitPath(path string) []string { return strings.Split(filepath.ToSlash(path), "/") }

func isTopOfFileSystem(dir string) bool { return dir == filepath.Dir(dir) }

func parsePatterns(lines []string, dir string) (parsed []gitignore.Pattern) {
	for _, line := range lines {
		parsed = append(parsed, gitignore.ParsePattern(line, splitPath(dir)))
	}
	return parsed
}

// load reads a directory's .gitignore, if it has one.
func (i *ignorer) load(dir string) {
	text, _ := manifests.ReadFile(filepath.Join(dir, ".gitignore")) // most directories have none
	var lines []string
	for line := range strings.Lines(string(text)) {
		if strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, strings.TrimRight(line, "\r\n"))
		}
	}
	if len(lines) == 0 {
		delete(i.byDir, dir)
		return
	}
	i.byDir[dir] = parsePatterns(lines, dir)
}

// loadAbove reads the files between a directory and the top of its repository, if it is in one.
func (i *ignorer) loadAbove(dir string) {
	var above []string
	for ; !isTopOfFileSystem(dir); dir = filepath.Dir(dir) {
		above = append(above, dir)
		if _, err := os.Stat(filepath.Join(dir, ".git")); err == nil {
			for _, inside := range above {
				i.load(inside)
			}
			return
		}
	}
}

// userIgnores judges a file by the user's patterns alone.
func (i *ignorer) userIgnores(file string) bool {
	return gitignore.NewMatcher(i.user).Match(splitPath(file), false)
}

// ignores judges a path by what lies below root, so that naming an ignored
// directory as a root watches it.
func (i *ignorer) ignores(root, path string, isDir bool) bool {
	pathParts := splitPath(path)
	rootParts := splitPath(root)
	// The last pattern that matches decides, unless it matches the root itself.
	judge := func(patterns []gitignore.Pattern, parts []string) gitignore.MatchResult {
		for _, pattern := range slices.Backward(patterns) {
			result := pattern.Match(parts, isDir)
			if result != gitignore.NoMatch && pattern.Match(rootParts, true) == gitignore.NoMatch {
				return result
			}
		}
		return gitignore.NoMatch
	}

	if result := judge(i.user, pathParts); result != gitignore.NoMatch {
		return result == gitignore.Exclude
	}
	for dir := filepath.Dir(path); !isTopOfFileSystem(dir); dir = filepath.Dir(dir) {
		if result := judge(i.byDir[dir], pathParts); result != gitignore.NoMatch {
			return result == gitignore.Exclude
		}
	}
	belowRoot := pathParts[min(len(rootParts), len(pathParts)):]
	return judge(i.builtIn, append([]string{anyRoot}, belowRoot...)) == gitignore.Exclude
}
