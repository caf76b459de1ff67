// Package inventory keeps the record of each run in the cluster, tells live runs
// from dead ones, and removes them.
package inventory

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/registration/undo"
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

// OwnerRole is the ClusterRole that owns a run's objects, holds its undo plan and
// grants the relay the permissions to carry that plan out.
type OwnerRole struct {
	client     *kube.Client
	generation string
	uid        types.UID
}

// Create writes a new owner ClusterRole.
func Create(ctx context.Context, client *kube.Client, record Record, plan undo.Plan) (*OwnerRole, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	role, err := client.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: plan.OwnerName(), Labels: names.Labels(plan.Generation), Annotations: annotations(record, plan)},
		Rules:      rules(plan),
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("creating ClusterRole %s: %w", plan.OwnerName(), err)
	}
	return &OwnerRole{client, plan.Generation, role.UID}, nil
}

func annotations(record Record, plan undo.Plan) map[string]string {
	record.Version = undo.Version
	return map[string]string{recordAnnotation: Encode(record), names.PlanAnnotation: Encode(plan)}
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
	grant(rbacv1.GroupName, "clusterroles", plan.OwnerName(), "get", "delete")
	for _, ref := range plan.Configurations {
		grant(admissionv1.GroupName, ref.Resource, ref.Name, "get", "delete")
	}
	for _, intercept := range plan.Intercepts {
		grant(admissionv1.GroupName, intercept.Original.Resource, intercept.Original.Name, "get", "patch")
		grant(admissionv1.GroupName, intercept.Original.Resource, intercept.Copy, "get", "patch", "delete")
	}
	for _, name := range plan.CRDs {
		grant(apiextensionsv1.GroupName, "customresourcedefinitions", name, "get", "patch")
	}
	return rules
}

// Name is the owner ClusterRole's, and that of the run's namespace, relay and probe.
func (a *OwnerRole) Name() string { return names.RunPrefix + a.generation }

// Meta is the metadata of an object that goes when the owner ClusterRole does.
func (a *OwnerRole) Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: names.Labels(a.generation), OwnerReferences: []metav1.OwnerReference{
		{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole", Name: a.Name(), UID: a.uid},
	}}
}

// Update replaces the record and the plan.
func (a *OwnerRole) Update(ctx context.Context, record Record, plan undo.Plan) error {
	_, err := patchOwner(ctx, a.client, a.Name(), names.FieldManager, annotations(record, plan), rules(plan))
	return err
}

// Beat shows that the run is alive, and returns the owner ClusterRole's metadata.
func (a *OwnerRole) Beat(ctx context.Context) (metav1.ObjectMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, BeatEvery)
	defer cancel()
	return patchOwner(ctx, a.client, a.Name(), heartbeatManager, map[string]string{heartbeatAnnotation: time.Now().UTC().Format(time.RFC3339Nano)}, nil)
}

// StoppedBy names the user who ran "whdev down" on an owner ClusterRole, if one did.
func StoppedBy(owner metav1.ObjectMeta) string { return owner.Annotations[stoppedAnnotation] }

func patchOwner(ctx context.Context, client *kube.Client, name, manager string, annotations map[string]string, rules []rbacv1.PolicyRule) (metav1.ObjectMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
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
