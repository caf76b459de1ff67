package testrun

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/calls/pipeline"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/testrun/expected"
	"github.com/whdev/whdev/internal/testrun/play"
)

// This file takes one case from its files to its result.

// trial is a case with what it should lead to.
type trial struct {
	steps []cases.Step
	want  []expected.Step
}

// verdict is one playing of a trial.
type verdict struct {
	// happened is masked, and so fit to be written down.
	happened    []expected.Step
	differences []cases.Difference
	calls       []records.Summary
	// isBroken says that the case fails whatever is expected. Problem then says why, unless a call does.
	isBroken bool
	problem  string
	note     string
}

// runCase returns an error if the round cannot go on.
func (r *round) runCase(ctx context.Context, file string) (result cases.Result, err error) {
	start := time.Now()
	result, err = r.judge(ctx, file)
	result.File = file
	result.Took = records.Milliseconds(time.Since(start))
	return result, err
}

func failure(format string, args ...any) cases.Result {
	return cases.Result{Status: cases.Failed, Problem: fmt.Sprintf(format, args...)}
}

func (r *round) judge(ctx context.Context, file string) (cases.Result, error) {
	steps, err := cases.Read(file)
	if err != nil {
		return failure("%v", err), nil
	}
	expectedFile := cases.ExpectedFile(file)
	want, err := expected.Read(expectedFile)
	isMissing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !isMissing {
		return failure("%s: %v", expectedFile, err), nil
	}

	t := trial{steps: steps, want: want}
	v, err := r.try(ctx, t)
	result := v.result()
	switch {
	case err != nil || v.isBroken || len(v.differences) == 0:
		return result, err
	case r.Update:
		return r.update(ctx, expectedFile, t, v)
	case isMissing:
		result.Problem = expectedFile + " is missing; if this is right, --update writes it"
	}
	return result, nil
}

func (v verdict) result() cases.Result {
	result := cases.Result{
		Status:      cases.Passed,
		Problem:     v.problem,
		Differences: v.differences,
		Calls:       v.calls,
		Note:        v.note,
	}
	if v.isBroken || len(v.differences) > 0 {
		result.Status = cases.Failed
	}
	return result
}

// update plays the case once more, so that a value which varies is found now and not by the next person.
func (r *round) update(ctx context.Context, expectedFile string, t trial, first verdict) (cases.Result, error) {
	if err := expected.Write(expectedFile, first.happened); err != nil {
		return failure("%v", err), nil
	}
	var err error
	t.want, err = expected.Read(expectedFile)
	if err != nil {
		return failure("%s: %v", expectedFile, err), nil
	}

	second, err := r.try(ctx, t)
	result := second.result()
	if result.HasFailed() && !second.isBroken {
		result.Problem = "a second run differs from the first; in " + expectedFile + ", write <any> for what varies"
	}
	if !result.HasFailed() {
		result = first.result()
		result.Status = cases.Updated
	}
	return result, err
}

// try plays a case, and leaves the sandbox and the webhook as they were before.
func (r *round) try(ctx context.Context, t trial) (verdict, error) {
	learnSteps(r.Calls.Redactor, t.steps) // the API server may quote one that no webhook gets
	played, playErr := r.player.Play(ctx, t.steps)
	var v verdict
	if playErr == nil && !played.MetWebhook {
		v.note = r.explainUnmet(ctx, t.steps)
	}
	late, restoreErr := r.restore(ctx, t.steps)
	calls := append(played.Calls, late...)

	masker := expected.NewMasker(t.steps, r.secretsOf(t.steps, calls), time.Now())
	v.happened = masker.Mask(played.Steps, t.want)
	var hasFaultyCall bool
	v.calls, hasFaultyCall = r.notable(calls)
	v.isBroken = hasFaultyCall || playErr != nil || restoreErr != nil

	want := t.want
	if playErr != nil { // the later steps were not tried
		want = want[:min(len(want), len(v.happened))]
	}
	if len(want) > 0 || !v.isBroken {
		v.differences = expected.Compare(want, v.happened)
	}
	isToldByCall := hasFaultyCall && errors.As(playErr, new(*play.FailedError))
	if playErr != nil && !isToldByCall {
		v.problem = r.Calls.Redactor.Text(playErr.Error())
	}
	if restoreErr != nil {
		return v, restoreErr
	}
	return v, r.awaitWebhook(ctx, calls)
}

func learnSteps(redactor *redact.Redactor, steps []cases.Step) {
	for _, step := range steps {
		redactor.Learn(jsondoc.Encode(step.Object))
	}
}

// secretsOf knows those of a case, what the webhook has put in them, and those that the webhook was started with.
func (r *round) secretsOf(steps []cases.Step, calls []*pipeline.Explained) expected.Secrets {
	redactor := r.Calls.Redactor.Afresh()
	learnSteps(redactor, steps)
	for _, call := range calls {
		redactor.Learn(call.Report.Review.Raw)
		redactor.Learn(call.Report.Patched)
	}
	return expected.Secrets{Redactor: redactor, AreShown: r.Calls.Redactor == nil}
}
