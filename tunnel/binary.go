package tunnel

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/whdev/whdev"
	"github.com/whdev/whdev/internal/base/filelock"
	"github.com/whdev/whdev/internal/base/private"
)

const (
	compileLimit = 10 * time.Minute
	// slowAfter is longer than reading a compiled relay takes.
	slowAfter = time.Second
)

// released holds relay-ARCH.gz in release builds, and only a README otherwise.
//
//go:embed released
var released embed.FS

// architectures are those of the nodes that the relay runs on.
func architectures() []string { return []string{"amd64", "arm64"} }

// Warm gets the relay for a node's architecture ready while its pod starts.
// Slow is called if that takes compiling.
func Warm(ctx context.Context, arch string, slow func()) {
	if !slices.Contains(architectures(), arch) {
		return
	}
	remark := time.AfterFunc(slowAfter, slow)
	defer remark.Stop()
	_, _ = Binary(ctx, arch) // the upload asks again, and reports the error
}

// Binary returns the gzipped relay for Linux on arch. Unless this is a release
// build, the first call compiles it into the user's cache.
func Binary(ctx context.Context, arch string) ([]byte, error) {
	if packed, err := released.ReadFile("released/relay-" + arch + ".gz"); err == nil {
		return packed, nil
	}
	path, err := cachePath(arch)
	if err != nil {
		return nil, err
	}

	unlock, err := filelock.Acquire(ctx, path+".lock", compileLimit)
	if err != nil {
		return nil, fmt.Errorf("waiting for another compile of the relay: %w", err)
	}
	defer unlock()
	if packed, err := os.ReadFile(path); err == nil {
		return packed, nil
	}

	packed, err := compile(ctx, arch)
	if err != nil {
		return nil, fmt.Errorf("compiling the relay for linux/%s: %w", arch, err)
	}
	return packed, private.WriteFile(path, packed)
}

// cachePath names the file for this version of the relay's source, and makes its directory.
func cachePath(arch string) (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		base = filepath.Join(os.TempDir(), fmt.Sprintf("whdev-%d", os.Getuid()))
	}
	dir := filepath.Join(base, "whdev")
	if err := private.MkdirAll(dir); err != nil {
		return "", err
	}

	hash := sha256.New()
	err = fs.WalkDir(whdev.RelaySource, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		source, err := whdev.RelaySource.ReadFile(path)
		hash.Write(source)
		return err
	})
	return filepath.Join(dir, fmt.Sprintf("relay-%s-%.8x.gz", arch, hash.Sum(nil))), err
}

// compile builds the embedded source as a module of its own, and returns the gzipped program.
func compile(ctx context.Context, arch string) (_ []byte, err error) {
	if _, err := exec.LookPath("go"); err != nil {
		return nil, errors.New("this build of whdev needs Go on PATH once for that; " +
			"install Go, or use a release archive, which has the relay built in")
	}
	dir, err := os.MkdirTemp("", "whdev-relay-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	if err := os.CopyFS(dir, whdev.RelaySource); err != nil {
		return nil, err
	}
	const module = "module github.com/whdev/whdev\n\ngo 1.26.0\n"
	if err := os.WriteFile(filepath.Join(dir, "go.mod"), []byte(module), 0o600); err != nil {
		return nil, err
	}
	binary, err := goBuild(ctx, dir, arch)
	if err != nil {
		return nil, err
	}

	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err = packer.Write(binary)
	err = errors.Join(err, packer.Close())
	return packed.Bytes(), err
}

func goBuild(ctx context.Context, dir, arch string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, compileLimit)
	defer cancel()
	// Without -trimpath, most of the standard library comes from the user's build cache.
	args := []string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", "relay", "./cmd/whdev-relay"}
	build := exec.CommandContext(ctx, "go", args...)
	build.Dir = dir
	build.WaitDelay = time.Second
	// The user's own settings are for their machine and their project.
	build.Env = append(os.Environ(),
		"GOOS=linux", "GOARCH="+arch, "CGO_ENABLED=0", "GOAMD64=v1", "GOARM64=v8.0",
		"GOWORK=off", "GOFLAGS=-mod=mod", "GO111MODULE=on")
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	return os.ReadFile(filepath.Join(dir, "relay"))
}
