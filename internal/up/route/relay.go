package route

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/up/console"
	"github.com/whdev/whdev/internal/webhook/callerror"
	"github.com/whdev/whdev/tunnel"
	"github.com/whdev/whdev/tunnel/wire"
)

// slowPod is when the user is told what a pod that has not started is waiting for.
const slowPod = 10 * time.Second

// RelayOptions are what a relay route needs.
type RelayOptions struct {
	Client     *kube.Client
	Pod        tunnel.PodOptions
	Generation string
	// Architecture is the one that the relay's node probably has.
	Architecture string
	OpenShift    bool

	Handle Handler
	// Observe gets the calls that the relay passed on to a tapped webhook.
	Observe func(wire.Observation)
	// Unobserved is told at the end of those that Observe has missed.
	Unobserved func(byPath map[string]int, isExact bool)
	// LinkChanged is told when the tunnel drops, and when it is back.
	LinkChanged func(connected bool)
	Console     *console.Console
	Log         *zap.Logger
}

// Relay is a pod in the cluster, with a tunnel to this machine.
type Relay struct {
	options RelayOptions
	pod     *tunnel.Relay
	client  *tunnel.Client
	taps    taps
	// examine looks into a tapped call that did not get to its webhook.
	examine   func(path string)
	hangUp    func()
	connected atomic.Bool
}

// NewRelay names the relay's objects, and creates none of them.
func NewRelay(options RelayOptions) *Relay {
	cluster := tunnel.Cluster{
		Client:    options.Client,
		Config:    options.Client.Config,
		Namespace: options.Client.Namespace,
		Log:       options.Log,
	}
	r := &Relay{
		options: options,
		pod:     tunnel.NewRelay(cluster, options.Pod, names.RunPrefix+options.Generation),
		hangUp:  func() {},
	}
	r.client = tunnel.NewClient(r.pod.Dial, tunnel.Handlers{
		Call:     options.Handle,
		Observed: r.observed,
		Dropped:  r.dropped,
		Restored: r.restored,
	})
	r.client.Log = options.Log
	r.taps.send = r.client.Configure
	r.taps.warn = func(format string, args ...any) { options.Console.Warn(format, args...) }
	r.taps.probe = func(ctx context.Context, to wire.Upstream) reach { return probeByProxy(ctx, options.Client, to) }
	return r
}

func (r *Relay) observed(seen wire.Observation) {
	if seen.Dropped > 0 {
		missed := words.Count(int(seen.Dropped), "tapped call")
		r.options.Console.Warn("%s not seen, because the link was down or too slow", missed)
	}
	r.options.Observe(seen)
	if seen.Unreachable {
		go r.examine(seen.Request.Path)
	} else {
		r.taps.noteAnswer(seen.Request.Path)
	}
}

func (r *Relay) dropped(cause error) {
	r.connected.Store(false)
	r.options.LinkChanged(false)
	r.options.Console.Warn("the tunnel dropped (%v); reconnecting", cause)
}

func (r *Relay) restored(after time.Duration) {
	r.connected.Store(true)
	r.options.LinkChanged(true)
	r.options.Console.Say("reconnected after %s", words.Duration(after))
}

// Endpoint is the relay's Service.
func (r *Relay) Endpoint() (registration.Endpoint, string) {
	service := &admissionv1.ServiceReference{Namespace: r.pod.Namespace, Name: r.pod.Name}
	return registration.Endpoint{Service: service}, r.pod.Host()
}

// Open starts the pod, and keeps a tunnel to it until Close.
func (r *Relay) Open(ctx context.Context, owned metav1.ObjectMeta, lost func(error)) error {
	if err := r.startPod(ctx, owned); err != nil {
		return err
	}
	// The tunnel outlasts ctx, so that calls are answered during the clean-up.
	untilClose, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	r.hangUp = hangUp
	r.examine = func(path string) {
		if err := r.taps.examine(untilClose, path); err != nil {
			lost(err)
		}
	}
	r.connected.Store(true)
	go func() {
		err := r.client.Run(untilClose)
		r.connected.Store(false)
		lost(err)
	}()
	return nil
}

func (r *Relay) startPod(ctx context.Context, owned metav1.ObjectMeta) error {
	out := r.options.Console
	if !r.pod.Prebuilt {
		compiling := func() { out.Say("compiling the relay, once for this build of whdev") }
		go tunnel.Warm(ctx, r.options.Architecture, compiling)
	}
	owner := tunnel.Owner{Generation: r.options.Generation, Meta: owned}
	if err := r.pod.Deploy(ctx, owner, r.options.OpenShift); err != nil {
		return err
	}
	remark := time.AfterFunc(slowPod, func() { out.Say("waiting for the relay pod: %s", r.pod.Waiting(ctx)) })
	err := r.pod.WaitRunning(ctx, func(cause string) { out.Warn("%s", cause) })
	remark.Stop()
	if err != nil {
		return err
	}
	return r.pod.Upload(ctx)
}

// Configure sends the relay its certificate and paths.
func (r *Relay) Configure(ctx context.Context, config wire.Config) error {
	return r.taps.configure(ctx, withPublicRoots(config))
}

// Explain says why the API server's call, which failed with the given text, does not get to the relay.
func (r *Relay) Explain(failure string) string {
	parsed := callerror.Parse(failure)
	switch {
	case parsed.Has(callerror.AddressNotAllowed):
		return "the control plane has no route to pod addresses, as on EKS with an overlay network; " +
			"use --relay-host-network"
	case parsed.Has(callerror.Proxy, callerror.BadCertificate):
		return "the API server seems to send webhook calls through a proxy; add .svc to its NO_PROXY"
	case parsed.Has(callerror.NoBackend):
		return "the Service has no route to the pod; check that kube-proxy and the EndpointSlice controller are running"
	}
	return fmt.Sprintf("a firewall or NetworkPolicy probably keeps the control plane from the pod's port %d; "+
		"choose an open port with --relay-port, or use --relay-host-network", r.pod.ListenPort())
}

// Connected reports whether the tunnel is up.
func (r *Relay) Connected() bool { return r.connected.Load() }

// Close hangs up. Unless the webhooks are withdrawn, that makes the relay withdraw them.
func (r *Relay) Close(withdrawn bool) {
	if withdrawn {
		r.client.Bye()
	}
	r.hangUp()
	unseen := r.client.Unseen()
	r.options.Unobserved(unseen.ByPath, unseen.IsExact)
}

func (r *Relay) String() string {
	return fmt.Sprintf("relay pod %s/%s, by %s", r.pod.Namespace, r.pod.Name, r.pod.Transport())
}
