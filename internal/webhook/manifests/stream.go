package manifests

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxGuesses is how often the end of one JSON value is looked for. After that it waits for a --- or the end.
const maxGuesses = 8

var separator = regexp.MustCompile(`^---[ \t]*(#[^\r]*)?$`)

// standardInput is read whole, and then remembered, or else as a stream.
type standardInput struct {
	from    io.Reader
	wasRead bool
	text    []byte
	err     error
}

func (s *standardInput) readAll() ([]byte, error) {
	if !s.wasRead {
		s.wasRead = true
		s.text, s.err = ReadText(s.from)
	}
	return s.text, s.err
}

// Stream yields the documents of standard input as they arrive: JSON at the end of its last line, and YAML
// at the next ---. The limits on size are for each document. An error is the last thing that it yields.
func (r Reader) Stream() iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		from := r.stdin.from
		if r.stdin.wasRead {
			from = bytes.NewReader(r.stdin.text)
		}
		number := 0
		for chunk, err := range chunksOf(from) {
			number++
			objects, err := objectsInChunk(chunk, err, number)
			if err != nil {
				yield(Object{}, err)
				return
			}
			for _, object := range objects {
				if !yield(object, nil) {
					return
				}
			}
		}
	}
}

func objectsInChunk(chunk []byte, readErr error, number int) ([]Object, error) {
	const source = "stdin"
	if readErr != nil {
		return nil, fmt.Errorf("%s: %w", source, readErr)
	}
	documents, err := Documents(chunk)
	switch {
	case err != nil && number > 1:
		return nil, fmt.Errorf("%s: document %d, counting its lines from its start: %w", source, number, err)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return flatten(nil, source, documents, metav1.TypeMeta{}, 0), nil
}

// chunksOf cuts a text between documents. A chunk may hold several, where a cut was not plain to see.
func chunksOf(from io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		lines := bufio.NewScanner(asUTF8(from))
		lines.Buffer(nil, MaxFile)
		var c chunk
		for len(c.text) <= MaxFile && lines.Scan() {
			if !c.add(lines.Bytes()) {
				continue
			}
			if !yield(c.text, nil) {
				return
			}
			c = chunk{}
		}
		err := lines.Err()
		if len(c.text) > MaxFile || errors.Is(err, bufio.ErrTooLong) {
			err = errTooLarge
		}
		yield(c.text, err)
	}
}

// chunk is the lines since the last cut.
type chunk struct {
	text    []byte
	guesses int
}

// add reports whether a line ends the chunk.
func (c *chunk) add(line []byte) (isComplete bool) {
	isFirst := len(c.text) == 0
	trimmed := bytes.TrimRight(line, " \t")
	switch {
	case separator.Match(line):
		return !isFirst
	case isFirst && len(trimmed) == 0:
		return false
	}
	c.text = append(append(c.text, line...), '\n')

	closes := bytes.HasSuffix(trimmed, []byte("}")) || bytes.HasSuffix(trimmed, []byte("]"))
	isOutermost := isFirst || len(trimmed) == 1
	if !closes || !isOutermost || c.guesses == maxGuesses {
		return false
	}
	c.guesses++
	_, isJSON := jsonStream(c.text)
	return isJSON
}
