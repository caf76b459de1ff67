package tunnel

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// DefaultImage only has to unpack and start the relay.
	DefaultImage = "busybox:1.37"
	// DefaultPort is one that private GKE firewalls admit.
	DefaultPort = 10250
	// DefaultHostPort replaces it on the node's network, where the kubelet has 10250.
	DefaultHostPort = 10270

	containerName = "relay"
	nobody        = 65534
)

// PodOptions adapt the relay to a cluster. The zero value suits most.
type PodOptions struct {
	Image string
	// Prebuilt means that Image holds the relay at /whdev-relay.
	Prebuilt bool
	// SharedNamespace is an existing namespace to use in place of a new one.
	SharedNamespace string
	// PullSecrets are in SharedNamespace, or else are copied from the context's
	// namespace.
	PullSecrets []string
	Port        int
	HostNetwork bool
}

// ListenPort is the pod's port for the API server's calls.
func (o PodOptions) ListenPort() int {
	if o.HostNetwork {
		return cmp.Or(o.Port, DefaultHostPort)
	}
	return cmp.Or(o.Port, DefaultPort)
}

func (o PodOptions) binaryPath() string {
	if o.Prebuilt {
		return "/whdev-relay"
	}
	return workDir + "/relay"
}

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

// Relay is one relay pod with its Service.
type Relay struct {
	PodOptions
	// Name is the pod's and the Service's.
	Name, Namespace string

	cluster Cluster
	token   []byte
	dialer  dialer
	pod     *corev1.Pod
}

// Owner is the run that a relay belongs to.
type Owner struct {
	// Generation tells the relay which undo plan is its own.
	Generation string
	// Meta has the name, labels and owner for every object. A ClusterRole of
	// that name holds the relay's permissions.
	Meta metav1.ObjectMeta
}

// NewRelay names a relay's objects without creating them.
func NewRelay(cluster Cluster, options PodOptions, name string) *Relay {
	r := &Relay{PodOptions: options, Name: name, Namespace: cmp.Or(options.SharedNamespace, name), cluster: cluster, token: make([]byte, wire.TokenSize)}
	_, _ = rand.Read(r.token) // it never fails
	return r
}

// Host is the name that the API server verifies.
func (r *Relay) Host() string { return r.Name + "." + r.Namespace + ".svc" }

// Deploy creates the relay's objects. On OpenShift the cluster picks the user id.
func (r *Relay) Deploy(ctx context.Context, owner Owner, openShift bool) error {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	core, create := r.cluster.Client.CoreV1(), metav1.CreateOptions{}
	meta := *owner.Meta.DeepCopy()
	meta.Namespace = r.Namespace
	steps, ctx := errgroup.WithContext(ctx)
	steps.Go(func() error {
		_, err := r.cluster.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
			ObjectMeta: owner.Meta,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: owner.Meta.Name},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: r.Name, Namespace: r.Namespace}},
		}, create)
		return creating("ClusterRoleBinding", err)
	})
	steps.Go(func() error {
		uid, err := r.prepareNamespace(ctx, owner.Meta, openShift)
		if err != nil {
			return err
		}
		steps.Go(func() error {
			_, err := core.Services(r.Namespace).Create(ctx, r.service(meta), create)
			return creating("Service", err)
		})
		if _, err := core.ServiceAccounts(r.Namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, create); err != nil {
			return creating("ServiceAccount", err)
		}
		r.pod, err = core.Pods(r.Namespace).Create(ctx, r.podFor(meta, owner.Generation, uid), create)
		return creating("pod", err)
	})
	return steps.Wait()
}

func creating(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("creating the relay's %s: %w; if a policy refuses it, name a namespace that is exempt with --relay-namespace", what, err)
}

