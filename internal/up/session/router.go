package session

import (
	"context"
	"sync"
	"time"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/up/route"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

// router is the registration.Router. It passes hooks on to the proxy, and settings on to
// the route. To those settings it adds the serving certificate, which it issues and renews.
type router struct {
	*proxy.Proxy
	route route.Route
	ca    *certs.CA
	host  string

	mu     sync.Mutex
	pair   certs.Pair
	config wire.Config
}

// Configure changes the route's settings, with a new certificate if that is due.
// After an error the earlier settings stand.
func (r *router) Configure(ctx context.Context, change func(*wire.Config)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pair.CertPEM == nil || r.pair.Due(time.Now()) {
		pair, err := r.ca.Issue(time.Now(), r.host)
		if err != nil {
			return err
		}
		r.pair = pair
	}
	next := r.config
	next.CertPEM = r.pair.CertPEM
	next.KeyPEM = r.pair.KeyPEM
	change(&next)
	if err := r.route.Configure(ctx, next); err != nil {
		return err
	}
	r.config = next
	return nil
}

// sendConfig sends the settings as they are, apart from the certificate.
func (r *router) sendConfig(ctx context.Context) error {
	return r.Configure(ctx, func(*wire.Config) {})
}

func (r *router) isCertificateDue() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pair.Due(time.Now())
}
