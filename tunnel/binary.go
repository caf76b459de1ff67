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
	"time"

	"github.com/gofrs/flock"

	"github.com/whdev/whdev"
	"github.com/whdev/whdev/internal/base/private"
)

// released holds relay-ARCH.gz in release builds, and only a README otherwise.
//
//go:embed released
var released embed.FS

// Warm gets the relay for a node's architecture ready while its pod starts.
// Slow is called if that takes compiling.
func Warm(ctx context.Context, arch string, slow func()) {
	if arch == "amd64" || arch == "arm64" {
		defer time.AfterFunc(time.Second, slow).Stop()
		_, _ = Binary(ctx, arch) // the upload asks again, and reports the error
	}
}

// Binary returns the gzipped relay for Linux on arch. Unless this is a release
// build, the first call compiles it into the user's cache.
func Binary(ctx context.Context, arch string) ([]byte, error) {
	if packed, err := released.ReadFile("released/relay-" + arch + ".gz"); err == nil {
		return packed, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = filepath.Join(os.TempDir(), fmt.Sprintf("whdev-%d", os.Getuid()))
	}
	cache = filepath.Join(cache, "whdev")
	if err := private.MkdirAll(cache); err != nil {
		return nil, err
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
	if err != nil {
		return nil, err
	}
	path := filepath.Join(cache, fmt.Sprintf("relay-%s-%.8x.gz", arch, hash.Sum(nil)))
	compiling := flock.New(path + ".lock")
	if _, err := compiling.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return nil, fmt.Errorf("waiting for another compile of the relay: %w", err)
	}
	defer func() { _ = compiling.Unlock() }()
	if packed, err := os.ReadFile(path); err == nil {
		return packed, nil
	}
	packed, err := compile(ctx, arch)
	if err != nil {
		return nil, fmt.Errorf("compiling the relay for linux/%s: %w", arch, err)
	}
	return packed, private.WriteFile(path, packed)
}

func compile(ctx context.Context, arch string) (_ []byte, err error) {
	if _, err := exec.LookPath("go"); err != nil {
		return nil, errors.New("this build of whdev needs Go on PATH once for that; install Go, or use a release archive, which has the relay built in")
	}
	dir, err := os.MkdirTemp("", "whdev-relay-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	module := []byte("module github.com/whdev/whdev\n\ngo 1.26.0\n")
	if err := errors.Join(os.CopyFS(dir, whdev.RelaySource), os.WriteFile(filepath.Join(dir, "go.mod"), module, 0o600)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	// Without -trimpath, most of the standard library comes from the user's build cache.
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", "relay", "./cmd/whdev-relay")
	build.Dir, build.WaitDelay = dir, time.Second
	// The user's own settings are for their machine and their project.
	build.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+arch, "CGO_ENABLED=0", "GOAMD64=v1", "GOARM64=v8.0", "GOWORK=off", "GOFLAGS=-mod=mod", "GO111MODULE=on")
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	binary, err := os.ReadFile(filepath.Join(dir, "relay"))
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err = packer.Write(binary)
	err = errors.Join(err, packer.Close())
	return packed.Bytes(), err
}
