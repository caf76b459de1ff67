package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/whdev/whdev/internal/base/timeouts"
)

// maxStreamError limits what is read of a container runtime's error about a stream.
const maxStreamError = 4 << 10

// Pod opens streams into a pod: over WebSocket, and over SPDY where that fails.
type Pod struct {
	Client          kubernetes.Interface
	Config          *rest.Config
	Namespace, Name string
}

// Pod returns the way into one pod.
func (c *Client) Pod(namespace, name string) Pod {
	return Pod{Client: c, Config: c.Config, Namespace: namespace, Name: name}
}

func (p Pod) url(subresource string) *url.URL {
	pod := p.Client.CoreV1().RESTClient().Post().Namespace(p.Namespace).Resource("pods").Name(p.Name)
	return pod.SubResource(subresource).URL()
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

// Conn is a connection to a port of a pod.
type Conn struct {
	io.ReadWriteCloser
	// CloseWrite tells the pod that nothing more will be sent.
	CloseWrite func() error
}

// PortForward opens a connection to a port on the pod's loopback. client-go
// cannot interrupt the dial, so the caller bounds it.
func (p Pod) PortForward(port int) (io.ReadWriteCloser, error) {
	conn, err := p.dial(port)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// Dial is PortForward with a time limit, for a caller that may close its half.
func (p Pod) Dial(ctx context.Context, port int) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	type result struct {
		conn *Conn
		err  error
	}
	dialled := make(chan result)
	go func() {
		conn, err := p.dial(port)
		select {
		case dialled <- result{conn: conn, err: err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}()
	select {
	case r := <-dialled:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (p Pod) dial(port int) (*Conn, error) {
	address := p.url("portforward")
	overWebSocket := &corkedDialer{address: address, config: p.Config}
	transport, upgrader, err := spdy.RoundTripperFor(p.Config)
	if err != nil {
		return nil, err
	}
	overSPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	dialer := portforward.NewFallbackDialerForStreaming(overWebSocket, overSPDY, shouldFallBack)
	conn, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	headers := func(streamType string) http.Header {
		h := http.Header{}
		h.Set(corev1.StreamType, streamType)
		h.Set(corev1.PortHeader, strconv.Itoa(port))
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
		problem, _ := io.ReadAll(io.LimitReader(problems, maxStreamError))
		if len(problem) > 0 {
			into.CloseWithError(errors.New(string(problem)))
		}
	}()
	whole := stream{
		Reader: from,
		Writer: corkedWriter{stream: data, conn: &overWebSocket.conn},
		close: func() {
			_ = from.Close()
			hangUp()
		},
	}
	return &Conn{ReadWriteCloser: whole, CloseWrite: data.Close}, nil
}

// Exec runs a command in one of the pod's containers. A failure of the command is
// the error of the stream's Read.
func (p Pod) Exec(ctx context.Context, container string, command ...string) (io.ReadWriteCloser, error) {
	address := p.url("exec")
	query, err := scheme.ParameterCodec.EncodeParameters(&corev1.PodExecOptions{
		Container: container, Command: command, Stdin: true, Stdout: true, Stderr: true,
	}, corev1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	address.RawQuery = query.Encode()
	overWebSocket, err := remotecommand.NewWebSocketExecutor(p.Config, http.MethodGet, address.String())
	if err != nil {
		return nil, err
	}
	overSPDY, err := remotecommand.NewSPDYExecutor(p.Config, http.MethodPost, address)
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
		streams := remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &stderr}
		err := executor.StreamWithContext(ctx, streams)
		if said := stderr.text.Load(); err != nil && said != nil {
			err = fmt.Errorf("%w: %s", err, strings.TrimSpace(*said))
		}
		stdout.CloseWithError(err)
		_ = stdin.CloseWithError(err)
	}()
	return stream{
		Reader: fromStdout,
		Writer: toStdin,
		close: func() {
			cancel()
			_ = fromStdout.Close()
			_ = toStdin.Close()
		},
	}, nil
}

// firstWrite keeps the start of a command's error output.
type firstWrite struct{ text atomic.Pointer[string] }

func (w *firstWrite) Write(p []byte) (int, error) {
	w.text.CompareAndSwap(nil, new(string(p)))
	return len(p), nil
}

// AsConn lets a TLS client use a stream. The result has no addresses and no deadlines.
func AsConn(stream io.ReadWriteCloser) net.Conn { return streamConn{stream} }

type streamConn struct{ io.ReadWriteCloser }

func (streamConn) LocalAddr() net.Addr              { return nil }
func (streamConn) RemoteAddr() net.Addr             { return nil }
func (streamConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (streamConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (streamConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
