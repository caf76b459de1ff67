package audit

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubejson "sigs.k8s.io/json"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
	"github.com/whdev/whdev/proxy"
)

// defaultTimeout is that of a webhook without timeoutSeconds.
const defaultTimeout = 10 * time.Second

// result is what one call has shown. Call and text are empty for one that is Unchanged.
type result struct {
	outcome Outcome
	call    *records.Call
	text    description
}

// chain is one request on its way through the webhooks.
type chain struct {
	*Auditor
	object    object
	operation admissionv1.OperationType
	// writes has the request at each version that a webhook has wanted. Latest is the one with every patch so far.
	writes map[kube.Resource]*write
	latest *write
	// changes counts those patches.
	changes int
	results []result
}

// admit returns no results for an object that meets no webhook.
func (a *Auditor) admit(ctx context.Context, o object) []result {
	run := func(r request) []result {
		if len(r.steps) == 0 {
			return nil
		}
		c := &chain{Auditor: a, object: o, operation: r.operation, writes: map[kube.Resource]*write{}}
		c.latest = c.newWrite(o.kind.listed, o.json)
		c.run(ctx, r.steps)
		return c.results
	}
	return append(run(o.kind.first), run(o.kind.second)...)
}

func (c *chain) run(ctx context.Context, steps []step) {
	firstValidating := slices.IndexFunc(steps, func(s step) bool { return !s.isMutating() })
	if firstValidating < 0 {
		firstValidating = len(steps)
	}
	if !c.mutate(ctx, steps[:firstValidating]) {
		return
	}
	for _, s := range steps[firstValidating:] {
		c.take(ctx, s)
	}
}

// mutate calls each webhook, and once more those that ask for it and whose object has changed since.
// It reports whether the request goes on.
func (c *chain) mutate(ctx context.Context, steps []step) bool {
	// changesSeen has, for each webhook that may be called again, the changes up to and with its own.
	changesSeen := map[int]int{}
	for i, s := range steps {
		wasCalled, goesOn := c.take(ctx, s)
		if !goesOn {
			return false
		}
		policy := s.spec.ReinvocationPolicy
		if wasCalled && policy != nil && *policy == admissionv1.IfNeededReinvocationPolicy {
			changesSeen[i] = c.changes
		}
	}
	for i, s := range steps {
		if seen, mayRepeat := changesSeen[i]; !mayRepeat || seen == c.changes {
			continue
		}
		if _, goesOn := c.take(ctx, s); !goesOn {
			return false
		}
	}
	return true
}

// take calls a webhook if the request meets it.
func (c *chain) take(ctx context.Context, s step) (wasCalled, goesOn bool) {
	current := c.writeAt(ctx, s.resource)
	if current == nil {
		return false, false
	}
	decision := c.matcher.Decide(ctx, s.spec, c.matchRequest(current.Write, s))
	if !decision.Called && decision.Miss != match.ConditionFailed {
		return false, true
	}

	request := replay.Request{Hook: s.Hook, Review: replay.ReviewVersion(s.spec), Body: current.Body()}
	if !decision.Called {
		ex, report := unevaluated(request, decision)
		c.record(Failed, ex, report)
		return false, report.Outcome == analyze.Ignore
	}
	timeout := defaultTimeout
	if s.spec.TimeoutSeconds != nil {
		timeout = time.Duration(*s.spec.TimeoutSeconds) * time.Second
	}
	ex := c.sender.send(ctx, request, timeout)
	ex.Hook = s.Hook // with its failurePolicy, which decides whether the request goes on
	report := c.analyzer.Analyze(ex)
	c.judge(s, ex, report)
	return true, report.Outcome == analyze.Accept || report.Outcome == analyze.Ignore
}

// matchRequest parses no more of the objects than the webhook's selectors and conditions read.
func (c *chain) matchRequest(write replay.Write, s step) match.Request {
	r := match.Request{
		Resource:        write.Resource,
		Operation:       c.operation,
		Namespace:       write.Namespace,
		Name:            write.Name,
		NamespaceLabels: c.object.namespaceLabels,
	}
	if write.Resource.IsNamespace() {
		r.NamespaceLabels = headOf(write.Object).Labels
	}
	switch {
	case len(s.spec.MatchConditions) > 0:
		r.User = c.userInfo()
		r.Object = parsed(write.Object)
		r.OldObject = parsed(write.OldObject)
	case !match.SelectsAll(s.spec.ObjectSelector):
		r.Object = onlyLabels(write.Object)
		r.OldObject = onlyLabels(write.OldObject)
	}
	return r
}

func parsed(object json.RawMessage) *unstructured.Unstructured {
	if object == nil {
		return nil
	}
	whole := &unstructured.Unstructured{}
	_ = kubejson.UnmarshalCaseSensitivePreserveInts(object, &whole.Object) // a condition then fails on what is missing
	return whole
}

func onlyLabels(object json.RawMessage) *unstructured.Unstructured {
	if object == nil {
		return nil
	}
	labelled := &unstructured.Unstructured{}
	labelled.SetLabels(headOf(object).Labels)
	return labelled
}

// unevaluated is the call that a failed matchCondition has kept from being made.
func unevaluated(request replay.Request, decision match.Decision) (*proxy.Exchange, analyze.Report) {
	const maxReason = 1000
	review, _ := webhook.ParseReview(request.DryRun().Envelope()) // whdev has built it
	finding := findings.New(findings.Error, findings.MatchConditionError, "a matchCondition cannot be evaluated").
		Because("%s", words.Cut(decision.Reason, maxReason)).
		Try("test with has() for each field that an object may lack")
	report := analyze.Report{
		Review: review, Verdict: analyze.Failed, Outcome: analyze.Fail, Findings: []findings.Finding{finding},
	}
	if request.Hook.FailurePolicy == string(admissionv1.Ignore) {
		report.Outcome = analyze.Ignore
	}
	return &proxy.Exchange{Hook: request.Hook, Start: time.Now()}, report
}

// judge records an answer, and applies its patch.
func (c *chain) judge(s step, ex *proxy.Exchange, report analyze.Report) {
	report.Findings = c.withoutServersOwn(report.Findings)
	isChange := report.Verdict == analyze.Patched && changesObject(report)
	if isChange {
		c.changes++
		c.latest = c.writes[s.resource]
		c.latest.Object = report.Patched
		c.latest.changes = c.changes
	}

	switch {
	case report.Verdict == analyze.Failed || findings.HasError(report.Findings):
		c.record(Failed, ex, report)
	case report.Verdict == analyze.Denied:
		c.record(Denied, ex, report)
	case isChange && !s.isSupporting:
		c.record(Changed, ex, report)
	case len(report.Warnings) > 0 && !s.isSupporting:
		c.record(Warned, ex, report)
	default:
		c.results = append(c.results, result{outcome: Unchanged})
	}
}

// withoutServersOwn turns into notes what is wrong with the local certificate, which is no object's doing.
func (c *chain) withoutServersOwn(all []findings.Finding) []findings.Finding {
	return slices.DeleteFunc(all, func(f findings.Finding) bool {
		isServers := f.Code == findings.CertExpired || f.Code == findings.CertLegacyFormat
		if isServers {
			c.tally.note("An API server would not call this webhook: " + f.Message + ".")
		}
		return isServers
	})
}

func (c *chain) record(outcome Outcome, ex *proxy.Exchange, report analyze.Report) {
	call := c.sender.player.Record(ex, report)
	c.results = append(c.results, result{outcome: outcome, call: call, text: describe(outcome, call)})
}
