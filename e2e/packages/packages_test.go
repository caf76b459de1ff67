//go:build e2e

// Package packages tests the ways in which whdev is installed.
package packages

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
)

func TestMain(m *testing.M) { os.Exit(h.RunOnCluster(m)) }

// copySource makes a git repository of the working tree in the user's directory.
func copySource(u *h.User) {
	u.Shell(fmt.Sprintf(`
mkdir source
(
  cd %q
  git ls-files -co --exclude-standard | while read -r f; do [ ! -e "$f" ] || echo "$f"; done | tar -cT -
) | tar -xC source
cd source
git init -q
git add -A
git -c user.name=test -c user.email=test@example.com commit -qm test
git tag v0.0.1`, h.Root()))
}

func doesTheMainJob(u *h.User) {
	up := u.Up("--mutate", "configmaps=/", "--to", u.Labeller("laptop"))
	u.Contains(u.Create(h.ConfigMap("a")).String(), `"by":"laptop"`)
	u.Contains(up.Output(), "relay pod")
	up.Stop()
}

// This is the build that .goreleaser.yaml makes, for this platform alone.
func TestReleaseBuildNeedsNoGo(t *testing.T) {
	u := h.NewUser(t)
	copySource(u)
	u.Shell(`
cd source
make relays
go build -ldflags='-s -w' -o ../bin/kubectl-whdev ./cmd/whdev
cd ..
rm -rf source`)
	u.Binary = filepath.Join(u.Dir, "bin", "kubectl-whdev")
	u.Env = append(u.Env, "PATH="+filepath.Dir(u.Binary), "XDG_CACHE_HOME="+t.TempDir(), "HOME="+t.TempDir())
	u.Contains(u.Run(0, "up", "--help").Stdout, "kubectl whdev up")
	doesTheMainJob(u)
}

func TestGoInstallFromGit(t *testing.T) {
	u := h.NewUser(t)
	copySource(u)
	// A module cache of its own keeps this made-up version out of the user's, which serves the rest.
	u.Shell(`cache=$(go env GOMODCACHE); proxy=$(go env GOPROXY)
export GOMODCACHE=$PWD/modules GOPROXY="file://$cache/cache/download,$proxy"
export GOSUMDB=off GOPRIVATE=github.com/whdev GOFLAGS=-modcacherw GOBIN=$PWD/bin
export GIT_CONFIG_COUNT=1 GIT_ALLOW_PROTOCOL=file
export GIT_CONFIG_KEY_0="url.file://$PWD/source.insteadOf" GIT_CONFIG_VALUE_0=https://github.com/whdev/whdev
go install github.com/whdev/whdev/cmd/whdev@v0.0.1; rm -rf source modules`)
	u.Binary = filepath.Join(u.Dir, "bin", "whdev")
	u.Contains(u.Run(0, "version").Stdout, "v0.0.1")
	doesTheMainJob(u)
}
