package testrun

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/diagnose/why"
	"github.com/whdev/whdev/internal/testrun/play"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// explainUnmet is the note for a case that has met no webhook. It comes before the sandbox is restored,
// since a selector may be about the case's Namespace.
func (r *round) explainUnmet(ctx context.Context, steps []cases.Step) string {
	const note = "no webhook was called"
	if r.asker == nil {
		asker, err := why.New(ctx, r.Client, r.Dir)
		if err != nil {
			return note
		}
		r.asker = asker
	}

	last := steps[len(steps)-1]
	object := manifests.Object{Name: last.Name, Namespace: last.Namespace, JSON: jsondoc.Encode(last.Object)}
	object.SetGroupVersionKind(last.Kind)
	question := why.Question{
		Subresource: last.Subresource,
		Namespace:   metav1.NamespaceDefault,
		As:          cmp.Or(last.User, play.DefaultUser),
		AsGroups:    last.Groups,
	}
	if last.Delete {
		question.Operation = "DELETE"
	}
	_, answers, _ := r.asker.Ask(ctx, object, question) // the note is true without a reason
	near := slices.DeleteFunc(answers, func(answer why.Answer) bool { return !answer.Near || answer.Called })
	if len(near) == 0 {
		return note
	}
	// The misses are in the order in which the API server checks for them.
	nearest := slices.MaxFunc(near, func(a, b why.Answer) int { return cmp.Compare(a.Miss, b.Miss) })
	return note + "; " + nearest.Webhook + ": " + nearest.Reason
}
