package wire

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"reflect"
	"testing"
	"time"
)

func TestMessagesOfEverySizeArriveWhole(t *testing.T) {
	for _, far := range []bool{false, true} {
		a, b := net.Pipe()
		from, to := NewLink(a), NewLink(b)
		if far {
			from.fastest.Store(int64(time.Second))
		}
		random, sent := rand.New(rand.NewPCG(1, 2)), map[uint64][]byte{}
		for id, size := range []int{0, 1, compressFrom, maxPayload, maxPayload + 1, 3 << 20, 7, 2 * maxPayload} {
			payload := make([]byte, size)
			for i := range payload {
				payload[i] = byte(random.IntN(16))
			}
			sent[uint64(id)] = payload
			from.Send(Message{TypeCall, uint64(id), payload})
		}
		for len(sent) > 0 {
			m, err := to.Receive()
			if want, ok := sent[m.ID]; err != nil || !ok || !bytes.Equal(m.Payload, want) {
				t.Fatalf("message %d differs: %v", m.ID, err)
			}
			if _, waits := sent[6]; m.ID == 5 && waits {
				t.Error("a small message waited for a large one")
			}
			delete(sent, m.ID)
		}
		from.Close()
		to.Close()
	}
}

func TestDecompressionIsBounded(t *testing.T) {
	if _, err := inflate(new(Link).deflate(make([]byte, MaxMessage+1))); !errors.Is(err, ErrTooLarge) {
		t.Fatalf("got %v", err)
	}
}

func sample() Observation {
	return Observation{
		Request:  Request{"/a", "timeout=1s", "b", "c", "d", time.Second, []byte("e")},
		Response: Response{200, "f", "g", []byte("h")}, Took: 3, Error: "i", Unreachable: true, Dropped: 4,
	}
}

func TestObservationSurvivesEncoding(t *testing.T) {
	if got, err := DecodeObservation(sample().Encode()); err != nil || !reflect.DeepEqual(got, sample()) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add(appendFrame(nil, Message{TypeObserved, 1, sample().Encode()}, 0))
	f.Add(appendFrame(appendFrame(nil, Message{TypeCall, 1, []byte("a")}, flagMore), Message{TypeCall, 1, []byte("b")}, 0))
	f.Add(appendFrame(nil, Message{TypeAnswer, 1, new(Link).deflate(sample().Response.Encode())}, flagDeflate))
	f.Fuzz(func(t *testing.T, stream []byte) {
		d := decoder{from: bytes.NewReader(stream), onFrame: func() {}}
		for m, err := d.next(); err == nil; m, err = d.next() {
			if len(m.Payload) > MaxMessage {
				t.Fatalf("a message of %d bytes got through", len(m.Payload))
			}
			if seen, err := DecodeObservation(m.Payload); err == nil {
				if again, err := DecodeObservation(seen.Encode()); err != nil || !bytes.Equal(again.Encode(), seen.Encode()) {
					t.Fatalf("%+v does not survive encoding: %v", seen, err)
				}
			}
		}
	})
}
