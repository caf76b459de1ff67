// Package followup finds what one call cannot show, by asking the cluster or
// the webhook afterwards. It is rate-limited, and off every call's path.
//
// Checker.Consider sees each call, and starts the checks that it needs. To add a
// finding, give it a code as package findings describes, write a check that
// returns it in an update, and start that in Consider, with a limiter of its own.
package followup

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

const (
	// Each kind of check may start this often, after a burst.
	perSecond = 2
	burst     = 20
	// Reading logs costs more.
	logsPerSecond = 0.5
	logsBurst     = 3

	checkTimeout = 20 * time.Second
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

	readBacks, policies, conversions, roundTrips, logs *rate.Limiter
	writes                                             recentWrites
	shapes                                             shapes
}

// check follows one call up. It returns nil if it has learnt nothing.
type check func(context.Context, *proxy.Exchange, analyze.Report) *records.Update

// New returns a checker that tells update what it finds. Each check runs within safely.
func New(
	life context.Context, cluster Cluster, target *proxy.Target, update func(id int, u *records.Update),
	safely func(func()),
) *Checker {
	return &Checker{
		life:        life,
		cluster:     cluster,
		target:      target,
		update:      update,
		safely:      safely,
		analyzer:    analyze.NewAnalyzer(),
		readBacks:   rate.NewLimiter(perSecond, burst),
		policies:    rate.NewLimiter(perSecond, burst),
		conversions: rate.NewLimiter(perSecond, burst),
		roundTrips:  rate.NewLimiter(perSecond, burst),
		logs:        rate.NewLimiter(logsPerSecond, logsBurst),
	}
}

// Consider starts whatever a call needs. It is for one goroutine, and never waits.
func (c *Checker) Consider(ex *proxy.Exchange, report analyze.Report) {
	if ex.Hook.Type == proxy.Mutating && storesObject(report.Review) {
		c.writes.note(ex, report.Review)
		if report.Verdict == analyze.Patched && !ex.Hook.Shadowed {
			c.start(c.readBacks, c.readBack, ex, report)
		}
	}

	switch {
	case ex.Hook.Shadowed: // only its differences are of interest
	case patchesNewPod(report):
		c.start(c.policies, c.podPolicies, ex, report)
	case crashedInCluster(ex, report):
		c.start(c.logs, c.podLog, ex, report)
	case report.Verdict == analyze.Converted:
		c.startRoundTrips(ex, report)
	case failedOnList(ex, report):
		c.start(c.conversions, c.culprit, ex, report)
	}
}

func storesObject(review *webhook.Review) bool {
	isWrite := review.Operation == "CREATE" || review.Operation == "UPDATE"
	return isWrite && !review.DryRun && review.Name != ""
}

func patchesNewPod(report analyze.Report) bool {
	kind := report.Review.ObjectKind
	isPod := kind.Kind == "Pod" && kind.Group == ""
	return isPod && report.Review.Operation == "CREATE" && report.Verdict == analyze.Patched
}

func crashedInCluster(ex *proxy.Exchange, report analyze.Report) bool {
	crashed := findings.Has(report.Findings, findings.HandlerPanic) ||
		ex.Response.Status >= http.StatusInternalServerError
	return ex.Hook.Tapped && crashed
}

func failedOnList(ex *proxy.Exchange, report analyze.Report) bool {
	isList := ex.Hook.Type == proxy.Conversion && len(report.Review.Objects) > 1
	return isList && report.Verdict == analyze.Failed && mayDependOnObject(ex)
}

// mayDependOnObject is false of a call that failed in a way that any other would have too.
func mayDependOnObject(ex *proxy.Exchange) bool {
	return ex.Failure == nil || ex.Failure.Kind == proxy.Closed
}

func (c *Checker) start(limit *rate.Limiter, run check, ex *proxy.Exchange, report analyze.Report) {
	if !limit.Allow() {
		return
	}
	go c.safely(func() {
		ctx, cancel := context.WithTimeout(c.life, checkTimeout)
		defer cancel()
		if u := run(ctx, ex, report); u != nil && c.life.Err() == nil {
			c.update(ex.ID, u)
		}
	})
}

func updateWith(all ...findings.Finding) *records.Update {
	if len(all) == 0 {
		return nil
	}
	return &records.Update{Findings: all}
}
