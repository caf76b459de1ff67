package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
)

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
