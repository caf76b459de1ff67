// Package apiserver tests the built whdev against a real API server without
// nodes, which takes the direct route. Each NewUser gets a server to itself, so tests are parallel.
package apiserver

import (
	"os"
	"testing"

	"github.com/whdev/whdev/e2e/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.RunOnAPIServers(m)) }
