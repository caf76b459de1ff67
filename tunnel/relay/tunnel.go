package relay

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"io"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/whdev/whdev/tunnel/wire"
)

// handshakeLimit is how long a new stream has to present its token.
const handshakeLimit = 5 * time.Second

// ServeTunnel accepts streams from the laptop until the listener is closed.
func (r *Relay) ServeTunnel(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go r.serveStream(conn)
	}
}

func (r *Relay) serveStream(conn net.Conn) {
	if !r.authenticate(conn) {
		_ = conn.Close()
		return
	}
	link := wire.NewLink(conn)
	r.attach(link)
	r.receive(link)
	r.detach(link)
}

// authenticate exchanges the opening bytes, and reports whether they had the run's token.
func (r *Relay) authenticate(conn net.Conn) bool {
	_ = conn.SetDeadline(time.Now().Add(handshakeLimit)) // it fails only if the reads do too
	if _, err := io.WriteString(conn, wire.Magic); err != nil {
		return false
	}
	opening := make([]byte, len(wire.Magic)+wire.TokenSize)
	if _, err := io.ReadFull(conn, opening); err != nil {
		return false
	}

	magic := opening[:len(wire.Magic)]
	tokenHash := sha256.Sum256(opening[len(wire.Magic):])
	if string(magic) != wire.Magic || subtle.ConstantTimeCompare(tokenHash[:], r.options.TokenHash) != 1 {
		return false
	}
	return conn.SetDeadline(time.Time{}) == nil
}

// attach makes link the current one and sends it every unanswered call. It
// does so under the lock, so that no acknowledgement overtakes its call.
func (r *Relay) attach(link *wire.Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending != nil {
		r.sayGoodbye(link)
		return
	}
	if r.link != nil {
		r.link.Close()
	}
	r.link = link

	ids := slices.Sorted(maps.Keys(r.pending))
	welcome, _ := json.Marshal(wire.Welcome{Boot: r.boot, Pending: ids}) // plain data
	link.Send(wire.Message{Type: wire.TypeWelcome, Payload: welcome})
	for _, id := range ids {
		r.pending[id].send(link, id)
	}
}

// detach starts the wait for the laptop's next stream, unless that has come already.
func (r *Relay) detach(link *wire.Link) {
	link.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.link != link {
		return
	}
	r.link = nil
	// Closing a link that had gone silent must not win the laptop more time.
	leftOfSilence := r.options.Timeouts.Silent - link.Silence()
	r.deadline = time.Now().Add(min(r.options.Timeouts.Closed, leftOfSilence))
}

// receive handles the laptop's messages, until the link fails or one is malformed.
func (r *Relay) receive(link *wire.Link) {
	for {
		message, err := link.Receive()
		if err != nil {
			return
		}
		switch message.Type {
		case wire.TypeAnswer:
			response, err := wire.DecodeResponse(message.Payload)
			if err != nil {
				return
			}
			r.deliver(link, message.ID, response)
		case wire.TypeConfigure:
			go r.confirmConfig(link, message) // its checks take time, and pings must go on
		case wire.TypeBye:
			r.end(Ending{Reason: "whdev ended the run", Orderly: true})
		default:
			return
		}
	}
}

// deliver gives an answer to the call that waits for it.
func (r *Relay) deliver(link *wire.Link, id uint64, response wire.Response) {
	r.mu.Lock()
	waiting := r.pending[id]
	r.mu.Unlock()
	if waiting == nil { // the caller gave up, perhaps before the call had crossed
		link.SendLater(wire.Message{Type: wire.TypeAck, ID: id})
		return
	}
	select {
	case waiting.answer <- response:
	default: // answered on an earlier stream too
	}
}

func (r *Relay) confirmConfig(link *wire.Link, message wire.Message) {
	reply := wire.Message{Type: wire.TypeConfigured, ID: message.ID}
	if err := r.configure(message.Payload); err != nil {
		reply.Payload = []byte(err.Error())
	}
	link.Send(reply)
}

func (r *Relay) configure(payload []byte) error {
	var config wire.Config
	if err := json.Unmarshal(payload, &config); err != nil {
		return err
	}
	if err := r.options.Check(); err != nil {
		return err
	}
	trustPublicRoots(config)
	if err := r.upstreams.set(config.Upstreams, config.Checks); err != nil {
		return err
	}
	return r.Server.Configure(config)
}
