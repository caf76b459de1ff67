package registration

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"go.uber.org/zap"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/webhook"
)

// copyOf points a configuration's webhooks at the run, within its scope. The copy's
// metadata is set by Register.
func (d Desired) copyOf(given webhook.Configuration, endpoint Endpoint, tapped bool) webhook.Configuration {
	made := webhook.NewConfiguration(given.Kind, given.Name)
	for _, entry := range given.Webhooks {
		made.Webhooks = append(made.Webhooks, d.withinScope(d.pointedAt(endpoint, &given, entry, tapped))...)
	}
	return made
}

// pointedAt is one of a configuration's webhooks as the run serves it.
func (d Desired) pointedAt(
	endpoint Endpoint, given *webhook.Configuration, entry webhook.Webhook, tapped bool,
) webhook.Webhook {
	entry.ClientConfig = endpoint.clientConfig(endpoint.pathOfWebhook(given, &entry))
	if d.Timeout != 0 && !tapped {
		entry.TimeoutSeconds = &d.Timeout
	}
	return entry
}

// withinScope limits a webhook to the run's scope, which may take two.
func (d Desired) withinScope(entry webhook.Webhook) []webhook.Webhook {
	inScope := admissionv1.MatchCondition{Name: names.ScopeCondition, Expression: d.Scope.Expression(d.SharedNamespace)}
	usersConditions := slices.DeleteFunc(slices.Clone(entry.MatchConditions), isWhdevCondition)
	entry.MatchConditions = append(usersConditions, inScope)
	return d.Scope.Narrow(entry)
}

// isWhdevCondition reports whether a run added the condition, as an exclusion or as its scope.
func isWhdevCondition(condition admissionv1.MatchCondition) bool {
	return strings.HasPrefix(condition.Name, names.ClaimPrefix) || condition.Name == names.ScopeCondition
}

// Validate has the API server check the copies, and stores nothing.
func (d Desired) Validate(ctx context.Context, client *kube.Client) error {
	return parallel.FirstError(d.Copies, func(given webhook.Configuration) error {
		trial := d.copyOf(given, Endpoint{URL: "https://localhost", Prefix: "/"}, false)
		trial.Name = names.CopyName(given.Name, "trial")
		request := client.Request(http.MethodPost, collectionOf(given.Kind)).Param("dryRun", metav1.DryRunAll)
		if _, err := kube.Send(ctx, request, &trial); err != nil {
			reason := strings.ReplaceAll(err.Error(), trial.Name, given.Name)
			return fmt.Errorf("%s: the API server refuses %s: %s", given.Source, &given, reason)
		}
		return nil
	})
}

// collectionOf is where the API serves the configurations of a kind.
func collectionOf(kind string) string { return names.RefOf(kind, "").Path() }

// put creates one of the run's configurations, or replaces its webhooks if they have changed.
// It never updates the metadata.
func (r *Registration) put(ctx context.Context, c webhook.Configuration) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	webhooks := string(rawclient.Encode(c.Webhooks))
	before, exists := r.lastWritten(c.Ref())
	if before == webhooks {
		return nil
	}

	request := r.client.Request(http.MethodPost, collectionOf(c.Kind)).Body(rawclient.Encode(c))
	if exists {
		request = r.client.Request(http.MethodPatch, c.Ref().Path()).
			SetHeader("Content-Type", string(types.MergePatchType)).
			Body([]byte(`{"webhooks":` + webhooks + `}`))
	}
	write, cancel := withWriteGrace(ctx)
	defer cancel()
	if _, err := kube.Into[metav1.PartialObjectMetadata](write, request); err != nil {
		return fmt.Errorf("writing %s: %w", &c, err)
	}
	r.log.Info("wrote a configuration", zap.Stringer("name", c.Ref()), zap.Int("webhooks", len(c.Webhooks)))

	r.mu.Lock()
	defer r.mu.Unlock()
	r.written[c.Ref()] = webhooks
	return nil
}

func (r *Registration) lastWritten(ref names.Ref) (webhooks string, exists bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	webhooks, exists = r.written[ref]
	return webhooks, exists
}
