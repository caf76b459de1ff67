// Package redact keeps the values of Secrets out of everything that whdev
// prints and stores. It does so in two ways. What a call about a Secret holds is
// shown only where whdev knows what it is, and is withheld otherwise. And all
// text is searched for parts of the values that were lately seen, however encoded.
// Such a part is called an echo.
//
// A Redactor learns values through Learn, Witness and Keep. Request, Response and Body
// hide the parts of a call, Text and Lines free text, and Output what the webhook prints.
package redact

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

const (
	// Marker starts every placeholder.
	Marker = "[redacted"
	// Withheld stands for an echo, and for what whdev could not parse.
	Withheld = Marker + "]"

	// maxUnread bounds the bodies that wait to be learnt from.
	maxUnread = 32 << 20
)

var isPlaceholder = regexp.MustCompile(`^\[redacted( [0-9a-f]{6})?\]$`).MatchString

// Redactor hides Secrets. A nil Redactor hides nothing. It may be used concurrently.
type Redactor struct {
	key       []byte
	output    heldOutput
	sawSecret atomic.Bool

	// unread are requests and answers whose values are not yet in the index.
	// Reading them is left to whoever needs it, so that no call waits for it.
	unreadMu    sync.Mutex
	unread      []func() []string
	unreadBytes int

	mu sync.Mutex
	// indexes are the current one and the one before it, if a value has been seen.
	indexes []*index
	// kept has the values that are never forgotten, if there are any.
	kept       *index
	keptValues []string
}

// New returns a Redactor that has seen no Secret.
func New() *Redactor { return &Redactor{key: []byte(rand.Text())} }

// Afresh returns a Redactor that knows only the values which this one was given to Keep. That may be nil.
func (r *Redactor) Afresh() *Redactor {
	fresh := New()
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		fresh.Keep(r.keptValues...)
	}
	return fresh
}

// placeholder differs between values, so that a diff shows what changed. It is
// keyed, so that it cannot be used to check a guess.
func (r *Redactor) placeholder(value string) string {
	mac := hmac.New(sha256.New, r.key)
	mac.Write([]byte(value))
	return fmt.Sprintf("%s %.3x]", Marker, mac.Sum(nil))
}

// HoldsSecret is a quick test that is true of every review with a Secret in it.
func HoldsSecret(data []byte) bool { return bytes.Contains(data, []byte(`"Secret"`)) }

// Learn notes the values of the Secrets in a review, so that Text finds them.
// It must see a request before the webhook can echo it.
func (r *Redactor) Learn(review []byte) {
	if r != nil && HoldsSecret(review) {
		r.sawSecret.Store(true)
		r.learnLater(len(review), func() []string { return valuesIn(jsondoc.Parse(review)) })
	}
}

// LearnAnswer notes the values that a webhook's answer would put in a Secret.
func (r *Redactor) LearnAnswer(body []byte) {
	if r != nil && len(body) > 0 {
		r.learnLater(len(body), func() []string { return valuesInAnswer(body) })
	}
}

// Keep notes values that the webhook has from its start, and so may print at any time.
func (r *Redactor) Keep(values ...string) {
	if r == nil || len(values) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.kept == nil {
		r.kept = newIndex()
	}
	for _, value := range values {
		r.kept.add(value)
		if !slices.Contains(r.keptValues, value) {
			r.keptValues = append(r.keptValues, value)
		}
	}
}

func (r *Redactor) learnLater(size int, values func() []string) {
	r.unreadMu.Lock()
	r.unread = append(r.unread, values)
	r.unreadBytes += size
	tooMany := r.unreadBytes > maxUnread
	r.unreadMu.Unlock()

	if tooMany {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.catchUp()
	}
}

