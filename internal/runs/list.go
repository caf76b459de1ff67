package runs

import (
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

	plan undo.Plan
	// unreadable says why the plan cannot be carried out.
	unreadable error
}

// ID is the run's.
func (r Run) ID() string { return IDOf(r.Tag) }

// Survey is what a cluster holds.
type Survey struct {
	Runs []Run
	// Configurations are all of the cluster's, whdev's and others'.
	Configurations []manifests.Configuration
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
	anchors, crds := &metav1.PartialObjectMetadataList{}, &metav1.PartialObjectMetadataList{}
	var reads errgroup.Group
	reads.Go(func() (err error) { now, err = client.Now(ctx); return err })
	reads.Go(func() (err error) { survey.Configurations, err = manifests.Installed(ctx, client); return err })
	reads.Go(func() (err error) {
		anchors, err = cluster.ListMetadata(ctx, client.Request(http.MethodGet, undo.AnchorsPath).Param("labelSelector", managedByLabel+"=whdev"))
		return err
	})
	if depth == WithCRDs {
		reads.Go(func() error {
			found, err := cluster.ListMetadata(ctx, client.Request(http.MethodGet, undo.CRDsPath))
			if err == nil {
				crds = found
			} else if !apierrors.IsForbidden(err) { // a user who never edits CRDs needs no right to them
				return err
			}
			return nil
		})
	}
	if err := reads.Wait(); err != nil {
		return Survey{}, fmt.Errorf("looking for whdev's runs: %w", err)
	}
	orphans := traces(survey.Configurations, crds.Items)
	for _, anchor := range anchors.Items {
		if tag := TagOf(anchor.ObjectMeta); anchor.Name == undo.NamePrefix+tag {
			survey.Runs = append(survey.Runs, fromAnchor(anchor.ObjectMeta, now, local))
			delete(orphans, tag)
		}
	}
	for _, tag := range slices.Sorted(maps.Keys(orphans)) {
		// The run may have started between the lists.
		if _, err := undo.Load(ctx, client.API, tag); undo.HasCode(err, http.StatusNotFound) {
			survey.Runs = append(survey.Runs, Run{Tag: tag, plan: *orphans[tag]})
		}
	}
	slices.SortStableFunc(survey.Runs, func(a, b Run) int { return a.Started.Compare(b.Started) })
	return survey, nil
}

func fromAnchor(anchor metav1.ObjectMeta, now time.Time, local state.Dir) Run {
	run := Run{Tag: TagOf(anchor), Started: anchor.CreationTimestamp.Time, Age: max(0, now.Sub(anchor.CreationTimestamp.Time))}
	_ = json.Unmarshal([]byte(anchor.Annotations[recordAnnotation]), &run.Record) // a run is removable without it
	run.plan, run.unreadable = undo.Parse(anchor.Annotations[undo.PlanAnnotation])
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
			if part, err := undo.Parse(c.Annotations[undo.PlanAnnotation]); err == nil {
				intercepts(tag, part.Intercepts...)
			} else if !slices.Contains(c.Finalizers, undo.TwinFinalizer) {
				of(tag).Configurations = append(of(tag).Configurations, c.Ref())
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
			if tag, ok := strings.CutPrefix(claim, undo.ClaimPrefix); ok {
				intercepts(tag, undo.Intercept{Original: c.Ref(), Twin: CopyName(c.Name, tag)})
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

const copyMark = "--whdev-"

// IsCopy tells a copy or a twin from a probe.
func IsCopy(name string) bool { return strings.Contains(name, copyMark) }

// CopyName sorts right after the original, which keeps the order of mutations.
func CopyName(original, tag string) string {
	suffix := copyMark + tag
	return strings.TrimRight(original[:min(len(original), 253-len(suffix))], ".") + suffix
}

// Remove undoes a run. If it is alive, its "whdev up" ends and names by.
func (r Run) Remove(ctx context.Context, client *cluster.Client, by string) error {
	if r.unreadable != nil {
		return fmt.Errorf("removing run %s: %w", r.ID(), r.unreadable)
	}
	if r.Alive {
		_, err := patchAnchor(ctx, client, r.plan.AnchorName(), undo.FieldManager, map[string]string{stoppedAnnotation: by}, nil)
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	if err := r.plan.Execute(ctx, client.API); err != nil {
		return fmt.Errorf("removing run %s: %w", r.ID(), err)
	}
	return nil
}
