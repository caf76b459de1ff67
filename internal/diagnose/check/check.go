// Package check sends a webhook the variants of a call that break real
// webhooks, and reports each distinct failure with its smallest input.
package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

const (
	// callLimit is the API server's default, and comeback the wait for a webhook that has crashed.
	callLimit, comeback = 10 * time.Second, 12 * time.Second
	// maxShrinks bounds the calls spent on one failure, and maxCostly those
	// of them that may crash or hang the webhook.
	maxShrinks, maxCostly = 300, 1
)

// Checker checks one webhook.
type Checker struct {
	Player replay.Player
	// CRD returns the definition of a kind, or nil.
	CRD func(schema.GroupKind) *webhook.CRD
	// Progress is told of each call.
	Progress func(done, total int, doing string)

	// Calls counts those made.
	Calls    int
	failures []*failure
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

type failure struct {
	variant
	hook    proxy.Hook
	finding findings.Finding
	call    *records.Call
	// judged means that the call's own findings do not show it.
	judged bool
	// again tries another input, and returns it if it fails alike.
	again func(context.Context, variant) (*failure, error)
}

// ErrGone ends a check early.
var ErrGone = errors.New("the webhook crashed and did not come back, so the check is incomplete; let whdev restart it: whdev check ... -- COMMAND")

// Check returns the failures that no earlier Check has. With an error, they
// are those found until then.
func (c *Checker) Check(ctx context.Context, item replay.Item) (found []Failure, err error) {
	known := len(c.failures)
	first := firstVariant(item.Request)
	optional := optionalFields(jsondoc.Parse(first.object), shapeOf(jsondoc.Parse(first.object), c.CRD), true)
	variants := append([]func() variant{func() variant { return first }}, first.variants(optional)...)
	var baseline *failure
	var culprits []jsondoc.Path
	for i, next := range variants {
		v := next()
		c.Progress(i, len(variants), v.name)
		var fault *failure
		if fault, err = c.try(ctx, v, len(v.removed) == 0, baseline); fault != nil {
			if i == 0 {
				baseline = fault
			}
			if culprits = append(culprits, v.removed); !slices.ContainsFunc(c.failures, fault.isLike) {
				c.failures = append(c.failures, fault)
			}
		}
		if err != nil || baseline != nil && baseline.call.Verdict == analyze.Failed {
			break // every variant would fail for the same reason
		}
	}
	for _, fault := range c.failures[known:] {
		if c.Progress(len(variants), len(variants), fault.name+", and smaller"); err == nil {
			err = c.shrink(ctx, fault, culprits)
		}
		found = append(found, Failure{fault.name, fault.finding.Code, map[bool]string{false: "replay", true: "check"}[fault.judged], fault.call})
	}
	return found, err
}

// isLike reports whether two failures have one cause, as far as can be told.
func (f *failure) isLike(other *failure) bool {
	if f.hook.Path != other.hook.Path || f.finding.Code != other.finding.Code {
		return false
	}
	if mine, traced := analyze.ParseTrace(f.call.Output); traced && mine.Location != "" {
		theirs, _ := analyze.ParseTrace(other.call.Output)
		return mine.Location == theirs.Location
	}
	if !f.isCrash() && f.finding.Code != findings.PatchMissingParent {
		return true
	}
	// Without a trace, these differ by the field that was missing.
	a, b := withoutIndexes(f.removed), withoutIndexes(other.removed)
	return f.name == other.name || other.name == firstName || f.removed != nil && other.removed != nil && (a.Under(b...) || b.Under(a...))
}

func (f *failure) isCrash() bool {
	return slices.Contains([]findings.Code{findings.HandlerPanic, findings.ProcessDied, findings.HTTPErrorNotReview, findings.SlowHandler}, f.finding.Code)
}

func withoutIndexes(path jsondoc.Path) jsondoc.Path {
	return slices.DeleteFunc(slices.Clone(path), jsondoc.IsIndex)
}

// send makes one call, when the webhook is there for it.
func (c *Checker) send(ctx context.Context, v variant) (*records.Call, analyze.Report, error) {
	for deadline := time.Now().Add(comeback); ; time.Sleep(20 * time.Millisecond) {
		limited, cancel := context.WithTimeout(ctx, callLimit)
		call, report, ex := c.Player.Call(limited, v.assemble())
		cancel()
		switch {
		case ctx.Err() != nil:
			return nil, report, context.Cause(ctx)
		case ex.Failure == nil || ex.Failure.Kind != proxy.NotListening:
			c.Calls++
			call.ID = c.Calls
			return call, report, nil
		case c.Calls == 0:
			return nil, report, fmt.Errorf("nothing is listening on %s; start the webhook, give its address with --to, or add its command: whdev check ... -- COMMAND", ex.Address)
		case time.Now().After(deadline):
			return nil, report, ErrGone
		}
	}
}

// try sends a variant and judges the answer. With deep, it also feeds the answer back.
func (c *Checker) try(ctx context.Context, v variant, deep bool, baseline *failure) (*failure, error) {
	call, report, err := c.send(ctx, v)
	if err != nil {
		return nil, err
	}
	fault := &failure{variant: v, hook: call.Hook, call: call}
	fault.again = func(ctx context.Context, smaller variant) (*failure, error) {
		return c.try(ctx, smaller, deep, baseline)
	}
	isNews := func(f findings.Finding) bool {
		return f.Severity != findings.Advice && (baseline == nil || !findings.Has(baseline.call.Findings, f.Code))
	}
	judged := judge(v, report)
	if len(judged) == 0 && deep && !slices.ContainsFunc(call.Findings, isNews) {
		if judged, err = c.feedBack(ctx, fault, report); err != nil {
			return nil, err
		}
	}
	fault.judged = len(judged) > 0
	fault.call.Apply(&records.Update{Findings: judged})
	if at := slices.IndexFunc(fault.call.Findings, isNews); at >= 0 {
		fault.finding = fault.call.Findings[at]
		return fault, nil
	}
	return nil, nil
}

// shrink leaves out every field that the failure does not need.
func (c *Checker) shrink(ctx context.Context, fault *failure, culprits []jsondoc.Path) error {
	object := jsondoc.Parse(fault.object)
	// Leaving out a field that fails by itself would turn this failure into that one.
	spare := slices.DeleteFunc(optionalFields(object, shapeOf(object, c.CRD), false), func(path jsondoc.Path) bool {
		return path.Last() == unknownField || fault.removed.Under(path...) || slices.ContainsFunc(culprits, func(culprit jsondoc.Path) bool {
			return len(culprit) > 0 && withoutIndexes(culprit).Under(withoutIndexes(path)...)
		})
	})
	budget := maxShrinks
	if fault.finding.Code == findings.ProcessDied || fault.finding.Code == findings.SlowHandler {
		budget = maxCostly
	}
	for groups := [][]jsondoc.Path{spare}; len(groups) > 0 && budget > 0; groups = groups[1:] {
		smaller := fault.without(groups[0]...)
		if len(smaller.object) == len(fault.object) {
			continue
		}
		budget--
		alike, err := fault.again(ctx, smaller)
		if err != nil {
			return err
		}
		if half := len(groups[0]) / 2; alike != nil && alike.isLike(fault) {
			fault.object, fault.call = smaller.object, alike.call
		} else if half > 0 {
			groups = append(groups, groups[0][:half], groups[0][half:])
		}
	}
	return nil
}
