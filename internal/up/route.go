package up

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/ui/inspector"
	"github.com/whdev/whdev/tunnel"
	"github.com/whdev/whdev/tunnel/relay"
	"github.com/whdev/whdev/tunnel/wire"
)

// route carries the API server's calls to the session.
type route interface {
	// endpoint is where calls go, and host the name that the API server verifies.
	endpoint() (_ registration.Endpoint, host string)
	// open returns once configure can be called. Lost is told if the route ends by itself.
	open(ctx context.Context, lost func(error)) error
	configure(context.Context, wire.Config) error
	// unreachable explains the API server's error in calling the route.
	unreachable(failure string) string
	linked() bool
	// close comes after the webhooks are withdrawn, if that worked (clean).
	close(clean bool)
	fmt.Stringer
}

// secretPrefix is valid in a Service reference, and has 130 bits of chance.
func secretPrefix() string { return "/" + strings.ToLower(rand.Text()) + "/" }

type directRoute struct {
	listener net.Listener
	address  string // as the API server dials it
	front    *relay.Server
}

// newDirectRoute binds to loopback, unless --listen says otherwise or
// --advertise is an address of this machine.
func newDirectRoute(ctx context.Context, s *session) (*directRoute, error) {
	host, port, err := net.SplitHostPort(s.run.Advertise)
	if err != nil {
		host, port = cmp.Or(strings.Trim(s.run.Advertise, "[]"), "127.0.0.1"), ""
	}
	bindHost, bindPort, err := net.SplitHostPort(s.run.Listen)
	if err != nil {
		bindHost, bindPort = cmp.Or(s.run.Listen, ownAddress(host)), cmp.Or(port, "0")
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(bindHost, bindPort))
	if err != nil {
		return nil, fmt.Errorf("listening for the API server: %w; choose another address with --listen", err)
	}
	_, bindPort, _ = net.SplitHostPort(listener.Addr().String()) // a listener's address is well-formed
	return &directRoute{listener, net.JoinHostPort(host, cmp.Or(port, bindPort)), relay.NewServer(func(_ context.Context, request wire.Request) wire.Response {
		return s.handle(request, 0)
	})}, nil
}

func ownAddress(host string) string {
	ip, err := netip.ParseAddr(host)
	own, _ := net.InterfaceAddrs() // without them, it is loopback
	for _, address := range own {
		if prefix, prefixErr := netip.ParsePrefix(address.String()); err == nil && prefixErr == nil && (prefix.Addr() == ip || ip.IsLoopback()) {
			return host
		}
	}
	return "127.0.0.1"
}

func (d *directRoute) endpoint() (registration.Endpoint, string) {
	host, _, _ := net.SplitHostPort(d.address) // it was joined from the two
	return registration.Endpoint{URL: "https://" + d.address}, host
}

func (d *directRoute) open(_ context.Context, lost func(error)) error {
	d.front.Lost = lost
	go func() { lost(d.front.Serve(d.listener)) }()
	return nil
}

func (d *directRoute) configure(_ context.Context, config wire.Config) error {
	return d.front.Configure(config)
}

func (d *directRoute) unreachable(string) string {
	host, _, _ := net.SplitHostPort(d.listener.Addr().String()) // a listener's address is well-formed
	advice := "the API server must be able to dial " + d.address + "; give an address that it reaches with --advertise"
	if kube.IsLoopbackHost(host) {
		advice += ", and one to accept it on with --listen, since whdev listens on loopback only"
	}
	return advice + "; or use --route relay"
}

func (d *directRoute) linked() bool { return true }

func (d *directRoute) close(bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	d.front.Close(ctx)
	_ = d.listener.Close() // if it was never served
}

func (d *directRoute) String() string { return "direct, at " + d.address }

type relayRoute struct {
	session *session
	pod     *tunnel.Relay
	client  *tunnel.Client
	hangUp  func()
	up      atomic.Bool
}

