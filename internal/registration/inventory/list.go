package inventory

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

// Run is one registration that is in a cluster.
type Run struct {
	Record
	Generation string
	Started    time.Time
	// Age is by the API server's clock.
	Age   time.Duration
	Alive bool

	// traces is what the run's objects and edits themselves say must be undone.
	traces undo.Plan
}

// ID is the run's.
func (r Run) ID() string { return names.RunID(r.Generation) }

// Inventory is what a cluster holds.
type Inventory struct {
	Runs []Run
	// Configurations are all of the cluster's, whdev's and others'.
	Configurations []webhook.Configuration
	// CRDs are there in a survey WithCRDs.
	CRDs []metav1.PartialObjectMetadata
}

// Depth says how far a survey looks for edits whose owner ClusterRole is gone.
type Depth bool

// Listing CRDs takes long on a large cluster, so "up" leaves them out.
const (
	WithoutCRDs Depth = false
	WithCRDs    Depth = true
)

// Take lists the cluster's runs, oldest first. Objects and edits that have
// lost their owner ClusterRole count as a dead run.
func Take(ctx context.Context, client *kube.Client, local state.Dir, depth Depth) (Inventory, error) {
	var survey Inventory
	var now time.Time
	var owners *metav1.PartialObjectMetadataList
	var reads errgroup.Group
	reads.Go(func() (err error) { now, err = client.Now(ctx); return err })
	reads.Go(func() (err error) { survey.Configurations, err = Configurations(ctx, client); return err })
	reads.Go(func() (err error) {
		owners, err = kube.ListMetadata(ctx, client.Request(http.MethodGet, names.ClusterRolesPath).Param("labelSelector", names.ManagedByLabel+"=whdev"))
		return err
	})
	if depth == WithCRDs {
		reads.Go(func() (err error) { survey.CRDs, err = ListCRDs(ctx, client); return err })
	}
	if err := reads.Wait(); err != nil {
		return Inventory{}, fmt.Errorf("looking for whdev's runs: %w", err)
	}
	orphans := traces(survey.Configurations, survey.CRDs)
	for _, owner := range owners.Items {
		generation := names.GenerationIn(owner.Labels)
		if generation == "" || owner.Name != names.RunPrefix+generation {
			continue
		}
		run := fromOwner(owner.ObjectMeta, now, local)
		run.traces = *cmp.Or(orphans[generation], &undo.Plan{})
		survey.Runs = append(survey.Runs, run)
		delete(orphans, generation)
	}
	for _, generation := range slices.Sorted(maps.Keys(orphans)) {
		// The run may have started between the lists.
		if _, err := undo.Load(ctx, client.API, generation); rawclient.HasCode(err, http.StatusNotFound) {
			survey.Runs = append(survey.Runs, Run{Generation: generation, traces: *orphans[generation]})
		}
	}
	slices.SortStableFunc(survey.Runs, func(a, b Run) int { return a.Started.Compare(b.Started) })
	return survey, nil
}

