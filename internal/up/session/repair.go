package session

import (
	"context"
	"time"

	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
)

const (
	repairTimeout = time.Minute
	// repairAtExit is how long a run's exit waits for a repair that is under way.
	repairAtExit = 2 * time.Second
)

// RepairCRDs starts a registration.Repair in the background, since listing CRDs takes
// long on a large cluster. Finish waits a moment for it, and then ends it.
func (s *Session) RepairCRDs(ctx context.Context) (finish func()) {
	ctx, cancel := context.WithTimeout(ctx, repairTimeout)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := s.repairCRDs(ctx); err != nil && ctx.Err() == nil {
			s.Console.WarnOnce("%v; whdev down tries again", err)
		}
	}()
	return func() {
		defer cancel()
		select {
		case <-done:
		case <-time.After(repairAtExit):
		}
	}
}

func (s *Session) repairCRDs(ctx context.Context) error {
	crds, err := inventory.ListCRDs(ctx, s.Planner.Client)
	if err != nil {
		return err
	}
	repairs, err := registration.Repair(ctx, s.Planner.Client, crds)
	for _, repair := range repairs {
		s.Console.Say("%s", repair)
	}
	return err
}
