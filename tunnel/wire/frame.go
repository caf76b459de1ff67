// Package wire is the protocol between the relay and the laptop.
//
// Each end first writes Magic. The laptop follows it with the run's token,
// and the relay hangs up if the token is wrong. From then on both send frames:
//
//	type (1 byte) | flags (1) | id (8) | length (4) | payload
//
// A message is one frame, or several with the "more" flag. Only one message
// is ever split at a time, and whole messages may pass between its parts, so a
// small call does not wait for a large one.
//
// A call outlives the stream that carried it. The relay sends its unanswered
// calls again on each new stream, and the laptop keeps every answer until it
// is acknowledged, so it can answer a repeat without running it twice.
package wire

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Magic opens a stream. Its digit is the protocol's version.
const Magic = "whdev-2\n"

// TokenSize is the length of a run's token in bytes.
const TokenSize = 32

// TunnelPort is where on its loopback a relay takes streams, given its port for calls.
func TunnelPort(callPort int) int { return callPort + 1 }

const (
	// MaxBody limits a request or response body. An admission review holds two
	// objects of up to 3 MiB; the rest is room for lists sent for conversion.
	MaxBody = 32 << 20
	// MaxMessage limits a message, also after decompression. The largest is an
	// Observation, with two bodies.
	MaxMessage = 2*MaxBody + 1<<16

	headerSize = 14
	// maxPayload keeps a frame within the 32 KiB copy buffers along the way.
	maxPayload = 32<<10 - 2*headerSize

	flagMore    = 1
	flagDeflate = 2
)

// Type says what a message holds.
type Type byte

// The message types, with their senders and payloads.
const (
	TypePing       Type = iota + 1 // either: the id comes back in a pong
	TypePong                       // either
	TypeWelcome                    // relay, first on every stream: a Welcome
	TypeConfigure                  // laptop: a Config
	TypeConfigured                 // relay: the error text, empty on success
	TypeCall                       // relay: a Request
	TypeAnswer                     // laptop: a Response
	TypeAck                        // relay: the answer with this id may be forgotten
	TypeObserved                   // relay: an Observation
	TypeBye                        // either: the sender is ending the run; from the relay, with the reason
	TypePassedOn                   // relay, before its goodbye: a PassedOn
)

// Message is one unit of the protocol.
type Message struct {
	Type    Type
	ID      uint64
	Payload []byte
}

// ErrTooLarge reports a frame or message past its limit.
var ErrTooLarge = errors.New("tunnel message is over the size limit")

func appendFrame(to []byte, m Message, flags byte) []byte {
	to = append(to, byte(m.Type), flags)
	to = binary.BigEndian.AppendUint64(to, m.ID)
	to = binary.BigEndian.AppendUint32(to, uint32(len(m.Payload)))
	return append(to, m.Payload...)
}

// decoder turns frames back into messages.
type decoder struct {
	from    io.Reader
	onFrame func()
	partial *Message
	header  [headerSize]byte
}

func (d *decoder) next() (Message, error) {
	for {
		m, flags, err := d.frame()
		if err != nil {
			return Message{}, err
		}
		d.onFrame()
		m, err = d.joinToPartial(m)
		if err != nil {
			return Message{}, err
		}

		if flags&flagMore == 0 {
			if flags&flagDeflate != 0 {
				m.Payload, err = inflate(m.Payload)
			}
			return m, err
		}
		if d.partial != nil {
			return Message{}, errors.New("tunnel peer split two messages at once")
		}
		d.partial = &m
	}
}

// joinToPartial puts the earlier parts in front of a frame that continues the split message.
func (d *decoder) joinToPartial(m Message) (Message, error) {
	continues := d.partial != nil && d.partial.Type == m.Type && d.partial.ID == m.ID
	if !continues {
		return m, nil
	}
	if len(d.partial.Payload)+len(m.Payload) > MaxMessage {
		return Message{}, ErrTooLarge
	}
	m.Payload = append(d.partial.Payload, m.Payload...)
	d.partial = nil
	return m, nil
}

func (d *decoder) frame() (Message, byte, error) {
	if _, err := io.ReadFull(d.from, d.header[:]); err != nil {
		return Message{}, 0, err
	}
	m := Message{Type: Type(d.header[0]), ID: binary.BigEndian.Uint64(d.header[2:])}
	if m.Type < TypePing || m.Type > TypePassedOn {
		return Message{}, 0, fmt.Errorf("unknown tunnel message type %d", m.Type)
	}
	size := binary.BigEndian.Uint32(d.header[10:])
	if size > maxPayload {
		return Message{}, 0, ErrTooLarge
	}
	m.Payload = make([]byte, size)
	_, err := io.ReadFull(d.from, m.Payload)
	return m, d.header[1], err
}

func inflate(packed []byte) ([]byte, error) {
	const usualRatio = 8
	var plain bytes.Buffer
	plain.Grow(usualRatio * min(len(packed), 1<<20))
	unpacker := flate.NewReader(bytes.NewReader(packed))
	if _, err := plain.ReadFrom(io.LimitReader(unpacker, MaxMessage+1)); err != nil {
		return nil, fmt.Errorf("decompressing a tunnel message: %w", err)
	}
	if plain.Len() > MaxMessage {
		return nil, ErrTooLarge
	}
	return plain.Bytes(), nil
}
