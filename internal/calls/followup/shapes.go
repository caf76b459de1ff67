package followup

import (
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

const (
	// maxShapes bounds those that are remembered. Past it they are all new again.
	maxShapes = 10_000
	// maxWaitingTrips and maxWaitingBytes bound the objects that wait for their round trip.
	maxWaitingTrips = 512
	maxWaitingBytes = 32 << 20
	// soundFor is how long a round trip without a loss counts, since the user may restart the webhook unseen.
	soundFor = time.Minute
)

// shape stands for a conversion's direction, and the set of fields that its object has.
type shape uint64

// shapeOf tells a zero from a field's other values, since the loss of one may not show with the other.
// How many items a list has does not count.
func shapeOf(object jsondoc.Value, to string) shape {
	fields := map[string]bool{}
	jsondoc.Walk(object, func(at jsondoc.Path, value jsondoc.Value) bool {
		switch value.(type) {
		case jsondoc.Object, jsondoc.List:
		default:
			pointer := slices.DeleteFunc(slices.Clone(at), jsondoc.IsIndex).Pointer()
			fields[pointer+" "+strconv.FormatBool(jsondoc.IsZero(value))] = true
		}
		return !at.Under("metadata")
	})

	hash := fnv.New64a()
	direction := []string{to, jsondoc.Get[string](object, "apiVersion"), jsondoc.Get[string](object, "kind")}
	for _, part := range append(direction, slices.Sorted(maps.Keys(fields))...) {
		_, _ = hash.Write([]byte(part + "\x00"))
	}
	return shape(hash.Sum64())
}

// shapes remembers which have been taken there and back. The zero value is ready, and may be used concurrently.
type shapes struct {
	mu sync.Mutex
	// dueAt is when each is to be tried again. It is zero for one that waits, or whose loss is reported.
	dueAt                 map[shape]time.Time
	waiting, waitingBytes int
}

// claim reports whether a trip is to be made, and then release must follow. A shape
// for which there is no room stays new.
func (s *shapes) claim(t trip) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	dueAt, isKnown := s.dueAt[t.shape]
	isDue := !dueAt.IsZero() && !time.Now().Before(dueAt)
	isNew := !isKnown || isDue
	if !isNew || s.waiting >= maxWaitingTrips || s.waitingBytes >= maxWaitingBytes {
		return false
	}
	if s.dueAt == nil || len(s.dueAt) >= maxShapes {
		s.dueAt = map[shape]time.Time{}
	}
	s.dueAt[t.shape] = time.Time{}
	s.waiting++
	s.waitingBytes += t.size()
	return true
}

func (s *shapes) release(t trip) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting--
	s.waitingBytes -= t.size()
	if _, isKnown := s.dueAt[t.shape]; !isKnown {
		return
	}
	switch t.result {
	case unanswered:
		delete(s.dueAt, t.shape)
	case sound:
		s.dueAt[t.shape] = time.Now().Add(soundFor)
	}
}

func (s *shapes) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dueAt = nil
}
