package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"reflect"
	"strings"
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

func TestTimeoutComesFromTheQuery(t *testing.T) {
	for query, want := range map[string]time.Duration{
		"timeout=10s":    10 * time.Second,
		"%zz&timeout=1s": time.Second,
		"timeout=5m":     30 * time.Second,
		"timeout=-1s":    30 * time.Second,
		"timeout=soon":   30 * time.Second,
		"":               30 * time.Second,
	} {
		if got := (Request{Query: query}).Timeout(); got != want {
			t.Errorf("%q gives %s", query, got)
		}
	}
}

func TestReadBodyKeepsToItsLimit(t *testing.T) {
	for name, test := range map[string]struct {
		has, stated int64
		want        error
	}{
		"as stated":             {has: 3, stated: 3},
		"of unknown length":     {has: 3, stated: -1},
		"cut short":             {has: 3, stated: 4, want: io.ErrUnexpectedEOF},
		"stated as too large":   {has: 3, stated: MaxBody + 1, want: ErrBodyTooLarge},
		"turning out too large": {has: MaxBody + 1, stated: -1, want: ErrBodyTooLarge},
	} {
		body, err := ReadBody(bytes.NewReader(make([]byte, test.has)), test.stated)
		if !errors.Is(err, test.want) {
			t.Errorf("%s: got %v", name, err)
		}
		if err == nil && int64(len(body)) != test.has {
			t.Errorf("%s: got %d bytes", name, len(body))
		}
	}
}

func TestMalformedStreamsAreRefused(t *testing.T) {
	firstPart := appendFrame(nil, Message{Type: TypeCall, ID: 1}, flagMore)
	for want, stream := range map[string][]byte{
		"unknown tunnel message type 99": appendFrame(nil, Message{Type: 99}, 0),
		"over the size limit":            appendFrame(nil, Message{Type: TypeCall, Payload: make([]byte, 32<<10)}, 0),
		"split two messages":             appendFrame(firstPart, Message{Type: TypeCall, ID: 2}, flagMore),
		"decompressing":                  appendFrame(nil, Message{Type: TypeCall, Payload: []byte{0xff}}, flagDeflate),
	} {
		d := decoder{from: bytes.NewReader(stream), onFrame: func() {}}
		if _, err := d.next(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// A relay image may be older than the whdev that configures it.
func TestSplitKeepsItsKeysOnTheWire(t *testing.T) {
	var split Split
	err := json.Unmarshal([]byte(`{"Converter":{"URL":"https://a"},"Health":2}`), &split)
	want := Split{Installed: &Upstream{URL: "https://a"}, Health: Broken}
	if err != nil || !reflect.DeepEqual(split, want) {
		t.Errorf("got %+v, %v", split, err)
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add(appendFrame(nil, Message{TypeObserved, 1, sample().Encode()}, 0))
	firstPart := appendFrame(nil, Message{TypeCall, 1, []byte("a")}, flagMore)
	f.Add(appendFrame(firstPart, Message{TypeCall, 1, []byte("b")}, 0))
	f.Add(appendFrame(nil, Message{TypeAnswer, 1, new(Link).deflate(sample().Response.Encode())}, flagDeflate))
	f.Fuzz(func(t *testing.T, stream []byte) {
		d := decoder{from: bytes.NewReader(stream), onFrame: func() {}}
		for m, err := d.next(); err == nil; m, err = d.next() {
			if len(m.Payload) > MaxMessage {
				t.Fatalf("a message of %d bytes got through", len(m.Payload))
			}
			seen, err := DecodeObservation(m.Payload)
			if err != nil {
				continue
			}
			again, err := DecodeObservation(seen.Encode())
			if err != nil || !bytes.Equal(again.Encode(), seen.Encode()) {
				t.Fatalf("%+v does not survive encoding: %v", seen, err)
			}
		}
	})
}
