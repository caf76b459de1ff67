//go:build e2e

// Package cluster tests the built whdev on a cluster with pods, through the relay.
//
// All tests share that cluster. A test may be parallel only if it leaves no dead run, which the
// next "whdev up" would remove, installs nothing that matches others' requests, and looks for
// leftovers with OwnLeftovers.
package cluster

import (
	"os"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
)

func TestMain(m *testing.M) { os.Exit(h.RunOnCluster(m)) }

// labelled is an error unless the user's next ConfigMap gets the label by.
func labelled(u *h.User, by string) error {
	answer := u.Try(h.ConfigMap("a"))
	return h.Expect(answer.Err == nil && answer.Label("by") == by, "got %s", answer)
}

func mutating(u *h.User, more ...string) []string {
	return append([]string{"--mutate", "configmaps=/mutate", "--to", u.Labeller("laptop")}, more...)
}

func relayPod(generation string) string {
	return "/api/v1/namespaces/whdev-run-" + generation + "/pods/whdev-run-" + generation
}
