package up

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/registration/watchdog"
)

// lastTryTimeout bounds the last try at what earlier sessions could not remove.
const lastTryTimeout = 3 * time.Second

// cluster is a run's one cluster. It keeps the watchdog told of how to reach it, and
// of which generations may have objects in it.
type cluster struct {
	// client is read by other goroutines, and replaced by reconnect.
	client      atomic.Pointer[kube.Client]
	pin         kube.Pin
	generations []string
	watchdog    *watchdog.Watchdog
}

func (c *cluster) connect(selection kube.Selection) error {
	client, err := kube.Connect(selection)
	c.client.Store(client)
	return err
}

// verify binds the run to the first cluster that it meets, and refuses any other.
func (c *cluster) verify(ctx context.Context, client *kube.Client) (err error) {
	if c.pin.UID == "" {
		c.pin, err = client.Pin(ctx)
		return err
	}
	return c.pin.Verify(ctx, client)
}

// reconnect makes a new client, with new credentials if the user has any.
func (c *cluster) reconnect(ctx context.Context) error {
	client, err := c.pin.Connect(ctx)
	if err != nil {
		return err
	}
	c.client.Store(client)
	c.pin.Kubeconfig = client.Kubeconfig
	c.tellWatchdog()
	return nil
}

// add comes before a generation's first write.
func (c *cluster) add(generation string) {
	c.generations = append(c.generations, generation)
	c.tellWatchdog()
}

// forget comes after a generation's last object has gone.
func (c *cluster) forget(generation string) {
	c.generations = slices.DeleteFunc(c.generations, func(other string) bool { return other == generation })
	c.tellWatchdog()
}

func (c *cluster) tellWatchdog() { c.watchdog.Registrations(c.pin, c.generations) }

// removeLeftovers is a last try at the generations that their sessions could not remove.
func (c *cluster) removeLeftovers() error {
	ctx, cancel := context.WithTimeout(context.Background(), lastTryTimeout)
	defer cancel()
	var errs []error
	for _, generation := range slices.Clone(c.generations) {
		err := undo.Execute(ctx, c.client.Load().API, generation)
		if err == nil {
			c.forget(generation)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
