package up

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/ui/inspector"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/webhook"
)

// maxListed is how many webhooks the banner names.
const maxListed = 8

type readyEvent struct {
	Event      string `json:"event"`
	Run        string `json:"run"`
	UI         string `json:"ui"`
	Kubeconfig string `json:"kubeconfig"`
	Context    string `json:"context"`
	Route      string `json:"route"`
	Scope      string `json:"scope"`
}

// describe tells the records and the views what the run now is.
func (r *run) describe(s *session) {
	here, _ := os.Getwd() // it only helps to find the run again
	run := records.Run{ID: r.id, Started: r.started, Dir: here, Context: s.client.Selection.Context, Route: s.facts.route, Scope: s.desired.Scope.String()}
	if s.desired.NeedsWebhook() {
		run.To = r.proxy.Target.String()
	}
	if err := run.Save(r.dir); err != nil {
		r.warnOnce("whdev logs will not find this run: %v", err)
	}
	r.setStatus(func(status *inspector.Status) { status.Link, status.Try = "connected", r.nextStep(s) })
	for _, c := range s.desired.Configurations() {
		for _, w := range c.Webhooks {
			r.console.Expect(w.Name)
		}
	}
	for _, c := range s.desired.Conversions {
		r.console.Expect(c.CRD)
	}
}

func (r *run) announce(ctx context.Context, s *session, lostAt time.Time) {
	r.describe(s)
	ready := readyEvent{Event: "ready", Run: r.id, UI: r.ui, Context: s.client.Selection.Context, Route: s.facts.route, Scope: s.desired.Scope.String()}
	ready.Kubeconfig = strings.Join(s.client.Selection.Files(), string(os.PathListSeparator))
	if !lostAt.IsZero() {
		r.console.Say("the run is rebuilt and proven again, after %s", words.Duration(time.Since(lostAt)))
		term.Event(r.console, ready)
		return
	}
	rows := slices.Concat([][2]string{{"scope", ready.Scope}}, webhookRows(s.desired))
	if s.desired.NeedsWebhook() {
		to := r.proxy.Target.String()
		if r.webhook == nil && !r.listensSoon(ctx) {
			to += ", where nothing listens yet: start the webhook"
			go r.awaitWebhook()
		}
		rows = append(rows, [2]string{"calls go to", to})
	}
	if r.Fault != "" {
		rows = append(rows, [2]string{"fault", r.Fault + ", on every admission call"})
	}
	if r.ui != "" {
		rows = append(rows, [2]string{"inspector", r.ui})
	}
	if r.Sandbox {
		rows = append(rows, [2]string{"kubeconfig", "export KUBECONFIG=" + shellquote.Join(ready.Kubeconfig)})
	}
	r.console.Banner(fmt.Sprintf("Run %s is ready, in %s. Ctrl-C removes it.", r.id, words.Duration(time.Since(r.started))), append(rows, [2]string{"try", r.nextStep(s)}))
	term.Event(r.console, ready)
}

// listensSoon does not let a webhook at a breakpoint hold up the banner.
func (r *run) listensSoon(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	return r.proxy.Check(ctx)
}

func webhookRows(desired registration.Desired) (rows [][2]string) {
	for i, c := range desired.Configurations() {
		label := strings.ToLower(strings.TrimSuffix(c.Kind, "WebhookConfiguration"))
		if i >= len(desired.Copies) {
			label = map[bool]string{true: "tapped", false: "intercepted"}[desired.Intercepts[i-len(desired.Copies)].Tap]
		}
		for _, w := range c.Webhooks {
			rows = append(rows, [2]string{label, fmt.Sprintf("%s at %s, for %s", w.Name, webhook.Path(w.ClientConfig), resourcesOf(&w))})
		}
	}
	for _, c := range desired.Conversions {
		rows = append(rows, [2]string{"conversion", fmt.Sprintf("%s at %s, for %s", c.CRD, c.Path, objectsOf(c))})
	}
	if len(rows) > maxListed+1 {
		rows = append(rows[:maxListed], [2]string{"", fmt.Sprintf("and %d more", len(rows)-maxListed)})
	}
	return rows
}

func objectsOf(c registration.Conversion) string {
	if c.Namespaces == nil {
		return "everyone's objects"
	}
	return "objects in " + words.List(c.Namespaces)
}

func resourcesOf(w *webhook.Webhook) string {
	var resources []string
	for _, rule := range w.Rules {
		resources = append(resources, rule.Resources...)
	}
	if len(resources) == 0 {
		return "nothing: it has no rules"
	}
	return words.List(slices.Compact(resources))
}

func summary(desired registration.Desired) string {
	webhooks := len(desired.Conversions)
	for _, c := range desired.Configurations() {
		webhooks += len(c.Webhooks)
	}
	return words.Count(webhooks, "webhook") + ", for " + desired.Scope.String()
}

// nextStep is a harmless command that should cause a call.
func (r *run) nextStep(s *session) string {
	kubectl := []string{"kubectl"}
	if !r.Sandbox {
		kubectl = append(kubectl, r.Cluster.Flags()...)
	}
	if within := s.desired.Scope; !within.HasNamespace(s.client.Namespace) && len(within.Namespaces) > 0 {
		kubectl = append(kubectl, "-n", within.Namespaces[0])
	}
	creates := map[string]string{
		"pods": "run demo --image=busybox", "*": "create configmap demo", "configmaps": "create configmap demo", "secrets": "create secret generic demo",
		"deployments": "create deployment demo --image=busybox", "services": "create service clusterip demo --tcp=80", "namespaces": "create namespace demo",
	}
	command := "apply -f OBJECT.yaml"
	if isFolder("config/samples") {
		command = "apply -k config/samples"
	}
	for _, c := range slices.Backward(s.desired.Configurations()) {
		for _, w := range slices.Backward(c.Webhooks) {
			if len(w.Rules) > 0 && creates[w.Rules[0].Resources[0]] != "" {
				command = creates[w.Rules[0].Resources[0]]
			}
		}
	}
	return shellquote.Join(kubectl...) + " " + command + " --dry-run=server"
}
