package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/whdev/whdev/internal/base/timeouts"
)

// maxStreamError limits what is read of a container runtime's error about a stream.
const maxStreamError = 4 << 10

// PortForward opens a connection to a port on the pod's loopback. client-go
// cannot interrupt the dial, so the caller bounds it.
func (p Pod) PortForward(port int) (io.ReadWriteCloser, error) {
	ports, err := p.dialPorts()
	if err != nil {
		return nil, err
	}
	conn, err := ports.Open(port)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// Ports is one port-forward request. It carries one Conn after the other, since a
// connection whose reader stalls would hold up any other beside it.
type Ports struct {
	session httpstream.Connection
	corked  *corkedConn
	opened  int
}

// Ports makes that request, within a time limit.
func (p Pod) Ports(ctx context.Context) (*Ports, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	type result struct {
		ports *Ports
		err   error
	}
	dialled := make(chan result)
	go func() {
		ports, err := p.dialPorts()
		select {
		case dialled <- result{ports: ports, err: err}:
		case <-ctx.Done():
			if err == nil {
				ports.Close()
			}
		}
	}()
	select {
	case r := <-dialled:
		return r.ports, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (p Pod) dialPorts() (*Ports, error) {
	address := p.url("portforward")
	overWebSocket := &corkedDialer{address: address, config: p.Config}
	transport, upgrader, err := spdy.RoundTripperFor(p.Config)
	if err != nil {
		return nil, err
	}
	overSPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	dialer := portforward.NewFallbackDialerForStreaming(overWebSocket, overSPDY, shouldFallBack)
	session, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	return &Ports{session: session, corked: &overWebSocket.conn}, nil
}

// Close does not wait, since closing waits for a write, which a dead link can block for minutes.
func (p *Ports) Close() { go func() { _ = p.session.Close() }() }

// Open connects to a port on the pod's loopback. After an error, the Ports are closed.
func (p *Ports) Open(port int) (*Conn, error) {
	problems, err := p.openStream(corev1.StreamTypeError, port)
	if err != nil {
		return nil, err
	}
	data, err := p.openStream(corev1.StreamTypeData, port)
	if err != nil {
		return nil, err
	}
	p.opened++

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
	writer := corkedWriter{stream: data, conn: p.corked}
	return &Conn{PipeReader: from, Writer: writer, ports: p, data: data, problems: problems}, nil
}

func (p *Ports) openStream(streamType string, port int) (httpstream.Stream, error) {
	headers := http.Header{}
	headers.Set(corev1.StreamType, streamType)
	headers.Set(corev1.PortHeader, strconv.Itoa(port))
	headers.Set(corev1.PortForwardRequestIDHeader, strconv.Itoa(p.opened))
	opened, err := p.session.CreateStream(headers)
	if err != nil {
		p.Close()
	}
	return opened, err
}

// Conn is a connection to a port of a pod. It ends with Close or with Release.
type Conn struct {
	*io.PipeReader
	io.Writer
	ports          *Ports
	data, problems httpstream.Stream
}

// CloseWrite tells the pod that nothing more will be sent.
func (c *Conn) CloseWrite() error { return c.data.Close() }

// Close also closes the connection's Ports.
func (c *Conn) Close() error {
	c.ports.Close()
	return c.PipeReader.Close()
}

// Release ends a connection that has been read to its end, and returns its Ports for the next.
func (c *Conn) Release() *Ports {
	_ = errors.Join(c.data.Reset(), c.problems.Reset()) // the next Open finds out if the link is dead
	c.ports.session.RemoveStreams(c.data, c.problems)
	return c.ports
}
