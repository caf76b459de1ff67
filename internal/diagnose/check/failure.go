package check

import (
	"context"
	"slices"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
)

const (
	// maxShrinkCalls bounds the calls spent on one failure.
	maxShrinkCalls = 300
	// maxCostlyShrinkCalls is for a failure that kills or hangs the webhook.
	maxCostlyShrinkCalls = 1
)

// failure is a variant that showed a finding.
type failure struct {
	variant
	trial trial
	hook  proxy.Hook
	code  findings.Code
	call  *records.Call
	// needsCheck means that the call's own findings do not show it, so a replay would not.
	needsCheck bool
	isShrunk   bool
	// added is the field whose presence the variant tries, if there is just one.
	added jsondoc.Path
	// lost has a key for each field that the finding names as lost.
	lost []string
}

// newFailure returns nil unless the call has a finding that is new to the trial.
func newFailure(v variant, how trial, call *records.Call) *failure {
	at := slices.IndexFunc(call.Findings, how.isNew)
	if at < 0 {
		return nil
	}
	return &failure{variant: v, trial: how, hook: call.Hook, code: call.Findings[at].Code, call: call}
}

// keep adds a failure, unless an earlier one is like it.
func (c *Checker) keep(fault *failure) {
	if !slices.ContainsFunc(c.failures, fault.isLike) {
		c.failures = append(c.failures, fault)
	}
}

func (c *Checker) isReported(lossKey string) bool {
	return slices.ContainsFunc(c.failures, func(f *failure) bool { return slices.Contains(f.lost, lossKey) })
}

func (f *failure) export() Failure {
	command := "replay"
	if f.needsCheck {
		command = "check"
	}
	return Failure{Variant: f.name, Code: f.code, Command: command, Call: f.call}
}

// isLike reports whether f has the cause of an earlier failure, as far as can be told.
func (f *failure) isLike(earlier *failure) bool {
	if f.hook.Path != earlier.hook.Path || f.code != earlier.code {
		return false
	}
	if trace, _ := analyze.ParseTrace(f.call.Output); trace.Location != "" {
		earlierTrace, _ := analyze.ParseTrace(earlier.call.Output)
		return trace.Location == earlierTrace.Location
	}
	if !f.dependsOnField() || f.name == earlier.name || earlier.isOriginal {
		return true
	}
	if f.removed == nil || earlier.removed == nil {
		return false
	}

	ours := withoutIndexes(f.removed)
	theirs := withoutIndexes(earlier.removed)
	return ours.Under(theirs...) || theirs.Under(ours...)
}

// isCostly is true of a failure that kills or hangs the webhook.
func (f *failure) isCostly() bool {
	return f.code == findings.ProcessDied || f.code == findings.SlowHandler
}

// dependsOnField is true of the codes that many causes share. Without a
// trace, such failures differ only by the field that was missing.
func (f *failure) dependsOnField() bool {
	return slices.Contains([]findings.Code{
		findings.HandlerPanic, findings.ProcessDied, findings.HTTPErrorNotReview, findings.SlowHandler,
		findings.PatchMissingParent,
	}, f.code)
}

func withoutIndexes(path jsondoc.Path) jsondoc.Path {
	return slices.DeleteFunc(slices.Clone(path), jsondoc.IsIndex)
}

// shrink leaves out every field that the failure does not need. It tries them
// all at once, and halves each group without which the failure is another.
func (c *Checker) shrink(ctx context.Context, fault *failure, needed []jsondoc.Path) error {
	if fault.isShrunk {
		return nil
	}
	budget := maxShrinkCalls
	if fault.isCostly() {
		budget = maxCostlyShrinkCalls
	}

	groups := [][]jsondoc.Path{c.spareFields(fault, needed)}
	for len(groups) > 0 && budget > 0 {
		group := groups[0]
		groups = groups[1:]
		smaller := fault.without(group...)
		if len(smaller.object) == len(fault.object) {
			continue
		}

		budget--
		again, err := c.try(ctx, smaller, fault.trial)
		switch {
		case err != nil:
			return err
		case again != nil && again.isLike(fault) && len(again.lost) == len(fault.lost):
			fault.object = smaller.object
			fault.call = again.call
		case len(group) > 1:
			half := len(group) / 2
			groups = append(groups, group[:half], group[half:])
		}
	}
	return nil
}

// spareFields are those that shrink may try to leave out.
func (c *Checker) spareFields(fault *failure, needed []jsondoc.Path) []jsondoc.Path {
	object := jsondoc.Parse(fault.object)
	return slices.DeleteFunc(allOptionalFields(object, shapeOf(object, c.CRD)), func(path jsondoc.Path) bool {
		isTheTrigger := path.Last() == unknownField || fault.removed.Under(path...) || fault.added.Under(path...)
		// Leaving out a field that fails by itself would turn this failure into that one.
		failsByItself := slices.ContainsFunc(needed, func(other jsondoc.Path) bool {
			return len(other) > 0 && withoutIndexes(other).Under(withoutIndexes(path)...)
		})
		return isTheTrigger || failsByItself
	})
}
