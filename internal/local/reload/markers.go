package reload

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	// A marker is a comment that controller-gen or "go generate" reads.
	markerComment = regexp.MustCompile(`^//(\s*\+[a-zA-Z]|go:generate )`)
	// apiMarker is in each package whose types become CRDs.
	apiMarker = regexp.MustCompile(`//\s*\+(groupName=|kubebuilder:object:|k8s:deepcopy-gen)`)
	// controllerGenMarker shows that a project's generator is controller-gen.
	controllerGenMarker = regexp.MustCompile(`//\s*\+kubebuilder:`)
)

// shape is what controller-gen reads of a Go file, without its layout.
type shape struct {
	markers, types string
	imports        []string
}

// shapes follows the markers and types of a project's Go files.
type shapes map[string]shape

// readShape fails for a file that does not parse. One that is gone or generated has the zero shape.
func readShape(path string) (_ shape, parses bool) {
	source, err := os.ReadFile(path)
	if err != nil {
		return shape{}, true
	}
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, source, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		return shape{}, false
	}
	if ast.IsGenerated(file) {
		return shape{}, true
	}

	var markers, types []string
	for _, group := range file.Comments {
		for _, comment := range group.List {
			if markerComment.MatchString(comment.Text) {
				markers = append(markers, strings.TrimSpace(comment.Text))
			}
		}
	}
	for _, declaration := range file.Decls {
		if general, ok := declaration.(*ast.GenDecl); ok && general.Tok == token.TYPE {
			text := source[files.Position(general.Pos()).Offset:files.Position(general.End()).Offset]
			types = append(types, strings.Fields(general.Doc.Text()+string(text))...)
		}
	}
	var imports []string
	for _, imported := range file.Imports {
		imports = append(imports, strings.Trim(imported.Path.Value, "`\""))
	}
	return shape{markers: strings.Join(markers, "\n"), types: strings.Join(types, " "), imports: imports}, true
}

// readShapes reads those of the files that are Go's.
func readShapes(files []string) shapes {
	all := shapes{}
	all.update(files)
	return all
}

// update reads some files again.
func (all shapes) update(files []string) {
	for _, file := range files {
		if !isGoFile(file) {
			continue
		}
		if now, parses := readShape(file); parses {
			all[file] = now
		}
	}
}

func isGoFile(path string) bool { return filepath.Ext(path) == ".go" }

// has reports whether any file has a marker.
func (all shapes) has(marker *regexp.Regexp) bool {
	for _, shape := range all {
		if marker.MatchString(shape.markers) {
			return true
		}
	}
	return false
}

// apiDirs are the directories of the API packages, and of the project's packages that those import.
func (all shapes) apiDirs() sets.Set[string] {
	importsOf := map[string][]string{}
	var queue []string
	for file, shape := range all {
		dir := filepath.Dir(file)
		importsOf[dir] = append(importsOf[dir], shape.imports...)
		if apiMarker.MatchString(shape.markers) {
			queue = append(queue, dir)
		}
	}
	// An import path ends as its directory does, below the working directory.
	byEnding := map[string]string{}
	for dir := range importsOf {
		byEnding[filepath.ToSlash(shortPath(dir))] = dir
	}

	found := sets.New(queue...)
	for ; len(queue) > 0; queue = queue[1:] {
		for _, imported := range importsOf[queue[0]] {
			if dir := dirOf(imported, byEnding); dir != "" && !found.Has(dir) {
				found.Insert(dir)
				queue = append(queue, dir)
			}
		}
	}
	return found
}

// dirOf returns the directory with the longest ending that an import path has, or "".
func dirOf(imported string, byEnding map[string]string) string {
	for {
		_, ending, hasMore := strings.Cut(imported, "/")
		if dir, isOwn := byEnding[ending]; isOwn || !hasMore {
			return dir
		}
		imported = ending
	}
}

// changedSince returns those of the files in which a marker, or a type of an API package, is not as before.
func (all shapes) changedSince(before shapes, files []string) []string {
	apiDirs := sync.OnceValue(all.apiDirs)
	return slices.DeleteFunc(slices.Clone(files), func(file string) bool {
		if all[file].markers != before[file].markers {
			return false
		}
		return all[file].types == before[file].types || !apiDirs().Has(filepath.Dir(file))
	})
}
