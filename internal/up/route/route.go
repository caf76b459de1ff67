// Package route has the two ways in which the API server's calls reach this machine: a Relay pod
// with a tunnel, and Direct, where the API server dials this machine itself.
package route

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/tunnel/wire"
)

// Handler answers a call. RoundTrip is that of the link to the cluster.
type Handler func(request wire.Request, roundTrip time.Duration) wire.Response

// Route carries calls to a Handler. Its methods come in the order in which they are used.
type Route interface {
	// Endpoint is where calls go, and host the name that the API server verifies.
	Endpoint() (_ registration.Endpoint, host string)
	// Open returns once Configure can be called. What it creates in the cluster gets
	// the metadata owned. Lost is told if the route ends by itself.
	Open(ctx context.Context, owned metav1.ObjectMeta, lost func(error)) error
	Configure(context.Context, wire.Config) error
	// Explain gives advice for the API server's error in calling the route.
	Explain(failure string) string
	// Connected reports whether calls can arrive now.
	Connected() bool
	// Close ends the route. Withdrawn says that the webhooks are out of the cluster.
	Close(withdrawn bool)
	fmt.Stringer
}
