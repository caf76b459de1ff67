package wire

import (
	"encoding/binary"
	"errors"
	"net/http"
	"net/url"
	"time"
)

// Welcome opens the relay's side of a stream. It travels as JSON.
type Welcome struct {
	// Boot differs each time the relay starts, and so do its call ids.
	Boot string
	// Pending lists the calls that the relay is about to send again.
	Pending []uint64
}

// Bye is the relay's last message: why it ends the run.
type Bye struct {
	Reason string
	// UpstreamUnreachable means that the relay could not connect to one of Config.Upstreams.
	UpstreamUnreachable bool
}

// byeUpstreamUnreachable is a bit in the id of a TypeBye message, which has no other use for an id.
const byeUpstreamUnreachable = 1

// Message returns the TypeBye message.
func (b Bye) Message() Message {
	message := Message{Type: TypeBye, Payload: []byte(b.Reason)}
	if b.UpstreamUnreachable {
		message.ID = byeUpstreamUnreachable
	}
	return message
}

// DecodeBye reads what Bye.Message wrote.
func DecodeBye(message Message) Bye {
	return Bye{Reason: string(message.Payload), UpstreamUnreachable: message.ID&byeUpstreamUnreachable != 0}
}

// Config is all that the relay needs in order to serve. It travels as JSON.
type Config struct {
	CertPEM, KeyPEM []byte
	// Prefix starts every path that is served. It cannot be guessed.
	Prefix string
	// Upstreams are the paths that the relay passes on within the cluster.
	// The laptop sees those calls afterwards.
	Upstreams map[string]Upstream
	// Splits are the paths of conversions that the laptop gets only a part of.
	Splits map[string]Split
}

// Split says who converts which objects. With neither Converter nor
// Unavailable, others' objects get the conversion strategy None.
type Split struct {
	// Namespaces are those whose objects go to the laptop.
	Namespaces []string
	// ConversionClientConfig takes the other objects, and Health is how it was before the run.
	ConversionClientConfig *Upstream
	Health                 Health
	// Unavailable says why nothing converts the other objects.
	Unavailable string
}

// Health is whether the API server's own calls to a conversion webhook succeed.
type Health int

// A conversion webhook that is Working must be within the relay's reach.
const (
	Unknown Health = iota
	Working
	Broken
)

// Upstream is an HTTPS server inside the cluster.
type Upstream struct {
	URL string
	// Address is dialled in place of the URL's host, if set.
	Address string
	// CAPEM verifies the server. Empty means the system's roots.
	CAPEM []byte
}

// Request is one HTTP POST that came from the cluster.
type Request struct {
	Path, Query                    string
	ContentType, Accept, UserAgent string
	// Waited is how much of the caller's time went by before this hop.
	Waited time.Duration
	Body   []byte
}

// MaxTimeout is the longest that an API server waits for a webhook.
const MaxTimeout = 30 * time.Second

// Timeout is how long the caller said that it would wait.
func (r Request) Timeout() time.Duration {
	query, _ := url.ParseQuery(r.Query) // what did parse is enough
	if d, err := time.ParseDuration(query.Get("timeout")); err == nil && d > 0 {
		return min(d, MaxTimeout)
	}
	return MaxTimeout
}

// Header holds the request's headers.
func (r Request) Header() http.Header {
	return http.Header{"Content-Type": {r.ContentType}, "Accept": {r.Accept}, "User-Agent": {r.UserAgent}}
}

// Response is the answer to a Request, with the headers that a client acts on.
type Response struct {
	Status                  int
	ContentType, RetryAfter string
	Body                    []byte
}

// NewResponse takes what matters from an HTTP response whose body has been read.
func NewResponse(from *http.Response, body []byte) Response {
	return Response{from.StatusCode, from.Header.Get("Content-Type"), from.Header.Get("Retry-After"), body}
}

// Failure is the response when there is no answer. The API server quotes a
// text/plain 502 in its own error, so kubectl shows the cause.
func Failure(cause string) Response {
	return Response{Status: http.StatusBadGateway, ContentType: "text/plain; charset=utf-8", Body: []byte("whdev: " + cause)}
}

// Observation is a call that the relay passed to an Upstream.
type Observation struct {
	Request  Request
	Response Response
	Took     time.Duration
	// Error says why the upstream gave no answer.
	Error string
	// Unreachable marks an Error that came before the request was sent.
	Unreachable bool
	// Dropped counts the observations before this one that could not be sent.
	Dropped uint64
}

// Encode returns the payload of a TypeCall message.
func (r Request) Encode() []byte {
	out := make([]byte, 0, len(r.Body)+256)
	for _, text := range []string{r.Path, r.Query, r.ContentType, r.Accept, r.UserAgent} {
		out = appendField(out, text)
	}
	return append(binary.AppendUvarint(out, uint64(r.Waited)), r.Body...)
}

// DecodeRequest reads what Request.Encode wrote.
func DecodeRequest(payload []byte) (Request, error) {
	f := fields{rest: payload}
	r := Request{Path: f.text(), Query: f.text(), ContentType: f.text(), Accept: f.text(), UserAgent: f.text()}
	r.Waited = time.Duration(f.number())
	r.Body = f.rest
	return r, f.err
}

// Encode returns the payload of a TypeAnswer message.
func (r Response) Encode() []byte {
	out := binary.AppendUvarint(make([]byte, 0, len(r.Body)+64), uint64(r.Status))
	return append(appendField(appendField(out, r.ContentType), r.RetryAfter), r.Body...)
}

// DecodeResponse reads what Response.Encode wrote.
func DecodeResponse(payload []byte) (Response, error) {
	f := fields{rest: payload}
	status := f.number()
	r := Response{Status: int(status), ContentType: f.text(), RetryAfter: f.text()}
	r.Body = f.rest
	if status < 100 || status > 999 {
		return Response{}, errMalformed
	}
	return r, f.err
}

// Encode returns the payload of a TypeObserved message.
func (o Observation) Encode() []byte {
	out := binary.AppendUvarint(binary.AppendUvarint(nil, uint64(o.Took)), o.Dropped)
	if out = append(out, 0); o.Unreachable {
		out[len(out)-1] = 1
	}
	return append(appendField(appendField(out, o.Error), o.Response.Encode()), o.Request.Encode()...)
}

// DecodeObservation reads what Observation.Encode wrote.
func DecodeObservation(payload []byte) (Observation, error) {
	f := fields{rest: payload}
	o := Observation{Took: time.Duration(f.number()), Dropped: f.number(), Unreachable: f.number() == 1, Error: f.text()}
	var responseErr, requestErr error
	o.Response, responseErr = DecodeResponse(f.bytes())
	o.Request, requestErr = DecodeRequest(f.rest)
	return o, errors.Join(f.err, responseErr, requestErr)
}

var errMalformed = errors.New("malformed tunnel message")

func appendField[T string | []byte](to []byte, field T) []byte {
	return append(binary.AppendUvarint(to, uint64(len(field))), field...)
}

// fields reads length-prefixed fields and remembers whether any was cut short.
type fields struct {
	rest []byte
	err  error
}

func (f *fields) number() uint64 {
	n, size := binary.Uvarint(f.rest)
	if size <= 0 {
		f.err = errMalformed
		return 0
	}
	f.rest = f.rest[size:]
	return n
}

func (f *fields) bytes() []byte {
	n := f.number()
	if n > uint64(len(f.rest)) {
		f.err = errMalformed
		return nil
	}
	field := f.rest[:n]
	f.rest = f.rest[n:]
	return field
}

func (f *fields) text() string { return string(f.bytes()) }
