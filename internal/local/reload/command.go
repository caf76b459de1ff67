package reload

import (
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/local/process"
	"github.com/whdev/whdev/proxy"
)

// Environment tells a webhook where to listen, and with which certificate.
func Environment(certDir string, target *proxy.Target) []string {
	return []string{
		"WHDEV_PORT=" + target.Port,
		"PORT=" + target.Port,
		"WHDEV_CERT_DIR=" + certDir,
		"WHDEV_TLS_CERT=" + filepath.Join(certDir, certs.CertFile),
		"WHDEV_TLS_KEY=" + filepath.Join(certDir, certs.KeyFile),
		"PYTHONUNBUFFERED=1", // or a trace would come long after its call
	}
}

// recipe is how to get one version of the webhook running. Its build may be nil.
type recipe struct{ build, run []string }

// recipeFor uses the user's build script if there is one. Otherwise it splits "go run" into
// a build, to the file binary, and a start.
func recipeFor(command []string, build, binary, goFlags string) recipe {
	if build != "" {
		return recipe{build: process.Shell(build), run: command}
	}
	buildArgs, programArgs, ok := splitGoRun(command)
	if !ok {
		return recipe{run: command}
	}
	if runtime.GOOS == "windows" {
		binary += ".exe"
	}
	// As "go run" does, leave out what only a debugger reads. The user's own flags come later and win.
	// Those in GOFLAGS would lose, so whdev's stay away.
	goBuild := []string{command[0], "build"}
	for _, flag := range []string{"-buildvcs=false", "-ldflags=-s -w"} {
		if name, _, _ := strings.Cut(flag, "="); !strings.Contains(goFlags, name) {
			goBuild = append(goBuild, flag)
		}
	}
	goBuild = append(goBuild, "-o", binary)
	return recipe{build: append(goBuild, buildArgs...), run: append([]string{binary}, programArgs...)}
}

// splitGoRun divides "go run FLAGS PACKAGE ARGS" after the package, which may also be a list of
// files. It fails for another command, and for one that "go build" cannot stand in for.
func splitGoRun(command []string) (buildArgs, programArgs []string, ok bool) {
	if len(command) < 3 || strings.TrimSuffix(filepath.Base(command[0]), ".exe") != "go" || command[1] != "run" {
		return nil, nil, false
	}
	args := command[2:]

	packageAt := 0
	for packageAt < len(args) && strings.HasPrefix(args[packageAt], "-") {
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[packageAt], "-"), "=")
		if name == "exec" || name == "C" {
			return nil, nil, false
		}
		packageAt++
		if !hasValue && goFlagTakesValue(name) {
			packageAt++
		}
	}
	if packageAt >= len(args) || strings.Contains(args[packageAt], "@") {
		return nil, nil, false
	}

	isFileAt := func(at int) bool { return at < len(args) && isGoFile(args[at]) }
	end := packageAt + 1
	for isFileAt(packageAt) && isFileAt(end) {
		end++
	}
	return args[:end], args[end:], true
}

func goFlagTakesValue(name string) bool {
	return slices.Contains([]string{
		"asmflags", "buildmode", "compiler", "covermode", "coverpkg", "gccgoflags", "gcflags", "installsuffix",
		"ldflags", "mod", "modfile", "overlay", "p", "pgo", "pkgdir", "tags", "toolexec",
	}, name)
}
