// Package connection ties a run to its one cluster. It keeps the watchdog told of how to
// reach that cluster, and of which generations may have objects in it.
package connection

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

// Connection is for one goroutine at a time, apart from Client.
type Connection struct {
	// Watchdog must be set before Add and Reconnect.
	Watchdog *watchdog.Watchdog

	client      atomic.Pointer[kube.Client]
	pin         kube.Pin
	generations []string
}

// Client is the latest one.
func (c *Connection) Client() *kube.Client { return c.client.Load() }

// Connect makes the first client. It sends no request.
func (c *Connection) Connect(selection kube.Selection) error {
	client, err := kube.Connect(selection)
	c.client.Store(client)
	return err
}

// Verify binds the run to the first cluster that it meets, and refuses any other.
func (c *Connection) Verify(ctx context.Context, client *kube.Client) (err error) {
	if c.pin.UID == "" {
		c.pin, err = client.Pin(ctx)
		return err
	}
	return c.pin.Verify(ctx, client)
}

// Reconnect makes a new client, with new credentials if the user has any.
func (c *Connection) Reconnect(ctx context.Context) error {
	client, err := c.pin.Connect(ctx)
	if err != nil {
		return err
	}
	c.client.Store(client)
	c.pin.Kubeconfig = client.Kubeconfig
	c.tellWatchdog()
	return nil
}

// Add comes before a generation's first write.
func (c *Connection) Add(generation string) {
	c.generations = append(c.generations, generation)
	c.tellWatchdog()
}

// Forget comes after a generation's last object has gone.
func (c *Connection) Forget(generation string) {
	c.generations = slices.DeleteFunc(c.generations, func(other string) bool { return other == generation })
	c.tellWatchdog()
}

func (c *Connection) tellWatchdog() { c.Watchdog.Registrations(c.pin, c.generations) }

// RemoveLeftovers is a last try at the generations that their sessions could not remove.
func (c *Connection) RemoveLeftovers() error {
	ctx, cancel := context.WithTimeout(context.Background(), lastTryTimeout)
	defer cancel()
	var errs []error
	for _, generation := range slices.Clone(c.generations) {
		err := undo.Execute(ctx, c.client.Load().API, generation)
		if err == nil {
			c.Forget(generation)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
