package route

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// The relay is cut off once it has failed this often in a row, with a pause between, while the API server
	// has not. A Service's address may lead to a new pod a moment later than the API server's proxy does.
	cutOffTries = 4
	cutOffPause = 2 * time.Second
	proxyLimit  = 3 * time.Second
)

// reach is whether the API server itself gets to a webhook's server.
type reach int

const (
	unknown reach = iota
	reached
	down
)

// taps tells an outage of a tapped webhook, in which calls would fail without whdev too, from a relay that
// is cut off from it. A tap goes on through the first, and must not cause failures by the second.
type taps struct {
	// send gives the relay its settings, and probe asks the API server to reach an upstream.
	send  func(context.Context, wire.Config) error
	probe func(context.Context, wire.Upstream) reach
	warn  func(format string, args ...any)

	examining atomic.Bool
	// outages has the paths whose outage the user has been told of.
	outages sync.Map
	mu      sync.Mutex
	// config is the last that the relay has accepted.
	config wire.Config
}

// configure has the relay try each server that is new to it. It passes over one that is down for everyone.
func (t *taps) configure(ctx context.Context, config wire.Config) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	checks := map[string]wire.Check{}
	for path, upstream := range config.Upstreams {
		isSameServer := func(other wire.Upstream) bool { return hostOf(other) == hostOf(upstream) }
		if !slices.ContainsFunc(slices.Collect(maps.Values(t.config.Upstreams)), isSameServer) {
			checks[path] = wire.Handshake
		}
	}

	if err := t.checkNew(ctx, config, checks); err != nil {
		return err
	}
	// These are what a relay that restarts is sent, so they ask for no check.
	if err := t.send(ctx, config); err != nil {
		return err
	}
	t.config = config
	return nil
}

func (t *taps) checkNew(ctx context.Context, config wire.Config, checks map[string]wire.Check) error {
	if len(checks) == 0 {
		return nil
	}
	config.Checks = checks
	err := t.send(ctx, config)
	if err == nil {
		return nil
	}

	asked := len(checks)
	for path := range checks {
		if t.probe(ctx, config.Upstreams[path]) == down {
			t.noteOutage(config, path)
			delete(checks, path)
		}
	}
	if len(checks) == asked {
		return err
	}
	return t.send(ctx, config)
}

// noteOutage says once that the server behind a path is down, until that path answers again.
func (t *taps) noteOutage(config wire.Config, path string) {
	if _, isKnown := t.outages.Load(path); isKnown {
		return
	}
	host := hostOf(config.Upstreams[path])
	for other, upstream := range config.Upstreams {
		if hostOf(upstream) == host {
			t.outages.Store(other, true)
		}
	}
	t.warn("%s is down for the API server too; the tap goes on, and its calls fail as they would without whdev", host)
}

func (t *taps) noteAnswer(path string) { t.outages.Delete(path) }

func hostOf(upstream wire.Upstream) string {
	target, err := url.Parse(upstream.URL)
	if err != nil {
		return upstream.URL
	}
	return target.Host
}

// examine follows a call at path that did not get to its upstream. It returns an error if only the relay
// cannot get there.
func (t *taps) examine(ctx context.Context, path string) error {
	if !t.examining.CompareAndSwap(false, true) {
		return nil
	}
	defer t.examining.Store(false)

	var cause error
	for range cutOffTries {
		if timeouts.Sleep(ctx, cutOffPause) != nil {
			return nil // the route is closed
		}
		cause = t.cutOff(ctx, path)
		if cause == nil {
			return nil
		}
	}
	return &registration.StoppedError{Reason: "the tap has ended, since it failed calls that would pass without it: " +
		"the API server reaches the webhook, and " + cause.Error() + "; let the relay through the webhook's " +
		"NetworkPolicy, or use --intercept"}
}

// cutOff returns the relay's error, if the API server has none.
func (t *taps) cutOff(ctx context.Context, path string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	byAPIServer := t.probe(ctx, t.config.Upstreams[path])
	if byAPIServer == down {
		t.noteOutage(t.config, path)
	}
	if byAPIServer != reached {
		return nil
	}
	// A certificate that the relay refuses, the API server would refuse too.
	checking := t.config
	checking.Checks = map[string]wire.Check{path: wire.Connect}
	cause := t.send(ctx, checking)
	isLinkDown := t.send(ctx, t.config) != nil
	if isLinkDown {
		return nil
	}
	return cause
}

// probeByProxy has the API server send one GET to an upstream's Service. Any answer of the webhook's will do.
func probeByProxy(ctx context.Context, client *kube.Client, upstream wire.Upstream) reach {
	if upstream.ProxyPath == "" {
		return unknown
	}
	ctx, cancel := context.WithTimeout(ctx, proxyLimit)
	defer cancel()
	err := client.Request(http.MethodGet, upstream.ProxyPath+"/healthz").MaxRetries(0).Do(ctx).Error()
	switch {
	case err == nil, apierrors.IsUnexpectedServerError(err): // it is no Status, and so not the API server's
		return reached
	case apierrors.IsServiceUnavailable(err):
		return down
	}
	return unknown
}
