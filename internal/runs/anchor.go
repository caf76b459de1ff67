// Package runs keeps the record of each run in the cluster, tells live runs
// from dead ones, and removes them.
package runs

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/whdev/whdev/internal/cluster"
	"github.com/whdev/whdev/internal/scope"
	"github.com/whdev/whdev/internal/undo"
)

const (
	recordAnnotation    = "whdev.dev/run"
	heartbeatAnnotation = "whdev.dev/heartbeat"
	stoppedAnnotation   = "whdev.dev/stopped-by"
	// heartbeatManager has an entry of its own in managedFields, whose time is
	// the API server's.
	heartbeatManager = "whdev-heartbeat"

	// BeatEvery is how often a run shows that it is alive.
	BeatEvery = 4 * time.Second
	deadAfter = 20 * time.Second
)

// Record tells others whose a run is.
type Record struct {
	Version int         `json:"version"`
	Machine string      `json:"machine"`
	Route   string      `json:"route"`
	Scope   scope.Scope `json:"scope"`
}

// Tag names the nth registration of a run. A run that rebuilds itself takes a
// new tag, so that no clean-up of the old objects can hit the new ones.
func Tag(id string, n int) string {
	if n == 1 {
		return id
	}
	return fmt.Sprintf("%s-%d", id, n)
}

// IDOf is the run that a tag belongs to.
func IDOf(tag string) string {
	id, _, _ := strings.Cut(tag, "-")
	return id
}

// TagOf returns the tag of an object that whdev made, and "" for any other.
func TagOf(object metav1.ObjectMeta) string { return undo.TagIn(object.Labels) }

// Anchor is the ClusterRole that owns a run's objects, holds its undo plan and
// grants the relay the rights to carry that plan out.
type Anchor struct {
	client *cluster.Client
	tag    string
	uid    types.UID
}

// Create writes a new anchor.
func Create(ctx context.Context, client *cluster.Client, record Record, plan undo.Plan) (*Anchor, error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	role, err := client.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: plan.AnchorName(), Labels: undo.Labels(plan.Tag), Annotations: annotations(record, plan)},
		Rules:      rules(plan),
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("creating ClusterRole %s: %w", plan.AnchorName(), err)
	}
	return &Anchor{client, plan.Tag, role.UID}, nil
}

func annotations(record Record, plan undo.Plan) map[string]string {
	record.Version = undo.Version
	return map[string]string{recordAnnotation: Encode(record), undo.PlanAnnotation: Encode(plan)}
}

// Encode writes plain data for an annotation.
func Encode[T any](data T) string {
	encoded, _ := json.Marshal(data) // plain data always encodes
	return string(encoded)
}

// rules name only the objects in the plan.
func rules(plan undo.Plan) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	grant := func(group, resource, name string, verbs ...string) {
		at := slices.IndexFunc(rules, func(r rbacv1.PolicyRule) bool { return r.Resources[0] == resource && slices.Equal(r.Verbs, verbs) })
		if at < 0 {
			at, rules = len(rules), append(rules, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs})
		}
		rules[at].ResourceNames = append(rules[at].ResourceNames, name)
	}
	grant(rbacv1.GroupName, "clusterroles", plan.AnchorName(), "get", "delete")
	for _, ref := range plan.Configurations {
		grant(admissionv1.GroupName, ref.Resource, ref.Name, "get", "delete")
	}
	for _, intercept := range plan.Intercepts {
		grant(admissionv1.GroupName, intercept.Original.Resource, intercept.Original.Name, "get", "patch")
		grant(admissionv1.GroupName, intercept.Original.Resource, intercept.Twin, "get", "patch", "delete")
	}
	for _, name := range plan.CRDs {
		grant(apiextensionsv1.GroupName, "customresourcedefinitions", name, "get", "patch")
	}
	return rules
}

// Name is the anchor's, and that of the run's namespace, relay and probe.
func (a *Anchor) Name() string { return undo.NamePrefix + a.tag }

// Meta is the metadata of an object that goes when the anchor does.
func (a *Anchor) Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: undo.Labels(a.tag), OwnerReferences: []metav1.OwnerReference{
		{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole", Name: a.Name(), UID: a.uid},
	}}
}

// Update replaces the record and the plan.
func (a *Anchor) Update(ctx context.Context, record Record, plan undo.Plan) error {
	_, err := patchAnchor(ctx, a.client, a.Name(), undo.FieldManager, annotations(record, plan), rules(plan))
	return err
}

// Beat shows that the run is alive, and returns the anchor's metadata.
func (a *Anchor) Beat(ctx context.Context) (metav1.ObjectMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, BeatEvery)
	defer cancel()
	return patchAnchor(ctx, a.client, a.Name(), heartbeatManager, map[string]string{heartbeatAnnotation: time.Now().UTC().Format(time.RFC3339Nano)}, nil)
}

// StoppedBy names the user who ran "whdev down" on an anchor, if one did.
func StoppedBy(anchor metav1.ObjectMeta) string { return anchor.Annotations[stoppedAnnotation] }

func patchAnchor(ctx context.Context, client *cluster.Client, name, manager string, annotations map[string]string, rules []rbacv1.PolicyRule) (metav1.ObjectMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	patch := Encode(struct {
		Metadata metav1.ObjectMeta   `json:"metadata"`
		Rules    []rbacv1.PolicyRule `json:"rules,omitempty"`
	}{metav1.ObjectMeta{Annotations: annotations}, rules})
	role, err := client.RbacV1().ClusterRoles().Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: manager})
	if err != nil {
		return metav1.ObjectMeta{}, fmt.Errorf("updating ClusterRole %s: %w", name, err)
	}
	return role.ObjectMeta, nil
}
