// Package play sends the steps of a case to a sandbox's API server, and says what came of each.
// New prepares the sandbox, and Player.Play takes one case. Clearing up after it is left to the caller.
package play

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/calls/pipeline"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/testrun/expected"
	"github.com/whdev/whdev/proxy"
)

// SettleTime lets the caches of the API server and of the webhook see a write, before a request that may
// depend on it. Neither can be asked whether it has.
const SettleTime = 15 * time.Millisecond

// PolicySettleTime is for admission policies, which the API server loads anew once a second.
const PolicySettleTime = 1500 * time.Millisecond

// IsPolicy reports whether a step is about an admission policy, or its binding.
func IsPolicy(step cases.Step) bool {
	return step.Kind.Group == admissionregistrationv1.GroupName && strings.Contains(step.Kind.Kind, "AdmissionPolicy")
}

func pauseBetween(earlier, next cases.Step) time.Duration {
	if IsPolicy(earlier) && !IsPolicy(next) {
		return PolicySettleTime
	}
	return SettleTime
}

// Player is for one goroutine at a time.
type Player struct {
	client    *kube.Client
	discovery *kube.Discovery
	calls     *pipeline.Collector
}

// New lets the default user do everything.
func New(
	ctx context.Context, client *kube.Client, discovery *kube.Discovery, calls *pipeline.Collector,
) (*Player, error) {
	p := &Player{client: client, discovery: discovery, calls: calls}
	return p, p.permitDefaultUser(ctx)
}

// Played is how far a case has got.
type Played struct {
	// Steps are what came of those that are checked.
	Steps []expected.Step
	// Calls are all that were made meanwhile, by whomever.
	Calls []*pipeline.Explained
	// MetWebhook says that a checked step caused a call.
	MetWebhook bool
}

// progress is one case while it is played.
type progress struct {
	*Player
	Played
	// served is the discovery with the CRDs that the case has made.
	served *kube.Discovery
	// applied has the last document that was stored at each path.
	applied map[string]jsondoc.Object
}

// Play stops at a step that it cannot send, or that fails.
func (p *Player) Play(ctx context.Context, steps []cases.Step) (Played, error) {
	c := &progress{Player: p, served: p.discovery, applied: map[string]jsondoc.Object{}}
	for i, step := range steps {
		if i > 0 {
			_ = timeouts.Sleep(ctx, pauseBetween(steps[i-1], step)) // the step's request sees ctx end
		}
		if err := c.play(ctx, step); err != nil {
			return c.Played, fmt.Errorf("document %d, %s: %w", i+1, step, err)
		}
	}
	return c.Played, nil
}

func (c *progress) play(ctx context.Context, step cases.Step) error {
	r, err := c.plan(ctx, step)
	if err != nil {
		return err
	}
	if err := c.prepare(ctx, r); err != nil {
		return err
	}
	answer := r.send(ctx, c.client)
	calls, err := c.calls.Take(ctx)
	c.Calls = append(c.Calls, calls...)
	if err != nil {
		return err
	}

	own := r.ownCalls(calls)
	result := resultOf(r, answer.err, own)
	c.followUp(ctx, calls, own, answer.storedName(r))
	isUnusableSetup := step.Setup && result.Outcome != expected.Accept
	if result.Outcome == expected.Fail || isUnusableSetup {
		return &FailedError{Err: answer.err}
	}
	if result.Outcome == expected.Accept {
		result.Read, err = c.afterWrite(ctx, r, answer)
	}
	if err == nil && step.IsChecked() {
		c.Steps = append(c.Steps, result)
		c.MetWebhook = c.MetWebhook || len(own) > 0 || slices.ContainsFunc(c.Calls, isConversion)
	}
	return err
}

func isConversion(call *pipeline.Explained) bool { return call.Call.Type == proxy.Conversion }

// FailedError is a request that the API server could not carry out, or that was needed for later ones.
type FailedError struct{ Err error }

func (e *FailedError) Error() string { return fmt.Sprint("the request failed: ", e.Err) }
func (e *FailedError) Unwrap() error { return e.Err }

// followUp compares the stored object only with the calls that led to it.
func (c *progress) followUp(ctx context.Context, calls, own []*pipeline.Explained, stored string) {
	for _, call := range calls {
		if slices.Contains(own, call) {
			c.calls.FollowUp(ctx, call, stored)
		} else {
			c.calls.FollowUp(ctx, call, "")
		}
	}
}

// afterWrite makes what was stored usable by later steps, and reads it back.
func (c *progress) afterWrite(ctx context.Context, r request, answer answer) (read jsondoc.Object, err error) {
	if r.Delete {
		return nil, nil
	}
	r.Name = cmp.Or(r.Name, answer.storedName(r))
	c.noteApplied(r)
	if err := c.completeWrite(ctx, r); err != nil {
		return nil, err
	}
	read, err = c.readBack(ctx, r)
	if len(r.ReadAs) > 0 {
		calls, takeErr := c.calls.Take(ctx)
		c.Calls = append(c.Calls, calls...)
		c.followUp(ctx, calls, nil, "")
		err = cmp.Or(err, takeErr)
	}
	return read, err
}

// noteApplied counts a setup step's status as a write of its own, so that only another such can remove it.
func (c *progress) noteApplied(r request) {
	object := maps.Clone(r.Object)
	if status, hasStatus := object["status"]; r.Setup && r.Subresource == "" && hasStatus {
		c.applied[r.statusPath()] = jsondoc.Object{"status": status}
		delete(object, "status")
	}
	c.applied[r.path()] = object
}