// ListCRDs returns the metadata of all CRDs, or of none for a user who may not
// list them: one who never edits CRDs needs no such permission.
func ListCRDs(ctx context.Context, client *kube.Client) ([]metav1.PartialObjectMetadata, error) {
	list, err := kube.ListMetadata(ctx, client.Request(http.MethodGet, names.CRDsPath))
	if apierrors.IsForbidden(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

func fromOwner(owner metav1.ObjectMeta, now time.Time, local state.Dir) Run {
	run := Run{Generation: names.GenerationIn(owner.Labels), Started: owner.CreationTimestamp.Time, Age: max(0, now.Sub(owner.CreationTimestamp.Time))}
	_ = json.Unmarshal([]byte(owner.Annotations[recordAnnotation]), &run.Record) // a run is removable without it
	beat := run.Started
	for _, entry := range owner.ManagedFields {
		if entry.Manager == heartbeatManager && entry.Time != nil {
			beat = entry.Time.Time
		}
	}
	run.Alive = now.Sub(beat) <= deadAfter && local.Liveness(run.ID()) != state.Ended
	return run
}

// traces works out each tag's plan from the objects themselves.
func traces(configurations []webhook.Configuration, crds []metav1.PartialObjectMetadata) map[string]*undo.Plan {
	plans := map[string]*undo.Plan{}
	of := func(generation string) *undo.Plan {
		if plans[generation] == nil {
			plans[generation] = &undo.Plan{Version: undo.Version, Generation: generation}
		}
		return plans[generation]
	}
	intercepts := func(generation string, found ...undo.Intercept) {
		for _, intercept := range found {
			if plan := of(generation); !slices.Contains(plan.Intercepts, intercept) {
				plan.Intercepts = append(plan.Intercepts, intercept)
			}
		}
	}
	for _, c := range configurations {
		if generation := names.GenerationIn(c.Labels); generation != "" {
			if part := traceOf(c, generation); len(part.Intercepts)+len(part.Configurations) > 0 {
				*of(generation) = of(generation).With(part)
			}
			continue
		}
		claims := slices.Collect(maps.Keys(c.Annotations))
		for _, wh := range c.Webhooks {
			for _, condition := range wh.MatchConditions {
				claims = append(claims, condition.Name)
			}
		}
		for _, claim := range claims {
			if generation, ok := strings.CutPrefix(claim, names.ClaimPrefix); ok && names.IsGeneration(generation) {
				intercepts(generation, undo.Intercept{Original: c.Ref(), Copy: names.CopyName(c.Name, generation)})
			}
		}
	}
	for _, crd := range crds {
		if redirect, err := undo.ParseRedirect(crd.Annotations[names.RedirectAnnotation]); err == nil {
			of(redirect.Generation).CRDs = append(of(redirect.Generation).CRDs, crd.Name)
		}
	}
	return plans
}

// traceOf is the step that removes a configuration with a run's labels, if it has that run's name too.
func traceOf(c webhook.Configuration, generation string) undo.Plan {
	trace := undo.Plan{Generation: generation, Configurations: []names.Ref{c.Ref()}}
	if slices.Contains(c.Finalizers, names.InterceptFinalizer) {
		intercept := undo.Intercept{Original: c.Ref(), Copy: c.Name}
		intercept.Original.Name = strings.TrimSuffix(c.Name, names.CopyName("", generation))
		// A long name is cut in the intercepting copy's, and whole in its annotation.
		if part, err := undo.Parse(c.Annotations[names.PlanAnnotation]); err == nil && len(part.Intercepts) == 1 {
			if whole := part.Intercepts[0].Original.Name; names.CopyName(whole, generation) == c.Name {
				intercept.Original.Name = whole
			}
		}
		trace = undo.Plan{Generation: generation, Intercepts: []undo.Intercept{intercept}}
	}
	trace, _ = trace.Own()
	return trace
}

// Remove undoes a run. If it is alive, its "whdev up" ends and names by. It
// returns what the run's plan names without owning it, which stays.
func (r Run) Remove(ctx context.Context, client *kube.Client, by string) (foreign []string, err error) {
	plan, err := undo.Load(ctx, client.API, r.Generation)
	if rawclient.HasCode(err, http.StatusNotFound) {
		plan, err = undo.Plan{Generation: r.Generation}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("removing run %s: %w", r.ID(), err)
	}
	if r.Alive {
		_, err := patchOwner(ctx, client, plan.OwnerName(), names.FieldManager, map[string]string{stoppedAnnotation: by}, nil)
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	_, foreign = plan.Own()
	if err := plan.With(r.traces).Execute(ctx, client.API); err != nil {
		return nil, fmt.Errorf("removing run %s: %w", r.ID(), err)
	}
	return foreign, nil
}

// TakeForDiagnosis is Take for a command that only reads. Where the runs cannot be listed,
// as for a user who may not read ClusterRoles, it returns the webhook configurations alone.
func TakeForDiagnosis(ctx context.Context, client *kube.Client, local state.Dir) (Inventory, error) {
	all, err := Take(ctx, client, local, WithoutCRDs)
	if err == nil {
		return all, nil
	}
	configurations, err := Configurations(ctx, client)
	return Inventory{Configurations: configurations}, err
}
