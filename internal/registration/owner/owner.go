// Package owner writes and reads a run's owner ClusterRole. That one object
//
//   - owns the run's other objects, so that the garbage collector deletes them with it,
//   - holds the undo plan, and grants the relay the permissions to carry that plan out, and
//   - tells others whose the run is, and by a heartbeat that it is alive.
package owner

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/registration/undo"
)

const (
	recordAnnotation    = "whdev.dev/run"
	heartbeatAnnotation = "whdev.dev/heartbeat"
	stoppedAnnotation   = "whdev.dev/stopped-by"
	// heartbeatManager has an entry of its own in managedFields, whose time is the API server's.
	heartbeatManager = "whdev-heartbeat"
)

// Record tells others whose a run is. Its JSON is a stored format.
type Record struct {
	Version int         `json:"version"`
	Machine string      `json:"machine"`
	Route   string      `json:"route"`
	Scope   scope.Scope `json:"scope"`
}

// Role is an owner ClusterRole that this process has created.
type Role struct {
	client     *kube.Client
	generation string
	uid        types.UID
}

// Create writes a new owner ClusterRole.
func Create(ctx context.Context, client *kube.Client, record Record, plan undo.Plan) (*Role, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	role := &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{
			Name:        plan.OwnerName(),
			Labels:      names.Labels(plan.Generation),
			Annotations: annotations(record, plan),
		},
		Rules: rules(plan),
	}
	created, err := client.RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("creating ClusterRole %s: %w", role.Name, err)
	}
	return &Role{client: client, generation: plan.Generation, uid: created.UID}, nil
}

func annotations(record Record, plan undo.Plan) map[string]string {
	record.Version = undo.Version
	return map[string]string{
		recordAnnotation:     string(rawclient.Encode(record)),
		names.PlanAnnotation: string(rawclient.Encode(plan)),
	}
}

// Name is the ClusterRole's, and that of the run's namespace, relay and probes.
func (r *Role) Name() string { return names.RunPrefix + r.generation }

// Owned is the metadata of an object that is deleted when the ClusterRole is.
func (r *Role) Owned(name string) metav1.ObjectMeta {
	reference := metav1.OwnerReference{
		APIVersion: rbacv1.SchemeGroupVersion.String(),
		Kind:       "ClusterRole",
		Name:       r.Name(),
		UID:        r.uid,
	}
	return metav1.ObjectMeta{
		Name:            name,
		Labels:          names.Labels(r.generation),
		OwnerReferences: []metav1.OwnerReference{reference},
	}
}

// Update replaces the record and the plan.
func (r *Role) Update(ctx context.Context, record Record, plan undo.Plan) error {
	change := mergePatch{Metadata: metav1.ObjectMeta{Annotations: annotations(record, plan)}, Rules: rules(plan)}
	_, err := change.send(ctx, r.client, r.Name(), names.FieldManager)
	return err
}

// Beat shows that the run is alive, and returns the ClusterRole's metadata.
func (r *Role) Beat(ctx context.Context) (metav1.ObjectMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.Heartbeat)
	defer cancel()
	now := time.Now().UTC().Format(time.RFC3339Nano)
	return annotate(heartbeatAnnotation, now).send(ctx, r.client, r.Name(), heartbeatManager)
}

// MarkStopped tells a live run that a user has ended it, so that it does not rebuild itself.
func MarkStopped(ctx context.Context, client *kube.Client, generation, user string) error {
	_, err := annotate(stoppedAnnotation, user).send(ctx, client, names.RunPrefix+generation, names.FieldManager)
	return err
}

// StoppedBy names the user who ran "whdev down" on an owner ClusterRole, if one did.
func StoppedBy(role metav1.ObjectMeta) string { return role.Annotations[stoppedAnnotation] }

// RecordOf reads as much of an owner ClusterRole's record as it can. A run is removable without it.
func RecordOf(role metav1.ObjectMeta) (record Record) {
	_ = json.Unmarshal([]byte(role.Annotations[recordAnnotation]), &record)
	return record
}

// LastBeat is when the run last showed that it is alive, by the API server's clock.
func LastBeat(role metav1.ObjectMeta) time.Time {
	for _, entry := range role.ManagedFields {
		if entry.Manager == heartbeatManager && entry.Time != nil {
			return entry.Time.Time
		}
	}
	return role.CreationTimestamp.Time
}

type mergePatch struct {
	Metadata metav1.ObjectMeta   `json:"metadata"`
	Rules    []rbacv1.PolicyRule `json:"rules,omitempty"`
}

func annotate(key, value string) mergePatch {
	return mergePatch{Metadata: metav1.ObjectMeta{Annotations: map[string]string{key: value}}}
}

func (p mergePatch) send(ctx context.Context, client *kube.Client, name, manager string) (metav1.ObjectMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	options := metav1.PatchOptions{FieldManager: manager}
	role, err := client.RbacV1().ClusterRoles().Patch(ctx, name, types.MergePatchType, rawclient.Encode(p), options)
	if err != nil {
		return metav1.ObjectMeta{}, fmt.Errorf("updating ClusterRole %s: %w", name, err)
	}
	return role.ObjectMeta, nil
}
