// Package why tells which of a cluster's webhooks an object meets. New reads the
// cluster once, and Asker.Ask answers for one object.
package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/webhook/match"
	"github.com/whdev/whdev/proxy"
)

// Answer is one webhook's part in a request.
type Answer struct {
	Event string `json:"event"`
	// Request is the operation, the object and the user, in words.
	Request       string         `json:"request"`
	Type          proxy.HookType `json:"type"`
	Configuration string         `json:"configuration"`
	Webhook       string         `json:"webhook"`
	match.Decision
	// Code is set where the miss may be a mistake that the manual explains.
	Code findings.Code `json:"code,omitempty"`
}

func codeFor(miss match.Miss) findings.Code {
	return map[match.Miss]findings.Code{
		match.NearRule:        findings.RuleMatchesNothing,
		match.Subresource:     findings.SubresourceNotMatched,
		match.OtherVersion:    findings.MatchPolicyWrongVersion,
		match.Selector:        findings.SelectorMismatch,
		match.ConditionFailed: findings.MatchConditionError,
	}[miss]
}

// Asker holds what is read of a cluster once.
type Asker struct {
	client         *kube.Client
	discovery      *kube.Discovery
	matcher        *match.Matcher
	configurations []webhook.Configuration
	runs           []inventory.Run
	self           user.DefaultInfo
}

// New reads the cluster.
func New(ctx context.Context, client *kube.Client, local state.Dir) (*Asker, error) {
	self, err := client.WhoAmI(ctx)
	if err != nil && !errors.Is(err, kube.ErrBlocked) {
		return nil, err
	}
	a := &Asker{client: client, self: user.DefaultInfo{Name: self.Username, UID: self.UID, Groups: self.Groups}}

	var reads errgroup.Group
	reads.Go(func() (err error) {
		a.discovery, err = client.Discover(ctx)
		return err
	})
	reads.Go(func() error {
		installed, err := inventory.TakeForDiagnosis(ctx, client, local)
		a.runs = installed.Runs
		a.configurations = installed.Configurations
		return err
	})
	err = reads.Wait()

	a.matcher = match.NewMatcher(a.discovery, match.AuthorizerOf(client))
	return a, err
}

// Ask answers for every webhook, in the order in which they would be called.
func (a *Asker) Ask(
	ctx context.Context, object manifests.Object, q Question,
) (request string, answers []Answer, err error) {
	r, err := a.request(ctx, object, q)
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", object.Source, err)
	}

	for _, configuration := range a.configurations {
		answers = append(answers, a.answersOf(ctx, configuration, r)...)
	}
	return describe(r), answers, nil
}

func describe(r match.Request) string {
	name := cmp.Or(webhook.QualifiedName(r.Namespace, r.Name), "with no name")
	return fmt.Sprintf("%s %s %s, by %s", r.Operation, r.Resource.Name(), name, r.User.GetName())
}

func (a *Asker) answersOf(
	ctx context.Context, configuration webhook.Configuration, r match.Request,
) (answers []Answer) {
	generation := names.GenerationIn(configuration.Labels)
	isWhdevsMachinery := generation != "" && !names.IsCopy(configuration.Name)
	if isWhdevsMachinery {
		return nil
	}

	var run *inventory.Run
	if at := slices.IndexFunc(a.runs, func(run inventory.Run) bool { return run.Generation == generation }); at >= 0 {
		run = &a.runs[at]
		// The scope's matchCondition decides the same as its selectors, and is better explained.
		configuration.Webhooks = run.Scope.Widen(configuration.Webhooks)
	}

	for _, hook := range configuration.Webhooks {
		decision := a.matcher.Decide(ctx, &hook, r)
		if run != nil && decision.Miss == match.OutsideScope {
			decision.Reason = fmt.Sprintf("run %s takes only %s; widen that with -n or -A", run.ID(), run.Scope)
		}
		answers = append(answers, Answer{
			Event:         "webhook",
			Request:       describe(r),
			Type:          webhook.HookOf(&configuration, &hook).Type,
			Configuration: configuration.Name,
			Webhook:       hook.Name,
			Decision:      decision,
			Code:          codeFor(decision.Miss),
		})
	}
	return answers
}
