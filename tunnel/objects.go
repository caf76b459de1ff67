package tunnel

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	// DefaultImage only has to unpack and start the relay.
	DefaultImage = "busybox:1.37"
	// DefaultPort is one that private GKE firewalls admit.
	DefaultPort = 10250
	// DefaultHostPort replaces it on the node's network, where the kubelet has 10250.
	DefaultHostPort = 10270

	containerName = "relay"
	// relayLabel is what the Service selects the pod by.
	relayLabel = "whdev.dev/relay"
	// nobody is the id of that user.
	nobody = 65534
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

func (o PodOptions) image() string { return cmp.Or(o.Image, DefaultImage) }

func (o PodOptions) binaryPath() string {
	if o.Prebuilt {
		return "/whdev-relay"
	}
	return workDir + "/relay"
}

func (r *Relay) namespaceFor(meta metav1.ObjectMeta) *corev1.Namespace {
	level := "restricted"
	if r.HostNetwork {
		level = "privileged"
	}
	namespace := &corev1.Namespace{ObjectMeta: *meta.DeepCopy()}
	namespace.Labels["istio-injection"] = "disabled"
	namespace.Labels["pod-security.kubernetes.io/enforce"] = level
	return namespace
}

// serviceFor returns an ordinary ClusterIP Service with a selector, the only kind that
// works both with and without --enable-aggregator-routing. It keeps the pod as
// an endpoint while the pod cleans up.
func (r *Relay) serviceFor(meta metav1.ObjectMeta) *corev1.Service {
	port := corev1.ServicePort{Name: "https", Port: 443, TargetPort: intstr.FromInt(r.ListenPort())}
	return &corev1.Service{
		ObjectMeta: meta,
		Spec: corev1.ServiceSpec{
			Selector:                 map[string]string{relayLabel: r.Name},
			PublishNotReadyAddresses: true,
			Ports:                    []corev1.ServicePort{port},
		},
	}
}

func (r *Relay) podFor(meta metav1.ObjectMeta, generation string, uid *int64) *corev1.Pod {
	work := corev1.Volume{Name: "work", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
	pod := &corev1.Pod{
		ObjectMeta: r.podMeta(meta),
		Spec: corev1.PodSpec{
			ServiceAccountName: r.Name,
			RestartPolicy:      corev1.RestartPolicyOnFailure, // so that a pod whose run has gone can end
			HostNetwork:        r.HostNetwork,
			EnableServiceLinks: new(false),
			NodeSelector:       map[string]string{corev1.LabelOSStable: "linux"},
			Affinity:           onSupportedArchitectures(),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				RunAsUser:      uid,
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Volumes:    []corev1.Volume{work},
			Containers: []corev1.Container{r.container(generation)},
		},
	}
	for _, name := range r.PullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	return pod
}

// podMeta keeps service meshes away, whose proxies would demand mutual TLS of the API server.
func (r *Relay) podMeta(meta metav1.ObjectMeta) metav1.ObjectMeta {
	meta = *meta.DeepCopy()
	maps.Copy(meta.Labels, map[string]string{
		relayLabel:                  r.Name,
		"sidecar.istio.io/inject":   "false",
		"istio.io/dataplane-mode":   "none",
		"kuma.io/sidecar-injection": "disabled",
	})
	meta.Annotations = map[string]string{
		"linkerd.io/inject":                              "disabled",
		"consul.hashicorp.com/connect-inject":            "false",
		"cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
	}
	return meta
}

func onSupportedArchitectures() *corev1.Affinity {
	supported := corev1.NodeSelectorRequirement{
		Key:      corev1.LabelArchStable,
		Operator: corev1.NodeSelectorOpIn,
		Values:   architectures(),
	}
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{supported}}
	required := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}
	return &corev1.Affinity{
		NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required},
	}
}

func (r *Relay) container(generation string) corev1.Container {
	command := []string{"sh", "-c", waitScript, "relay"}
	if r.Prebuilt {
		command = []string{r.binaryPath()}
	}
	return corev1.Container{
		Name:            containerName,
		Image:           r.image(),
		ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         command,
		Args: []string{
			"--port", strconv.Itoa(r.ListenPort()),
			"--tag", generation,
			"--token-sha256", fmt.Sprintf("%x", sha256.Sum256(r.token)),
		},
		Env: []corev1.EnvVar{
			{Name: "GOMEMLIMIT", Value: "400MiB"},
			{Name: "GOGC", Value: "300"},
			{Name: "GOMAXPROCS", Value: "1"},
		},
		Ports:        []corev1.ContainerPort{{Name: "https", ContainerPort: int32(r.ListenPort())}},
		VolumeMounts: []corev1.VolumeMount{{Name: "work", MountPath: workDir}},
		Resources:    corev1.ResourceRequirements{Requests: resources("50m", "32Mi"), Limits: resources("1", "512Mi")},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}

func resources(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse(cpu),
		corev1.ResourceMemory: resource.MustParse(memory),
	}
}
