// Package check sends a webhook the variants of a call that break real
// webhooks, and reports each distinct failure with its smallest input.
//
// Checker.Check is the way in. A new variant goes in variants.go, and a finding
// that only a variant's purpose shows goes in judge.go. After the variants,
// tryFilled adds the fields that the call lacks.
package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/crdschema"
	"github.com/whdev/whdev/proxy"
)

const (
	// callTimeout is the API server's default.
	callTimeout = 10 * time.Second
	// restartTimeout is the wait for a webhook that has crashed, which is tried every restartPoll.
	restartTimeout = 12 * time.Second
	restartPoll    = 20 * time.Millisecond
)

// ErrGone ends a check early.
var ErrGone = errors.New("the webhook crashed and did not come back, so the check is incomplete; " +
	"let whdev restart it: whdev check ... -- COMMAND")

// Checker checks one webhook.
type Checker struct {
	Player replay.Player
	// CRD returns the definition of a kind, or nil.
	CRD func(schema.GroupKind) *webhook.CRD
	// Progress is told of each call.
	Progress func(done, total int, doing string)

	// Calls counts those made.
	Calls int
	// Remarks say which fields were added to the samples, and which could not be.
	Remarks []string
	// IsIncomplete says that a conversion had no CRD, so that a field which its sample lacks could be lost unseen.
	IsIncomplete bool

	failures []*failure
	// baseline is the failure of the current item's own call, if it has one.
	baseline *failure
	schemas  map[schema.GroupVersionKind]*crdschema.Schema
	// filled has the round trips that have been made with every field.
	filled map[string]bool
}

// Failure is one distinct fault.
type Failure struct {
	// Variant completes "the call ...".
	Variant string
	Code    findings.Code
	// Command shows it again from the saved input: replay, or check where one call does not.
	Command string
	// Call has the smallest input that shows it.
	Call *records.Call
}

// Check returns the failures that no earlier Check has. With an error, they
// are those found until then.
func (c *Checker) Check(ctx context.Context, item replay.Item) (found []Failure, err error) {
	original := originalVariant(item.Request)
	object := jsondoc.Parse(original.object)
	variants := original.variants(sampleOptionalFields(object, shapeOf(object, c.CRD)))

	if c.schemas == nil {
		c.schemas = map[schema.GroupVersionKind]*crdschema.Schema{}
		c.filled = map[string]bool{}
	}
	known := len(c.failures)
	needed, err := c.tryAll(ctx, variants)
	if err == nil && !c.failsAsItIs() {
		err = c.tryFilled(ctx, original)
	}
	for _, fault := range c.failures[known:] {
		c.Progress(len(variants), len(variants), fault.name+", and smaller")
		if err == nil {
			err = c.shrink(ctx, fault, needed)
		}
		found = append(found, fault.export())
	}
	return found, err
}

// tryAll adds the new failures to the checker's. It returns the fields without which a call failed.
func (c *Checker) tryAll(ctx context.Context, variants []func() variant) (needed []jsondoc.Path, err error) {
	c.baseline = nil
	for i, build := range variants {
		v := build()
		c.Progress(i, len(variants), v.name)
		fault, err := c.try(ctx, v, trial{feedBack: len(v.removed) == 0, baseline: c.baseline})
		if err != nil {
			return needed, err
		}
		if fault == nil {
			continue
		}

		needed = append(needed, v.removed)
		c.keep(fault)
		if v.isOriginal {
			c.baseline = fault
		}
		if c.failsAsItIs() {
			break
		}
	}
	return needed, nil
}

// failsAsItIs reports whether every variant of the current item would fail for the same reason.
func (c *Checker) failsAsItIs() bool {
	return c.baseline != nil && c.baseline.call.Verdict == analyze.Failed
}

// trial says how a variant is judged.
type trial struct {
	// feedBack also gives the webhook its own output.
	feedBack bool
	// baseline, unless it is nil, has the findings that the original call already had.
	baseline *failure
}

func (t trial) isNew(f findings.Finding) bool {
	inBaseline := t.baseline != nil && findings.Has(t.baseline.call.Findings, f.Code)
	return f.Severity != findings.Advice && !inBaseline
}

// try sends a variant and judges the answer. It returns nil if that shows nothing new.
func (c *Checker) try(ctx context.Context, v variant, how trial) (*failure, error) {
	call, report, err := c.send(ctx, v)
	if err != nil {
		return nil, err
	}
	fault := &failure{variant: v, trial: how, hook: call.Hook, call: call}

	judged := judge(v, report)
	looksFine := len(judged) == 0 && !slices.ContainsFunc(call.Findings, how.isNew)
	if looksFine && how.feedBack {
		judged, err = c.feedBack(ctx, fault, report)
		if err != nil {
			return nil, err
		}
	}
	fault.needsCheck = len(judged) > 0
	fault.call.Apply(&records.Update{Findings: judged})

	at := slices.IndexFunc(fault.call.Findings, how.isNew)
	if at < 0 {
		return nil, nil
	}
	fault.code = fault.call.Findings[at].Code
	return fault, nil
}

// send makes one call, when the webhook is there for it.
func (c *Checker) send(ctx context.Context, v variant) (*records.Call, analyze.Report, error) {
	var call *records.Call
	var report analyze.Report
	// A call has its own timeout, whatever is left of the wait for a restart.
	attempt := func(context.Context) (reached bool, err error) {
		callCtx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		var ex *proxy.Exchange
		call, report, ex = c.Player.Call(callCtx, v.assemble())

		reached = ex.Failure == nil || ex.Failure.Kind != proxy.NotListening
		if !reached && c.Calls == 0 {
			return false, fmt.Errorf("nothing is listening on %s; start the webhook, give its address with --to, "+
				"or add its command: whdev check ... -- COMMAND", ex.Address)
		}
		return reached, nil
	}

	err := wait.PollUntilContextTimeout(ctx, restartPoll, restartTimeout, true, attempt)
	switch {
	case ctx.Err() != nil:
		return nil, report, context.Cause(ctx)
	case wait.Interrupted(err):
		return nil, report, ErrGone
	case err != nil:
		return nil, report, err
	}
	c.Calls++
	call.ID = c.Calls
	return call, report, nil
}
