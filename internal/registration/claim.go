package registration

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
)

// claim is the annotation by which a run holds a scope on an installed configuration, so
// that no two runs intercept one request. Its JSON is a stored format.
type claim struct {
	Version int         `json:"version"`
	Scope   scope.Scope `json:"scope"`
	Only    []string    `json:"only,omitempty"`
}

func (r *Registration) claimName() string { return names.ClaimPrefix + r.plan.Generation }

// Conflict reports another run's claim on some of the same requests.
func (i Intercept) Conflict(within scope.Scope, discovery *kube.Discovery, ownID string) error {
	for _, key := range slices.Sorted(maps.Keys(i.Original.Annotations)) {
		generation, isClaim := strings.CutPrefix(key, names.ClaimPrefix)
		if !isClaim || names.RunID(generation) == ownID {
			continue
		}
		var other claim
		err := json.Unmarshal([]byte(i.Original.Annotations[key]), &other)
		isReadable := err == nil && other.Version == undo.Version

		takenByBoth := Intercept{Only: other.Only}.takenOf(i.moved().Taken())
		for _, shared := range takenByBoth.Webhooks {
			// A claim that cannot be read may be for any scope.
			if !isReadable || match.Collide(shared.Rules, within, shared.Rules, other.Scope, discovery) {
				return stopf("run %s already intercepts %s for %s; "+
					"choose another namespace with -n, or ask its owner to end it",
					names.RunID(generation), &i.Original, other.Scope)
			}
		}
	}
	return nil
}

// claim checks for conflicts and records the run's scope in one write.
func (r *Registration) claim(ctx context.Context, intercept Intercept) error {
	ours := claim{Version: undo.Version, Scope: r.desired.Scope, Only: intercept.moved().Only}
	addClaim := func(current *webhook.Configuration) ([]rawclient.Op, error) {
		// A claim that was made and has gone since is for syncIntercept to report.
		if _, wasClaimed := r.lastWritten(r.undoOf(intercept).CopyRef()); wasClaimed {
			return nil, nil
		}
		intercept.Original = *current
		err := intercept.Conflict(r.desired.Scope, r.desired.Discovery, names.RunID(r.plan.Generation))
		if err != nil {
			return nil, err
		}
		annotation := string(rawclient.Encode(ours))
		return []rawclient.Op{rawclient.Annotate(current.Annotations, r.claimName(), annotation)}, nil
	}
	write, cancel := withWriteGrace(ctx)
	defer cancel()
	err := rawclient.Edit(write, r.client.API, intercept.Original.Ref().Path(), addClaim)
	return whileDoing("claiming "+intercept.Original.String(), err)
}
