// Package redact keeps the values of Secrets out of everything that whdev
// prints and stores.
package redact

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/whdev/whdev/internal/jsondoc"
)

const (
	// Marker starts every placeholder.
	Marker = "[redacted"

	// minEcho is the shortest value that is looked for in free text. Shorter
	// ones would match everywhere.
	minEcho = 4
	// maxRemembered bounds the values that are looked for, in bytes and in number.
	maxRememberedBytes = 16 << 20
	maxRemembered      = 20000

	lastApplied = "kubectl.kubernetes.io/last-applied-configuration"
)

// Redactor hides Secrets. A nil Redactor hides nothing. It may be used concurrently.
type Redactor struct {
	key []byte

	mu sync.RWMutex
	// values holds each form of a recent value, under its first bytes, longest first.
	values map[[minEcho]byte][]string
	order  []string // oldest first
	bytes  int
}

// New returns a Redactor that has seen no Secret.
func New() *Redactor {
	return &Redactor{key: []byte(rand.Text()), values: map[[minEcho]byte][]string{}}
}

// placeholder differs between values, so that a diff shows what changed. It is
// keyed, so that it cannot be used to check a guess.
func (r *Redactor) placeholder(value string) string {
	mac := hmac.New(sha256.New, r.key)
	mac.Write([]byte(value))
	return fmt.Sprintf("%s %.3x]", Marker, mac.Sum(nil))
}

// Learn notes the values of the Secrets in a review, so that Text finds them.
// It must see a request before the webhook can echo it.
func (r *Redactor) Learn(review []byte) {
	if r != nil && holdsSecret(review) {
		r.hideSecrets(jsondoc.Parse(review))
	}
}

func holdsSecret(data []byte) bool { return bytes.Contains(data, []byte(`"Secret"`)) }

func (r *Redactor) learn(value string) {
	forms := []string{value, base64.StdEncoding.EncodeToString([]byte(value)), base64.RawURLEncoding.EncodeToString([]byte(value))}
	forms = append(forms, strings.TrimSpace(value), strings.Trim(string(jsondoc.Encode(value)), `"`), strings.Trim(fmt.Sprintf("%q", value), `"`))
	if marshalled, err := json.Marshal(value); err == nil {
		forms = append(forms, strings.Trim(string(marshalled), `"`))
	}
	if len(value) < minEcho {
		forms = forms[1:2] // its base64 is long enough
	}
	// Process output is read a line at a time.
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= 2*minEcho {
			forms = append(forms, line)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, form := range forms {
		if len(form) < minEcho {
			continue
		}
		start := [minEcho]byte([]byte(form[:minEcho]))
		if at, known := slices.BinarySearchFunc(r.values[start], form, longestFirst); !known {
			r.values[start] = slices.Insert(r.values[start], at, form)
			r.order, r.bytes = append(r.order, form), r.bytes+len(form)
		}
	}
	for r.bytes > maxRememberedBytes || len(r.order) > maxRemembered {
		oldest := r.order[0]
		start := [minEcho]byte([]byte(oldest[:minEcho]))
		r.order, r.bytes = r.order[1:], r.bytes-len(oldest)
		if r.values[start] = slices.DeleteFunc(r.values[start], func(v string) bool { return v == oldest }); len(r.values[start]) == 0 {
			delete(r.values, start)
		}
	}
}

func longestFirst(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) }

// Text replaces the recently seen values in free text.
func (r *Redactor) Text(text string) string {
	if r == nil {
		return text
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	if len(r.values) == 0 {
		return text
	}
	var out strings.Builder
	copied := 0
	for i := 0; i+minEcho <= len(text); i++ {
		for _, value := range r.values[[minEcho]byte([]byte(text[i:i+minEcho]))] {
			if n := echoed(text[i:], value); n > 0 {
				out.WriteString(text[copied:i] + Marker + "]")
				copied = i + n
				i = copied - 1
				break
			}
		}
	}
	if copied == 0 {
		return text
	}
	return out.String() + text[copied:]
}

// echoed is the length of value at the start of text, where it may have been
// cut short with an ellipsis.
func echoed(text, value string) int {
	n := 0
	for n < len(text) && n < len(value) && text[n] == value[n] {
		n++
	}
	if n == len(value) || strings.HasPrefix(text[n:], "…") || strings.HasPrefix(text[n:], "...") {
		return n
	}
	return 0
}

// Lines is Text for each line.
func (r *Redactor) Lines(lines []string) []string {
	hidden := make([]string, len(lines))
	for i, line := range lines {
		hidden[i] = r.Text(line)
	}
	return hidden
}

func (r *Redactor) idle() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.values) == 0
}
