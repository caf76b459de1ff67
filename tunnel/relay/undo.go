package relay

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/undo"
)

const (
	checkLimit      = 8 * time.Second
	checkRetryEvery = 50 * time.Millisecond

	undoLimit      = time.Hour
	undoRetryEvery = 500 * time.Millisecond
	// The relay's permissions go with the owner ClusterRole, so refusals mean that the run is gone.
	// An API server that has just started also refuses for a moment, so a few prove nothing.
	maxRefusals = 20
)

// canUndo verifies that the relay can read its plan, before anything relies on it.
func canUndo(api rawclient.API, generation string) error {
	ctx, cancel := context.WithTimeout(context.Background(), checkLimit)
	defer cancel()
	return undo.Retry(ctx, checkRetryEvery, func() error {
		if _, err := undo.Load(ctx, api, generation); err != nil {
			return fmt.Errorf("the relay cannot read its undo plan from the API server, so it could not clean up "+
				"(does a NetworkPolicy block its egress?): %w", err)
		}
		return nil
	})
}

// undoRun carries out the plan, and tries again until that works.
func undoRun(api rawclient.API, generation string) error {
	ctx, cancel := context.WithTimeout(context.Background(), undoLimit)
	defer cancel()
	refusals := 0
	return undo.Retry(ctx, undoRetryEvery, func() error {
		err := undo.Execute(ctx, api, generation)
		if rawclient.HasCode(err, http.StatusForbidden) || rawclient.HasCode(err, http.StatusUnauthorized) {
			refusals++
		}
		if err == nil || refusals > maxRefusals {
			return nil
		}
		log.Print("cleaning up: ", err)
		return err
	})
}
