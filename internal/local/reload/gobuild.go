package reload

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/webhook/manifests"
)

// goToolLimit bounds a question to the go command, which may first download modules.
const goToolLimit = time.Minute

// askGo returns what the go command prints.
func askGo(ctx context.Context, program string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, goToolLimit)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	command.WaitDelay = time.Second
	return command.Output()
}

// goPackage is what "go list" says of one.
type goPackage struct {
	Dir                       string
	GoFiles, CgoFiles         []string
	EmbedPatterns, EmbedFiles []string
	Module                    *goModule
}

type goModule struct {
	Version, GoMod string
	Replace        *goModule
}

// isEditable tells the user's own packages from those of the standard library and the module cache.
func (p goPackage) isEditable() bool {
	if p.Module == nil {
		return false
	}
	if p.Module.Replace != nil {
		return p.Module.Replace.Version == ""
	}
	return p.Module.Version == ""
}

func (p goPackage) embeds(file string) bool {
	name, err := filepath.Rel(p.Dir, file)
	// A pattern that matches a directory takes what is below it.
	for ; err == nil && filepath.IsLocal(name) && name != "."; name = filepath.Dir(name) {
		matches := func(pattern string) bool {
			// The build reports a bad pattern.
			isMatch, _ := path.Match(strings.TrimPrefix(pattern, "all:"), filepath.ToSlash(name))
			return isMatch
		}
		if slices.ContainsFunc(p.EmbedPatterns, matches) {
			return true
		}
	}
	return false
}

// goBuild knows which files go into a Go webhook, so that saving another restarts nothing.
type goBuild struct {
	// list is the "go list" command for its packages.
	list []string
	// isWhole says that whdev runs "go build" itself. The user's own build may read anything.
	isWhole bool
	// named are the paths on the command lines of the program and its build.
	named []string
	// found is told the files that go into the build, after each listing.
	found func(files []string)

	// packages are the editable ones, as last known. Latest may know better, unless it is nil.
	packages []goPackage
	latest   *listing
}

// newGoBuild returns nil unless the command is "go run", or is run at the top of a Go module.
func newGoBuild(options Options, found func(files []string)) *goBuild {
	const fields = "-json=Dir,GoFiles,CgoFiles,EmbedPatterns,EmbedFiles,Module,Standard"
	b := &goBuild{list: []string{"go", "list", "-e", "-deps", "-buildvcs=false", fields}, found: found}
	buildArgs, programArgs, isGoRun := splitGoRun(options.Command)
	if isGoRun && options.Build == "" {
		b.list[0] = options.Command[0]
		b.list = append(b.list, buildArgs...)
		b.isWhole = true
		flags := slices.DeleteFunc(slices.Clone(buildArgs), IsDirectory) // which is the package
		b.named = namedPaths(slices.Concat(flags, programArgs))
		return b
	}
	if _, err := os.Stat("go.mod"); err != nil {
		return nil
	}
	b.list = append(b.list, "./...")
	b.named = namedPaths(append([]string{options.Build}, options.Command...))
	return b
}

// IsDirectory reports whether a path leads to one.
func IsDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// namedPaths are the words of some command lines, read as paths. One that holds the working directory names too much.
func namedPaths(args []string) (paths []string) {
	workDir, _ := os.Getwd() // without it there is no watcher either
	isSeparator := func(r rune) bool { return strings.ContainsRune(" \t\n=,;&|<>()'\"", r) }
	for _, arg := range args {
		_, value, _ := strings.Cut(arg, "=")
		for _, word := range append(strings.FieldsFunc(arg, isSeparator), arg, value) {
			named, err := filepath.Abs(word)
			if err == nil && named != workDir && !isBelow(workDir, named) {
				paths = append(paths, named)
			}
		}
	}
	return paths
}

// listing is a "go list" that runs in the background.
type listing struct {
	done chan struct{}
	// packages is nil if it has failed.
	packages []goPackage
}

// outdate notes that a save may have changed what is imported or embedded.
func (b *goBuild) outdate() { b.latest = nil }

// refresh starts a listing, unless the latest still holds.
func (b *goBuild) refresh(ctx context.Context) {
	if b.latest != nil {
		return
	}
	latest := &listing{done: make(chan struct{})}
	b.latest = latest
	go func() {
		defer close(latest.done)
		if text, err := askGo(ctx, b.list[0], b.list[1:]...); err == nil {
			latest.packages, _ = editablePackages(text) // nil with an error
		}
		b.found(filesOf(latest.packages))
	}()
}

func filesOf(packages []goPackage) (files []string) {
	for _, p := range packages {
		for _, name := range slices.Concat(p.GoFiles, p.CgoFiles, p.EmbedFiles) {
			files = append(files, filepath.Join(p.Dir, name))
		}
		if p.Module != nil && p.Module.GoMod != "" {
			files = append(files, p.Module.GoMod)
		}
	}
	return union(files)
}

func editablePackages(text []byte) (editable []goPackage, _ error) {
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		var listed struct {
			goPackage
			Standard bool
		}
		err := decoder.Decode(&listed)
		if errors.Is(err, io.EOF) {
			return editable, nil
		}
		if err != nil {
			return nil, err
		}
		isLooseFiles := listed.Module == nil && !listed.Standard && listed.Dir != "" // as in "go run main.go"
		if isLooseFiles || listed.isEditable() {
			editable = append(editable, listed.goPackage)
		}
	}
}

// reads reports whether a file may go into the program, or be read by it.
// Only for a file that is not known to does it wait for a listing.
func (b *goBuild) reads(ctx context.Context, file string) bool {
	if b.isKnownInput(file) {
		return true
	}
	b.refresh(ctx)
	<-b.latest.done
	b.packages = b.latest.packages
	return b.packages == nil || b.isKnownInput(file)
}

func (b *goBuild) isKnownInput(file string) bool {
	isEmbedded := slices.ContainsFunc(b.packages, func(p goPackage) bool { return p.embeds(file) })
	if isEmbedded || isAmong(file, b.named) {
		return true
	}
	if !b.isWhole {
		return !isSample(file)
	}
	name := filepath.Base(file)
	if slices.Contains([]string{"go.mod", "go.sum", "go.work", "go.work.sum", "modules.txt", "default.pgo"}, name) {
		return true
	}
	isInPackage := slices.ContainsFunc(b.packages, func(p goPackage) bool { return p.Dir == filepath.Dir(file) })
	isCompiled := isInPackage || slices.Contains(splitPath(shortPath(file)), "vendor")
	return isCompiled && isSource(file)
}

// isAmong reports whether a file is one of the paths, or below one.
func isAmong(file string, paths []string) bool {
	return slices.ContainsFunc(paths, func(named string) bool { return file == named || isBelow(file, named) })
}

// isSource goes by the extensions that "go help filetype" lists.
func isSource(file string) bool {
	const extensions = ".go .c .h .cc .cpp .cxx .hh .hpp .hxx .m .s .S .sx .f .F .for .f90 .swig .swigcxx .syso"
	return slices.Contains(strings.Fields(extensions), filepath.Ext(file))
}

// isSample reports whether a file is a manifest or a test's data, and no code.
func isSample(file string) bool {
	return manifests.IsManifestName(file) || slices.Contains(splitPath(shortPath(file)), "testdata")
}
