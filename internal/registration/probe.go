package registration

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	reviewv1 "k8s.io/api/admission/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/owner"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	probeWebhook = "probe.whdev.dev"
	probeLabel   = "whdev.dev/probe"
	// probeTimeout is short, since a probe that starts too early can hang.
	probeTimeout = 3 * time.Second

	// The pause between two dry runs grows by an eighth each time, from the first to the longest.
	firstProbePause   = 10 * time.Millisecond
	longestProbePause = time.Second / 2
)

// probe is a fail-open webhook that matches only its own dry-run requests. There is
// one for each kind of configuration that the run has.
//
// An API server loads the configurations of one kind in the order in which
// they were written. So once a probe that was written last reaches the laptop,
// every earlier write of its kind is in force too.
type probe struct {
	owner    *owner.Role
	endpoint Endpoint
	// revision is in the probe's path, and tells its latest write from earlier ones.
	revision atomic.Int64
	// serial numbers the dry runs.
	serial atomic.Int64

	mu sync.Mutex
	// arrivals has the paths that were called for each dry run in progress, by its object's name.
	arrivals map[string][]string
}

func newProbe(role *owner.Role, endpoint Endpoint) *probe {
	return &probe{owner: role, endpoint: endpoint, arrivals: map[string][]string{}}
}

func (p *probe) pathPrefix() string { return p.endpoint.Prefix + "probe/" }

func (p *probe) path(kind string) string {
	return fmt.Sprintf("%s%s-%d", p.pathPrefix(), strings.ToLower(kind[:1]), p.revision.Load())
}

func (p *probe) configuration(kind string, policy admissionv1.FailurePolicyType) webhook.Configuration {
	createClusterRole := admissionv1.RuleWithOperations{
		Operations: []admissionv1.OperationType{admissionv1.Create},
		Rule: admissionv1.Rule{
			APIGroups:   []string{rbacv1.GroupName},
			APIVersions: []string{"v1"},
			Resources:   []string{"clusterroles"},
		},
	}
	c := webhook.NewConfiguration(kind, "")
	c.ObjectMeta = p.owner.Owned(p.owner.Name())
	c.Webhooks = []webhook.Webhook{{
		Name:                    probeWebhook,
		ClientConfig:            p.endpoint.clientConfig(p.path(kind)),
		Rules:                   []admissionv1.RuleWithOperations{createClusterRole},
		ObjectSelector:          &metav1.LabelSelector{MatchLabels: p.labels()},
		FailurePolicy:           &policy,
		SideEffects:             new(admissionv1.SideEffectClassNone),
		TimeoutSeconds:          new(int32(probeTimeout.Seconds())),
		AdmissionReviewVersions: []string{"v1"},
	}}
	return c
}

func (p *probe) labels() map[string]string { return map[string]string{probeLabel: p.owner.Name()} }

// answer allows a probe's call, and notes that it came. It returns false for any other call.
func (p *probe) answer(request wire.Request) (wire.Response, bool) {
	if !strings.HasPrefix(request.Path, p.pathPrefix()) {
		return wire.Response{}, false
	}
	var review reviewv1.AdmissionReview
	if json.Unmarshal(request.Body, &review) != nil || review.Request == nil {
		return wire.Failure("a probe must be an AdmissionReview"), true
	}
	p.noteArrival(review.Request.Name, request.Path)

	review.Response = &reviewv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	review.Request = nil
	return wire.Response{Status: http.StatusOK, ContentType: "application/json", Body: rawclient.Encode(review)}, true
}

func (p *probe) expect(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.arrivals[name] = nil
}

func (p *probe) noteArrival(name, path string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if paths, isExpected := p.arrivals[name]; isExpected {
		p.arrivals[name] = append(paths, path)
	}
}

// countArrivals ends a dry run, and counts the kinds whose current probe it has met.
func (p *probe) countArrivals(name string, kinds []string) (arrived int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, kind := range kinds {
		if slices.Contains(p.arrivals[name], p.path(kind)) {
			arrived++
		}
	}
	delete(p.arrivals, name)
	return arrived
}

// dryRun is the result of one request that the probes match.
type dryRun struct {
	// arrived counts the kinds whose current probe reached the laptop.
	arrived int
	err     error
}

func (p *probe) send(ctx context.Context, client *kube.Client, kinds []string) dryRun {
	name := fmt.Sprintf("%s-probe-%d", p.owner.Name(), p.serial.Add(1))
	p.expect(name)
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: p.labels()}}
	_, err := client.RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return dryRun{arrived: p.countArrivals(name, kinds), err: err}
}

// await sends dry runs until each client has had one that is accepted.
func (p *probe) await(ctx context.Context, clients []*kube.Client, kinds []string, accept func(dryRun) bool) error {
	var all errgroup.Group
	for _, client := range clients {
		all.Go(func() error {
			return untilAccepted(ctx, func(ctx context.Context) bool { return accept(p.send(ctx, client, kinds)) })
		})
	}
	return all.Wait()
}

// untilAccepted starts tries until one returns true or ctx ends. The tries overlap, since
// a dry run that meets a Service which is not yet routed hangs until its timeout.
func untilAccepted(ctx context.Context, try func(context.Context) bool) error {
	tries, succeed := context.WithCancel(ctx)
	defer succeed()
	for pause := firstProbePause; tries.Err() == nil; pause = min(pause+pause/8, longestProbePause) {
		go func() {
			if try(tries) {
				succeed()
			}
		}()
		_ = timeouts.Sleep(tries, pause) // the loop sees the end
	}
	return context.Cause(ctx)
}
