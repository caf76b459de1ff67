package tunnel

import (
	"encoding/json"
	"sync"

	"github.com/whdev/whdev/tunnel/wire"
)

// Unseen are the calls that the relay passed on within the cluster, and that were never observed.
type Unseen struct {
	ByPath map[string]int
	// IsExact is false if there may be more, because the relay restarted or gave no last count.
	IsExact bool
}

// Unseen is what is known after the relay's goodbye.
func (c *Client) Unseen() Unseen {
	c.taps.mu.Lock()
	defer c.taps.mu.Unlock()
	return c.taps.unseen
}

// observations counts those that have come since the relay's start.
type observations struct {
	mu           sync.Mutex
	byPath       map[string]int
	hasRestarted bool
	unseen       Unseen
}

func (o *observations) note(path string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byPath == nil {
		o.byPath = map[string]int{}
	}
	o.byPath[path]++
}

func (o *observations) restart() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.byPath = nil
	o.hasRestarted = true
}

// settle compares them with the relay's own count.
func (o *observations) settle(payload []byte) error {
	var passedOn wire.PassedOn
	if err := json.Unmarshal(payload, &passedOn); err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unseen = Unseen{ByPath: map[string]int{}, IsExact: !o.hasRestarted}
	for path, count := range passedOn {
		o.unseen.ByPath[path] = max(count-o.byPath[path], 0)
	}
	return nil
}
