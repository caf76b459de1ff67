// Package forward lets a local process reach a Service. It listens on loopback, and carries each
// connection to one of the Service's ready pods by port-forward. Start takes a Target, from ParseTarget.
package forward

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/workload"
	"github.com/whdev/whdev/internal/workload/container"
)

const (
	// maxConnections are carried at once. More wait to be accepted.
	maxConnections = 256
	// lingerLimit is how long a pod may go on sending to a process that has closed its half.
	lingerLimit = 10 * time.Minute
	// closeWait is how long a process gets to close its half after the pod has.
	closeWait = time.Second
)

// Options are what a Forwarder is given.
type Options struct {
	// Cluster is asked for the client at each connection, since a run may replace it.
	Cluster func() *kube.Client
	// Namespaces are where a Service is looked for, in that order, if its Target names none.
	Namespaces []string
	Warn       func(format string, args ...any)
}

// Forwarder serves one Target.
type Forwarder struct {
	container.Forward
	options Options
	target  Target
	// endpoint is the pod that took the last connection.
	endpoint atomic.Pointer[endpoint]
}

// Start serves until ctx ends. The Service must exist, and need not have a ready pod yet.
func Start(ctx context.Context, target Target, options Options) (*Forwarder, error) {
	f := &Forwarder{options: options, target: target}
	if err := f.start(ctx); err != nil {
		return nil, fmt.Errorf("--forward %s: %w", target, err)
	}
	return f, nil
}

func (f *Forwarder) start(ctx context.Context) error {
	service, err := f.findService(ctx)
	if err != nil {
		return err
	}
	f.target.Namespace = service.Namespace
	port, err := f.portOf(service)
	if err != nil {
		return err
	}
	if err := f.checkPermissions(ctx); err != nil {
		return err
	}
	f.Forward = container.Forward{Namespace: service.Namespace, Name: service.Name, Port: port.Port}
	listener, err := f.listen()
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go f.serve(ctx, listener)
	return nil
}

func (f *Forwarder) findService(ctx context.Context) (*corev1.Service, error) {
	namespaces := f.options.Namespaces
	if f.target.Namespace != "" {
		namespaces = []string{f.target.Namespace}
	}
	var otherErr error
	for _, namespace := range namespaces {
		service, err := workload.GetService(ctx, f.options.Cluster(), namespace, f.target.Name)
		if err == nil {
			return service, nil
		}
		if !apierrors.IsNotFound(err) {
			otherErr = err
		}
	}
	if otherErr != nil {
		return nil, otherErr
	}
	return nil, fmt.Errorf("there is no such Service in %s; name its namespace as svc/NAMESPACE/NAME:PORT",
		words.List(namespaces))
}

func (f *Forwarder) portOf(service *corev1.Service) (corev1.ServicePort, error) {
	port, found := workload.ServicePort(service, f.target.Port)
	if len(service.Spec.Selector) == 0 {
		return port, errors.New("the Service has no selector, and a port-forward reaches only pods")
	}
	if !found {
		var known []string
		for _, other := range service.Spec.Ports {
			known = append(known, fmt.Sprintf("%d/%s", other.Port, other.Protocol))
		}
		return port, fmt.Errorf("the Service has no such TCP port; it has %s", words.List(known))
	}
	return port, nil
}

func (f *Forwarder) checkPermissions(ctx context.Context) error {
	missing, err := f.options.Cluster().Missing(ctx, []kube.Permission{
		{Resource: "pods", Namespace: f.target.Namespace, Verbs: []string{"list"}},
		{Resource: "pods/portforward", Namespace: f.target.Namespace, Verbs: []string{"create"}},
	})
	if len(missing) > 0 {
		return fmt.Errorf("you lack this rule in %s: %s", f.target.Namespace, missing[0].Rule())
	}
	return err
}

// listen takes the Service's own port where that needs no root. If that is in use it fails, since
// a process that assumes the port would reach whatever has it.
func (f *Forwarder) listen() (*net.TCPListener, error) {
	port := f.target.LocalPort
	if port == 0 && f.Port >= container.FirstUnprivilegedPort {
		port = f.Port
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
	if err != nil {
		return nil, fmt.Errorf("%w; choose a local port, as in svc/%s:LOCAL_PORT:%d", err, f.Name, f.Port)
	}
	f.LocalPort = int32(netip.MustParseAddrPort(listener.Addr().String()).Port())
	return listener, nil
}

func (f *Forwarder) serve(ctx context.Context, listener *net.TCPListener) {
	slots := make(chan struct{}, maxConnections)
	for {
		slots <- struct{}{}
		local, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		go func() {
			defer func() { <-slots }()
			if err := f.carry(ctx, local); err != nil && ctx.Err() == nil {
				f.options.Warn("--forward %s: %v", f.target, err)
			}
		}()
	}
}

// carry copies both ways until the pod has closed, or the process has gone.
func (f *Forwarder) carry(ctx context.Context, local *net.TCPConn) error {
	defer func() { _ = local.Close() }()
	to, remote, err := f.dial(ctx)
	if err != nil {
		return err
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	cancelClosing := context.AfterFunc(ctx, func() { _ = remote.Close() })

	sent := make(chan struct{})
	go func() {
		defer hangUp()
		if err := sendAll(remote, local); err == nil {
			close(sent)
			_ = timeouts.Sleep(ctx, lingerLimit)
		}
	}()
	received, err := io.Copy(local, remote)
	if received == 0 && ctx.Err() == nil {
		f.endpoint.CompareAndSwap(to, nil) // the pod may be on its way out
		return err
	}
	if err == nil {
		err = local.CloseWrite()
	}
	if err != nil {
		return nil // the process sees that its connection has broken
	}

	select {
	case <-sent:
		isStillOpen := cancelClosing()
		if isStillOpen {
			to.keep(remote.Release())
		}
	case <-ctx.Done():
	case <-time.After(closeWait):
	}
	return nil
}

// sendAll passes on what the process sends, and then its end.
func sendAll(to *kube.Conn, from io.Reader) error {
	if _, err := io.Copy(to, from); err != nil {
		return err
	}
	return to.CloseWrite()
}

// dial tries the pod of the last connection, and then looks for one anew.
func (f *Forwarder) dial(ctx context.Context) (*endpoint, *kube.Conn, error) {
	if last := f.endpoint.Load(); last != nil {
		if conn, err := last.dial(ctx, f.options.Cluster()); err == nil {
			return last, conn, nil
		}
	}
	next, err := f.findEndpoint(ctx)
	f.endpoint.Store(next)
	if err != nil {
		return nil, nil, err
	}
	conn, err := next.dial(ctx, f.options.Cluster())
	return next, conn, err
}

func (f *Forwarder) findEndpoint(ctx context.Context) (*endpoint, error) {
	service, err := f.findService(ctx)
	if err != nil {
		return nil, err
	}
	port, err := f.portOf(service)
	if err != nil {
		return nil, err
	}
	pod, err := workload.ReadyPod(ctx, f.options.Cluster(), service.Namespace, service.Spec.Selector)
	if err != nil {
		return nil, err
	}
	if pod == nil {
		return nil, errors.New("the Service has no ready pod")
	}
	number := workload.ContainerPort(&pod.Spec, workload.TargetPort(port))
	if number == 0 {
		return nil, fmt.Errorf("the pod %s has no port named %s", pod.Name, port.TargetPort.StrVal)
	}
	return &endpoint{namespace: pod.Namespace, pod: pod.Name, port: int(number)}, nil
}
