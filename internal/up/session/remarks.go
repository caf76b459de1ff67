package session

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/panics"
	"github.com/whdev/whdev/internal/diagnose/doctor"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/webhook"
)

// remark reports what is doubtful about a plan, and does not stop the run.
func (s *Session) remark(
	ctx context.Context,
	request planner.Request,
	facts planner.Facts,
	desired registration.Desired,
) {
	scoped := doctor.Scoped{
		Namespaces:   s.namespacesIn(ctx, desired),
		All:          desired.Scope.All,
		Discovery:    desired.Discovery,
		KubectlFlags: s.Planner.Client.Selection.Flags(),
	}
	var found []findings.Finding
	err := panics.Catch(func() {
		installed := facts.Inventory.Installed()
		found = doctor.BeforeUp(ctx, request.Input, desired.Configurations(), desired.Discovery, installed)
		found = append(found, scoped.Unselected(desired.Webhooks())...)
		for _, other := range s.Planner.Overlapping(desired, facts.Inventory) {
			found = append(found, overlapFinding(other))
		}
	})
	if err != nil {
		s.Console.WarnOnce("the input is not checked: %v", err)
	}
	s.Remarks = found
	for _, finding := range found {
		s.Console.FindingOnce(finding)
	}
	if len(request.Shadow) > 0 && len(desired.Copies)+len(desired.Conversions) > 0 {
		s.Console.WarnOnce("beside the shadow, this run registers other webhooks, which the local one " +
			"answers for real; leave out the input to have it get only copies")
	}
	if s.MakesNamespaces {
		return
	}
	for _, name := range s.Planner.MissingNamespaces(ctx, desired.Scope) {
		s.Console.WarnOnce("the namespace %s does not exist yet", name)
	}
}

func (s *Session) remarkOnLeftOut(all []registration.LeftOut) {
	for _, left := range all {
		s.Console.WarnOnce("--tap all leaves out %s in %s: %s", left.Webhook, left.Configuration.Name, left.Reason)
	}
}

// namespacesIn returns the scope's namespaces with their labels. It returns none if no selector needs
// them, or if they cannot all be read.
func (s *Session) namespacesIn(ctx context.Context, desired registration.Desired) (found []corev1.Namespace) {
	hasSelector := func(w webhook.Webhook) bool { return w.NamespaceSelector.Size() > 0 }
	if s.MakesNamespaces || !slices.ContainsFunc(desired.Webhooks(), hasSelector) {
		return nil
	}
	namespaces := s.Planner.Client.CoreV1().Namespaces()
	if desired.Scope.All {
		all, err := namespaces.List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil
		}
		isOutside := func(n corev1.Namespace) bool { return !desired.Scope.HasNamespace(n.Name) }
		return slices.DeleteFunc(all.Items, isOutside)
	}

	for _, name := range desired.Scope.Namespaces {
		namespace, err := namespaces.Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err): // as it will be once it is created
			labels := map[string]string{corev1.LabelMetadataName: name}
			found = append(found, corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}})
		case err != nil:
			return nil
		default:
			found = append(found, *namespace)
		}
	}
	return found
}

func overlapFinding(other inventory.Run) findings.Finding {
	return findings.New(findings.Warning, findings.RunsOverlap,
		"run %s (%s on %s) overlaps this one: some requests will meet both",
		other.ID(), other.Scope.User, other.Machine).
		Because("its scope is %s", other.Scope).
		Try("choose a namespace of your own with -n")
}
