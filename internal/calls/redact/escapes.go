package redact

import (
	"bytes"
	"html"
	"sort"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// A decoder reads the escape at the start of text. Its length is 0 if there is none.
type decoder func(text []byte) (decoded []byte, length int)

// escape is where one is in the decoded text, and in the original.
type escape struct{ decoded, encoded span }

// unescaped decodes the escapes that start with one of the marks, if text has any.
func unescaped(text []byte, marks string, decode decoder) (view, bool) {
	var escapes []escape
	var data []byte
	copied := 0
	for at := 0; ; {
		next := bytes.IndexAny(text[at:], marks)
		if next < 0 {
			break
		}
		at += next
		decoded, length := decode(text[at:])
		if length == 0 {
			at++
			continue
		}

		data = append(data, text[copied:at]...)
		escapes = append(escapes, escape{
			decoded: span{start: len(data), end: len(data) + len(decoded)},
			encoded: span{start: at, end: at + length},
		})
		data = append(data, decoded...)
		at += length
		copied = at
	}
	if len(escapes) == 0 {
		return view{}, false
	}

	locate := func(part span) span {
		return span{start: sourceOf(part.start, escapes).start, end: sourceOf(part.end-1, escapes).end}
	}
	return view{data: append(data, text[copied:]...), locate: locate}, true
}

// sourceOf is where the decoded byte at an offset came from.
func sourceOf(offset int, escapes []escape) span {
	earlier := sort.Search(len(escapes), func(i int) bool { return escapes[i].decoded.start > offset })
	if earlier > 0 {
		last := escapes[earlier-1]
		if offset < last.decoded.end {
			return last.encoded
		}
		offset += last.encoded.end - last.decoded.end
	}
	return span{start: offset, end: offset + 1}
}

// digits reads a number of exactly n digits.
func digits(text []byte, n, base int) (rune, bool) {
	if len(text) < n {
		return 0, false
	}
	value, err := strconv.ParseUint(string(text[:n]), base, 31)
	return rune(value), err == nil
}

// backslash reads the escapes of JSON, YAML and the common languages.
func backslash(text []byte) ([]byte, int) {
	if len(text) < 2 {
		return nil, 0
	}
	if r, length := codePoint(text); length > 0 {
		return utf8.AppendRune(nil, r), length
	}
	if b, ok := hexEscape(text); ok {
		return []byte{byte(b)}, len(`\xe4`)
	}
	if b, ok := digits(text[1:], 3, 8); ok {
		return []byte{byte(b)}, len(`\344`)
	}

	const (
		letters  = "abefnrtv0"
		controls = "\a\b\x1b\f\n\r\t\v\x00"
	)
	if at := strings.IndexByte(letters, text[1]); at >= 0 {
		return []byte{controls[at]}, 2
	}
	return text[1:2], 2
}

// backslashAsRunes takes \xe4 for a character, as Python's ascii() means it, and not for a byte.
func backslashAsRunes(text []byte) ([]byte, int) {
	if r, ok := hexEscape(text); ok {
		return utf8.AppendRune(nil, r), len(`\xe4`)
	}
	return backslash(text)
}

func hexEscape(text []byte) (rune, bool) {
	rest, ok := bytes.CutPrefix(text, []byte(`\x`))
	if !ok {
		return 0, false
	}
	return digits(rest, 2, 16)
}

// codePoint reads \u00e4, a surrogate pair, \U000000e4 and \u{e4}.
func codePoint(text []byte) (r rune, length int) {
	if text[1] == 'U' {
		if r, ok := digits(text[2:], 8, 16); ok {
			return r, len(`\U000000e4`)
		}
	}
	if text[1] != 'u' {
		return 0, 0
	}

	const opening = len(`\u{`)
	braced := text[:min(len(text), len(`\u{10ffff}`))]
	if end := bytes.IndexByte(braced, '}'); end > opening && text[2] == '{' {
		if r, ok := digits(text[opening:], end-opening, 16); ok {
			return r, end + 1
		}
	}

	const unit = len(`\u00e4`)
	r, ok := digits(text[2:], 4, 16)
	if !ok {
		return 0, 0
	}
	if rest, paired := bytes.CutPrefix(text[unit:], []byte(`\u`)); paired && utf16.IsSurrogate(r) {
		low, _ := digits(rest, 4, 16) // without one, the pair is not valid
		if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
			return pair, 2 * unit
		}
	}
	return r, unit
}

// percent reads a URL's escapes.
func percent(text []byte) ([]byte, int) {
	if text[0] == '+' {
		return []byte{' '}, 1
	}
	if b, ok := digits(text[1:], 2, 16); ok {
		return []byte{byte(b)}, len("%20")
	}
	return nil, 0
}

// pointerEscape reads ~0 and ~1 in a JSON pointer.
func pointerEscape(text []byte) ([]byte, int) {
	if b, ok := digits(text[1:], 1, 2); ok {
		return []byte{"~/"[b]}, len("~0")
	}
	return nil, 0
}

// entity reads HTML's escapes.
func entity(text []byte) ([]byte, int) {
	const longest = len("&#x10ffff;")
	semicolon := bytes.IndexByte(text[:min(len(text), longest)], ';')
	encoded := string(text[:semicolon+1])
	if decoded := html.UnescapeString(encoded); decoded != encoded {
		return []byte(decoded), len(encoded)
	}
	return nil, 0
}

// doubledQuote reads a quote as YAML, SQL, CSV and shells write it between others.
func doubledQuote(text []byte) ([]byte, int) {
	for _, encoded := range []string{`'\''`, `'"'"'`, `''`, `""`} {
		if bytes.HasPrefix(text, []byte(encoded)) {
			return text[:1], len(encoded)
		}
	}
	return nil, 0
}
