package route

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/tunnel/relay"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	loopback = "127.0.0.1"
	anyPort  = "0"
	// closeTimeout is how long calls may still run once the route is closed.
	closeTimeout = 200 * time.Millisecond
)

// Direct runs the relay's server on this machine.
type Direct struct {
	listener net.Listener
	// host and port are what the API server dials.
	host, port string
	server     *relay.Server
}

// NewDirect listens for the API server. Advertise and listen are the flags of those names.
func NewDirect(ctx context.Context, advertise, listen string, handle Handler) (*Direct, error) {
	host, port := splitAdvertised(advertise)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", bindAddress(listen, host, port))
	if err != nil {
		return nil, fmt.Errorf("listening for the API server: %w; choose another address with --listen", err)
	}
	_, boundPort, _ := net.SplitHostPort(listener.Addr().String()) // a listener's address is well-formed
	server := relay.NewServer(func(_ context.Context, request wire.Request) wire.Response { return handle(request, 0) })
	return &Direct{listener: listener, host: host, port: cmp.Or(port, boundPort), server: server}, nil
}

// splitAdvertised reads HOST or HOST:PORT. The default is loopback.
func splitAdvertised(advertise string) (host, port string) {
	host, port, err := net.SplitHostPort(advertise)
	if err != nil {
		return cmp.Or(strings.Trim(advertise, "[]"), loopback), ""
	}
	return host, port
}

// bindAddress is loopback, unless --listen says otherwise or the advertised host is an address of this machine.
func bindAddress(listen, advertisedHost, advertisedPort string) string {
	if _, _, err := net.SplitHostPort(listen); err == nil {
		return listen
	}
	host := loopback
	if listen != "" {
		host = listen
	} else if isOwnAddress(advertisedHost) {
		host = advertisedHost
	}
	return net.JoinHostPort(host, cmp.Or(advertisedPort, anyPort))
}

func isOwnAddress(host string) bool {
	ip, err := netip.ParseAddr(host)
	if err != nil {
		return false
	}
	if ip.IsLoopback() {
		return true
	}
	addresses, _ := net.InterfaceAddrs() // without them, none is known to be this machine's
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr() == ip {
			return true
		}
	}
	return false
}

func (d *Direct) address() string { return net.JoinHostPort(d.host, d.port) }

// Endpoint is a URL on this machine.
func (d *Direct) Endpoint() (registration.Endpoint, string) {
	return registration.Endpoint{URL: "https://" + d.address()}, d.host
}

// Open starts serving. It creates nothing in the cluster.
func (d *Direct) Open(_ context.Context, _ metav1.ObjectMeta, lost func(error)) error {
	d.server.Lost = lost
	go func() { lost(d.server.Serve(d.listener)) }()
	return nil
}

// Configure sets the server's certificate and paths.
func (d *Direct) Configure(_ context.Context, config wire.Config) error {
	return d.server.Configure(config)
}

// Explain has the same advice for every failure: the address is what the user can change.
func (d *Direct) Explain(string) string {
	advice := "the API server must be able to dial " + d.address() +
		"; give an address that it reaches with --advertise"
	boundHost, _, _ := net.SplitHostPort(d.listener.Addr().String()) // a listener's address is well-formed
	if kube.IsLoopbackHost(boundHost) {
		advice += ", and one to accept it on with --listen, since whdev listens on loopback only"
	}
	return advice + "; or use --route relay"
}

// Connected is always true, since there is no link to lose.
func (d *Direct) Connected() bool { return true }

// Close stops listening.
func (d *Direct) Close(bool) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	d.server.Close(ctx)
	_ = d.listener.Close() // in case it was never served
}

func (d *Direct) String() string { return "direct, at " + d.address() }
