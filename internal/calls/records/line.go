package records

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode"
	"unicode/utf8"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// A line starts with its event and id, and a call's ends with its request and
// response, so that a reader can pick lines without parsing them.
const (
	callPrefix   = `{"event":"call","id":`
	updatePrefix = `{"event":"update","id":`
	requestKey   = `,"request":`
)

// Line writes any event as one line that is safe to print.
func Line[T any](event T) []byte { return append(escapeControls(jsondoc.Encode(event)), '\n') }

// Indent spreads a line out, for a file that people read and compare.
func Indent(line []byte) []byte {
	var out bytes.Buffer
	_ = json.Indent(&out, line, "", "  ") // a line is valid JSON
	return out.Bytes()
}

// Line writes the call as one line. It copies the two large parts, which are
// valid JSON already.
func (c *Call) Line() []byte {
	const roomForKeys = 32
	summary := jsondoc.Encode(&c.Summary)
	line := make([]byte, 0, len(summary)+c.Size()+roomForKeys)
	line = append(line, bytes.TrimSuffix(summary, []byte("}"))...)
	line = append(line, requestKey...)
	line = appendCompact(line, c.Request)
	line = append(line, `,"response":`...)
	line = appendCompact(line, c.Response)
	line = append(line, '}')
	return append(escapeControls(line), '\n')
}

func appendCompact(to []byte, value json.RawMessage) []byte {
	if len(value) == 0 {
		return append(to, "{}"...)
	}
	if bytes.IndexByte(value, '\n') < 0 && bytes.IndexByte(value, '\r') < 0 {
		return append(to, value...)
	}
	out := bytes.NewBuffer(to)
	_ = json.Compact(out, value) // it was decoded as JSON
	return out.Bytes()
}

// IsControl reports whether a terminal would act on r and not show it.
func IsControl(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// escapeControls escapes the control characters that JSON lets through.
func escapeControls(line []byte) []byte {
	var out []byte
	copied := 0
	for i := 0; i < len(line); i++ {
		if line[i] < 0x7f {
			continue
		}
		r, size := utf8.DecodeRune(line[i:])
		if IsControl(r) || r == utf8.RuneError {
			out = fmt.Appendf(append(out, line[copied:i]...), `\u%04x`, r)
			copied = i + size
		}
		i += size - 1
	}
	if out == nil {
		return line
	}
	return append(out, line[copied:]...)
}

// ParseCall reads a call from a record file or a fixture.
func ParseCall(data []byte) (*Call, error) {
	var c Call
	if err := jsondoc.Decode(data, &c); err != nil {
		return nil, err
	}
	return &c, checkVersion(c.Version)
}

// parseSummary reads a line's summary alone. The key cannot occur earlier,
// because inside a string its quotes would be escaped.
func parseSummary(line []byte) (*Call, error) {
	head, _, _ := bytes.Cut(line, []byte(requestKey))
	return ParseCall(append(bytes.Clone(head), '}'))
}

// VersionError reports a record from a later whdev.
type VersionError struct{ Found int }

func (e VersionError) Error() string {
	return fmt.Sprintf("the record has version %d and this whdev reads version %d; use a newer whdev", e.Found, Version)
}

func checkVersion(version int) error {
	if version > Version {
		return VersionError{Found: version}
	}
	return nil
}
