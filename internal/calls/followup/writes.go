package followup

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

const (
	// confusable is how near in time two calls for one object could be taken for each other.
	confusable = 4 * time.Second
	// rememberWrites covers that time on both sides of a call.
	rememberWrites = 2*confusable + time.Second
)

// recentWrites remembers which objects the recent calls were for.
type recentWrites struct {
	mu     sync.Mutex
	recent []write
	seed   maphash.Seed
}

type write struct {
	object uint64
	callID int
	at     time.Time
}

func (w *recentWrites) key(ex *proxy.Exchange, r *webhook.Review) uint64 {
	parts := [...]string{ex.Hook.Configuration, ex.Hook.Name, r.Resource.Resource, r.Namespace, r.Name, r.Operation}
	return maphash.Comparable(w.seed, parts)
}

func (w *recentWrites) note(ex *proxy.Exchange, r *webhook.Review) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.recent == nil {
		w.seed = maphash.MakeSeed()
	}
	for len(w.recent) > 0 && ex.Start.Sub(w.recent[0].at) > rememberWrites {
		w.recent = w.recent[1:]
	}
	w.recent = append(w.recent, write{object: w.key(ex, r), callID: ex.ID, at: ex.Start})
}

// mayBeConcurrent reports whether the webhook had another call for the object
// at about that time. It says so too of a call that is too old to tell.
func (w *recentWrites) mayBeConcurrent(ex *proxy.Exchange, r *webhook.Review) bool {
	w.mu.Lock()
	defer w.mu.Unlock()

	object := w.key(ex, r)
	remembered := false
	for _, other := range w.recent {
		if other.callID == ex.ID {
			remembered = true
		} else if other.object == object && other.at.Sub(ex.Start).Abs() < confusable {
			return true
		}
	}
	return !remembered && time.Since(ex.Start) > confusable
}
