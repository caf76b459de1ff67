package relay

import (
	"bytes"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// applyWindow is longer than the conversions of one server-side apply lie apart.
	applyWindow = 5 * time.Second
	// A server-side apply converts one object at a time, in a few reviews.
	maxRecentReviews, maxRecentBytes = 64, 8 << 20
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
	review := recentReview{request.Body, response.Body, r.last}
	if review.size() > maxRecentBytes {
		return
	}
	r.reviews, r.bytes = append(r.reviews, review), r.bytes+review.size()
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

func (r *recentObjects) havePart(part json.RawMessage) bool {
	r.mu.Lock()
	reviews := slices.Clone(r.reviews)
	r.mu.Unlock()
	for _, review := range slices.Backward(reviews) {
		if time.Since(review.at) > applyWindow {
			break
		}
		taken := fieldsOf(fieldsOf(review.request)["request"]).list("objects")
		if isOneWhole := len(taken) == 1 && namespaceOf(taken[0]) != ""; !isOneWhole {
			continue
		}
		returned := fieldsOf(fieldsOf(review.response)["response"]).list("convertedObjects")
		if slices.ContainsFunc(slices.Concat(taken, returned), func(whole json.RawMessage) bool { return isPartOf(part, whole) }) {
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
		all := fieldsOf(whole)
		for key, field := range fieldsOf(part) {
			if all[key] == nil || !isPartOf(field, all[key]) {
				return false
			}
		}
		return true
	case '[':
		missing := listOf(part)
		for _, item := range listOf(whole) {
			if len(missing) > 0 && isPartOf(missing[0], item) {
				missing = missing[1:]
			}
		}
		return len(missing) == 0
	}
	isText := part[0] == '"' && whole[0] == '"'
	return isText && textOf(part) == textOf(whole) // two encoders escape differently
}
