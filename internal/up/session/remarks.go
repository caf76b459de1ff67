package session

import (
	"context"

	"github.com/whdev/whdev/internal/base/panics"
	"github.com/whdev/whdev/internal/diagnose/doctor"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/registration/planner"
)

// remark reports what is doubtful about a plan, and does not stop the run.
func (s *Session) remark(
	ctx context.Context,
	request planner.Request,
	facts planner.Facts,
	desired registration.Desired,
) {
	var found []findings.Finding
	err := panics.Catch(func() {
		installed := facts.Inventory.Installed()
		found = doctor.BeforeUp(ctx, request.Input, desired.Configurations(), desired.Discovery, installed)
		for _, other := range s.Planner.Overlapping(desired, facts.Inventory) {
			found = append(found, overlapFinding(other))
		}
	})
	if err != nil {
		s.Console.WarnOnce("the input is not checked: %v", err)
	}
	for _, finding := range found {
		s.Console.FindingOnce(finding)
	}
	for _, name := range s.Planner.MissingNamespaces(ctx, desired.Scope) {
		s.Console.WarnOnce("the namespace %s does not exist yet", name)
	}
}

func overlapFinding(other inventory.Run) findings.Finding {
	return findings.New(findings.Warning, findings.RunsOverlap,
		"run %s (%s on %s) overlaps this one: some requests will meet both",
		other.ID(), other.Scope.User, other.Machine).
		Because("its scope is %s", other.Scope).
		Try("choose a namespace of your own with -n")
}
