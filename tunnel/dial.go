package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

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
	pod, podErr := r.client.CoreV1().Pods(r.Namespace).Get(ctx, r.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(podErr) || podErr == nil && (pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed) {
		return nil, ErrRelayGone
	}
	return nil, fmt.Errorf("opening the tunnel to pod %s/%s: %w", r.Namespace, r.Name, err)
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

func (r *Relay) podURL(subresource string) *url.URL {
	return r.client.CoreV1().RESTClient().Post().Namespace(r.Namespace).Resource("pods").Name(r.Name).SubResource(subresource).URL()
}

func shouldFallBack(err error) bool {
	return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
}

// stream is a pair of pipes that closes as one.
type stream struct {
	io.Reader
	io.Writer
	close func()
}

func (s stream) Close() error {
	s.close()
	return nil
}

func (r *Relay) portForward(context.Context) (io.ReadWriteCloser, error) {
	address := r.podURL("portforward")
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, r.client.Config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(r.client.Config)
	if err != nil {
		return nil, err
	}
	overSPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	conn, _, err := portforward.NewFallbackDialerForStreaming(overWebSocket, overSPDY, shouldFallBack).Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	headers := func(streamType string) http.Header {
		h := http.Header{}
		h.Set(corev1.StreamType, streamType)
		h.Set(corev1.PortHeader, strconv.Itoa(r.port()+1))
		h.Set(corev1.PortForwardRequestIDHeader, "0")
		return h
	}
	// Closing waits for a write, which a dead link can block for minutes.
	hangUp := func() { go func() { _ = conn.Close() }() }
	problems, err := conn.CreateStream(headers(corev1.StreamTypeError))
	if err != nil {
		hangUp()
		return nil, err
	}
	data, err := conn.CreateStream(headers(corev1.StreamTypeData))
	if err != nil {
		hangUp()
		return nil, err
	}
	// The pipe lets Close end a Read at once, and carries the runtime's error.
	from, into := io.Pipe()
	go func() {
		_, err := io.Copy(into, data)
		into.CloseWithError(err)
	}()
	go func() {
		if problem, _ := io.ReadAll(io.LimitReader(problems, 4<<10)); len(problem) > 0 {
			into.CloseWithError(errors.New(string(problem)))
		}
	}()
	return stream{from, data, func() { _ = from.Close(); hangUp() }}, nil
}

func (r *Relay) attach(ctx context.Context) (io.ReadWriteCloser, error) {
	return r.exec(context.WithoutCancel(ctx), r.binaryPath(), "--attach", "--port", strconv.Itoa(r.port()))
}

// exec runs a command in the relay's container. A failure of the command is
// the error of the stream's Read.
func (r *Relay) exec(ctx context.Context, command ...string) (io.ReadWriteCloser, error) {
	address := r.podURL("exec")
	query, err := scheme.ParameterCodec.EncodeParameters(&corev1.PodExecOptions{
		Container: containerName, Command: command, Stdin: true, Stdout: true, Stderr: true,
	}, corev1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	address.RawQuery = query.Encode()
	overWebSocket, err := remotecommand.NewWebSocketExecutor(r.client.Config, http.MethodGet, address.String())
	if err != nil {
		return nil, err
	}
	overSPDY, err := remotecommand.NewSPDYExecutor(r.client.Config, http.MethodPost, address)
	if err != nil {
		return nil, err
	}
	executor, err := remotecommand.NewFallbackExecutor(overWebSocket, overSPDY, shouldFallBack)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	stdin, toStdin := io.Pipe()
	fromStdout, stdout := io.Pipe()
	go func() {
		var stderr firstWrite
		err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &stderr})
		if said := stderr.text.Load(); err != nil && said != nil {
			err = fmt.Errorf("%w: %s", err, strings.TrimSpace(*said))
		}
		stdout.CloseWithError(err)
		stdin.CloseWithError(err)
	}()
	return stream{fromStdout, toStdin, func() { cancel(); _ = fromStdout.Close(); _ = toStdin.Close() }}, nil
}

// firstWrite keeps the start of a command's error output.
type firstWrite struct{ text atomic.Pointer[string] }

func (w *firstWrite) Write(p []byte) (int, error) {
	w.text.CompareAndSwap(nil, new(string(p)))
	return len(p), nil
}
