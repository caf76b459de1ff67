package registration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	reviewv1 "k8s.io/api/admission/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	probeLabel = "whdev.dev/probe"
	// probeTimeout is short, since a probe that starts too early can hang.
	probeTimeout = 3
	// A proof that takes this long is explained, and then given up.
	slowProof, hopelessProof = 4 * time.Second, 25 * time.Second
)

// probe is a fail-open webhook that matches only its own dry-run requests.
//
// An API server loads the configurations of one kind in the order in which
// they were written. So once a probe that was written last reaches the laptop,
// every earlier write of its kind is in force too.
type probe struct {
	owner    *inventory.OwnerRole
	endpoint Endpoint
	revision atomic.Int64
	serial   atomic.Int64
	// arrivals holds a *sync.Map of paths for each dry run in progress, by its object's name.
	arrivals sync.Map
}

func (p *probe) base() string { return p.endpoint.Prefix + "probe/" }

func (p *probe) path(kind string) string {
	return fmt.Sprintf("%s%s-%d", p.base(), strings.ToLower(kind[:1]), p.revision.Load())
}

func (p *probe) configuration(kind string, policy admissionv1.FailurePolicyType) webhook.Configuration {
	c := webhook.NewConfiguration(kind, "")
	c.ObjectMeta = p.owner.Meta(p.owner.Name())
	c.Webhooks = []webhook.Webhook{{
		Name:         "probe.whdev.dev",
		ClientConfig: p.endpoint.clientConfig(p.path(kind)),
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{rbacv1.GroupName}, APIVersions: []string{"v1"}, Resources: []string{"clusterroles"}},
		}},
		ObjectSelector:          &metav1.LabelSelector{MatchLabels: map[string]string{probeLabel: p.owner.Name()}},
		FailurePolicy:           &policy,
		SideEffects:             new(admissionv1.SideEffectClassNone),
		TimeoutSeconds:          new(int32(probeTimeout)),
		AdmissionReviewVersions: []string{"v1"},
	}}
	return c
}

// answer allows a probe's call, and notes that it came.
func (p *probe) answer(request wire.Request) (wire.Response, bool) {
	if !strings.HasPrefix(request.Path, p.base()) {
		return wire.Response{}, false
	}
	var review reviewv1.AdmissionReview
	if json.Unmarshal(request.Body, &review) != nil || review.Request == nil {
		return wire.Failure("a probe must be an AdmissionReview"), true
	}
	if paths, ok := p.arrivals.Load(review.Request.Name); ok {
		paths.(*sync.Map).Store(request.Path, true) //nolint:forcetypeassert // see the field
	}
	review.Request, review.Response = nil, &reviewv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	return wire.Response{Status: http.StatusOK, ContentType: "application/json", Body: []byte(inventory.Encode(review))}, true
}

// send makes one dry run, and counts the kinds whose current probe arrived.
func (p *probe) send(ctx context.Context, client *kube.Client, kinds []string) (arrived int, err error) {
	name, paths := fmt.Sprintf("%s-probe-%d", p.owner.Name(), p.serial.Add(1)), &sync.Map{}
	p.arrivals.Store(name, paths)
	defer p.arrivals.Delete(name)
	_, err = client.RbacV1().ClusterRoles().Create(ctx,
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{probeLabel: p.owner.Name()}}},
		metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	for _, kind := range kinds {
		if _, ok := paths.Load(p.path(kind)); ok {
			arrived++
		}
	}
	return arrived, err
}

// await sends dry runs until one is as wanted, on every client. They overlap,
// since one that meets a Service which is not yet routed hangs.
func (p *probe) await(ctx context.Context, clients []*kube.Client, kinds []string, desired func(arrived int, err error) bool) error {
	var all errgroup.Group
	for _, client := range clients {
		all.Go(func() error {
			tries, succeed := context.WithCancel(ctx)
			defer succeed()
			for pause := 10 * time.Millisecond; tries.Err() == nil; pause = min(pause*9/8, time.Second/2) {
				go func() {
					if desired(p.send(tries, client, kinds)) {
						succeed()
					}
				}()
				select {
				case <-tries.Done():
				case <-time.After(pause):
				}
			}
			return context.Cause(ctx)
		})
	}
	return all.Wait()
}

// UnreachableError is the API server's own account of why its calls fail.
type UnreachableError struct{ Failure string }

func (e *UnreachableError) Error() string { return "the API server cannot reach whdev: " + e.Failure }

// PlaceProbe writes a new revision of the probes.
func (r *Registration) PlaceProbe(ctx context.Context) error {
	r.probe.revision.Add(1)
	return each(r.kinds, func(kind string) error { return r.put(ctx, r.probe.configuration(kind, admissionv1.Ignore)) })
}

// AwaitProbe returns once the latest probes have come through the API server.
// If that takes long, slow is told why.
func (r *Registration) AwaitProbe(ctx context.Context, slow func(*UnreachableError)) error {
	err := r.awaitProbeFor(ctx, slowProof)
	if err == nil || ctx.Err() != nil {
		return err
	}
	cause := r.diagnose(ctx)
	if cause != nil {
		slow(cause)
	}
	if err = r.awaitProbeFor(ctx, hopelessProof-slowProof); err == nil || ctx.Err() != nil || cause == nil {
		return err
	}
	return cause
}

func (r *Registration) awaitProbeFor(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errors.New("the API server has not called whdev's probe; check that its webhook admission plugins are on"))
	defer cancel()
	return r.probe.await(ctx, r.clients, r.kinds, func(arrived int, _ error) bool { return arrived == len(r.kinds) })
}

// diagnose makes the probe fail closed, which brings out the API server's
// error. It still matches nobody else's requests.
func (r *Registration) diagnose(ctx context.Context) *UnreachableError {
	if err := r.put(ctx, r.probe.configuration(r.kinds[0], admissionv1.Fail)); err != nil {
		return &UnreachableError{err.Error()}
	}
	time.Sleep(200 * time.Millisecond)
	ctx, cancel := context.WithTimeout(ctx, 4*probeTimeout*time.Second)
	defer cancel()
	arrived, err := r.probe.send(ctx, r.client, r.kinds)
	if err == nil || arrived == len(r.kinds) {
		return nil
	}
	failure := strings.ReplaceAll(err.Error(), r.endpoint.Prefix, "/.../")
	if _, own, ok := strings.Cut(failure, `"probe.whdev.dev": failed to call webhook: `); ok {
		return &UnreachableError{own}
	}
	return &UnreachableError{"another webhook stops whdev's dry run first (whdev doctor can tell why): " + failure}
}

// verify returns once every write so far is in force.
func (r *Registration) verify(ctx context.Context) error {
	if err := r.PlaceProbe(ctx); err != nil {
		return err
	}
	return r.AwaitProbe(ctx, func(*UnreachableError) {})
}
