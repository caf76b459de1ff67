package registration

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"go.uber.org/zap"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/webhook/callerror"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// A verification that takes explainAfter is explained to the user, and after verifyTimeout it fails.
	explainAfter  = 4 * time.Second
	verifyTimeout = 25 * time.Second
	// loadTime is what an API server usually takes to load a configuration that was written.
	loadTime = 200 * time.Millisecond
	// diagnoseTimeout leaves time for each probe, and for a slow webhook before them, to time out.
	diagnoseTimeout = 4 * probeTimeout
	// withdrawTimeout bounds the wait for the API server to stop calling the probes.
	withdrawTimeout = 2 * time.Second
)

var errProbeNotCalled = errors.New("the API server has not called whdev's probe; " +
	"check that its webhook admission plugins are on")

// AnswerProbe answers a request if it is a probe's.
func (r *Registration) AnswerProbe(request wire.Request) (wire.Response, bool) {
	return r.probe.answer(request)
}

func (r *Registration) probes() (refs []names.Ref) {
	for _, kind := range r.kinds {
		refs = append(refs, names.RefOf(kind, r.owner.Name()))
	}
	return refs
}

// verify returns once every write so far is in force.
func (r *Registration) verify(ctx context.Context) error {
	if err := r.PlaceProbe(ctx); err != nil {
		return err
	}
	return r.AwaitProbe(ctx, func(*UnreachableError) {})
}

// PlaceProbe writes a new revision of the probes.
func (r *Registration) PlaceProbe(ctx context.Context) error {
	r.probe.revision.Add(1)
	return parallel.FirstError(r.kinds, func(kind string) error {
		return r.put(ctx, r.probe.configuration(kind, admissionv1.Ignore))
	})
}

// AwaitProbe returns once the latest probes have come through the API server.
// If that takes long, slow is told why.
func (r *Registration) AwaitProbe(ctx context.Context, slow func(*UnreachableError)) error {
	err := r.awaitProbeFor(ctx, explainAfter)
	if err == nil || ctx.Err() != nil {
		return err
	}
	cause := r.diagnose(ctx)
	if cause != nil {
		r.log.Warn("the probe does not arrive", zap.Error(cause))
		slow(cause)
	}
	err = r.awaitProbeFor(ctx, verifyTimeout-explainAfter)
	hasTimedOut := err != nil && ctx.Err() == nil
	if hasTimedOut && cause != nil {
		return cause
	}
	return err
}

func (r *Registration) awaitProbeFor(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errProbeNotCalled)
	defer cancel()
	start := time.Now()
	allArrived := func(result dryRun) bool { return result.arrived == len(r.kinds) }
	err := r.probe.await(ctx, r.connections, r.kinds, allArrived)
	if err == nil {
		r.log.Info("the probe arrived", zap.Duration("after", time.Since(start)))
	}
	return err
}

// awaitProbesGone waits a moment for a dry run that meets no probe. The deletions stand whether or not one comes.
func (r *Registration) awaitProbesGone(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, withdrawTimeout)
	defer cancel()
	_ = r.probe.await(ctx, r.connections, r.kinds, func(result dryRun) bool {
		wasAnswered := result.err == nil || errors.As(result.err, new(*apierrors.StatusError))
		return wasAnswered && result.arrived == 0
	})
}

// diagnose makes the probe fail closed, which brings out the API server's
// error. It still matches nobody else's requests.
func (r *Registration) diagnose(ctx context.Context) *UnreachableError {
	if err := r.put(ctx, r.probe.configuration(r.kinds[0], admissionv1.Fail)); err != nil {
		return &UnreachableError{Failure: err.Error()}
	}
	if timeouts.Sleep(ctx, loadTime) != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, diagnoseTimeout)
	defer cancel()
	result := r.probe.send(ctx, r.client, r.kinds)
	if result.err == nil || result.arrived == len(r.kinds) {
		return nil
	}
	failure := r.endpoint.withoutPrefix(result.err.Error())
	if callerror.Parse(failure).Webhook == probeWebhook {
		_, reason, _ := strings.Cut(failure, "failed to call webhook: ") // the user need not read of the probe
		return &UnreachableError{Failure: cmp.Or(reason, failure)}
	}
	const blocked = "another webhook stops whdev's dry run first (whdev doctor can tell why): "
	return &UnreachableError{Failure: blocked + failure}
}
