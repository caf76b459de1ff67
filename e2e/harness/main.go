// Package harness drives the built whdev against real API servers, as a user would.
//
// A suite's TestMain calls RunOnAPIServers or RunOnCluster. A test begins with NewUser, runs whdev
// with User.Run or User.Up, and sends objects with User.Create or User.Try.
//
// These environment variables change how the suites run:
//
//	WHDEV_TEST_KUBECONFIG   the cluster for RunOnCluster
//	WHDEV_TEST_BINARY       a whdev to test, in place of a new build
//	WHDEV_TEST_NO_SKIP      if 1, a missing program fails a test and does not skip it
//	WHDEV_TEST_COVERDIR     a directory for the coverage counters of every whdev that is run
//	WHDEV_TEST_SCREENSHOTS  a directory for pictures of the inspector
package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	binaryVariable   = "WHDEV_TEST_BINARY"
	noSkipVariable   = "WHDEV_TEST_NO_SKIP"
	coverDirVariable = "WHDEV_TEST_COVERDIR"
	// KubeconfigVariable names the cluster. It is not KUBECONFIG, so that no
	// test ever meets a cluster that was not meant for it.
	KubeconfigVariable = "WHDEV_TEST_KUBECONFIG"

	// The parallel tests mostly wait, so each core can serve several. Each may need an API server,
	// whose memory sets the upper limit.
	testsPerCore     = 2
	maxParallelTests = 8
)

// Root is the top of the repository, seen from a package in e2e.
func Root() string {
	root, _ := filepath.Abs(filepath.Join("..", "..")) // a test has a working directory
	return root
}

// Binary is the whdev under test.
func Binary() string { return os.Getenv(binaryVariable) }

// RunOnCluster builds whdev, and runs a package's tests on the cluster in KubeconfigVariable.
func RunOnCluster(m *testing.M) int {
	return runSuite(m, func(dir string) error {
		if os.Getenv(KubeconfigVariable) == "" {
			return errors.New("these tests need a cluster with pods; run make e2e")
		}
		return build(dir)
	})
}

// RunOnAPIServers builds whdev, and runs a package's tests on API servers without nodes. No two
// tests use one server at the same time. With -short, or without a control plane's programs, it
// starts nothing and every test is skipped.
func RunOnAPIServers(m *testing.M) int {
	defer suite.servers.stopAll()
	return runSuite(m, func(dir string) (err error) {
		if testing.Short() {
			suite.skipAll = "-short starts no API server"
			return nil
		}
		suite.skipAll, err = missingControlPlane()
		if suite.skipAll != "" || err != nil {
			return err
		}
		suite.servers.dir = dir
		return build(dir)
	})
}

// suite is what TestMain hands to the tests, for which package testing has no other way.
var suite struct {
	// skipAll says why no test can run, if none can.
	skipAll string
	skipped skipLog
	servers serverPool
	// ports holds those that FreePort has given out.
	ports sync.Map
}

func runSuite(m *testing.M, prepare func(tempDir string) error) int {
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())
	// A -parallel on the command line replaces this value.
	parallel := min(testsPerCore*runtime.GOMAXPROCS(0), maxParallelTests)
	_ = flag.Set("test.parallel", strconv.Itoa(parallel)) // package testing has defined it
	flag.Parse()

	dir, err := os.MkdirTemp("", "whdev-test-")
	if err != nil {
		fmt.Println(err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := prepare(dir); err != nil {
		fmt.Println(err)
		return 1
	}

	defer suite.skipped.report()
	return m.Run()
}

// build compiles whdev into dir, with the race detector if the tests have it.
func build(dir string) error {
	if err := prepareCoverDir(); err != nil {
		return err
	}
	if Binary() != "" {
		return nil
	}

	binary := filepath.Join(dir, "whdev")
	args := []string{"build", "-ldflags=-s -w", "-o", binary}
	info, _ := debug.ReadBuildInfo() // a test binary has it
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if os.Getenv(coverDirVariable) != "" {
		args = append(args, "-cover", "-covermode=atomic", "-coverpkg=github.com/whdev/whdev/...")
	}
	args = append(args, filepath.Join(Root(), "cmd", "whdev"))

	output, err := exec.CommandContext(context.Background(), "go", args...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("building whdev: %w: %s", err, output)
	}
	return os.Setenv(binaryVariable, binary)
}

// prepareCoverDir makes the directory for coverage counters, if one is named. A relative name
// starts at the top of the repository, since each whdev runs in a directory of its own.
func prepareCoverDir() error {
	dir := os.Getenv(coverDirVariable)
	if dir == "" {
		return nil
	}
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(Root(), dir)
	}
	return errors.Join(os.MkdirAll(dir, 0o700), os.Setenv(coverDirVariable, dir))
}
