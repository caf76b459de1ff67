package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
)

// refuseDoubles stops before a webhook would run twice.
func (r Request) refuseDoubles(copies, installed []webhook.Configuration) error {
	if r.Alongside {
		return nil
	}
	flag, effect := "--intercept", "within the scope, calls come to your code and not to the installed webhook"
	if len(r.Shadow) > 0 {
		flag, effect = "--shadow", "the installed webhook answers, and your code gets a copy"
	}
	var doubled, flags []string
	for _, theirs := range installed {
		for _, ours := range copies {
			for _, name := range sharedWebhooks(ours, theirs) {
				doubled = append(doubled, name)
				flags = append(flags, flag+" "+theirs.Name)
			}
		}
	}
	if len(doubled) == 0 {
		return nil
	}
	return fmt.Errorf("the cluster already has %s installed, so each request would meet both; choose:\n"+
		"  %s\n"+
		"      %s\n"+
		"  --alongside\n"+
		"      both are called",
		words.List(doubled), strings.Join(sortedSet(flags), " "), effect)
}

// sharedWebhooks names those that both configurations have, for some of the same requests.
func sharedWebhooks(ours, theirs webhook.Configuration) (shared []string) {
	if ours.Kind != theirs.Kind {
		return nil
	}
	for _, own := range ours.Webhooks {
		isSame := func(other webhook.Webhook) bool {
			return other.Name == own.Name && match.Overlap(other.Rules, own.Rules)
		}
		if slices.ContainsFunc(theirs.Webhooks, isSame) {
			shared = append(shared, own.Name)
		}
	}
	return shared
}

// Overlapping returns the other runs that some of this run's requests will meet too.
func (p Planner) Overlapping(desired registration.Desired, found inventory.Inventory) (runs []inventory.Run) {
	ours := rulesOf(desired.Webhooks())
	for _, other := range found.Runs {
		if other.ID() == names.RunID(p.Generation) {
			continue
		}
		var theirs []match.Rule
		for _, c := range found.Configurations {
			if names.GenerationIn(c.Labels) == other.Generation && names.IsCopy(c.Name) {
				theirs = append(theirs, rulesOf(c.Webhooks)...)
			}
		}
		if match.Collide(ours, desired.Scope, theirs, other.Scope, desired.Discovery) {
			runs = append(runs, other)
		}
	}
	return runs
}

func rulesOf(webhooks []webhook.Webhook) (rules []match.Rule) {
	for _, w := range webhooks {
		rules = append(rules, w.Rules...)
	}
	return rules
}
