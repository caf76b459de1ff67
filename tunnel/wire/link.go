package wire

import (
	"bufio"
	"bytes"
	"compress/flate"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
)

const (
	// Compression pays only where the link is slower than the compressor, and
	// such links are the ones with a round trip above farRoundTrip.
	farRoundTrip = 5 * time.Millisecond
	compressFrom = 1 << 10
	// Higher levels cost more time than they save at 20 Mbit/s.
	compressionLevel = 4

	// While other calls are in progress, writes are writeGap apart, so that
	// several messages share one. A lone call never waits.
	writeGap  = time.Millisecond
	busyCalls = 4

	readBufferSize = 64 << 10
)

// Link sends and receives messages on one stream. Sending never blocks.
type Link struct {
	stream  io.ReadWriteCloser
	decoder decoder
	opened  time.Time
	heard   atomic.Int64 // when the last frame came, as time since opened
	fastest atomic.Int64 // the shortest round trip so far
	packers sync.Pool
	// callsSent and callsReceived count only the calls that have no answer yet.
	callsSent, callsReceived atomic.Int64

	mu         sync.Mutex
	small      []byte // whole frames, written before the next part of a large message
	large      []outgoing
	largeBytes int

	wake      chan struct{}
	closed    chan struct{}
	closeOnce sync.Once
}

type outgoing struct {
	Message
	flags byte
}

// NewLink takes over a stream on which the opening bytes have been exchanged.
func NewLink(stream io.ReadWriteCloser) *Link {
	l := &Link{stream: stream, opened: time.Now(), wake: make(chan struct{}, 1), closed: make(chan struct{})}
	l.decoder = decoder{
		from:    bufio.NewReaderSize(stream, readBufferSize),
		onFrame: func() { l.heard.Store(int64(time.Since(l.opened))) },
	}
	l.ping()
	go l.write()
	return l
}

// Close ends the link. Messages that are still queued are dropped.
func (l *Link) Close() {
	l.closeOnce.Do(func() {
		close(l.closed)
		_ = l.stream.Close()
	})
}

// Silence is the time since the other end was last heard.
func (l *Link) Silence() time.Duration {
	return time.Since(l.opened) - time.Duration(l.heard.Load())
}

// RoundTrip is the shortest round trip seen, or zero before the first.
func (l *Link) RoundTrip() time.Duration { return time.Duration(l.fastest.Load()) }

// Queued is the number of bytes that wait to be written.
func (l *Link) Queued() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.largeBytes + len(l.small)
}

// Receive returns the next message other than a ping or a pong. After an error the
// link is closed. Only one goroutine may call it.
func (l *Link) Receive() (Message, error) {
	for {
		message, err := l.decoder.next()
		switch {
		case err != nil:
			l.Close()
			return Message{}, err
		case message.Type == TypePing:
			l.Send(Message{Type: TypePong, ID: message.ID})
		case message.Type == TypePong:
			l.noteRoundTrip(time.Since(l.opened) - time.Duration(message.ID))
		default:
			countCalls(message.Type, &l.callsReceived, &l.callsSent)
			return message, nil
		}
	}
}

func (l *Link) noteRoundTrip(trip time.Duration) {
	best := l.RoundTrip()
	isBest := best == 0 || trip < best
	if trip > 0 && isBest {
		l.fastest.Store(int64(trip))
	}
}

// countCalls counts a call in the direction of its message, and takes an answer off the
// count of the other direction.
func countCalls(kind Type, thisWay, otherWay *atomic.Int64) {
	switch kind {
	case TypeCall:
		thisWay.Add(1)
	case TypeAnswer:
		if otherWay.Add(-1) < 0 { // its call came on an earlier link
			otherWay.Add(1)
		}
	}
}

// Send queues a message. The payload must not change afterwards.
func (l *Link) Send(m Message) {
	l.SendLater(m)
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// SendLater queues a message to go out with the next one, or the next ping.
func (l *Link) SendLater(m Message) {
	countCalls(m.Type, &l.callsSent, &l.callsReceived)
	var flags byte
	if len(m.Payload) >= compressFrom && l.RoundTrip() > farRoundTrip {
		m.Payload = l.deflate(m.Payload)
		flags = flagDeflate
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if len(m.Payload) <= maxPayload {
		l.small = appendFrame(l.small, m, flags)
		return
	}
	l.large = append(l.large, outgoing{Message: m, flags: flags})
	l.largeBytes += len(m.Payload)
}

// ping carries the time of its sending as its id, which the pong brings back.
func (l *Link) ping() { l.Send(Message{Type: TypePing, ID: uint64(time.Since(l.opened))}) }

func (l *Link) deflate(plain []byte) []byte {
	packer, ok := l.packers.Get().(*flate.Writer)
	if !ok {
		packer, _ = flate.NewWriter(nil, compressionLevel) // fails only on a bad level
	}
	defer l.packers.Put(packer)
	packed := bytes.NewBuffer(make([]byte, 0, len(plain)/4))
	packer.Reset(packed)
	_, _ = packer.Write(plain) // a bytes.Buffer takes every write
	_ = packer.Close()
	return packed.Bytes()
}

// write sends everything that is queued in as few writes as it can, because
// each write costs several more at every hop of a port-forward.
func (l *Link) write() {
	defer l.Close()
	pings := time.NewTicker(timeouts.Ping)
	defer pings.Stop()
	var batch []byte
	var lastWrite time.Time
	for {
		select {
		case <-l.closed:
			return
		case <-pings.C:
			l.ping()
		case <-l.wake:
		}
		l.awaitMoreMessages(lastWrite.Add(writeGap))

		for more := true; more; {
			batch, more = l.nextBatch(batch)
			if len(batch) == 0 {
				break
			}
			if _, err := l.stream.Write(batch); err != nil {
				return
			}
			lastWrite = time.Now()
		}
	}
}

// awaitMoreMessages delays a write until the given time, so that it can carry more messages.
// It does so only while other calls are in progress, whose messages are about to come.
func (l *Link) awaitMoreMessages(until time.Time) {
	for l.isBusy() && time.Now().Before(until) {
		select {
		case <-l.wake:
		case <-time.After(time.Until(until)):
		}
	}
}

func (l *Link) isBusy() bool { return l.callsReceived.Load() > 0 || l.callsSent.Load() >= busyCalls }

// nextBatch returns the queued small frames and one part of a large message, and reports whether
// more parts wait. Spare is the previous batch, whose memory takes the next small frames.
func (l *Link) nextBatch(spare []byte) (batch []byte, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	batch = l.small
	l.small = spare[:0]
	if len(l.large) == 0 {
		return batch, false
	}

	head := &l.large[0]
	part := *head
	if len(part.Payload) > maxPayload {
		head.Payload = part.Payload[maxPayload:]
		part.Payload = part.Payload[:maxPayload]
		part.flags |= flagMore
	} else {
		*head = outgoing{} // so that the payload can be collected
		l.large = l.large[1:]
	}
	l.largeBytes -= len(part.Payload)
	return appendFrame(batch, part.Message, part.flags), len(l.large) > 0
}
