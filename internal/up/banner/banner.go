// Package banner puts what a run has registered into words.
package banner

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/kballard/go-shellquote"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/webhook"
)

// maxListed is how many webhooks the banner names.
const maxListed = 8

// Row is a label and a text in the banner.
type Row = [2]string

// WebhookRows names each webhook, and says how it is taken.
func WebhookRows(desired registration.Desired) (rows []Row) {
	add := func(label string, c webhook.Configuration) {
		for _, w := range c.Webhooks {
			rows = append(rows, rowOf(label, w))
		}
	}
	for _, c := range desired.Copies {
		if c.Mutating() {
			add("mutating", c)
		} else {
			add("validating", c)
		}
	}
	for _, intercept := range desired.Intercepts {
		for _, w := range intercept.Taken().Webhooks {
			rows = append(rows, rowOf(howTaken(intercept, w), w))
		}
	}
	for _, c := range desired.Conversions {
		rows = append(rows, Row{"conversion", fmt.Sprintf("%s at %s, for %s", c.CRD, c.Path, objectsOf(c))})
	}
	if len(rows) > maxListed+1 { // "and 1 more" would take the place of that one
		rows = append(rows[:maxListed], Row{"", fmt.Sprintf("and %d more", len(rows)-maxListed)})
	}
	return rows
}

func rowOf(label string, w webhook.Webhook) Row {
	return Row{label, fmt.Sprintf("%s at %s, for %s", w.Name, webhook.Path(w.ClientConfig), resourcesOf(w))}
}

func howTaken(intercept registration.Intercept, w webhook.Webhook) string {
	switch {
	case intercept.Shadows(w.Name):
		return "shadowed"
	case intercept.Tap:
		return "tapped"
	}
	return "intercepted"
}

// TargetLabel goes before the local webhook's address.
func TargetLabel(desired registration.Desired) string {
	isTap := func(i registration.Intercept) bool { return i.Tap }
	desired.Intercepts = slices.DeleteFunc(slices.Clone(desired.Intercepts), isTap)
	if desired.NeedsWebhook() {
		return "calls go to"
	}
	return "copies go to"
}

func objectsOf(c registration.Conversion) string {
	if c.Namespaces == nil {
		return "everyone's objects"
	}
	return "objects in " + words.List(c.Namespaces)
}

func resourcesOf(w webhook.Webhook) string {
	var resources []string
	for _, rule := range w.Rules {
		isEverything := slices.Contains(rule.Resources, "*") || slices.Contains(rule.Resources, "*/*")
		if !isEverything || slices.Contains(rule.APIGroups, "*") {
			resources = append(resources, rule.Resources...)
			continue
		}
		for _, group := range rule.APIGroups {
			resources = append(resources, "all of "+cmp.Or(group, "the core group"))
		}
	}
	if len(resources) == 0 {
		return "nothing: it has no rules"
	}
	return words.List(slices.Compact(resources))
}

// Summary is the registration in one line.
func Summary(desired registration.Desired) string {
	count := len(desired.Webhooks()) + len(desired.Conversions)
	return words.Count(count, "webhook") + ", for " + desired.Scope.String()
}

// SuggestCommand is a harmless kubectl command that should cause a call.
func SuggestCommand(desired registration.Desired, clusterFlags []string, contextNamespace string) string {
	kubectl := append([]string{"kubectl"}, clusterFlags...)
	if within := desired.Scope; !within.HasNamespace(contextNamespace) && len(within.Namespaces) > 0 {
		kubectl = append(kubectl, "-n", within.Namespaces[0])
	}
	return shellquote.Join(kubectl...) + " " + createCommand(desired.Webhooks()) + " --dry-run=server"
}

// createCommand makes an object for the first webhook whose resource kubectl can make by itself.
func createCommand(webhooks []webhook.Webhook) string {
	byResource := map[string]string{
		"*":           "create configmap demo",
		"configmaps":  "create configmap demo",
		"deployments": "create deployment demo --image=busybox",
		"namespaces":  "create namespace demo",
		"pods":        "run demo --image=busybox",
		"secrets":     "create secret generic demo",
		"services":    "create service clusterip demo --tcp=80",
	}
	for _, w := range webhooks {
		if len(w.Rules) == 0 {
			continue
		}
		if command, isKnown := byResource[w.Rules[0].Resources[0]]; isKnown {
			return command
		}
	}
	if samples, err := os.Stat("config/samples"); err == nil && samples.IsDir() {
		return "apply -k config/samples"
	}
	return "apply -f OBJECT.yaml"
}
