package tunnel

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/tunnel/wire"
)

// Cluster is where a relay runs.
type Cluster struct {
	Client kubernetes.Interface
	// Config opens the streams into the relay's pod.
	Config *rest.Config
	// Namespace is the context's. Pull secrets are copied from it.
	Namespace string
	// Log, if it is set, gets the pod's creation, start and upload, and each dial.
	Log *zap.Logger
}

// Owner is the run that a relay belongs to.
type Owner struct {
	// Generation tells the relay which undo plan is its own.
	Generation string
	// Meta has the name, labels and owner for every object. A ClusterRole of
	// that name holds the relay's permissions.
	Meta metav1.ObjectMeta
}

// Relay is one relay pod with its Service.
type Relay struct {
	PodOptions
	// Name is the pod's and the Service's.
	Name, Namespace string

	cluster Cluster
	log     *zap.Logger
	token   []byte
	dialer  dialer
	pod     *corev1.Pod // as it was last seen
}

// NewRelay names a relay's objects without creating them.
func NewRelay(cluster Cluster, options PodOptions, name string) *Relay {
	namespace := cmp.Or(options.SharedNamespace, name)
	r := &Relay{
		PodOptions: options,
		Name:       name,
		Namespace:  namespace,
		cluster:    cluster,
		log:        logOrSilence(cluster.Log).With(zap.String("pod", namespace+"/"+name)),
		token:      make([]byte, wire.TokenSize),
	}
	_, _ = rand.Read(r.token) // it never fails
	r.dialer.portForward = r.portForward
	r.dialer.exec = r.attach
	return r
}

// Host is the name that the API server verifies.
func (r *Relay) Host() string { return r.Name + "." + r.Namespace + ".svc" }

// Deploy creates the relay's objects. On OpenShift the cluster picks the user id.
func (r *Relay) Deploy(ctx context.Context, owner Owner, openShift bool) error {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	namespaced := *owner.Meta.DeepCopy()
	namespaced.Namespace = r.Namespace

	steps, ctx := errgroup.WithContext(ctx)
	steps.Go(func() error { return r.createBinding(ctx, owner.Meta) })
	steps.Go(func() error {
		if r.SharedNamespace == "" {
			if err := r.createNamespace(ctx, owner.Meta); err != nil {
				return err
			}
		}
		uid := r.userID(ctx, openShift)
		steps.Go(func() error { return r.createService(ctx, namespaced) })
		return r.createPod(ctx, namespaced, owner.Generation, uid)
	})

	err := steps.Wait()
	r.log.Info("relay: creating the pod", zap.String("image", r.image()), zap.Error(err))
	return err
}

// creating explains the error of a create, if there is one.
func creating(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("creating the relay's %s: %w; "+
		"if a policy refuses it, name a namespace that is exempt with --relay-namespace", what, err)
}

func (r *Relay) createBinding(ctx context.Context, meta metav1.ObjectMeta) error {
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: r.Name, Namespace: r.Namespace}},
	}
	_, err := r.cluster.Client.RbacV1().ClusterRoleBindings().Create(ctx, binding, metav1.CreateOptions{})
	return creating("ClusterRoleBinding", err)
}

// createNamespace makes the relay's own namespace, with the pull secrets in it.
func (r *Relay) createNamespace(ctx context.Context, meta metav1.ObjectMeta) error {
	core := r.cluster.Client.CoreV1()
	if _, err := core.Namespaces().Create(ctx, r.namespaceFor(meta), metav1.CreateOptions{}); err != nil {
		return creating("namespace", err)
	}
	for _, name := range r.PullSecrets {
		secret, err := core.Secrets(r.cluster.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading --relay-pull-secret from namespace %s: %w", r.cluster.Namespace, err)
		}
		secret.ObjectMeta = metav1.ObjectMeta{Name: name, Labels: meta.Labels}
		if _, err := core.Secrets(r.Namespace).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
			return creating("pull secret", err)
		}
	}
	return nil
}

// userID returns the id to run as, or nil to leave it to the cluster.
func (r *Relay) userID(ctx context.Context, openShift bool) *int64 {
	if r.SharedNamespace != "" {
		// Without the permission to read it, creating the pod will tell what is wrong.
		namespace, err := r.cluster.Client.CoreV1().Namespaces().Get(ctx, r.Namespace, metav1.GetOptions{})
		if err == nil {
			first, _, _ := strings.Cut(namespace.Annotations["openshift.io/sa.scc.uid-range"], "/")
			if uid, err := strconv.ParseInt(first, 10, 64); err == nil {
				return &uid
			}
		}
	}
	if openShift {
		return nil
	}
	return new(int64(nobody))
}

func (r *Relay) createService(ctx context.Context, meta metav1.ObjectMeta) error {
	_, err := r.cluster.Client.CoreV1().Services(r.Namespace).Create(ctx, r.serviceFor(meta), metav1.CreateOptions{})
	return creating("Service", err)
}

func (r *Relay) createPod(ctx context.Context, meta metav1.ObjectMeta, generation string, uid *int64) error {
	core := r.cluster.Client.CoreV1()
	account := &corev1.ServiceAccount{ObjectMeta: meta}
	_, err := core.ServiceAccounts(r.Namespace).Create(ctx, account, metav1.CreateOptions{})
	if err != nil {
		return creating("ServiceAccount", err)
	}
	r.pod, err = core.Pods(r.Namespace).Create(ctx, r.podFor(meta, generation, uid), metav1.CreateOptions{})
	return creating("pod", err)
}
