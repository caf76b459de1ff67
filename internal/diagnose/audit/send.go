package audit

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

const (
	// maxTraced is how many calls are made again only to get a stack trace that is surely their own.
	maxTraced = 100
	// maxTimeouts in a row stop the audit, which could otherwise take days.
	maxTimeouts = 5
	// restartWaits is how many times the player waits for a process that whdev restarts. Others get one wait.
	restartWaits = 6
)

// sender makes calls concurrently, and blames no object for what another has done to the webhook.
// A crash breaks off all the calls in progress, and their traces mix. So such a call is made again, alone.
type sender struct {
	player   replay.Player
	stop     context.CancelCauseFunc
	traced   atomic.Int64
	suspects suspects

	// alone is held for writing by a call that has the webhook to itself. It guards the other fields.
	alone    sync.RWMutex
	timeouts int
	// unrepeated counts the calls that got an answer only at their second try, and are not reported as failed.
	unrepeated int
	// died says that a first try saw the process end, and failedAlone that a second try has failed too.
	died, failedAlone bool
	// answered says that a call has got an answer since the last timeout.
	answered atomic.Bool
}

func (s *sender) send(ctx context.Context, request replay.Request, timeout time.Duration) *proxy.Exchange {
	s.alone.RLock()
	first := s.try(ctx, request, timeout)
	s.alone.RUnlock()
	if ctx.Err() != nil || !s.isInDoubt(first) {
		return first
	}

	object := jsondoc.FieldsOf(request.Body)["object"] // a conversion has none
	hasReachedWebhook := !hasFailure(first, proxy.NotListening)
	if object != nil && hasReachedWebhook {
		remove := s.suspects.add(webhook.HeadOf(object).String())
		defer remove()
	}
	s.alone.Lock()
	defer s.alone.Unlock()
	s.awaitWebhook(ctx)
	second := s.try(ctx, request, timeout)
	s.compare(first, second)
	if hasFailure(second, proxy.Died) && s.player.Consult != nil {
		s.awaitWebhook(ctx)
	}
	hasCrashedHandler := hasFailure(first, proxy.Closed) && len(first.Output) > 0
	wasOwnError := first.Failure == nil || hasCrashedHandler
	isWell := second.Failure == nil && len(second.Output) == 0
	if wasOwnError && isWell { // the process has lived through it, so no other call is to blame
		return first
	}
	if second.Failure == nil && first.Failure != nil {
		s.unrepeated++
	}
	return second
}

func (s *sender) try(ctx context.Context, request replay.Request, timeout time.Duration) *proxy.Exchange {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ex := s.player.Send(ctx, request)
	if ex.Failure == nil {
		s.answered.Store(true)
	}
	return ex
}

func hasFailure(ex *proxy.Exchange, kind proxy.FailureKind) bool {
	return ex.Failure != nil && ex.Failure.Kind == kind
}

// isInDoubt reports whether other calls may have had a part in what became of this one.
func (s *sender) isInDoubt(ex *proxy.Exchange) bool {
	hasSurvived := ex.Failure == nil || hasFailure(ex, proxy.Closed)
	if hasSurvived && len(ex.Output) > 0 {
		return s.traced.Add(1) <= maxTraced
	}
	return ex.Failure != nil
}

// awaitWebhook stops the audit if the webhook does not come back.
func (s *sender) awaitWebhook(ctx context.Context) {
	waits := 1
	if s.player.Consult != nil {
		waits = restartWaits
	}
	for range waits {
		s.player.Await(ctx)
		if ctx.Err() != nil || s.player.Target.Listening(ctx) {
			return
		}
	}
	advice := "with its command after --, whdev restarts it after a crash"
	if s.player.Consult != nil {
		advice = "-v shows its output"
	}
	s.stop(fmt.Errorf("the webhook no longer listens on %s%s; %s", s.player.Target.Address(), &s.suspects, advice))
}

func (s *sender) compare(first, second *proxy.Exchange) {
	s.died = s.died || hasFailure(first, proxy.Died)
	s.failedAlone = s.failedAlone || second.Failure != nil

	if s.answered.Swap(false) {
		s.timeouts = 0
	}
	if hasFailure(second, proxy.TooSlow) {
		s.timeouts++
	}
	if s.timeouts >= maxTimeouts {
		s.stop(fmt.Errorf("%d calls in a row got no answer in time; is the webhook at a breakpoint?", s.timeouts))
	}
}

// reportUnrepeated tells of failures that no single object explains. It comes after the last call.
func (s *sender) reportUnrepeated(t *tally) {
	calls := words.Count(s.unrepeated, "call")
	switch {
	case s.unrepeated == 0 || s.failedAlone:
	case s.died && s.player.Consult != nil:
		t.gap("the webhook", "its process ended, and no object alone ends it; "+
			"look for a data race, and try --concurrency 1")
	default:
		t.gap("the webhook", calls+" got no answer at first, and got one when sent again alone; "+
			"if it cannot take several calls at once, pass --concurrency 1")
	}
}

// suspects are the objects whose calls broke off, and are waiting to be made again. It may be used concurrently.
type suspects struct {
	mu      sync.Mutex
	objects []string
}

func (s *suspects) add(object string) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects = append(s.objects, object)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		at := slices.Index(s.objects, object)
		s.objects = slices.Delete(s.objects, at, at+1)
	}
}

// String follows "the webhook no longer listens".
func (s *suspects) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.objects) == 0 {
		return ""
	}
	return ", and its last calls were for " + strings.Join(slices.Sorted(slices.Values(s.objects)), ", ")
}
