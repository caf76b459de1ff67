package runs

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

	"github.com/whdev/whdev/internal/cluster"
	"github.com/whdev/whdev/internal/manifests"
	"github.com/whdev/whdev/internal/state"
	"github.com/whdev/whdev/internal/undo"
)

// Run is one registration that is in a cluster.
type Run struct {
	Record
	Tag     string
	Started time.Time
	// Age is by the API server's clock.
	Age   time.Duration
	Alive bool

	// traces is what the run's objects and edits themselves say must be undone.
	traces undo.Plan
}

// ID is the run's.
func (r Run) ID() string { return IDOf(r.Tag) }

// Survey is what a cluster holds.
type Survey struct {
	Runs []Run
	// Configurations are all of the cluster's, whdev's and others'.
	Configurations []manifests.Configuration
	// CRDs are there in a survey WithCRDs.
	CRDs []metav1.PartialObjectMetadata
}

// Depth says how far a survey looks for edits whose anchor is gone.
type Depth bool

// Listing CRDs takes long on a large cluster, so "up" leaves them out.
const (
	WithoutCRDs Depth = false
	WithCRDs    Depth = true
)

// Take lists the cluster's runs, oldest first. Objects and edits that have
// lost their anchor count as a dead run.
func Take(ctx context.Context, client *cluster.Client, local state.Dir, depth Depth) (Survey, error) {
	var survey Survey
	var now time.Time
	var anchors *metav1.PartialObjectMetadataList
	var reads errgroup.Group
	reads.Go(func() (err error) { now, err = client.Now(ctx); return err })
	reads.Go(func() (err error) { survey.Configurations, err = manifests.Installed(ctx, client); return err })
	reads.Go(func() (err error) {
		anchors, err = cluster.ListMetadata(ctx, client.Request(http.MethodGet, undo.AnchorsPath).Param("labelSelector", undo.ManagedByLabel+"=whdev"))
		return err
	})
	if depth == WithCRDs {
		reads.Go(func() (err error) { survey.CRDs, err = ListCRDs(ctx, client); return err })
	}
	if err := reads.Wait(); err != nil {
		return Survey{}, fmt.Errorf("looking for whdev's runs: %w", err)
	}
	orphans := traces(survey.Configurations, survey.CRDs)
	for _, anchor := range anchors.Items {
		tag := TagOf(anchor.ObjectMeta)
		if tag == "" || anchor.Name != undo.NamePrefix+tag {
			continue
		}
		run := fromAnchor(anchor.ObjectMeta, now, local)
		run.traces = *cmp.Or(orphans[tag], &undo.Plan{})
		survey.Runs = append(survey.Runs, run)
		delete(orphans, tag)
	}
	for _, tag := range slices.Sorted(maps.Keys(orphans)) {
		// The run may have started between the lists.
		if _, err := undo.Load(ctx, client.API, tag); undo.HasCode(err, http.StatusNotFound) {
			survey.Runs = append(survey.Runs, Run{Tag: tag, traces: *orphans[tag]})
		}
	}
	slices.SortStableFunc(survey.Runs, func(a, b Run) int { return a.Started.Compare(b.Started) })
	return survey, nil
}

// ListCRDs returns the metadata of all CRDs, or of none for a user who may not
// list them: one who never edits CRDs needs no such permission.
func ListCRDs(ctx context.Context, client *cluster.Client) ([]metav1.PartialObjectMetadata, error) {
	list, err := cluster.ListMetadata(ctx, client.Request(http.MethodGet, undo.CRDsPath))
	if apierrors.IsForbidden(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

func fromAnchor(anchor metav1.ObjectMeta, now time.Time, local state.Dir) Run {
	run := Run{Tag: TagOf(anchor), Started: anchor.CreationTimestamp.Time, Age: max(0, now.Sub(anchor.CreationTimestamp.Time))}
	_ = json.Unmarshal([]byte(anchor.Annotations[recordAnnotation]), &run.Record) // a run is removable without it
	beat := run.Started
	for _, entry := range anchor.ManagedFields {
		if entry.Manager == heartbeatManager && entry.Time != nil {
			beat = entry.Time.Time
		}
	}
	run.Alive = now.Sub(beat) <= deadAfter && local.Liveness(run.ID()) != state.Ended
	return run
}

// traces works out each tag's plan from the objects themselves.
func traces(configurations []manifests.Configuration, crds []metav1.PartialObjectMetadata) map[string]*undo.Plan {
	plans := map[string]*undo.Plan{}
	of := func(tag string) *undo.Plan {
		if plans[tag] == nil {
			plans[tag] = &undo.Plan{Version: undo.Version, Tag: tag}
		}
		return plans[tag]
	}
	intercepts := func(tag string, found ...undo.Intercept) {
		for _, intercept := range found {
			if plan := of(tag); !slices.Contains(plan.Intercepts, intercept) {
				plan.Intercepts = append(plan.Intercepts, intercept)
			}
		}
	}
	for _, c := range configurations {
		if tag := TagOf(c.ObjectMeta); tag != "" {
			if part := traceOf(c, tag); len(part.Intercepts)+len(part.Configurations) > 0 {
				*of(tag) = of(tag).With(part)
			}
			continue
		}
		claims := slices.Collect(maps.Keys(c.Annotations))
		for _, webhook := range c.Webhooks {
			for _, condition := range webhook.MatchConditions {
				claims = append(claims, condition.Name)
			}
		}
		for _, claim := range claims {
			if tag, ok := strings.CutPrefix(claim, undo.ClaimPrefix); ok && undo.IsTag(tag) {
				intercepts(tag, undo.Intercept{Original: c.Ref(), Twin: undo.CopyName(c.Name, tag)})
			}
		}
	}
	for _, crd := range crds {
		if redirect, err := undo.ParseRedirect(crd.Annotations[undo.RedirectAnnotation]); err == nil {
			of(redirect.Tag).CRDs = append(of(redirect.Tag).CRDs, crd.Name)
		}
	}
	return plans
}

// traceOf is the step that removes a configuration with a run's labels, if it has that run's name too.
func traceOf(c manifests.Configuration, tag string) undo.Plan {
	trace := undo.Plan{Tag: tag, Configurations: []undo.Ref{c.Ref()}}
	if slices.Contains(c.Finalizers, undo.TwinFinalizer) {
		intercept := undo.Intercept{Original: c.Ref(), Twin: c.Name}
		intercept.Original.Name = strings.TrimSuffix(c.Name, undo.CopyName("", tag))
		// A long name is cut in the twin's, and whole in its annotation.
		if part, err := undo.Parse(c.Annotations[undo.PlanAnnotation]); err == nil && len(part.Intercepts) == 1 {
			if whole := part.Intercepts[0].Original.Name; undo.CopyName(whole, tag) == c.Name {
				intercept.Original.Name = whole
			}
		}
		trace = undo.Plan{Tag: tag, Intercepts: []undo.Intercept{intercept}}
	}
	trace, _ = trace.Own()
	return trace
}

// Remove undoes a run. If it is alive, its "whdev up" ends and names by. It
// returns what the run's plan names without owning it, which stays.
func (r Run) Remove(ctx context.Context, client *cluster.Client, by string) (foreign []string, err error) {
	plan, err := undo.Load(ctx, client.API, r.Tag)
	if undo.HasCode(err, http.StatusNotFound) {
		plan, err = undo.Plan{Tag: r.Tag}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("removing run %s: %w", r.ID(), err)
	}
	if r.Alive {
		_, err := patchAnchor(ctx, client, plan.AnchorName(), undo.FieldManager, map[string]string{stoppedAnnotation: by}, nil)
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
