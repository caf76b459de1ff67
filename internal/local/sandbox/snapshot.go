package sandbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube/names"
)

const (
	// A snapshot is taken once nothing has been written for quietFor, or else after quietLimit.
	quietFor   = 100 * time.Millisecond
	quietLimit = 3 * time.Second
)

// Snapshot is all that a sandbox held at one time. It is for one goroutine at a time.
//
// It works on etcd, below the API server. So no finalizer, grace period or webhook can keep an object,
// and it takes in what the user's controllers wrote. Watches see each change as they would any other.
type Snapshot struct {
	store   etcd
	entries map[string]entry
}

// Snapshot waits for the writes that programs make as they start, so that those are kept.
func (s *Sandbox) Snapshot(ctx context.Context) (*Snapshot, error) {
	giveUp := time.Now().Add(quietLimit)
	for {
		entries, err := s.store.list(ctx, true)
		if err != nil {
			return nil, err
		}
		snapshot := &Snapshot{store: s.store, entries: map[string]entry{}}
		for _, stored := range entries {
			snapshot.entries[string(stored.Key)] = stored
		}
		if err := timeouts.Sleep(ctx, quietFor); err != nil {
			return nil, err
		}

		changed, err := snapshot.compare(ctx)
		if err != nil || changed.isEmpty() || time.Now().After(giveUp) {
			return snapshot, err
		}
	}
}

// changes are what a sandbox has that a snapshot has not, and the reverse.
type changes struct {
	added []entry
	// outdated are the snapshot's entries that have changed or gone.
	outdated []entry
}

func (c changes) isEmpty() bool { return len(c.added) == 0 && len(c.outdated) == 0 }

func (s *Snapshot) compare(ctx context.Context) (changes, error) {
	current, err := s.store.list(ctx, false)
	if err != nil {
		return changes{}, err
	}
	return changesSince(s.entries, current), nil
}

func changesSince(kept map[string]entry, current []entry) (c changes) {
	outdated := maps.Clone(kept)
	for _, now := range current {
		key := string(now.Key)
		before, wasThere := kept[key]
		switch {
		case !wasThere:
			c.added = append(c.added, now)
		case before.Revision == now.Revision || isRenewed(key):
			delete(outdated, key)
		}
	}
	c.outdated = slices.Collect(maps.Values(outdated))
	return c
}

// isRenewed is true of what its holder keeps writing, and would lose if it were put back.
func isRenewed(key string) bool {
	prefixes := []string{"leases/", "masterleases/", "peerserverleases/", "clusterroles/" + names.RunPrefix}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, firstKey+prefix) })
}

// Restore deletes what was made since the snapshot, and puts back what was changed or deleted.
// It reports whether there was any such thing.
func (s *Snapshot) Restore(ctx context.Context) (wasChanged bool, err error) {
	changed, err := s.compare(ctx)
	if err != nil {
		return false, err
	}
	err = parallel.FirstError(changed.added, func(added entry) error { return s.store.delete(ctx, added.Key) })
	for _, kept := range changed.outdated {
		revision, putErr := s.store.put(ctx, kept.Key, kept.Value)
		kept.Revision = revision
		s.entries[string(kept.Key)] = kept
		err = errors.Join(err, putErr)
	}
	return !changed.isEmpty(), err
}
