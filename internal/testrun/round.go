package testrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/calls/pipeline"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/diagnose/why"
	"github.com/whdev/whdev/internal/local/sandbox"
	"github.com/whdev/whdev/internal/testrun/play"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/up"
)

const (
	// A webhook that has died is looked for every restartPoll, until restartLimit.
	restartPoll  = 20 * time.Millisecond
	restartLimit = time.Minute
	// maxRestores bounds the tries at a sandbox in which a controller keeps writing.
	maxRestores = 5
)

// suite is what all rounds share.
type suite struct {
	Flags
	streams Streams
	console *term.Console
	view    *view
	// notCases are files that may lie among the cases.
	notCases []string
	// results are those of the latest round, as far as it has got.
	results []cases.Result
}

// round is one pass over the cases and the script.
type round struct {
	*suite
	up.Ready

	collector *pipeline.Collector
	player    *play.Player
	snapshot  *sandbox.Snapshot
	// asker is nil until a case has met no webhook.
	asker *why.Asker
	// remarked are the findings that fail nothing, and have been shown.
	remarked map[findings.Finding]bool
}

// run returns the round's verdict. When stop ends, it still finishes its case and restores the sandbox,
// unless life has ended too.
func (r *round) run(life, stop context.Context) error {
	start := time.Now()
	r.results = nil
	if err := r.checkWebhook(life); err != nil {
		return err
	}
	if len(r.Paths) > 0 {
		if err := r.runCases(life, stop); err != nil {
			return err
		}
		r.console.Print(func(p *term.Printer) { p.Tally(cases.TallyOf(r.results, time.Since(start)), r.RunID) })
	}
	status := 0
	if slices.ContainsFunc(r.results, cases.Result.HasFailed) {
		status = 1
	}

	if r.Script != "" {
		scriptStatus, err := r.runScript(life, stop)
		if err != nil {
			return err
		}
		status = cmp.Or(scriptStatus, status)
	}
	if err := r.writeJUnit(r.results); err != nil {
		return err
	}
	if status != 0 {
		return FailedError{Status: status}
	}
	return nil
}

// checkWebhook fails unless the code that is saved would be the one to answer.
func (r *round) checkWebhook(ctx context.Context) error {
	process := r.Calls.Pipeline.Process
	switch {
	case process == nil && !r.Calls.Proxy.Check(ctx):
		return fmt.Errorf("nothing listens on %s; put the webhook's command after --, or name its address with --to",
			r.Calls.Proxy.Target.Address())
	case process != nil && process.Stale() != "":
		return errors.New("nothing is tested while the build fails")
	}
	return nil
}

func (r *round) runCases(life, stop context.Context) error {
	found, err := cases.Find(r.Paths, r.notCases)
	if err != nil {
		return err
	}
	for _, orphan := range found.Orphans {
		r.console.Warn("%s has no case beside it; delete it, or bring its case back", orphan)
	}
	r.collector = r.Calls.Pipeline.Collect()
	defer r.collector.Stop()
	if err := r.prepare(life); err != nil {
		return err
	}
	// A controller's write would come before a case's next step at one run, and after it at another.
	defer r.PauseWrites()()

	for _, file := range found.Cases {
		if stop.Err() != nil {
			return errInterrupted
		}
		result, err := r.runCase(life, file)
		if life.Err() != nil {
			return errInterrupted
		}
		r.report(result)
		if err != nil {
			return fmt.Errorf("after %s: %w", file, err)
		}
	}
	return nil
}

func (r *round) prepare(ctx context.Context) (err error) {
	r.remarked = map[findings.Finding]bool{}
	r.player, err = play.New(ctx, r.Client, r.Discovery, r.collector)
	if err != nil {
		return err
	}
	r.snapshot, err = r.Sandbox.Snapshot(ctx)
	if err != nil {
		return err
	}
	if _, err := r.collector.Take(ctx); err != nil { // these calls are no case's
		return err
	}
	if at := slices.IndexFunc(r.Remarks, findings.Finding.IsError); at >= 0 {
		problem := fmt.Sprintf("error %s: %s", r.Remarks[at].Code, r.Remarks[at].Message)
		r.report(cases.Result{File: "the webhooks' manifests", Status: cases.Failed, Problem: problem})
	}
	return nil
}

func (r *round) report(result cases.Result) {
	r.results = append(r.results, result)
	r.console.Print(func(p *term.Printer) { p.Case(result) })
}

// restore undoes a case, and returns the calls that controllers have caused since its last step.
func (r *round) restore(ctx context.Context, steps []cases.Step) ([]*pipeline.Explained, error) {
	for range maxRestores {
		wasChanged, err := r.snapshot.Restore(ctx)
		if err != nil {
			return nil, err
		}
		if !wasChanged {
			break
		}
		_ = timeouts.Sleep(ctx, play.SettleTime) // the next request sees ctx end
	}
	if slices.ContainsFunc(steps, play.IsPolicy) {
		_ = timeouts.Sleep(ctx, play.PolicySettleTime) // the next request sees ctx end
	}
	return r.collector.Take(ctx)
}

// awaitWebhook lets one that a case has crashed come back, so that the next case does not fail for it.
func (r *round) awaitWebhook(ctx context.Context, calls []*pipeline.Explained) error {
	hasFailed := func(call *pipeline.Explained) bool { return call.Call.Verdict == analyze.Failed }
	if !slices.ContainsFunc(calls, hasFailed) {
		return nil
	}
	isBack := func(ctx context.Context) (bool, error) { return r.Calls.Proxy.Check(ctx), nil }
	if r.Calls.Pipeline.Process == nil {
		return r.checkWebhook(ctx)
	}
	if wait.PollUntilContextTimeout(ctx, restartPoll, restartLimit, true, isBack) != nil {
		return fmt.Errorf("the webhook has not started again within %s", restartLimit)
	}
	return nil
}

// notable picks the calls for a result: the first with each fault in the case, and with each lesser
// finding in the round.
func (r *round) notable(calls []*pipeline.Explained) (picked []records.Summary, areFaulty bool) {
	const maxPicked = 10
	var faulty, remarkable []records.Summary
	for _, call := range calls {
		summary := call.Call.Summary
		isNew := func(f findings.Finding) bool { return !r.remarked[f] }
		isAlike := func(other records.Summary) bool { return slices.Equal(other.Findings, summary.Findings) }
		switch {
		case slices.ContainsFunc(faulty, isAlike):
		case isFaulty(&summary):
			faulty = append(faulty, summary)
		case slices.ContainsFunc(summary.Findings, isNew):
			remarkable = append(remarkable, summary)
		}
		for _, f := range summary.Findings {
			r.remarked[f] = true
		}
	}
	picked = slices.Concat(faulty, remarkable)
	return picked[:min(len(picked), maxPicked)], len(faulty) > 0
}
