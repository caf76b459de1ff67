package wire

import (
	"encoding/binary"
	"errors"
	"time"
)

// Calls travel as length-prefixed fields with the body last, so that decoding copies no body.

// Encode returns the payload of a TypeCall message.
func (r Request) Encode() []byte {
	out := make([]byte, 0, len(r.Body)+256)
	for _, text := range []string{r.Path, r.Query, r.ContentType, r.Accept, r.UserAgent} {
		out = appendField(out, text)
	}
	out = binary.AppendUvarint(out, uint64(r.Waited))
	return append(out, r.Body...)
}

// DecodeRequest reads what Request.Encode wrote.
func DecodeRequest(payload []byte) (Request, error) {
	in := fieldReader{rest: payload}
	var r Request
	r.Path = in.text()
	r.Query = in.text()
	r.ContentType = in.text()
	r.Accept = in.text()
	r.UserAgent = in.text()
	r.Waited = time.Duration(in.number())
	r.Body = in.rest
	return r, in.err
}

// Encode returns the payload of a TypeAnswer message.
func (r Response) Encode() []byte {
	out := make([]byte, 0, len(r.Body)+64)
	out = binary.AppendUvarint(out, uint64(r.Status))
	out = appendField(out, r.ContentType)
	out = appendField(out, r.RetryAfter)
	return append(out, r.Body...)
}

// DecodeResponse reads what Response.Encode wrote.
func DecodeResponse(payload []byte) (Response, error) {
	in := fieldReader{rest: payload}
	status := in.number()
	if status < 100 || status > 999 { // package http panics on any other
		return Response{}, errMalformed
	}
	r := Response{Status: int(status)}
	r.ContentType = in.text()
	r.RetryAfter = in.text()
	r.Body = in.rest
	return r, in.err
}

// Encode returns the payload of a TypeObserved message.
func (o Observation) Encode() []byte {
	var unreachable uint64
	if o.Unreachable {
		unreachable = 1
	}
	out := binary.AppendUvarint(nil, uint64(o.Took))
	out = binary.AppendUvarint(out, o.Dropped)
	out = binary.AppendUvarint(out, unreachable)
	out = appendField(out, o.Error)
	out = appendField(out, o.Response.Encode())
	return append(out, o.Request.Encode()...)
}

// DecodeObservation reads what Observation.Encode wrote.
func DecodeObservation(payload []byte) (Observation, error) {
	in := fieldReader{rest: payload}
	var o Observation
	o.Took = time.Duration(in.number())
	o.Dropped = in.number()
	o.Unreachable = in.number() == 1
	o.Error = in.text()
	var responseErr, requestErr error
	o.Response, responseErr = DecodeResponse(in.bytes())
	o.Request, requestErr = DecodeRequest(in.rest)
	return o, errors.Join(in.err, responseErr, requestErr)
}

var errMalformed = errors.New("malformed tunnel message")

func appendField[T string | []byte](to []byte, field T) []byte {
	return append(binary.AppendUvarint(to, uint64(len(field))), field...)
}

// fieldReader reads length-prefixed fields and remembers whether any was cut short.
type fieldReader struct {
	rest []byte
	err  error
}

func (f *fieldReader) number() uint64 {
	n, size := binary.Uvarint(f.rest)
	if size <= 0 {
		f.err = errMalformed
		return 0
	}
	f.rest = f.rest[size:]
	return n
}

func (f *fieldReader) bytes() []byte {
	n := f.number()
	if n > uint64(len(f.rest)) {
		f.err = errMalformed
		return nil
	}
	field := f.rest[:n]
	f.rest = f.rest[n:]
	return field
}

func (f *fieldReader) text() string { return string(f.bytes()) }
