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

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	dialTimeout = 8 * time.Second
	// portForwardTries covers a relay that is still starting to listen.
	portForwardTries = 6
)

var errProtocol = errors.New("the relay speaks another version of the protocol; build the relay image from this version of whdev")

// dialer opens streams to the relay's tunnel port: by port-forward, and by
// exec where that is refused or keeps failing.
type dialer struct {
	failures int
	exec     atomic.Bool
}

// Transport names the way in that last worked.
func (r *Relay) Transport() string {
	if r.dialer.exec.Load() {
		return "exec"
	}
	return "port-forward"
}

// Dial opens a link to the relay. Only one goroutine may call it.
func (r *Relay) Dial(ctx context.Context) (*wire.Link, error) {
	d := &r.dialer
	ways := []func(context.Context) (io.ReadWriteCloser, error){r.portForward, r.attach}
	if d.exec.Load() {
		ways[0], ways[1] = ways[1], ways[0]
	}
	link, err := r.open(ctx, ways[0])
	if d.failures++; err != nil && (d.failures > portForwardTries || isRefusal(err)) {
		var second error
		if link, second = r.open(ctx, ways[1]); second == nil {
			d.exec.Store(!d.exec.Load())
			err = nil
		}
	}
	if err == nil {
		d.failures = 0
		return link, nil
	}
	if errors.Is(err, errProtocol) {
		return nil, fmt.Errorf("%w: %w", ErrRelayGone, err)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	pod, podErr := r.cluster.Client.CoreV1().Pods(r.Namespace).Get(ctx, r.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(podErr) || podErr == nil && hasEnded(pod) {
		return nil, ErrRelayGone
	}
	return nil, fmt.Errorf("opening the tunnel to pod %s/%s: %w", r.Namespace, r.Name, err)
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || strings.Contains(err.Error(), "forbidden") || strings.Contains(err.Error(), "denied the request")
}

// open bounds a dial, which client-go cannot interrupt.
func (r *Relay) open(ctx context.Context, way func(context.Context) (io.ReadWriteCloser, error)) (*wire.Link, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, dialTimeout, fmt.Errorf("no answer within %s", dialTimeout))
	defer cancel()
	type result struct {
		link *wire.Link
		err  error
	}
	done := make(chan result)
	go func() {
		var got result
		stream, err := way(ctx)
		if got.err = err; err == nil {
			stop := context.AfterFunc(ctx, func() { _ = stream.Close() })
			got.link, got.err = Handshake(stream, r.token)
			stop()
		}
		select {
		case done <- got:
		case <-ctx.Done():
			if got.link != nil {
				got.link.Close()
			}
		}
	}()
	select {
	case got := <-done:
		return got.link, got.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Handshake presents the token on a new stream. It closes the stream on failure.
func Handshake(stream io.ReadWriteCloser, token []byte) (*wire.Link, error) {
	magic := make([]byte, len(wire.Magic))
	_, err := stream.Write(append([]byte(wire.Magic), token...))
	if err == nil {
		_, err = io.ReadFull(stream, magic)
	}
	if err == nil && string(magic) != wire.Magic {
		err = errProtocol
	}
	if err != nil {
		_ = stream.Close()
		return nil, err
	}
	return wire.NewLink(stream), nil
}

func (r *Relay) portForward(context.Context) (io.ReadWriteCloser, error) {
	return r.inPod().PortForward(r.ListenPort() + 1)
}

func (r *Relay) attach(ctx context.Context) (io.ReadWriteCloser, error) {
	return r.inPod().Exec(context.WithoutCancel(ctx), containerName, r.binaryPath(), "--attach", "--port", strconv.Itoa(r.ListenPort()))
}

func (r *Relay) inPod() kube.Pod {
	return kube.Pod{Client: r.cluster.Client, Config: r.cluster.Config, Namespace: r.Namespace, Name: r.Name}
}
