package kube

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"

	constants "k8s.io/apimachinery/pkg/util/portforward"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/websocket"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// corkedDialer is client-go's SPDY over WebSocket, with writes joined as TCP_CORK joins them.
// SPDY writes each frame in three pieces, which would stay three packets at every hop to the pod.
type corkedDialer struct {
	address *url.URL
	config  *rest.Config
	conn    corkedConn
}

func (d *corkedDialer) Dial(protocols ...string) (httpstream.Connection, string, error) {
	transport, holder, err := websocket.RoundTripperFor(d.config)
	if err != nil {
		return nil, "", err
	}
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, d.address.String(), nil)
	if err != nil {
		return nil, "", err
	}
	protocol := constants.WebsocketsSPDYTunnelingPrefix + protocols[0]
	socket, err := websocket.Negotiate(transport, holder, request, protocol)
	if err != nil {
		return nil, "", err
	}
	d.conn.Conn = portforward.NewTunnelingConnection("whdev", socket)
	conn, err := spdy.NewClientConnectionWithPings(&d.conn, portforward.PingPeriod)
	return conn, protocols[0], err
}

// corkedConn joins the writes that are made while it is corked.
type corkedConn struct {
	net.Conn
	mu     sync.Mutex
	corked bool
	held   []byte
}

func (c *corkedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.corked {
		return c.Conn.Write(p)
	}
	c.held = append(c.held, p...)
	return len(p), nil
}

func (c *corkedConn) cork(on bool) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.corked = on
	if len(c.held) > 0 {
		_, err = c.Conn.Write(c.held)
		c.held = c.held[:0]
	}
	return err
}

// corkedWriter makes each write to a stream one write to its connection, if
// that is the one in use.
type corkedWriter struct {
	stream io.Writer
	conn   *corkedConn
}

func (w corkedWriter) Write(p []byte) (int, error) {
	_ = w.conn.cork(true) // nothing is held yet
	n, err := w.stream.Write(p)
	flushErr := w.conn.cork(false)
	return n, cmp.Or(err, flushErr)
}
