package watchdog

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/whdev/whdev/internal/base/debuglog"
	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/local/process"
	"github.com/whdev/whdev/internal/registration/undo"
)

const (
	// cleanUpLimit is how long the watchdog tries to reach the cluster after whdev has ended.
	cleanUpLimit = 2 * time.Minute
	retryPause   = time.Second / 2
	// writeInFlight is how long a write that whdev sent just before its end may take to land.
	writeInFlight = time.Second / 4
)

// Serve is the watchdog process. It returns after its input has ended.
func Serve(ctx context.Context, pipe io.Reader) error {
	messages := decode(pipe)
	latest := &orders{}
	for {
		select {
		case next, isOpen := <-messages:
			if !isOpen {
				return latest.cleanUp(ctx)
			}
			if next != nil {
				latest = next
			}
		case <-time.After(timeouts.WatchdogAfterSilence):
			// A suspended run rebuilds itself when it wakes, so its processes and files stay.
			if latest.unregister(ctx, "whdev is silent", timeouts.WatchdogAfterSilence) == nil {
				latest.Generations = nil
			}
		}
	}
}

// decode returns the orders as they come, with nil for a heartbeat.
func decode(pipe io.Reader) <-chan *orders {
	messages := make(chan *orders)
	go func() {
		defer close(messages)
		decoder := json.NewDecoder(pipe)
		for {
			var next *orders
			if decoder.Decode(&next) != nil {
				return
			}
			messages <- next
		}
	}()
	return messages
}

func (o *orders) cleanUp(ctx context.Context) error {
	for _, id := range o.Trees {
		process.KillTree(id)
	}
	var errs []error
	for _, path := range o.Paths {
		errs = append(errs, os.RemoveAll(path))
	}
	errs = append(errs, o.unregister(ctx, "whdev has ended", cleanUpLimit))
	return errors.Join(errs...)
}

// unregister takes the run out of the cluster, and tries for as long as limit.
func (o *orders) unregister(ctx context.Context, reason string, limit time.Duration) error {
	if len(o.Generations) == 0 {
		return nil
	}
	file := debuglog.Open(o.DebugLog)
	defer file.Close()
	log := file.Named("watchdog").With(zap.Strings("generations", o.Generations))
	log.Info("removing the run from the cluster", zap.String("reason", reason))

	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := o.undoInTwoPasses(ctx); err != nil {
		log.Error("the run is not removed", zap.Error(err))
		return err
	}
	log.Info("the run is removed")
	return nil
}

// undoInTwoPasses keeps the plan through the first pass, so that the second meets any write
// that was still on its way.
func (o *orders) undoInTwoPasses(ctx context.Context) error {
	if err := undo.Retry(ctx, retryPause, func() error { return o.each(ctx, undo.Revert) }); err != nil {
		return err
	}
	if err := timeouts.Sleep(ctx, writeInFlight); err != nil {
		return err
	}
	return undo.Retry(ctx, retryPause, func() error { return o.each(ctx, undo.Execute) })
}

// each connects anew, and takes a step for each generation.
func (o *orders) each(ctx context.Context, step func(context.Context, rawclient.API, string) error) error {
	client, err := o.Cluster.Connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	var errs []error
	for _, generation := range o.Generations {
		errs = append(errs, step(ctx, client.API, generation))
	}
	return errors.Join(errs...)
}
