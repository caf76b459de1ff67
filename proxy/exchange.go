// Package proxy takes a call, holds it while the local webhook is away,
// forwards it, and hands the finished call on.
//
// ParseTarget describes the webhook's server, and Target.Post makes one request to it. A Proxy adds
// what a live run needs: Proxy.Handle waits at the Gate, keeps to the API server's deadline, and
// gives each Exchange to its Stages.
package proxy

import (
	"crypto/x509"
	"time"

	"github.com/whdev/whdev/tunnel/wire"
)

// HookType is what a webhook is called for.
type HookType string

// The types of webhook.
const (
	Mutating   HookType = "mutating"
	Validating HookType = "validating"
	Conversion HookType = "conversion"
)

// Hook is one webhook. A call names it by its path alone.
type Hook struct {
	Type HookType `json:"type"`
	// Configuration is the name of the configuration, or of the CRD.
	Configuration string `json:"configuration,omitempty"`
	Name          string `json:"webhook"`
	// Path is the path on the webhook's own server.
	Path          string   `json:"path"`
	FailurePolicy string   `json:"failurePolicy,omitempty"`
	Operations    []string `json:"operations,omitempty"`
	// Tapped marks an installed webhook, which answers for itself.
	Tapped bool `json:"tapped,omitempty"`
	// Shadowed marks a tapped webhook whose calls are copied to the local one. CopyTimeout, unless
	// it is 0, is what a copy gets in place of the call's own timeout.
	Shadowed    bool          `json:"-"`
	CopyTimeout time.Duration `json:"-"`
}

// Exchange is one finished call.
type Exchange struct {
	// ID counts a run's calls from 1.
	ID      int
	Hook    Hook
	Request wire.Request
	// Response is the webhook's. It is empty if there is a Failure.
	Response wire.Response
	Failure  *Failure

	Start time.Time
	// Held is the wait for the webhook to be there, and Took its own time.
	Held, Took time.Duration
	// Link is the round trip of the tunnel.
	Link time.Duration

	// Address is the server that was called.
	Address string
	// RedirectedTo is where the webhook sent the call on to.
	RedirectedTo string
	// WorkingPath is where the server has a handler, if it has none at Hook.Path.
	WorkingPath string
	// Certificate is the one that the server showed, if it speaks TLS.
	Certificate *x509.Certificate
	// Output is what the webhook's process printed during a call that went wrong.
	Output []string
	// Altered says how whdev itself changed the answer, at the user's request.
	Altered string
	// Late delivers the end of a call that missed its deadline.
	Late <-chan *Exchange
}

// Failure is why a call has no answer.
type Failure struct {
	Kind FailureKind
	// Detail is the error's own text, or the state that the webhook was in.
	Detail string
}

// FailureKind tells apart what looks alike from outside.
type FailureKind int

// The kinds of failure.
const (
	NotListening  FailureKind = iota + 1
	NotTLS                    // --to says https, and the server speaks plain HTTP
	OnlyTLS                   // --to says http, and the server speaks TLS
	BadHandshake              // TLS itself failed
	Closed                    // the connection closed after the request, and the server lives
	Died                      // the server went away during the call
	Stopped                   // the server was shut down during the call
	NotHTTP                   // the answer was not HTTP, or was cut short
	TooLarge                  // the answer is over the limit
	TooSlow                   // the webhook had the call at the deadline
	StillHeld                 // the webhook was still away at the deadline
	Down                      // the webhook cannot be started
	InjectedFault             // the user asked for it
	OnlyHTTP2                 // the server does not take HTTP/1.1
)
