package redact

import (
	"bytes"
	"encoding/hex"
	"regexp"
	"strconv"
	"unicode"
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
		innerDepth := maxDepth // no further
		if v.nests && isText(v.data) {
			innerDepth = depth + 1
		}
		for _, part := range search(v.data, find, innerDepth) {
			found = append(found, v.locate(part))
		}
	})
	return found
}

// isText is false for what a wrong guess at an encoding gives.
func isText(data []byte) bool {
	const sampleBytes = 256
	sample := data[:min(len(data), sampleBytes)]
	odd := 0
	for _, r := range string(sample) {
		unprintable := unicode.IsControl(r) && !unicode.IsSpace(r)
		if unprintable || r == utf8.RuneError {
			odd++
		}
	}
	return odd <= len(sample)/4
}

func eachView(text []byte, visit func(view)) {
	unescape := func(marks string, decode decoder) {
		if v, ok := unescaped(text, marks, decode); ok {
			v.nests = marks == `\` // only quoted strings hold further encodings
			visit(v)
		}
	}
	unescape(`\`, backslash)
	if bytes.Contains(text, []byte(`\x`)) {
		unescape(`\`, backslashAsRunes)
	}
	unescape("%", percent)
	unescape("%+", percent)
	unescape("&", entity)
	unescape("~", pointerEscape)
	unescape(`'"`, doubledQuote)

	eachRun(text, isBase64, func(run span) { base64Views(text, run, visit) })
	eachRun(text, isHex, func(run span) { hexViews(text, run, visit) })
	eachRun(text, isInNumberList, func(run span) { numberView(text, run, visit) })
}

func isBase64(c byte) bool { return sextets[c] != 0 }

// eachRun visits the runs of like bytes that are long enough to encode a value.
func eachRun(text []byte, belongs func(byte) bool, visit func(span)) {
	const shortest = minEcho * 4 / 3
	for at := 0; at < len(text); at++ {
		start := at
		for at < len(text) && belongs(text[at]) {
			at++
		}
		if at-start > shortest {
			visit(span{start: start, end: at})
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
		data = appendBase64(data[:0], text[start:run.end])
		if len(data) < minEcho {
			return
		}

		locate := func(part span) span {
			end := start + (part.end*4+2)/3
			for end < len(text) && text[end] == '=' {
				end++
			}
			return span{start: start + part.start*4/3, end: end}
		}
		visit(view{data: data, nests: true, locate: locate})
	}
}

// appendBase64 decodes characters of both alphabets, however many there are.
func appendBase64(data, encoded []byte) []byte {
	var bits uint
	held := 0
	for _, c := range encoded {
		bits = bits<<6 | uint(sextets[c]-1)
		held += 6
		if held >= 8 {
			held -= 8
			data = append(data, byte(bits>>held))
		}
	}
	return data
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isHex(c byte) bool {
	lower := c | 0x20
	isLetter := 'a' <= lower && lower <= 'f'
	return isDigit(c) || isLetter
}

// hexViews tries both of the characters at which the encoding could start.
func hexViews(text []byte, run span, visit func(view)) {
	for start := run.start; start < run.start+2; start++ {
		data, _ := hex.AppendDecode(nil, text[start:run.end]) // an odd digit at the end is left over
		locate := func(part span) span { return span{start: start + 2*part.start, end: start + 2*part.end} }
		visit(view{data: data, nests: true, locate: locate})
	}
}

func isInNumberList(c byte) bool { return isDigit(c) || c == ',' || c == '-' || c == ' ' }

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
		return span{start: run.start + places[part.start][0], end: run.start + places[part.end-1][1]}
	}})
}
