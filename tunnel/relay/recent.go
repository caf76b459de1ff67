package relay

import (
	"bytes"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/whdev/whdev/tunnel/wire"
)

// A server-side apply converts a whole object and then parts of it, which have no namespace.
// To tell whose a part is, the relay remembers the reviews that came just before.
const (
	// applyWindow is longer than the conversions of one server-side apply lie apart.
	applyWindow = 5 * time.Second
	// A server-side apply converts one object at a time, in a few reviews.
	maxRecentReviews = 64
	maxRecentBytes   = 8 << 20
)

// recentObjects are those that one conversion webhook has just taken or returned.
type recentObjects struct {
	mu      sync.Mutex
	last    time.Time
	reviews []recentReview
	bytes   int
}

// recentReview is parsed only if a part of an object comes, which is rare.
type recentReview struct {
	request, response []byte
	at                time.Time
}

func (r recentReview) size() int { return len(r.request) + len(r.response) }

func (r *recentObjects) note(request wire.Request, response wire.Response) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = time.Now()
	review := recentReview{request: request.Body, response: response.Body, at: r.last}
	if review.size() > maxRecentBytes {
		return
	}
	r.reviews = append(r.reviews, review)
	r.bytes += review.size()
	for len(r.reviews) > maxRecentReviews || r.bytes > maxRecentBytes {
		r.bytes -= r.reviews[0].size()
		r.reviews = slices.Delete(r.reviews, 0, 1)
	}
}

func (r *recentObjects) isIdle() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.last) > applyWindow
}

// havePart reports whether part could be one of an object that was just converted.
func (r *recentObjects) havePart(part json.RawMessage) bool {
	r.mu.Lock()
	reviews := slices.Clone(r.reviews)
	r.mu.Unlock()

	hasIt := func(whole json.RawMessage) bool { return isPartOf(part, whole) }
	for _, review := range slices.Backward(reviews) {
		if time.Since(review.at) > applyWindow {
			break
		}
		taken := fieldsOf(review.request).object("request").list("objects")
		isOneWhole := len(taken) == 1 && namespaceOf(taken[0]) != ""
		if !isOneWhole {
			continue
		}
		returned := fieldsOf(review.response).object("response").list("convertedObjects")
		if hasIt(taken[0]) || slices.ContainsFunc(returned, hasIt) {
			return true
		}
	}
	return false
}

// isPartOf reports whether removing fields and items from whole can give part. What is emptied may become null.
func isPartOf(part, whole json.RawMessage) bool {
	if bytes.Equal(part, whole) || string(part) == "null" {
		return true
	}
	switch part[0] {
	case '{':
		return fieldsArePartOf(fieldsOf(part), fieldsOf(whole))
	case '[':
		return itemsArePartOf(listOf(part), listOf(whole))
	}
	bothAreText := part[0] == '"' && whole[0] == '"'
	return bothAreText && textOf(part) == textOf(whole) // two encoders escape differently
}

func fieldsArePartOf(part, whole fields) bool {
	for key, value := range part {
		if whole[key] == nil || !isPartOf(value, whole[key]) {
			return false
		}
	}
	return true
}

// itemsArePartOf expects the items in the order that the whole list has them in.
func itemsArePartOf(part, whole []json.RawMessage) bool {
	for _, item := range whole {
		if len(part) > 0 && isPartOf(part[0], item) {
			part = part[1:]
		}
	}
	return len(part) == 0
}
