package kube

import (
	"net"
	"slices"
	"testing"
)

// recordingConn keeps each write apart.
type recordingConn struct {
	net.Conn
	writes []string
}

func (c *recordingConn) Write(p []byte) (int, error) {
	c.writes = append(c.writes, string(p))
	return len(p), nil
}

// framingStream writes a header and then the data, as SPDY does.
type framingStream struct{ conn net.Conn }

func (s framingStream) Write(p []byte) (int, error) {
	_, _ = s.conn.Write([]byte("header:"))
	return s.conn.Write(p)
}

func TestAFrameIsOneWrite(t *testing.T) {
	network := &recordingConn{}
	conn := &corkedConn{Conn: network}
	writer := corkedWriter{stream: framingStream{conn}, conn: conn}
	_, _ = writer.Write([]byte("a"))
	_, _ = conn.Write([]byte("ping"))
	_, _ = writer.Write([]byte("b"))
	if want := []string{"header:a", "ping", "header:b"}; !slices.Equal(network.writes, want) {
		t.Errorf("got %q", network.writes)
	}
}
