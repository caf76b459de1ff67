// Package followup finds what one call cannot show, by asking the cluster or
// the webhook afterwards. It is rate-limited, and off every call's path.
package followup

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/proxy"
)

const (
	// Each kind of follow-up may start this often, after a burst.
	perSecond, burst = 2, 20
	timeLimit        = 20 * time.Second
)

// Cluster gives the run's current connection.
type Cluster func() *kube.Client

// Checker follows calls up.
type Checker struct {
	life     context.Context //nolint:containedctx // follow-ups start after their calls have ended
	cluster  Cluster
	target   *proxy.Target
	update   func(id int, u *records.Update)
	safely   func(func())
	analyzer *analyze.Analyzer

	readBacks, policies, conversions, logs *rate.Limiter
	writes                                 writes
	// roundTrips are the shapes of object that have been converted back.
	roundTrips map[uint64]bool
}

// New returns a checker that tells update what it finds. Each check runs within safely.
func New(life context.Context, cluster Cluster, target *proxy.Target, update func(id int, u *records.Update), safely func(func())) *Checker {
	limit := func() *rate.Limiter { return rate.NewLimiter(perSecond, burst) }
	return &Checker{
		life: life, cluster: cluster, target: target, update: update, safely: safely, analyzer: analyze.NewAnalyzer(),
		readBacks: limit(), policies: limit(), conversions: limit(), logs: rate.NewLimiter(0.5, 3), roundTrips: map[uint64]bool{},
	}
}

// Consider starts whatever a call needs. It is for one goroutine, and never waits.
func (c *Checker) Consider(ex *proxy.Exchange, report analyze.Report) {
	start := func(limit *rate.Limiter, check func(context.Context, *proxy.Exchange, analyze.Report) *records.Update) {
		if !limit.Allow() {
			return
		}
		go c.safely(func() {
			ctx, cancel := context.WithTimeout(c.life, timeLimit)
			defer cancel()
			if u := check(ctx, ex, report); u != nil && c.life.Err() == nil {
				c.update(ex.ID, u)
			}
		})
	}
	review := report.Review
	if ex.Hook.Type == proxy.Mutating && !review.DryRun && review.Name != "" && (review.Operation == "CREATE" || review.Operation == "UPDATE") {
		c.writes.note(ex, review)
		if report.Verdict == analyze.Patched {
			start(c.readBacks, c.readBack)
		}
	}
	switch {
	case report.Verdict == analyze.Patched && review.Operation == "CREATE" && review.ObjectKind.Kind == "Pod" && review.ObjectKind.Group == "":
		start(c.policies, c.podPolicies)
	case ex.Hook.Tapped && (findings.Has(report.Findings, findings.HandlerPanic) || ex.Response.Status >= 500):
		start(c.logs, c.podLog)
	case report.Verdict == analyze.Converted && c.conversions.Tokens() >= 1 && c.isNewShape(review):
		start(c.conversions, c.roundTrip)
	case ex.Hook.Type == proxy.Conversion && report.Verdict == analyze.Failed && len(review.Objects) > 1 && (ex.Failure == nil || ex.Failure.Kind == proxy.Closed):
		start(c.conversions, c.culprit)
	}
}

func found(all ...findings.Finding) *records.Update {
	if len(all) == 0 {
		return nil
	}
	return &records.Update{Findings: all}
}
