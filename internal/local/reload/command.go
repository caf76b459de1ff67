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
		"WHDEV_PORT=" + target.Port, "PORT=" + target.Port, "WHDEV_CERT_DIR=" + certDir,
		"WHDEV_TLS_CERT=" + filepath.Join(certDir, certs.CertFile), "WHDEV_TLS_KEY=" + filepath.Join(certDir, certs.KeyFile),
		"PYTHONUNBUFFERED=1", // or a trace would come long after its call
	}
}

// recipe is how to get one version of the webhook running.
type recipe struct{ build, run []string }

// recipeFor splits "go run" into a build, to the file binary, and a start.
func recipeFor(command []string, build, binary string) recipe {
	if build != "" {
		return recipe{process.Shell(build), command}
	}
	whole := recipe{run: command}
	if len(command) < 3 || strings.TrimSuffix(filepath.Base(command[0]), ".exe") != "go" || command[1] != "run" {
		return whole
	}
	takeValues := strings.Fields("asmflags buildmode compiler covermode coverpkg gccgoflags gcflags installsuffix ldflags mod modfile overlay p pgo pkgdir tags toolexec")
	at := 2
	for ; at < len(command) && strings.HasPrefix(command[at], "-"); at++ {
		name, _, hasValue := strings.Cut(strings.TrimLeft(command[at], "-"), "=")
		if name == "exec" || name == "C" {
			return whole
		}
		if !hasValue && slices.Contains(takeValues, name) {
			at++
		}
	}
	if at >= len(command) || strings.Contains(command[at], "@") {
		return whole
	}
	end := at + 1
	for end < len(command) && strings.HasSuffix(command[at], ".go") && strings.HasSuffix(command[end], ".go") {
		end++
	}
	if runtime.GOOS == "windows" {
		binary += ".exe"
	}
	// As "go run" does, leave out what only a debugger reads. The user's own flags come later and win.
	return recipe{
		build: slices.Concat([]string{command[0], "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary}, command[2:end]),
		run:   append([]string{binary}, command[end:]...),
	}
}
