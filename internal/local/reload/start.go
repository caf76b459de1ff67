package reload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// maxLastWords is how many of a dead process's last lines are shown although they are muted.
const maxLastWords = 60

// errSameFailure is a start that has failed as the one before it did, of which the user knows.
var errSameFailure = errors.New("it has failed in the same way")

// Start runs the first version with env added to whdev's own environment, and
// returns when it listens.
func (s *Supervisor) Start(ctx context.Context, env []string) error {
	s.env = env
	s.adoptNextRecipe()
	if _, err := s.start(ctx); err != nil {
		return fmt.Errorf("the webhook %w", err)
	}
	return nil
}

// start returns when the process listens or has failed, or with a newer save.
// Its error completes "the webhook ...".
func (s *Supervisor) start(ctx context.Context) (saved []string, err error) {
	select {
	case <-s.restarts: // this start is the one that was asked for
	default:
	}
	s.started = time.Now()
	s.output.withhold(s.lastFailure != "")
	s.tree, err = s.launch(webhookRole, s.current.run, s.env, func(line string) {
		s.output.add(line, s.isMuted(line), s.show)
	})
	if err != nil {
		return nil, s.unlessRepeated(fmt.Errorf("cannot run: %w", err), nil)
	}
	return s.awaitListening(ctx)
}

func (s *Supervisor) isMuted(line string) bool { return s.Mute != nil && s.Mute.MatchString(line) }

func (s *Supervisor) show(line string) { s.Report.Output(webhookRole, line) }

// awaitListening is the part of start after the launch. It releases the held calls.
func (s *Supervisor) awaitListening(ctx context.Context) (saved []string, err error) {
	s.startInterrupted = false
	address := s.Proxy.Target.Address()
	look := time.Tick(lookEvery)
	var waiting portWait
	for !s.Proxy.Check(ctx) {
		waited := time.Since(s.started)
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("was stopped before it listened: %w", context.Cause(ctx))
		case <-s.tree.Exited():
			return nil, s.explainEarlyExit()
		case files := <-s.saves:
			saved = s.sources.note(ctx, files)
			if saved != nil {
				s.startInterrupted = true
				return saved, nil
			}
		case <-look:
			if remark := waiting.remark(s.Proxy.Target, listeningAddresses(ctx, s.tree.ID()), waited); remark != "" {
				s.output.release(s.show)
				s.Report.Say("%s", remark)
			}
		case <-time.After(listenPollAfter(waited)):
		}
		if waited > workLimit {
			return nil, fmt.Errorf("did not listen on %s within %s", address, workLimit)
		}
	}

	s.output.release(s.show)
	s.lastFailure = ""
	s.Log.Info("webhook: listens", zap.Duration("after", time.Since(s.started)))
	if s.Stale() == "" {
		s.setState("running")
	}
	s.Proxy.Gate.Release()
	return nil, nil
}

// listenPollAfter is the pause between two looks at the port. It adds about a hundredth to a start.
func listenPollAfter(waited time.Duration) time.Duration {
	const least, most = 2 * time.Millisecond, 25 * time.Millisecond
	return min(least+waited/100, most)
}

// explainEarlyExit is for a process that has ended before it listened.
func (s *Supervisor) explainEarlyExit() error {
	how, lines := s.reap()
	err := s.unlessRepeated(fmt.Errorf("ended before it listened on %s: %s", s.Proxy.Target.Address(), how), lines)
	if !errors.Is(err, errSameFailure) {
		s.reportExit(how, lines)
	}
	return err
}

// varying is what differs between two prints of one failure: times, ids and addresses.
var varying = regexp.MustCompile(`0x[0-9a-f]+|\d+`)

// unlessRepeated returns the failure of a start, or errSameFailure if the last one had it too, with the same last line.
func (s *Supervisor) unlessRepeated(failure error, output []string) error {
	before := s.lastFailure
	s.lastFailure = varying.ReplaceAllString(fmt.Sprint(failure, output[max(0, len(output)-1):]), "")
	if s.lastFailure == before {
		return errSameFailure
	}
	return failure
}

// collectExit clears up after a process that has ended by itself, and says how it did.
func (s *Supervisor) collectExit() string {
	how, lines := s.reap()
	s.reportExit(how, lines)
	return how
}

// reap returns how the process has ended, and what it had last printed.
func (s *Supervisor) reap() (how string, lines []string) {
	s.diedAt.Store(time.Now().UnixNano())
	exit := s.end(webhookRole, s.tree, 0)
	s.tree = nil
	how = cmp.Or(exit, errors.New("exit status 0")).Error()
	lines = s.output.since(s.started)
	if trace, ok := analyze.ParseExit(lines); ok {
		how += ", after " + trace.String()
	}
	return how, lines
}

func (s *Supervisor) reportExit(how string, lines []string) {
	s.output.release(s.show)
	for _, line := range s.output.mutedEnd(maxLastWords, s.started) {
		s.show(line)
	}
	s.reportMissingCertificate(lines)
	if s.Ended != nil {
		s.Ended(how, lines)
	}
}

func (s *Supervisor) reportMissingCertificate(output []string) {
	for _, line := range output {
		if strings.Contains(line, "tls.crt") && strings.Contains(line, "no such file") {
			const message = "the webhook looks for its certificate where whdev has not written it"
			s.Report.Finding(findings.New(findings.Error, findings.LocalNoCert, message).
				Because("%s", words.Cut(line, maxCause)).
				Try("pass that directory as --cert-dir, or have the webhook read $WHDEV_CERT_DIR"))
			return
		}
	}
}
