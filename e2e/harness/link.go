package harness

import (
	"bytes"
	"context"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// The directions of a Link.
const (
	toServer = iota
	toUser
)

// Link stands between a user and the API server. It can be slow, drop and go silent.
type Link struct {
	roundTrip     time.Duration
	bitsPerSecond int
	silent        atomic.Bool
	conns         sync.Map
	// free is when each direction has sent what it was given.
	mu   sync.Mutex
	free [2]time.Time
}

// ThroughLink sends the user's traffic through a new link. Zero values add no delay.
func (u *User) ThroughLink(roundTrip time.Duration, bitsPerSecond int) *Link {
	u.Helper()
	listener, err := new(net.ListenConfig).Listen(u.Context(), "tcp", "127.0.0.1:0")
	u.Must(err)
	link := &Link{roundTrip: roundTrip, bitsPerSecond: bitsPerSecond}
	u.Cleanup(func() {
		_ = listener.Close()
		link.Silence(false)
		link.Drop()
	})
	u.EditKubeconfig(func(c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		server, err := url.Parse(c.Server)
		u.Must(err)
		c.Server = "https://" + listener.Addr().String()
		go link.serve(listener, server.Host)
	})
	return link
}

func (l *Link) serve(listener net.Listener, server string) {
	for {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			time.Sleep(l.roundTrip) // TCP's own handshake
			dialer := net.Dialer{Timeout: 5 * time.Second}
			far, err := dialer.DialContext(context.Background(), "tcp", server)
			if err != nil {
				_ = near.Close()
				return
			}
			l.conns.Store(near, far)
			go l.carry(far, near, toServer)
			l.carry(near, far, toUser)
			l.conns.Delete(near)
		}()
	}
}

func (l *Link) carry(to, from net.Conn, direction int) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		buffer := make([]byte, 16<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{data: bytes.Clone(buffer[:n]), due: l.arrival(direction, n)}
		}
	}()
	hold := func() {
		for l.silent.Load() {
			time.Sleep(10 * time.Millisecond)
		}
	}
	for p := range packets {
		time.Sleep(time.Until(p.due))
		hold()
		_, _ = to.Write(p.data) // the other direction sees the end
	}
	hold()
	_, _ = to.Close(), from.Close()
}

// arrival says when a packet that is sent now reaches the other end.
func (l *Link) arrival(direction, size int) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := time.Now(); l.free[direction].Before(now) {
		l.free[direction] = now
	}
	if l.bitsPerSecond > 0 {
		sending := time.Duration(size) * 8 * time.Second / time.Duration(l.bitsPerSecond)
		l.free[direction] = l.free[direction].Add(sending)
	}
	return l.free[direction].Add(l.roundTrip / 2)
}

// Drop closes every connection.
func (l *Link) Drop() {
	for near, far := range l.conns.Range {
		_, _ = near.(net.Conn).Close(), far.(net.Conn).Close() //nolint:forcetypeassert // serve stored them
	}
}

// Silence holds back everything, closes included, until it is turned off.
func (l *Link) Silence(on bool) { l.silent.Store(on) }
