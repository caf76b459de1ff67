package up

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/panics"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/doctor"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
)

// refuseDoubles stops before a webhook or its controllers would run twice.
func (d *decision) refuseDoubles(ctx context.Context) error {
	if d.Alongside {
		return nil
	}
	var doubled, flags []string
	for _, installed := range d.others() {
		for _, c := range d.desired.Copies {
			for _, w := range c.Webhooks {
				same := func(other webhook.Webhook) bool { return other.Name == w.Name && match.Overlap(other.Rules, w.Rules) }
				if c.Kind == installed.Kind && slices.ContainsFunc(installed.Webhooks, same) {
					doubled, flags = append(doubled, w.Name), append(flags, "--intercept "+installed.Name)
				}
			}
		}
	}
	if len(doubled) > 0 {
		return fmt.Errorf("the cluster already has %s installed, so each request would meet both; choose:\n"+
			"  %s\n      within the scope, calls come to your code and not to the installed webhook\n  --alongside\n      both are called",
			words.List(doubled), strings.Join(slices.Compact(slices.Sorted(slices.Values(flags))), " "))
	}
	if len(d.run.Command) == 0 || d.run.webhook.running || d.run.Writes == gateway.DryRun {
		return nil
	}
	input, only := d.input, d.Only
	if project, err := d.OrProject(); d.Empty() && err == nil { // an intercept registers none of it, and runs its manager all the same
		input, _ = d.run.reader.Load(project) // what was read until an error still serves
		only = nil
	}
	for _, given := range doctor.Servers(input, only) {
		namespace := cmp.Or(given.Namespace, d.client.Namespace)
		deployment, err := d.client.AppsV1().Deployments(namespace).Get(ctx, given.Name, metav1.GetOptions{})
		if err == nil && deployment.Status.ReadyReplicas > 0 {
			return fmt.Errorf("the Deployment %s/%s has ready pods, and the scope does not limit your command's controllers, so both would act on every object; choose:\n"+
				"  --writes dry-run\n      your command reads the cluster, and its writes become dry runs\n"+
				"  --alongside\n      it writes too; for a command that has no controllers", namespace, given.Name)
		}
	}
	return nil
}

// remark reports what does not stop the run.
func (d *decision) remark(ctx context.Context) {
	var all []findings.Finding
	if err := panics.Catch(func() {
		all = slices.Concat(doctor.BeforeUp(ctx, d.input, d.desired.Configurations(), d.desired.Discovery, d.others()), d.overlaps())
	}); err != nil {
		d.run.warnOnce("the input is not checked: %v", err)
	}
	for _, f := range all {
		if d.run.firstTime(f.Subject + f.Message) {
			d.run.console.Finding(f)
		}
	}
	for _, name := range d.desired.Scope.Namespaces {
		if _, err := d.client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			d.run.warnOnce("the namespace %s does not exist yet", name)
		}
	}
}

func (d *decision) overlaps() (all []findings.Finding) {
	var own []match.Rule
	for _, c := range d.desired.Configurations() {
		for _, w := range c.Webhooks {
			own = append(own, w.Rules...)
		}
	}
	for _, other := range d.survey.Runs {
		var theirs []match.Rule
		for _, c := range d.survey.Configurations {
			for _, w := range c.Webhooks {
				if names.GenerationIn(c.Labels) == other.Generation && names.IsCopy(c.Name) {
					theirs = append(theirs, w.Rules...)
				}
			}
		}
		if other.ID() != d.run.id && match.Collide(own, d.desired.Scope, theirs, other.Scope, d.desired.Discovery) {
			all = append(all, findings.New(findings.Warning, findings.RunsOverlap, "run %s (%s on %s) overlaps this one: some requests will meet both",
				other.ID(), other.Scope.User, other.Machine).Because("its scope is %s", other.Scope).Try("choose a namespace of your own with -n"))
		}
	}
	return all
}
