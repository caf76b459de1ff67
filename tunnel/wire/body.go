package wire

import (
	"bytes"
	"fmt"
	"io"
)

// ErrBodyTooLarge reports a body of more than MaxBody bytes.
var ErrBodyTooLarge = fmt.Errorf("the body is over the limit of %d MiB", MaxBody>>20)

// ReadBody reads an HTTP body whose stated length is size, or -1 if unknown.
func ReadBody(from io.Reader, size int64) ([]byte, error) {
	if size > MaxBody {
		return nil, ErrBodyTooLarge
	}
	if size >= 0 {
		body := make([]byte, size)
		_, err := io.ReadFull(from, body)
		return body, err
	}
	var body bytes.Buffer
	_, err := body.ReadFrom(io.LimitReader(from, MaxBody+1))
	if body.Len() > MaxBody {
		return nil, ErrBodyTooLarge
	}
	return body.Bytes(), err
}
