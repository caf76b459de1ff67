package up

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/whdev/whdev/internal/base/cleanup"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/up/banner"
	"github.com/whdev/whdev/internal/up/callpath"
	"github.com/whdev/whdev/internal/up/session"
	"github.com/whdev/whdev/internal/webhook"
)

// readyEvent is what scripts wait for with -o json.
type readyEvent struct {
	Event      string `json:"event"`
	Run        string `json:"run"`
	UI         string `json:"ui"`
	Kubeconfig string `json:"kubeconfig"`
	Context    string `json:"context"`
	Route      string `json:"route"`
	Scope      string `json:"scope"`
	EnvFile    string `json:"envFile,omitempty"`
}

func (r *run) readyEvent(s *session.Session) readyEvent {
	ready := readyEvent{
		Event: "ready",
		Run:   r.id,
		UI:    r.inspectorURL,
		Route: string(s.Facts.Route),
		Scope: s.Desired.Scope.String(),
	}
	if r.launch != nil {
		ready.EnvFile = r.launch.EnvFile()
	}
	// Otherwise these two would lead a script to another cluster.
	if client := s.Planner.Client; client.IsAsInContext() {
		ready.Kubeconfig = strings.Join(client.Selection.Files(), string(os.PathListSeparator))
		ready.Context = client.Selection.Context
	}
	return ready
}

// describe tells the records and the views what the run now is.
func (r *run) describe(s *session.Session) {
	err := r.calls.SaveRun(callpath.Description{
		Started:      r.started,
		Context:      s.Planner.Client.ContextName(),
		Route:        string(s.Facts.Route),
		Scope:        s.Desired.Scope.String(),
		NeedsWebhook: s.Desired.NeedsWebhook(),
		IsTest:       r.isDriven(),
	})
	if err != nil {
		r.console.WarnOnce("whdev logs will not find this run: %v", err)
	}

	r.calls.SetLink(callpath.Connected)
	r.calls.SetSuggestion(r.suggestion(s))
	for _, w := range s.Desired.Webhooks() {
		r.console.Expect(w.Name)
	}
	for _, conversion := range s.Desired.Conversions {
		r.console.Expect(conversion.CRD)
	}
	client, conversions := s.Planner.Client, s.Desired.Conversions
	if len(conversions) > 0 {
		r.atExit.Push(cleanup.Go(r.life, func(ctx context.Context) { r.recordCRDs(ctx, client, conversions) }))
	}
}

// recordCRDs is for "whdev check", which says so if it lacks one.
func (r *run) recordCRDs(ctx context.Context, client *kube.Client, conversions []registration.Conversion) {
	var crds []webhook.CRD
	for _, conversion := range conversions {
		crd, err := registration.GetCRD(ctx, client, conversion.CRD)
		if err != nil {
			r.log.Info("the CRDs are not recorded", zap.Error(err))
			return
		}
		crds = append(crds, *crd)
	}
	if err := (records.Run{ID: r.id}).SaveCRDs(r.dir, crds); err != nil {
		r.log.Info("the CRDs are not recorded", zap.Error(err))
	}
}

func (r *run) suggestion(s *session.Session) string {
	return banner.SuggestCommand(s.Desired, r.options.Cluster.Flags(), s.Planner.Client.Namespace)
}

// announceStart prints the banner.
func (r *run) announceStart(ctx context.Context, s *session.Session) {
	r.describe(s)
	ready := r.readyEvent(s)
	rows := append([]banner.Row{{"scope", ready.Scope}}, banner.WebhookRows(s.Desired)...)
	if s.Desired.NeedsWebhook() {
		to := r.calls.Proxy.Target.String()
		if r.command == nil && !r.webhook.IsListening(ctx) {
			to += ", where nothing listens yet: start the webhook"
			go r.webhook.AnnounceWhenListening(r.life)
		}
		rows = append(rows, banner.Row{banner.TargetLabel(s.Desired), to})
	}
	if fault := r.options.Calls.Fault; fault != "" {
		rows = append(rows, banner.Row{"fault", fault + ", on every admission call"})
	}
	if r.inspectorURL != "" {
		rows = append(rows, banner.Row{"inspector", r.inspectorURL})
	}
	if r.options.Sandbox {
		rows = append(rows, r.sandboxRows(ready.Kubeconfig)...)
	}
	rows = append(rows, banner.Row{"try", r.suggestion(s)})

	took := words.Duration(time.Since(r.started))
	r.console.Banner(fmt.Sprintf("Run %s is ready, in %s. Ctrl-C removes it.", r.id, took), rows)
	term.Event(r.console.Console, ready)
}

func (r *run) announceRebuild(s *session.Session, lostAt time.Time) {
	r.describe(s)
	r.console.Say("the run is rebuilt and verified again, after %s", words.Duration(time.Since(lostAt)))
	term.Event(r.console.Console, r.readyEvent(s))
}

func (r *run) announceEnd(desired registration.Desired, took time.Duration) {
	r.console.Step("cleaned up", "the webhooks are removed", took)
	for _, conversion := range desired.Conversions {
		if len(conversion.Serve) > 0 {
			r.console.Say("%s and its objects stay; %s. "+
				"If kubectl asks for another, `kubectl api-resources` refreshes its cache",
				conversion.CRD, registration.ServesOnlyStorage)
		}
	}
}
