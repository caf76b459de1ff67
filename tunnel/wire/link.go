package wire

import (
	"bufio"
	"bytes"
	"compress/flate"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// PingEvery is how often each end shows that it is alive.
	PingEvery = time.Second

	// Compression pays only where the link is slower than the compressor, and
	// such links are the ones with a round trip above farRoundTrip.
	farRoundTrip = 5 * time.Millisecond
	compressFrom = 1 << 10
	// Higher levels cost more time than they save at 20 Mbit/s.
	compression = 4

	// While other calls are in progress, writes are writeGap apart, so that
	// several messages share one. A lone call never waits.
	writeGap  = time.Millisecond
	busyCalls = 4
)

// Link sends and receives messages on one stream. Sending never blocks.
type Link struct {
	stream  io.ReadWriteCloser
	decoder decoder
	opened  time.Time
	heard   atomic.Int64 // when the last frame came, as time since opened
	fastest atomic.Int64 // the shortest round trip so far
	packers sync.Pool
	// asked and owed count the unanswered calls that were sent and received.
	asked, owed atomic.Int64

	mu     sync.Mutex
	small  []byte // whole frames, written before the next part of a large message
	large  []outgoing
	queued int

	wake   chan struct{}
	closed chan struct{}
	close  func()
}

type outgoing struct {
	Message
	flags byte
}

// NewLink takes over a stream on which the opening bytes have been exchanged.
func NewLink(stream io.ReadWriteCloser) *Link {
	l := &Link{stream: stream, opened: time.Now(), wake: make(chan struct{}, 1), closed: make(chan struct{})}
	l.decoder = decoder{
		from:    bufio.NewReaderSize(stream, 64<<10),
		onFrame: func() { l.heard.Store(int64(time.Since(l.opened))) },
	}
	l.close = sync.OnceFunc(func() {
		close(l.closed)
		_ = stream.Close()
	})
	l.ping()
	go l.write()
	return l
}

// Close ends the link. Messages that are still queued are dropped.
func (l *Link) Close() { l.close() }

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
	return l.queued + len(l.small)
}

// Receive returns the next message other than a heartbeat. After an error the
// link is closed. Only one goroutine may call it.
func (l *Link) Receive() (Message, error) {
	for {
		m, err := l.decoder.next()
		switch {
		case err != nil:
			l.Close()
			return Message{}, err
		case m.Type == TypePing:
			l.Send(Message{Type: TypePong, ID: m.ID})
		case m.Type == TypePong:
			trip := int64(time.Since(l.opened)) - int64(m.ID)
			if best := l.fastest.Load(); trip > 0 && (best == 0 || trip < best) {
				l.fastest.Store(trip)
			}
		default:
			count(m.Type, &l.owed, &l.asked)
			return m, nil
		}
	}
}

// count notes that a call has begun, or that one has ended. An answer may be to
// a call from an earlier link.
func count(t Type, begun, ended *atomic.Int64) {
	if t == TypeCall {
		begun.Add(1)
	} else if t == TypeAnswer && ended.Add(-1) < 0 {
		ended.Add(1)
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
	count(m.Type, &l.asked, &l.owed)
	var flags byte
	if len(m.Payload) >= compressFrom && l.RoundTrip() > farRoundTrip {
		m.Payload, flags = l.deflate(m.Payload), flagDeflate
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(m.Payload) <= maxPayload {
		l.small = appendFrame(l.small, m, flags)
		return
	}
	l.large = append(l.large, outgoing{m, flags})
	l.queued += len(m.Payload)
}

func (l *Link) ping() { l.Send(Message{Type: TypePing, ID: uint64(time.Since(l.opened))}) }

func (l *Link) deflate(plain []byte) []byte {
	packer, ok := l.packers.Get().(*flate.Writer)
	if !ok {
		packer, _ = flate.NewWriter(nil, compression) // fails only on a bad level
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
	pings := time.NewTicker(PingEvery)
	defer pings.Stop()
	var batch []byte
	var wrote time.Time
	for {
		select {
		case <-l.closed:
			return
		case <-pings.C:
			l.ping()
		case <-l.wake:
		}
		l.linger(wrote.Add(writeGap))
		for more := true; more; {
			if batch, more = l.take(batch); len(batch) == 0 {
				break
			}
			if _, err := l.stream.Write(batch); err != nil {
				return
			}
			wrote = time.Now()
		}
	}
}

// linger waits for company, as long as some is likely to come.
func (l *Link) linger(until time.Time) {
	for (l.owed.Load() > 0 || l.asked.Load() >= busyCalls) && time.Now().Before(until) {
		select {
		case <-l.wake:
		case <-time.After(time.Until(until)):
		}
	}
}

// take swaps spare for the queued small frames and one part of a large
// message, and reports whether more parts wait.
func (l *Link) take(spare []byte) (_ []byte, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	batch := l.small
	l.small = spare[:0]
	if len(l.large) == 0 {
		return batch, false
	}
	head := &l.large[0]
	part := *head
	if len(part.Payload) > maxPayload {
		part.Payload, head.Payload = part.Payload[:maxPayload], part.Payload[maxPayload:]
		part.flags |= flagMore
	} else {
		*head = outgoing{}
		l.large = l.large[1:]
	}
	l.queued -= len(part.Payload)
	return appendFrame(batch, part.Message, part.flags), len(l.large) > 0
}
