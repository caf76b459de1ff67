package up

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/whdev/whdev/internal/inspector"
	"github.com/whdev/whdev/internal/manifests"
	"github.com/whdev/whdev/internal/records"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/term"
	"github.com/whdev/whdev/internal/words"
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
	run := records.Run{ID: r.id, Started: r.started, Folder: here, Context: s.client.Selection.Context, Route: s.facts.route, Scope: s.wanted.Scope.String()}
	if s.wanted.NeedsWebhook() {
		run.To = r.proxy.Target.String()
	}
	if err := run.Save(r.dir); err != nil {
		r.warnOnce("whdev logs will not find this run: %v", err)
	}
	r.setStatus(func(status *inspector.Status) { status.Link, status.Try = "connected", r.nextStep(s) })
	for _, c := range s.wanted.Configurations() {
		for _, w := range c.Webhooks {
			r.console.Expect(w.Name)
		}
	}
	for _, c := range s.wanted.Conversions {
		r.console.Expect(c.CRD)
	}
}

func (r *run) announce(ctx context.Context, s *session, lostAt time.Time) {
	r.describe(s)
	ready := readyEvent{Event: "ready", Run: r.id, UI: r.ui, Context: s.client.Selection.Context, Route: s.facts.route, Scope: s.wanted.Scope.String()}
	ready.Kubeconfig = strings.Join(s.client.Selection.Files(), string(os.PathListSeparator))
	if !lostAt.IsZero() {
		r.console.Say("the run is rebuilt and proven again, after %s", words.Duration(time.Since(lostAt)))
		term.Event(r.console, ready)
		return
	}
	rows := slices.Concat([][2]string{{"scope", ready.Scope}}, webhookRows(s.wanted))
	if s.wanted.NeedsWebhook() {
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

func webhookRows(wanted registration.Wanted) (rows [][2]string) {
	for i, c := range wanted.Configurations() {
		label := strings.ToLower(strings.TrimSuffix(c.Kind, "WebhookConfiguration"))
		if i >= len(wanted.Copies) {
			label = map[bool]string{true: "tapped", false: "intercepted"}[wanted.Intercepts[i-len(wanted.Copies)].Tap]
		}
		for _, w := range c.Webhooks {
			rows = append(rows, [2]string{label, fmt.Sprintf("%s at %s, for %s", w.Name, manifests.Path(w.ClientConfig), resourcesOf(&w))})
		}
	}
	for _, c := range wanted.Conversions {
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

func resourcesOf(w *manifests.Webhook) string {
	var resources []string
	for _, rule := range w.Rules {
		resources = append(resources, rule.Resources...)
	}
	if len(resources) == 0 {
		return "nothing: it has no rules"
	}
	return words.List(slices.Compact(resources))
}

func summary(wanted registration.Wanted) string {
	webhooks := len(wanted.Conversions)
	for _, c := range wanted.Configurations() {
		webhooks += len(c.Webhooks)
	}
	return words.Count(webhooks, "webhook") + ", for " + wanted.Scope.String()
}

// nextStep is a harmless command that should cause a call.
func (r *run) nextStep(s *session) string {
	kubectl := []string{"kubectl"}
	if !r.Sandbox {
		kubectl = append(kubectl, r.Cluster.Flags()...)
	}
	if within := s.wanted.Scope; !within.HasNamespace(s.client.Namespace) && len(within.Namespaces) > 0 {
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
	for _, c := range slices.Backward(s.wanted.Configurations()) {
		for _, w := range slices.Backward(c.Webhooks) {
			if len(w.Rules) > 0 && creates[w.Rules[0].Resources[0]] != "" {
				command = creates[w.Rules[0].Resources[0]]
			}
		}
	}
	return shellquote.Join(kubectl...) + " " + command + " --dry-run=server"
}