func newRelayRoute(s *session) *relayRoute {
	route := &relayRoute{session: s, pod: tunnel.NewRelay(tunnel.Cluster{Client: s.client, Config: s.client.Config, Namespace: s.client.Namespace}, s.run.Relay, names.RunPrefix+s.generation), hangUp: func() {}}
	r := s.run
	link := func(up bool, state string) {
		route.up.Store(up)
		r.setStatus(func(status *inspector.Status) { status.Link = state })
	}
	route.client = tunnel.NewClient(route.pod.Dial, tunnel.Handlers{
		Call: s.handle, Observed: r.observe,
		Dropped: func(cause error) {
			link(false, "reconnecting")
			r.console.Warn("the tunnel dropped (%v); reconnecting", cause)
		},
		Restored: func(after time.Duration) {
			link(true, "connected")
			r.console.Say("reconnected after %s", words.Duration(after))
		},
	})
	return route
}

func (t *relayRoute) endpoint() (registration.Endpoint, string) {
	return registration.Endpoint{Service: &admissionv1.ServiceReference{Namespace: t.pod.Namespace, Name: t.pod.Name}}, t.pod.Host()
}

func (t *relayRoute) open(ctx context.Context, lost func(error)) error {
	s := t.session
	if !t.pod.Prebuilt {
		go tunnel.Warm(ctx, s.facts.architecture, func() { s.run.console.Say("compiling the relay, once for this build of whdev") })
	}
	if err := t.pod.Deploy(ctx, tunnel.Owner{Generation: s.generation, Meta: s.registration.Meta()}, s.facts.discovery.HasGroup("security.openshift.io")); err != nil {
		return err
	}
	slow := time.AfterFunc(10*time.Second, func() { s.run.console.Say("waiting for the relay pod: %s", t.pod.Waiting(ctx)) })
	err := t.pod.WaitRunning(ctx, func(cause string) { s.run.console.Warn("%s", cause) })
	if slow.Stop(); err != nil {
		return err
	}
	if err := t.pod.Upload(ctx); err != nil {
		return err
	}
	linking, hangUp := context.WithCancel(s.run.life)
	t.hangUp = hangUp
	t.up.Store(true)
	go func() {
		err := t.client.Run(linking)
		t.up.Store(false)
		if ended := new(tunnel.EndedError); errors.As(err, &ended) && strings.Contains(ended.Reason, "the relay cannot reach") {
			err = &registration.StoppedError{Reason: "the tap has ended: " + ended.Reason}
		}
		lost(err)
	}()
	return nil
}

func (t *relayRoute) configure(ctx context.Context, config wire.Config) error {
	return t.client.Configure(ctx, config)
}

// unreachable explains why the API server's call, which failed with the given
// text, does not get to the relay.
func (t *relayRoute) unreachable(failure string) string {
	has := func(text string) bool { return strings.Contains(failure, text) }
	switch {
	case has("Address is not allowed"):
		return "the control plane has no route to pod addresses, as on EKS with an overlay network; use --relay-host-network"
	case has("Service Unavailable"), has("Gateway Timeout"), has("proxyconnect"), has("x509"):
		return "the API server seems to send webhook calls through a proxy; add .svc to its NO_PROXY"
	case has("no endpoints"), has("connection refused"):
		return "the Service has no route to the pod; check that kube-proxy and the EndpointSlice controller are running"
	}
	return fmt.Sprintf("a firewall or NetworkPolicy probably keeps the control plane from the pod's port %d; "+
		"choose an open port with --relay-port, or use --relay-host-network", t.pod.ListenPort())
}

func (t *relayRoute) linked() bool { return t.up.Load() }

// close leaves the relay to clean up, unless that is done.
func (t *relayRoute) close(clean bool) {
	if clean {
		t.client.Bye()
	}
	t.hangUp()
}

func (t *relayRoute) String() string {
	return fmt.Sprintf("relay pod %s/%s, by %s", t.pod.Namespace, t.pod.Name, t.pod.Transport())
}

func (r *run) observe(seen wire.Observation) {
	if seen.Dropped > 0 {
		r.console.Warn("%s not seen, because the link was down or too slow", words.Count(int(seen.Dropped), "tapped call"))
	}
	r.proxy.Observe(seen)
}
