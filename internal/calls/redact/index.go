package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strings"
)

const (
	// minEcho is the shortest value that is looked for. Shorter ones would match everywhere.
	minEcho = 4
	// window is the shortest part of a password or token that is looked for.
	window = 8
	// longRun is the shortest part of a document, whose ordinary words are no secret.
	longRun = 12
	// maxToken is the longest value that counts as a token, and not as a document.
	maxToken = 4 << 10
	// Of a value over maxDense only every stride-th window is kept, which still
	// finds any 16 bytes of it in a row.
	maxDense = 4 << 10
	stride   = 4

	// maxWindows is what one index holds: 4 MiB of large values, or 1 MiB of small ones.
	maxWindows     = 1 << 20
	filterWordBits = 18
	maxRegistries  = 256
)

// span is a part of a text, in bytes.
type span struct{ start, end int }

// index finds parts of values, in time that does not grow with their number.
type index struct {
	// windows is true for those of a token.
	windows map[[window]byte]bool
	// starts has the first bytes of each value, at each length below window. It is true for a whole value.
	starts map[string]bool
	// registries are those of pull Secrets. An image's name is no echo of them.
	registries []string
	// filter has the windows, and the first bytes of the starts.
	filter filter
}

func newIndex() *index { return &index{windows: map[[window]byte]bool{}, starts: map[string]bool{}} }

func (x *index) isFull() bool { return len(x.windows)+len(x.starts) >= maxWindows }

// filter is a Bloom filter. It spares most look-ups in a map, which are slow once that outgrows the processor's cache.
type filter [1 << filterWordBits]uint64

// filterPlace takes one word, and three bits in it, from separate parts of a Fibonacci hash.
func filterPlace(key uint64) (word, mask uint64) {
	hash := key * 0x9e3779b97f4a7c15
	word = hash >> (64 - filterWordBits)
	mask = 1<<(hash>>40%64) | 1<<(hash>>34%64) | 1<<(hash>>28%64)
	return word, mask
}

func (f *filter) add(key uint64) {
	word, mask := filterPlace(key)
	f[word] |= mask
}

func (f *filter) mayHave(key uint64) bool {
	word, mask := filterPlace(key)
	return f[word]&mask == mask
}

func startKey(data []byte) uint64 { return uint64(binary.LittleEndian.Uint32(data)) }

func windowKey(data []byte) uint64 { return binary.LittleEndian.Uint64(data) }

func (x *index) add(value string) {
	trimmed := strings.TrimSpace(value)
	isDocument := len(trimmed) > maxToken || strings.Contains(trimmed, "\n") || strings.HasPrefix(trimmed, `{"`)
	switch {
	case len(trimmed) < minEcho:
		x.addToken([]byte(base64.StdEncoding.EncodeToString([]byte(value)))) // that is long enough
	case isDocument && len(trimmed) >= longRun:
		x.addDocument(value)
	default:
		x.addToken([]byte(trimmed))
	}
}

func (x *index) addDocument(value string) {
	x.addWindows([]byte(value), false)
	trimmed := strings.TrimSpace(value)
	for _, registry := range registriesIn(trimmed) {
		if len(x.registries) < maxRegistries && !slices.Contains(x.registries, registry) {
			x.registries = append(x.registries, registry)
		}
	}

	// Process output comes a line at a time, so a line that is too short for a long run counts as a token.
	for line := range strings.Lines(trimmed) {
		line = strings.TrimSpace(line)
		if len(line) >= window && len(line) < longRun {
			x.addWindows([]byte(line), true)
		}
	}
}

func (x *index) addToken(value []byte) {
	for n := minEcho; n < window && n <= len(value); n++ {
		start := string(value[:n])
		isWhole := n == len(value)
		x.starts[start] = x.starts[start] || isWhole
		x.filter.add(startKey(value))
	}
	x.addWindows(value, true)
}

// counts reports whether a run of matching bytes is an echo.
func (x *index) counts(run []byte, ofToken bool, least threshold) bool {
	if len(run) < least.length {
		return false
	}
	if ofToken {
		return true
	}
	return !least.onlyTokens && len(run) >= longRun && !x.isRegistry(run)
}

func (x *index) addWindows(value []byte, isToken bool) {
	step := 1
	if len(value) > maxDense {
		step = stride
	}
	for at := 0; at+window <= len(value); at += step {
		key := [window]byte(value[at:])
		x.windows[key] = isToken || x.windows[key]
		x.filter.add(windowKey(key[:]))
	}
}

// threshold says which echoes count.
type threshold struct {
	// length is the fewest bytes in a row.
	length int
	// onlyTokens leaves documents out.
	onlyTokens bool
}

func (x *index) isRegistry(run []byte) bool {
	address := string(bytes.Trim(run, " \n\t\":/"))
	return slices.ContainsFunc(x.registries, func(registry string) bool { return strings.Contains(registry, address) })
}

// find returns the parts of data that are parts of values. Matches that overlap make one run.
func (x *index) find(data []byte, least threshold) (found []span) {
	var run span
	var ofToken bool
	endRun := func() {
		if x.counts(data[run.start:run.end], ofToken, least) {
			found = append(found, run)
		}
	}

	for at := 0; at+minEcho <= len(data); at++ {
		length, isToken := x.match(data[at:])
		if length == 0 {
			continue
		}
		if at >= run.end {
			endRun()
			run = span{start: at, end: at}
			ofToken = false
		}
		run.end = max(run.end, at+length)
		ofToken = ofToken || isToken
	}
	endRun()
	return found
}

// match is the length of the window or short value at the start of data, which
// may also be the start of a value that an ellipsis cuts short.
func (x *index) match(data []byte) (length int, isToken bool) {
	if len(data) >= window && x.filter.mayHave(windowKey(data)) {
		ofToken, known := x.windows[[window]byte(data)]
		if ofToken {
			return window, true
		}
		if known {
			length = window
		}
	}
	if !x.filter.mayHave(startKey(data)) {
		return length, false
	}

	for n := min(window-1, len(data)); n >= minEcho; n-- {
		isWhole, known := x.starts[string(data[:n])]
		isCutShort := known && startsWithEllipsis(data[n:])
		if isWhole || isCutShort {
			return max(length, n), true
		}
	}
	return length, false
}

func startsWithEllipsis(text []byte) bool {
	return bytes.HasPrefix(text, []byte("…")) || bytes.HasPrefix(text, []byte("..."))
}
