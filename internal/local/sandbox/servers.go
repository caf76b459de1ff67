package sandbox

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

const (
	// pinnedVersion is the Kubernetes that is downloaded. It must be in envtest's index.
	pinnedVersion = "1.34.1"
	// oldestVersion is the oldest that whdev works with.
	oldestVersion  = "1.30.0"
	assetsVariable = "KUBEBUILDER_ASSETS"
	// platformSuffix follows the version in the name of a directory in envtest's cache.
	platformSuffix = "-" + runtime.GOOS + "-" + runtime.GOARCH

	serverStartTimeout = 2 * time.Minute
	// serverStopTimeout is short, and a kill follows it: nothing in a sandbox is worth saving.
	serverStopTimeout = 100 * time.Millisecond
	versionTimeout    = 10 * time.Second
)

// servers are the paths of the two programs, or else the cache to download them into.
type servers struct{ apiServer, etcd, cache string }

// New describes a bare control plane, which has no controllers and so gives pods no ServiceAccount. Its
// binaries come from KUBEBUILDER_ASSETS, from PATH, from envtest's cache, or else from its download.
func New() (*envtest.Environment, error) {
	found, err := findServers()
	if err != nil {
		return nil, err
	}
	return found.environment(), nil
}

func findServers() (servers, error) {
	installed := servers{apiServer: find("kube-apiserver"), etcd: find("etcd")}
	if !installed.needsDownload() {
		return installed, nil
	}
	if assets := os.Getenv(assetsVariable); assets != "" {
		const problem = "%s is %s, which lacks kube-apiserver or etcd; correct it or unset it"
		return servers{}, fmt.Errorf(problem, assetsVariable, assets)
	}

	cache, err := envtest.SetupEnvtestDefaultBinaryAssetsDirectory()
	if err != nil {
		return servers{}, fmt.Errorf("finding envtest's cache: %w", err)
	}
	if pinned := serversIn(filepath.Join(cache, pinnedVersion+platformSuffix)); !pinned.needsDownload() {
		return pinned, nil
	}
	return servers{cache: cache}, nil
}

func serversIn(dir string) servers {
	return servers{apiServer: findIn(dir, "kube-apiserver"), etcd: findIn(dir, "etcd")}
}

func (s servers) needsDownload() bool { return s.apiServer == "" || s.etcd == "" }

// newestCached finds what setup-envtest, or an earlier whdev, has downloaded.
func newestCached(cache string) (newest servers, ok bool) {
	entries, _ := os.ReadDir(cache) // a cache that is not there holds nothing
	atLeast := version.MustParseSemantic(oldestVersion)
	for _, entry := range entries {
		name, isForThisPlatform := strings.CutSuffix(entry.Name(), platformSuffix)
		release, err := version.ParseSemantic(name)
		found := serversIn(filepath.Join(cache, entry.Name()))
		if isForThisPlatform && err == nil && release.AtLeast(atLeast) && !found.needsDownload() {
			newest = found
			atLeast = release
		}
	}
	return newest, !newest.needsDownload()
}

// find returns "" for a program that is neither among the assets nor on PATH.
func find(program string) string {
	if assets := os.Getenv(assetsVariable); assets != "" {
		if path := findIn(assets, program); path != "" {
			return path
		}
	}
	path, _ := exec.LookPath(program)
	return path
}

func findIn(dir, program string) string {
	path, _ := exec.LookPath(dir + string(filepath.Separator) + program)
	return path
}

func (s servers) environment() *envtest.Environment {
	environment := &envtest.Environment{
		UseExistingCluster:          new(false),
		ControlPlaneStartTimeout:    serverStartTimeout,
		ControlPlaneStopTimeout:     serverStopTimeout,
		DownloadBinaryAssets:        s.needsDownload(),
		DownloadBinaryAssetsVersion: pinnedVersion,
		BinaryAssetsDirectory:       s.cache,
	}

	etcd := &envtest.Etcd{Path: s.etcd}
	// A lone member would wait up to a second before it elects itself.
	etcd.Configure().Set("heartbeat-interval", "10").Set("election-timeout", "50")
	environment.ControlPlane.Etcd = etcd

	server := environment.ControlPlane.GetAPIServer()
	server.Path = s.apiServer
	// Without an address it looks for the default route, which a machine that is offline lacks.
	// Loopback cannot be a Service's endpoint.
	server.Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
	if !s.needsDownload() && !reportsWatchProgress(versionOutput(s.etcd)) {
		// Otherwise a watch without a resourceVersion fails.
		server.Configure().Set("feature-gates", "WatchList=false")
	}
	return environment
}

func versionOutput(etcd string) string {
	ctx, cancel := context.WithTimeout(context.Background(), versionTimeout)
	defer cancel()
	output, _ := exec.CommandContext(ctx, etcd, "--version").Output() // its start will show the fault
	return string(output)
}

var etcdVersion = regexp.MustCompile(`etcd Version: (\d+\.\d+\.\d+)`)

// reportsWatchProgress is false of an etcd whose progress notifications the API server does not trust.
func reportsWatchProgress(versionOutput string) bool {
	parts := etcdVersion.FindStringSubmatch(versionOutput)
	if parts == nil {
		return true
	}
	release, err := version.ParseSemantic(parts[1])
	return err != nil || release.AtLeast(version.MustParseSemantic("3.5.13"))
}
