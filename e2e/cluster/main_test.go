//go:build e2e

// Package cluster tests the built whdev on a cluster with pods, through the relay.
package cluster

import (
	"os"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
)

func TestMain(m *testing.M) { os.Exit(h.Main(m, false)) }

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
