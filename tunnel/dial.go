package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook/callerror"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// triesBeforeFallback covers a relay that is still starting to listen.
	triesBeforeFallback = 6
	// podLookupLimit bounds the look at the pod after a failed dial.
	podLookupLimit = time.Second
)

var errProtocol = errors.New("the relay speaks another version of the protocol; " +
	"build the relay image from this version of whdev")

// dialer opens streams to the relay's tunnel port: by port-forward, and by
// exec where that is refused or keeps failing.
type dialer struct {
	portForward, exec openStream
	// failures counts the dials since the last that worked.
	failures int
	usesExec atomic.Bool
}

type openStream = func(context.Context) (io.ReadWriteCloser, error)

// transport is one way into the pod.
type transport struct {
	name string
	open openStream
}

// transports returns the one that last worked, and the other.
func (d *dialer) transports() (preferred, fallback transport) {
	portForward := transport{name: "port-forward", open: d.portForward}
	exec := transport{name: "exec", open: d.exec}
	if d.usesExec.Load() {
		return exec, portForward
	}
	return portForward, exec
}

// Transport names the way in that last worked.
func (r *Relay) Transport() string {
	preferred, _ := r.dialer.transports()
	return preferred.name
}

// Dial opens a link to the relay. Only one goroutine may call it.
func (r *Relay) Dial(ctx context.Context) (*wire.Link, error) {
	link, err := r.dialEitherWay(ctx)
	switch {
	case err == nil:
		r.dialer.failures = 0
		return link, nil
	case errors.Is(err, errProtocol):
		return nil, fmt.Errorf("%w: %w", ErrRelayGone, err)
	case r.isGone(ctx):
		return nil, ErrRelayGone
	}
	return nil, fmt.Errorf("opening the tunnel to pod %s/%s: %w", r.Namespace, r.Name, err)
}

// dialEitherWay returns the preferred transport's error if both fail.
func (r *Relay) dialEitherWay(ctx context.Context) (*wire.Link, error) {
	preferred, fallback := r.dialer.transports()
	link, err := r.dialBy(ctx, preferred)
	if err == nil {
		return link, nil
	}

	r.dialer.failures++
	if r.dialer.failures <= triesBeforeFallback && !isRefusal(err) {
		return nil, err
	}
	link, fallbackErr := r.dialBy(ctx, fallback)
	if fallbackErr != nil {
		return nil, err
	}
	r.dialer.usesExec.Store(!r.dialer.usesExec.Load())
	return link, nil
}

// isGone reports whether the API server says that the pod has ended or is deleted.
func (r *Relay) isGone(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, podLookupLimit)
	defer cancel()
	pod, err := r.cluster.Client.CoreV1().Pods(r.Namespace).Get(ctx, r.Name, metav1.GetOptions{})
	if err != nil {
		return apierrors.IsNotFound(err)
	}
	phase := pod.Status.Phase
	return pod.DeletionTimestamp != nil || phase == corev1.PodFailed || phase == corev1.PodSucceeded
}

// isRefusal reports whether RBAC or a policy forbids a stream. A failed upgrade to WebSocket or
// SPDY may have lost the API server's status, and kept only its text.
func isRefusal(err error) bool {
	isForbidden := apierrors.IsForbidden(err) || strings.Contains(err.Error(), "forbidden")
	return isForbidden || callerror.Of(err).Has(callerror.Denial)
}

// dialBy bounds a dial, which client-go cannot interrupt.
func (r *Relay) dialBy(ctx context.Context, way transport) (*wire.Link, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeouts.Dial, fmt.Errorf("no answer within %s", timeouts.Dial))
	defer cancel()
	start := time.Now()
	type result struct {
		link *wire.Link
		err  error
	}
	done := make(chan result)
	go func() {
		link, err := r.connect(ctx, way)
		select {
		case done <- result{link: link, err: err}:
		case <-ctx.Done():
			if link != nil {
				link.Close()
			}
		}
	}()

	var got result
	select {
	case got = <-done:
	case <-ctx.Done():
		got.err = context.Cause(ctx)
	}
	r.log.Info("relay: dial",
		zap.String("transport", way.name), zap.Duration("took", time.Since(start)), zap.Error(got.err))
	return got.link, got.err
}

func (r *Relay) connect(ctx context.Context, way transport) (*wire.Link, error) {
	stream, err := way.open(ctx)
	if err != nil {
		return nil, err
	}
	keepOpen := context.AfterFunc(ctx, func() { _ = stream.Close() })
	defer keepOpen()
	return Handshake(stream, r.token)
}

// Handshake presents the token on a new stream. It closes the stream on failure.
func Handshake(stream io.ReadWriteCloser, token []byte) (*wire.Link, error) {
	if err := exchangeMagic(stream, token); err != nil {
		_ = stream.Close()
		return nil, err
	}
	return wire.NewLink(stream), nil
}

func exchangeMagic(stream io.ReadWriter, token []byte) error {
	if _, err := stream.Write(append([]byte(wire.Magic), token...)); err != nil {
		return err
	}
	magic := make([]byte, len(wire.Magic))
	if _, err := io.ReadFull(stream, magic); err != nil {
		return err
	}
	if string(magic) != wire.Magic {
		return errProtocol
	}
	return nil
}

func (r *Relay) portForward(context.Context) (io.ReadWriteCloser, error) {
	return r.inPod().PortForward(wire.TunnelPort(r.ListenPort()))
}

// attach runs a second relay process in the pod, which joins its stdin and stdout to the tunnel port.
func (r *Relay) attach(ctx context.Context) (io.ReadWriteCloser, error) {
	command := []string{r.binaryPath(), "--attach", "--port", strconv.Itoa(r.ListenPort())}
	return r.inPod().Exec(context.WithoutCancel(ctx), containerName, command...) // the stream outlives its dial
}

func (r *Relay) inPod() kube.Pod {
	return kube.Pod{Client: r.cluster.Client, Config: r.cluster.Config, Namespace: r.Namespace, Name: r.Name}
}
