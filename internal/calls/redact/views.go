package redact

import (
	"bytes"
	"encoding/hex"
	"html"
	"regexp"
	"sort"
	"strconv"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// A value can be written in more ways than could be listed, and within other
// encoded text at any offset. So it is the text that is decoded, in each way
// that could apply, and each result is searched for the values as they are.

// maxDepth covers a Secret's base64 in a patch that is encoded twice, in a JSON log.
const maxDepth = 5

// view is a part of a text as it reads with one encoding taken off.
type view struct {
	data []byte
	// locate returns where a part of data came from.
	locate func(span) span
	// nests says that data may hold further encodings.
	nests bool
}

// search returns what find finds in text and in its views.
func search(text []byte, find func([]byte) []span, depth int) []span {
	found := find(text)
	if depth == maxDepth {
		return found
	}
	eachView(text, func(v view) {
		inner := maxDepth
		if v.nests && isText(v.data) {
			inner = depth + 1
		}
		for _, part := range search(v.data, find, inner) {
			found = append(found, v.locate(part))
		}
	})
	return found
}

// isText is false for what a wrong guess at an encoding gives.
func isText(data []byte) bool {
	odd := 0
	for _, r := range string(data[:min(len(data), 256)]) {
		if r == utf8.RuneError || unicode.IsControl(r) && !unicode.IsSpace(r) {
			odd++
		}
	}
	return odd <= min(len(data), 256)/4
}

func eachView(text []byte, visit func(view)) {
	unescape := func(mark string, nests bool, decode decoder) {
		if v, ok := unescaped(text, mark, decode); ok {
			v.nests = nests
			visit(v)
		}
	}
	unescape(`\`, true, backslash(false))
	if bytes.Contains(text, []byte(`\x`)) {
		unescape(`\`, true, backslash(true))
	}
	unescape("%", false, percent)
	unescape("%+", false, percent)
	unescape("&", false, entity)
	unescape("~", false, pointerEscape)
	unescape(`'"`, false, doubledQuote)
	eachRun(text, func(c byte) bool { return sextets[c] != 0 }, func(run span) { base64Views(text, run, visit) })
	eachRun(text, isHex, func(run span) { hexViews(text, run, visit) })
	eachRun(text, isInNumberList, func(run span) { numberView(text, run, visit) })
}

// eachRun visits the runs of like bytes that are long enough to encode a value.
func eachRun(text []byte, belongs func(byte) bool, visit func(span)) {
	const shortest = minEcho * 4 / 3
	for at := 0; at < len(text); at++ {
		start := at
		for at < len(text) && belongs(text[at]) {
			at++
		}
		if at-start > shortest {
			visit(span{start, at})
		}
	}
}

// sextets holds one more than the value of each character of both base64 alphabets. It is never changed.
var sextets = func() (table [256]byte) {
	for i, c := range []byte("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/") {
		table[c] = byte(i + 1)
	}
	table['-'], table['_'] = table['+'], table['/']
	return table
}()

// base64Views tries each of the four characters at which the encoding could start.
func base64Views(text []byte, run span, visit func(view)) {
	data := make([]byte, 0, (run.end-run.start)*3/4)
	for start := run.start; start < run.start+4; start++ {
		data = data[:0]
		bits, held := uint(0), 0
		for _, c := range text[start:run.end] {
			bits, held = bits<<6|uint(sextets[c]-1), held+6
			if held >= 8 {
				held -= 8
				data = append(data, byte(bits>>held))
			}
		}
		if len(data) < minEcho {
			return
		}
		visit(view{data: data, nests: true, locate: func(part span) span {
			end := start + (part.end*4+2)/3
			for end < len(text) && text[end] == '=' {
				end++
			}
			return span{start + part.start*4/3, end}
		}})
	}
}

func isHex(c byte) bool { return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'f' }

func hexViews(text []byte, run span, visit func(view)) {
	for start := run.start; start < run.start+2; start++ {
		data, _ := hex.AppendDecode(nil, text[start:run.end]) // an odd digit at the end is left over
		visit(view{data: data, nests: true, locate: func(part span) span { return span{start + 2*part.start, start + 2*part.end} }})
	}
}

func isInNumberList(c byte) bool { return '0' <= c && c <= '9' || c == ',' || c == '-' || c == ' ' }

var number = regexp.MustCompile(`-?\d+`)

// numberView reads bytes as JSON, Go, Java and Python print a list of them.
func numberView(text []byte, run span, visit func(view)) {
	list := text[run.start:run.end]
	if len(bytes.Trim(list, " -")) < 2*minEcho || !bytes.ContainsAny(list, ", ") {
		return
	}
	places := number.FindAllIndex(list, -1)
	data := make([]byte, len(places))
	for i, place := range places {
		n, _ := strconv.Atoi(string(list[place[0]:place[1]])) // one that is too large is no byte anyway
		data[i] = byte(n)
	}
	visit(view{data: data, nests: true, locate: func(part span) span {
		return span{run.start + places[part.start][0], run.start + places[part.end-1][1]}
	}})
}

// A decoder reads the escape at the start of text. Its length is 0 if there is none.
type decoder func(text []byte) (decoded []byte, length int)

// unescaped decodes the escapes that start with one of the marks, if text has any.
func unescaped(text []byte, marks string, decode decoder) (view, bool) {
	type escape struct{ decoded, encoded span }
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
		data = append(append(data, text[copied:at]...), decoded...)
		escapes = append(escapes, escape{span{len(data) - len(decoded), len(data)}, span{at, at + length}})
		at += length
		copied = at
	}
	// source is where the byte at that offset of data came from.
	source := func(offset int) span {
		last := sort.Search(len(escapes), func(i int) bool { return escapes[i].decoded.start > offset }) - 1
		if last >= 0 {
			if e := escapes[last]; offset >= e.decoded.end {
				offset += e.encoded.end - e.decoded.end
			} else {
				return e.encoded
			}
		}
		return span{offset, offset + 1}
	}
	if len(escapes) == 0 {
		return view{}, false
	}
	return view{data: append(data, text[copied:]...), locate: func(part span) span {
		return span{source(part.start).start, source(part.end - 1).end}
	}}, true
}

// digits reads a number of exactly n digits.
func digits(text []byte, n, base int) (rune, bool) {
	if len(text) < n {
		return 0, false
	}
	value, err := strconv.ParseUint(string(text[:n]), base, 31)
	return rune(value), err == nil
}

// backslash reads the escapes of JSON, YAML and the common languages. With
// asRunes, \xe4 is a character, as in Python's ascii(), and not a byte.
func backslash(asRunes bool) decoder {
	return func(text []byte) ([]byte, int) {
		if len(text) < 2 {
			return nil, 0
		}
		if r, length := codePoint(text); length > 0 {
			return utf8.AppendRune(nil, r), length
		}
		if b, ok := digits(text[2:], 2, 16); ok && text[1] == 'x' {
			if asRunes {
				return utf8.AppendRune(nil, b), 4
			}
			return []byte{byte(b)}, 4
		}
		if b, ok := digits(text[1:], 3, 8); ok {
			return []byte{byte(b)}, 4
		}
		if at := bytes.IndexByte([]byte("abefnrtv0"), text[1]); at >= 0 {
			return []byte{"\a\b\x1b\f\n\r\t\v\x00"[at]}, 2
		}
		return text[1:2], 2
	}
}

// codePoint reads \u00e4, a surrogate pair, \U000000e4 and \u{e4}.
func codePoint(text []byte) (r rune, length int) {
	if r, ok := digits(text[2:], 8, 16); ok && text[1] == 'U' {
		return r, 10
	}
	if text[1] != 'u' {
		return 0, 0
	}
	if end := bytes.IndexByte(text[:min(len(text), 10)], '}'); end > 3 && text[2] == '{' {
		if r, ok := digits(text[3:], end-3, 16); ok {
			return r, end + 1
		}
	}
	r, ok := digits(text[2:], 4, 16)
	if !ok {
		return 0, 0
	}
	if rest, paired := bytes.CutPrefix(text[6:], []byte(`\u`)); paired && utf16.IsSurrogate(r) {
		low, _ := digits(rest, 4, 16) // without one, the pair is not valid
		if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
			return pair, 12
		}
	}
	return r, 6
}

func percent(text []byte) ([]byte, int) {
	if text[0] == '+' {
		return []byte{' '}, 1
	}
	if b, ok := digits(text[1:], 2, 16); ok {
		return []byte{byte(b)}, 3
	}
	return nil, 0
}

func pointerEscape(text []byte) ([]byte, int) {
	if b, ok := digits(text[1:], 1, 2); ok {
		return []byte{"~/"[b]}, 2
	}
	return nil, 0
}

func entity(text []byte) ([]byte, int) {
	const longest = len("&#x10ffff;")
	encoded := string(text[:bytes.IndexByte(text[:min(len(text), longest)], ';')+1])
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