// catchUp adds the unread values to the index. Its caller holds mu.
func (r *Redactor) catchUp() {
	r.unreadMu.Lock()
	unread := r.unread
	r.unread = nil
	r.unreadBytes = 0
	r.unreadMu.Unlock()

	for _, read := range unread {
		values := slices.DeleteFunc(read(), isPlaceholder)
		if len(values) == 0 {
			continue
		}
		current := r.indexWithRoom()
		slices.Sort(values)
		for _, value := range slices.Compact(values) {
			current.add(value)
		}
	}
}

// indexWithRoom starts a new index when the current one is full, and forgets the one before that.
func (r *Redactor) indexWithRoom() *index {
	if len(r.indexes) == 0 {
		r.indexes = []*index{newIndex()}
	} else if r.indexes[0].isFull() {
		r.indexes = []*index{newIndex(), r.indexes[0]}
	}
	return r.indexes[0]
}

func (r *Redactor) knowsAny() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.allIndexes()) > 0
}

// allIndexes has every value that is known by now. Its caller holds mu.
func (r *Redactor) allIndexes() []*index {
	r.catchUp()
	if r.kept == nil {
		return r.indexes
	}
	return append([]*index{r.kept}, r.indexes...)
}

// echoes returns the parts of text that hold at least that many bytes of a value in a row.
func (r *Redactor) echoes(text []byte, length int) []span {
	return r.echoesOver(text, threshold{length: length})
}

func (r *Redactor) echoesOver(text []byte, least threshold) []span {
	r.mu.Lock()
	defer r.mu.Unlock()
	indexes := r.allIndexes()
	if len(indexes) == 0 {
		return nil
	}

	inAnyIndex := func(data []byte) (found []span) {
		for _, x := range indexes {
			found = append(found, x.find(data, least)...)
		}
		return found
	}
	return search(text, inAnyIndex, 0)
}

// Text replaces the lately seen values in free text, and the parts of them.
func (r *Redactor) Text(text string) string { return r.hideEchoes(text, minEcho) }

func (r *Redactor) hideEchoes(text string, least int) string {
	if r == nil || len(text) < least || isPlaceholder(text) {
		return text
	}
	return replace(text, r.echoes([]byte(text), least))
}

// replace puts one Withheld for each group of parts that touch.
func replace(text string, parts []span) string {
	if len(parts) == 0 {
		return text
	}
	slices.SortFunc(parts, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	copied := 0
	for i, part := range parts {
		part = wholeCharacters(text, part)
		if part.start > copied || i == 0 {
			out.WriteString(text[copied:part.start] + Withheld)
		}
		copied = max(copied, part.end)
	}
	return out.String() + text[copied:]
}

// wholeCharacters widens a part so that it cuts no character in two.
func wholeCharacters(text string, part span) span {
	for n := 1; n < utf8.UTFMax && part.start > 0 && !utf8.RuneStart(text[part.start]); n++ {
		part.start--
	}
	for n := 1; n < utf8.UTFMax && part.end < len(text) && !utf8.RuneStart(text[part.end]); n++ {
		part.end++
	}
	return part
}

// Lines is Text for each line. It also finds a value that spans several.
func (r *Redactor) Lines(lines []string) []string {
	hidden := append([]string{}, lines...)
	if r == nil || len(lines) == 0 || !r.knowsAny() {
		return hidden
	}

	starts := make([]int, len(lines)) // of each line in the joined text
	for i := range lines[1:] {
		starts[i+1] = starts[i] + len(lines[i]) + 1
	}
	parts := make([][]span, len(lines))
	for _, echo := range r.echoes([]byte(strings.Join(lines, "\n")), minEcho) {
		first := sort.SearchInts(starts, echo.start+1) - 1
		for i := first; i < len(lines) && starts[i] < echo.end; i++ {
			inLine := span{start: max(echo.start-starts[i], 0), end: min(echo.end-starts[i], len(lines[i]))}
			if inLine.start < inLine.end {
				parts[i] = append(parts[i], inLine)
			}
		}
	}

	for i, line := range lines {
		hidden[i] = replace(line, parts[i])
	}
	return hidden
}
