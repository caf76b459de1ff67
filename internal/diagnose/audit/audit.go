// Package audit tells which of a cluster's objects the local webhook would deny or change. It only reads the cluster.
//
// New works out what to list (plan.go, kind.go). Auditor.Run lists it (list.go), takes each object through the
// webhooks as an API server would (chain.go, with versions.go and send.go), and counts the results
// (summary.go and groups.go). Nothing is kept of an object once it is counted.
package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/webhook/match"
)

// DefaultConcurrency fits the shortest common queue of connections, that of Python's http.server.
const DefaultConcurrency = 6

// Options say what to audit.
type Options struct {
	// Only names configurations and webhooks, and Skip resources and API groups.
	Only, Skip []string
	// With neither of these two, the scope is the context's namespace and the cluster-scoped objects.
	Namespaces    []string
	AllNamespaces bool
	// User and Groups are whom the requests claim to be from. The default is the user who lists.
	User   string
	Groups []string
	// PrefersCreate sends a CREATE to a webhook whose rules have UPDATE too.
	PrefersCreate bool
	// Concurrency is how many objects are with the webhook at once.
	Concurrency int
}

// Watcher follows an audit. Its functions are called one at a time.
type Watcher struct {
	// Call, if it is set, gets each call that denies, fails or changes an object. An error stops the audit.
	Call func(*records.Call) error
	// Progress gets the objects that are done, and those that are known of so far.
	Progress func(done, known int, resource string)
}

// Auditor makes one audit.
type Auditor struct {
	options Options
	client  *kube.Client
	matcher *match.Matcher
	user    authenticationv1.UserInfo
	scope   scope
	kinds   []*kind

	sender   *sender
	analyzer *analyze.Analyzer
	tally    *tally
}

// New reads what the cluster serves. It fails if the input names nothing that could be audited.
func New(ctx context.Context, client *kube.Client, input *manifests.Input, options Options) (*Auditor, error) {
	a := &Auditor{options: options, client: client, analyzer: analyze.NewAnalyzer(), tally: &tally{}}
	if err := a.chooseUser(ctx); err != nil {
		return nil, err
	}
	discovery, err := client.Discover(ctx)
	if err != nil {
		return nil, err
	}
	a.scope = newScope(options, client.Namespace)
	if err := a.scope.checkExists(ctx, client); err != nil {
		return nil, err
	}

	input.ResolveShorthand(discovery)
	selection, err := input.Select(options.Only)
	if err != nil {
		return nil, err
	}
	planned, err := newPlan(selection, discovery, a.scope, options)
	if err != nil {
		return nil, err
	}
	a.kinds = planned.kinds
	a.matcher = match.NewMatcher(planned.discovery, a.authorize)
	a.tally.summary = Summary{
		Event:      "summary",
		Context:    client.ContextName(),
		Scope:      a.scope.describe(planned.kinds),
		User:       a.user.Username,
		UserGroups: append([]string{}, a.user.Groups...),
		Notes:      append([]string{}, planned.notes...),
		Gaps:       append([]Gap{}, planned.gaps...),
	}
	return a, nil
}

func (a *Auditor) chooseUser(ctx context.Context) (err error) {
	if a.options.User != "" {
		claimed := match.UserNamed(a.options.User, a.options.Groups)
		a.user = authenticationv1.UserInfo{Username: claimed.Name, Groups: claimed.Groups}
		return a.client.Ping(ctx)
	}
	a.user, err = a.client.WhoAmI(ctx)
	if errors.Is(err, kube.ErrBlocked) {
		return fmt.Errorf("%w, or name a user with --claim-user", err)
	}
	return err
}

// userInfo is the user as matchConditions see them.
func (a *Auditor) userInfo() user.Info {
	extra := map[string][]string{}
	for key, values := range a.user.Extra {
		extra[key] = values
	}
	return &user.DefaultInfo{Name: a.user.Username, UID: a.user.UID, Groups: a.user.Groups, Extra: extra}
}

// authorize notes a question that has got no answer, which a condition would take for a no.
func (a *Auditor) authorize(ctx context.Context, asked authorizer.Attributes) (authorizer.Decision, string, error) {
	decision, reason, err := match.AuthorizerOf(a.client)(ctx, asked)
	if err != nil && ctx.Err() == nil {
		a.tally.gap("matchConditions", fmt.Sprintf("one asks the authorizer, and whdev cannot: %v", err))
	}
	return decision, reason, err
}

// Describe says what is about to be sent, and in whose name.
func (a *Auditor) Describe() string {
	var resources []string
	for _, k := range a.kinds {
		resources = append(resources, k.name())
	}
	s := a.tally.summary
	return fmt.Sprintf("Auditing %s in %s (context %s).\nThe requests are dry runs, and claim to be from %s (%s).",
		words.List(resources), s.Scope, s.Context, s.User, words.List(s.UserGroups))
}

// Run sends every object. If ctx ends first, or the webhook stays away, the summary says so.
func (a *Auditor) Run(ctx context.Context, player replay.Player, watcher Watcher) Summary {
	start := time.Now()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	a.sender = &sender{player: player, stop: stop}
	a.tally.watcher = watcher

	// The next page is fetched while this one's objects are handed out.
	pages := make(chan []object)
	objects := make(chan object)
	var running sync.WaitGroup
	running.Go(func() {
		defer close(pages)
		(&lister{Auditor: a, pages: pages}).listAll(ctx)
	})
	for range a.options.Concurrency {
		running.Go(func() { a.work(ctx, objects, stop) })
	}
	for page := range pages {
		for _, o := range page {
			objects <- o
		}
	}
	close(objects)
	running.Wait()

	a.sender.reportUnrepeated(a.tally)
	if ctx.Err() == nil && a.scope.isDefault {
		a.tally.doubtEmptyScope()
	}
	if s := a.tally.summary; s.Unmatched > 0 && slices.ContainsFunc(a.kinds, (*kind).hasConditionsOnUpdate) {
		a.tally.note("Some objects were left out as an UPDATE. If a matchCondition asks for a CREATE, pass --create.")
	}
	return a.tally.finish(context.Cause(ctx), time.Since(start))
}

// work takes objects until there are no more, and drops them once ctx has ended.
func (a *Auditor) work(ctx context.Context, objects <-chan object, stop context.CancelCauseFunc) {
	for o := range objects {
		if ctx.Err() != nil {
			continue
		}
		results := a.admit(ctx, o)
		if ctx.Err() != nil { // a call that was cut short says nothing of the object
			continue
		}
		if err := a.tally.count(o, results); err != nil {
			stop(err)
		}
	}
}