// prepareNamespace returns the user id to run as, or nil to leave it open.
func (r *Relay) prepareNamespace(ctx context.Context, meta metav1.ObjectMeta, openShift bool) (*int64, error) {
	namespaces, uid := r.cluster.Client.CoreV1().Namespaces(), new(int64(nobody))
	if openShift {
		uid = nil
	}
	if r.SharedNamespace != "" {
		// Without the right to read it, creating the pod will tell what is wrong.
		if namespace, err := namespaces.Get(ctx, r.Namespace, metav1.GetOptions{}); err == nil {
			first, _, _ := strings.Cut(namespace.Annotations["openshift.io/sa.scc.uid-range"], "/")
			if n, err := strconv.ParseInt(first, 10, 64); err == nil {
				uid = &n
			}
		}
		return uid, nil
	}
	namespace := &corev1.Namespace{ObjectMeta: *meta.DeepCopy()}
	namespace.Labels["istio-injection"] = "disabled"
	namespace.Labels["pod-security.kubernetes.io/enforce"] = "restricted"
	if r.HostNetwork {
		namespace.Labels["pod-security.kubernetes.io/enforce"] = "privileged"
	}
	if _, err := namespaces.Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
		return nil, creating("namespace", err)
	}
	for _, name := range r.PullSecrets {
		secret, err := r.cluster.Client.CoreV1().Secrets(r.cluster.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("reading --relay-pull-secret from namespace %s: %w", r.cluster.Namespace, err)
		}
		secret.ObjectMeta = metav1.ObjectMeta{Name: name, Labels: meta.Labels}
		if _, err := r.cluster.Client.CoreV1().Secrets(r.Namespace).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
			return nil, creating("pull secret", err)
		}
	}
	return uid, nil
}

// service is an ordinary ClusterIP Service with a selector, the only kind that
// works both with and without --enable-aggregator-routing. It keeps the pod as
// an endpoint while the pod cleans up.
func (r *Relay) service(meta metav1.ObjectMeta) *corev1.Service {
	return &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
		Selector:                 map[string]string{"whdev.dev/relay": r.Name},
		PublishNotReadyAddresses: true,
		Ports:                    []corev1.ServicePort{{Name: "https", Port: 443, TargetPort: intstr.FromInt(r.ListenPort())}},
	}}
}

func (r *Relay) podFor(meta metav1.ObjectMeta, generation string, uid *int64) *corev1.Pod {
	meta = *meta.DeepCopy()
	// A mesh's proxy would demand mutual TLS of the API server.
	maps.Copy(meta.Labels, map[string]string{
		"whdev.dev/relay": r.Name, "sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none", "kuma.io/sidecar-injection": "disabled",
	})
	meta.Annotations = map[string]string{
		"linkerd.io/inject": "disabled", "consul.hashicorp.com/connect-inject": "false",
		"cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
	}
	command := []string{"sh", "-c", waitScript, "relay"}
	if r.Prebuilt {
		command = []string{r.binaryPath()}
	}
	pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		ServiceAccountName: r.Name,
		RestartPolicy:      corev1.RestartPolicyOnFailure, // so that a pod whose run has gone can end
		HostNetwork:        r.HostNetwork,
		EnableServiceLinks: new(false),
		NodeSelector:       map[string]string{corev1.LabelOSStable: "linux"},
		Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: corev1.LabelArchStable, Operator: corev1.NodeSelectorOpIn, Values: []string{"amd64", "arm64"}},
			}}},
		}}},
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: uid,
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Volumes: []corev1.Volume{{Name: "work", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
		Containers: []corev1.Container{{
			Name:            containerName,
			Image:           cmp.Or(r.Image, DefaultImage),
			ImagePullPolicy: corev1.PullIfNotPresent,
			Command:         command,
			Args:            []string{"--port", strconv.Itoa(r.ListenPort()), "--tag", generation, "--token-sha256", fmt.Sprintf("%x", sha256.Sum256(r.token))},
			Env:             []corev1.EnvVar{{Name: "GOMEMLIMIT", Value: "400MiB"}, {Name: "GOGC", Value: "300"}, {Name: "GOMAXPROCS", Value: "1"}},
			Ports:           []corev1.ContainerPort{{Name: "https", ContainerPort: int32(r.ListenPort())}},
			VolumeMounts:    []corev1.VolumeMount{{Name: "work", MountPath: workDir}},
			Resources: corev1.ResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("32Mi")},
				Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("512Mi")},
			},
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}},
	}}
	for _, name := range r.PullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	return pod
}
