// Package timeouts names the durations that only work in a certain order, because the laptop,
// the relay and other people's whdev each act on one of them. Its test states that order. A
// timeout that matters to one package alone stays in that package. Sleep is the pause
// that can be cancelled; for polling, use k8s.io/apimachinery/pkg/util/wait.
//
// It imports only the standard library, because the relay uses it.
package timeouts

import "time"

// What docs/clusters.md promises.
const (
	// HealAfterKill is how long a cluster may be affected after whdev is killed.
	HealAfterKill = 5 * time.Second
	// HealAfterSilence is how long it may be affected after the laptop sleeps or loses its network.
	HealAfterSilence = 20 * time.Second
)

// What Kubernetes fixes.
const (
	// MaxWebhookCall is the largest timeoutSeconds of a webhook.
	MaxWebhookCall = 30 * time.Second
	// APIServerWrite is when an API server gives up on a write by itself.
	APIServerWrite = 34 * time.Second
)

// APIRequest bounds one of whdev's requests to the API server.
const APIRequest = 40 * time.Second

// The tunnel.
const (
	// Ping is how often each end of the tunnel sends a ping, and whdev pings its watchdog.
	Ping = time.Second
	// Redial is how long whdev waits on a silent tunnel, before it opens another.
	Redial = 4 * time.Second
	// Dial bounds one attempt to open the tunnel.
	Dial = 8 * time.Second
	// Reconnect is how long whdev tries to reach its relay before it builds a new one.
	Reconnect = 20 * time.Second

	// RelayFirstConnect is how long a new relay waits for whdev.
	RelayFirstConnect = 30 * time.Second
	// RelayAfterClose is how long the relay waits after the tunnel closed, before it undoes the run.
	RelayAfterClose = 3 * time.Second
	// RelayAfterSilence is how long the relay waits on a silent tunnel, before it undoes the run.
	RelayAfterSilence = 15 * time.Second
)

// Telling live runs from dead ones.
const (
	// Heartbeat is how often a run writes to its owner ClusterRole.
	Heartbeat = 4 * time.Second
	// RunDead is how old a heartbeat must be before any whdev may remove the run.
	RunDead = 20 * time.Second
	// WatchdogAfterSilence is how long whdev may be suspended before its watchdog undoes the run.
	WatchdogAfterSilence = 15 * time.Second
)
