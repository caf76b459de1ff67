package planner

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
)

// This file finds the installed webhooks that --intercept, --shadow and --tap name.

// findInstalled returns what the targets of a flag name: configurations, webhooks, or what a workload serves.
func (r Request) findInstalled(
	installed []webhook.Configuration, flag string, targets []string,
) (found []registration.Intercept, _ error) {
	for _, target := range targets {
		named := r.namedBy(target, installed)
		_, isWorkload := r.served[target]
		if len(named) == 0 && !isWorkload {
			return nil, fmt.Errorf("%s %s: no such webhook configuration is installed%s; "+
				"name one of kubectl get mutatingwebhookconfigurations,validatingwebhookconfigurations, "+
				"or a webhook in one, or deploy/NAME",
				flag, target, words.DidYouMean(target, namesIn(installed)))
		}
		found = append(found, named...)
	}
	return merge(found), nil
}

// Intercepted reads the installed admission webhooks that --intercept names. The request must be resolved.
func (r Request) Intercepted(ctx context.Context, client *kube.Client) ([]webhook.Configuration, error) {
	all, err := listCallers(ctx, client, false)
	if err != nil {
		return nil, fmt.Errorf("reading the installed webhooks: %w", err)
	}
	found, err := r.findInstalled(all.configurations, "--intercept", r.interceptedConfigurations())
	return takenOf(found), err
}

// namedBy prefers a configuration's name to a webhook's. A mutating and a validating one may share either.
func (r Request) namedBy(target string, installed []webhook.Configuration) (named []registration.Intercept) {
	isNamed := func(c webhook.Configuration) bool { return c.IsNamed(target) }
	namesConfiguration := slices.ContainsFunc(installed, isNamed)
	served, namesWorkload := r.served[target]
	for _, c := range installed {
		switch {
		case namesWorkload:
			named = append(named, served.partOf(c)...)
		case isNamed(c):
			named = append(named, registration.Intercept{Original: c})
		case hasWebhook(c, target) && !namesConfiguration:
			named = append(named, registration.Intercept{Original: c, Only: []string{target}})
		}
	}
	return named
}

func namesIn(configurations []webhook.Configuration) (all []string) {
	for _, c := range configurations {
		all = append(all, c.Name)
		for _, w := range c.Webhooks {
			all = append(all, w.Name)
		}
	}
	return all
}

// merge takes each configuration once, with all that is named of it.
func merge(parts []registration.Intercept) (merged []registration.Intercept) {
	for _, part := range parts {
		at := slices.IndexFunc(merged, part.IsOfSameOriginal)
		switch {
		case at < 0:
			merged = append(merged, part)
		case len(part.Only) == 0 || len(merged[at].Only) == 0:
			merged[at].Only = nil
		default:
			merged[at].Only = sortedSet(slices.Concat(merged[at].Only, part.Only))
		}
	}
	return merged
}

// narrow keeps of each configuration what --only names.
func narrow(intercepts []registration.Intercept, only []string) (kept []registration.Intercept) {
	for _, intercept := range intercepts {
		if len(only) == 0 || slices.Contains(only, intercept.Original.Name) {
			kept = append(kept, intercept)
			continue
		}
		taken := intercept.Taken()
		isOthers := func(name string) bool { return !hasWebhook(taken, name) }
		intercept.Only = slices.DeleteFunc(slices.Clone(only), isOthers)
		if len(intercept.Only) > 0 {
			kept = append(kept, intercept)
		}
	}
	return kept
}

// following names the mutating webhooks that are not taken, and that some request meets after one
// that is. The intercepting copy comes after the original, so it must call these too.
func following(intercept registration.Intercept) (later []string) {
	if len(intercept.Only) == 0 || !intercept.Original.Mutating() {
		return nil
	}
	var movedRules []match.Rule
	for _, w := range intercept.Original.Webhooks {
		isTaken := slices.Contains(intercept.Only, w.Name)
		mustFollow := !isTaken && match.Overlap(movedRules, w.Rules)
		if mustFollow {
			later = append(later, w.Name)
		}
		if isTaken || mustFollow {
			movedRules = append(movedRules, w.Rules...)
		}
	}
	return later
}

// findTaken returns all that the flags name, before --only. The tapped include the shadowed, and
// nothing yet for --tap all.
func (r Request) findTaken(installed []webhook.Configuration) (intercepted, tapped []registration.Intercept, _ error) {
	intercepted, interceptErr := r.findInstalled(installed, "--intercept", r.interceptedConfigurations())
	shadowed, shadowErr := r.findInstalled(installed, "--shadow", r.Shadow)
	tapped, tapErr := r.findInstalled(installed, "--tap", slices.DeleteFunc(slices.Clone(r.Tap), isAll))
	tapped = merge(slices.Concat(shadowed, tapped))
	for i := range tapped {
		tapped[i].Tap = true
		if at := slices.IndexFunc(shadowed, tapped[i].IsOfSameOriginal); at >= 0 {
			tapped[i].Shadow = true
			tapped[i].ShadowOnly = shadowed[at].Only
		}
		if slices.ContainsFunc(intercepted, tapped[i].IsOfSameOriginal) {
			return nil, nil, fmt.Errorf("%s: %w", &tapped[i].Original, errInterceptOrTap)
		}
	}
	return intercepted, tapped, errors.Join(interceptErr, shadowErr, tapErr)
}

// shadowsOf is the part of the taps that the local webhook gets copies of.
func shadowsOf(tapped []registration.Intercept) (shadowed []registration.Intercept) {
	for _, tap := range tapped {
		if tap.Shadow {
			shadowed = append(shadowed, registration.Intercept{Original: tap.Original, Only: tap.ShadowOnly})
		}
	}
	return shadowed
}
