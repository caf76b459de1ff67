package planner

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
)

// refuseDoubles stops before a webhook or its controllers would run twice.
func (p Planner) refuseDoubles(ctx context.Context, request Request, copies, installed []webhook.Configuration) error {
	if request.Alongside {
		return nil
	}
	if err := refuseDoubleWebhooks(copies, installed); err != nil {
		return err
	}
	return p.refuseDoubleControllers(ctx, request.Controllers)
}

func refuseDoubleWebhooks(copies, installed []webhook.Configuration) error {
	var doubled, flags []string
	for _, theirs := range installed {
		for _, ours := range copies {
			for _, name := range sharedWebhooks(ours, theirs) {
				doubled = append(doubled, name)
				flags = append(flags, "--intercept "+theirs.Name)
			}
		}
	}
	if len(doubled) == 0 {
		return nil
	}
	return fmt.Errorf("the cluster already has %s installed, so each request would meet both; choose:\n"+
		"  %s\n"+
		"      within the scope, calls come to your code and not to the installed webhook\n"+
		"  --alongside\n"+
		"      both are called",
		words.List(doubled), strings.Join(sortedSet(flags), " "))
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

func (p Planner) refuseDoubleControllers(ctx context.Context, deployments []types.NamespacedName) error {
	for _, given := range deployments {
		given.Namespace = cmp.Or(given.Namespace, p.Client.Namespace)
		deployment, err := p.Client.AppsV1().Deployments(given.Namespace).Get(ctx, given.Name, metav1.GetOptions{})
		if err == nil && deployment.Status.ReadyReplicas > 0 {
			return fmt.Errorf("the Deployment %s has ready pods, "+
				"and the scope does not limit your command's controllers, so both would act on every object; choose:\n"+
				"  --writes dry-run\n"+
				"      your command reads the cluster, and its writes become dry runs\n"+
				"  --alongside\n"+
				"      it writes too; for a command that has no controllers", given)
		}
	}
	return nil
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
