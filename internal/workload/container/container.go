// Package container works out what a local process needs in order to stand in for a pod's container:
// its variables, its arguments and its files. It reads neither a cluster nor a disk.
//
// A Spec says which Sources and token Audiences it needs. With those, and with what is Local,
// Translate returns the Settings.
package container

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/workload"
)

// Spec is one container of a workload.
type Spec struct {
	Workload  workload.Workload
	Container corev1.Container
	// Pod is one of the workload's, if one runs. Field references are then to it.
	Pod *corev1.Pod
}

// Token is a ServiceAccount's token for one audience, or why there is none.
type Token struct {
	Value string
	Err   error
}

// Data is what a Spec refers to.
type Data struct {
	Contents map[workload.Source]workload.Content
	// Tokens are by audience. The empty one is the API server.
	Tokens map[string]Token
}

// Local is what this machine adds.
type Local struct {
	// Root is the private directory. A volume is there under its mountPath.
	Root string
	// Port is where the webhook is to listen.
	Port int32
	// Serving takes the place of the pod's serving certificate.
	Serving Pair
	// APIServerCA verifies the address that the process is given for the API server.
	APIServerCA []byte
	Forwards    []Forward
	// ResolvesServices says that the forwarded Services' own names lead to loopback too.
	ResolvesServices bool

	// Users are the variables that the user has set. They win over the pod's.
	Users map[string]string
	// Own are the variables that whdev sets. Args may refer to them.
	Own map[string]string
	// Args are the user's additions to the pod's arguments.
	Args []string
	// TakesPodArgs is false for a command that has arguments of its own.
	TakesPodArgs bool
	// IsDryRun says that the process may write nothing, and HasRealToken that it finds its
	// ServiceAccount's files where a pod does. With both it can join a leader election, and never win it.
	IsDryRun, HasRealToken bool
	// Exists reports whether this machine has something of its own at a path.
	Exists func(string) bool
}

// Text is a value, and the form in which it may be shown: there, $(NAME) stands for a Secret's value.
type Text struct{ Value, Shown string }

func plain(value string) Text { return Text{Value: value, Shown: value} }

// Variable is one of the process's environment.
type Variable struct {
	Name string
	Text
}

// Settings are a container's, as a local process can use them.
type Settings struct {
	Env    []Variable
	Args   []Text
	Mounts []Mount
	// Secrets are the values that must not be shown.
	Secrets []string

	// Overruled names the pod's variables for which the user's own value stands.
	Overruled []string
	// LeftOut says what the pod has and the process has not, each with its reason.
	LeftOut []string
	// Unreached are the Services that a value names, and that are not forwarded, as --forward takes them.
	Unreached []string
}

// translation is Settings in the making.
type translation struct {
	Settings
	spec  Spec
	data  Data
	local Local

	// variables are the pod's so far, for $(NAME). Those that could not be had are in unknown.
	variables map[string]Text
	unknown   map[string]bool
	// missingMounts are the mountPaths of the volumes that are not carried.
	missingMounts []string
	// servingSecret is the one whose certificate whdev replaces, if any.
	servingSecret workload.Source
}

// Translate never fails: what cannot be carried is in LeftOut.
func Translate(spec Spec, data Data, local Local) Settings {
	t := &translation{spec: spec, local: local, variables: map[string]Text{}, unknown: map[string]bool{}}
	t.data = t.withLocalCertificates(t.withoutKubeconfigs(data))
	t.addMounts()
	t.addEnv()
	t.addArgs()
	if len(spec.Workload.Template.Spec.InitContainers) > 0 {
		t.leaveOut("the pod's init containers", "whdev does not run them")
	}
	if others := spec.otherContainers(); len(others) > 0 {
		t.leaveOut("the container "+words.List(others), "whdev runs one command")
	}
	return t.Settings
}

func (t *translation) leaveOut(what, why string, args ...any) {
	note := what + ": " + fmt.Sprintf(why, args...)
	if !slices.Contains(t.LeftOut, note) {
		t.LeftOut = append(t.LeftOut, note)
	}
}

func (s Spec) otherContainers() (names []string) {
	for _, other := range s.Workload.Template.Spec.Containers {
		if other.Name != s.Container.Name {
			names = append(names, other.Name)
		}
	}
	return names
}

// Sources are the ConfigMaps and Secrets that the container refers to.
func (s Spec) Sources() (sources []workload.Source) {
	add := func(source workload.Source) {
		if source.Name != "" && !slices.Contains(sources, source) {
			sources = append(sources, source)
		}
	}
	for _, from := range s.Container.EnvFrom {
		add(referenceOfAll(from).Source)
	}
	for _, variable := range s.Container.Env {
		add(referenceOfKey(variable.ValueFrom).Source)
	}
	for _, mounted := range s.volumes() {
		for _, projection := range mounted.projections {
			add(referenceOfFiles(projection).Source)
		}
	}
	return slices.DeleteFunc(sources, func(source workload.Source) bool { return source == rootCA() })
}

// Audiences are those of the tokens in the container's volumes.
func (s Spec) Audiences() (audiences []string) {
	for _, mounted := range s.volumes() {
		for _, projection := range mounted.projections {
			if token := projection.ServiceAccountToken; token != nil && !slices.Contains(audiences, token.Audience) {
				audiences = append(audiences, token.Audience)
			}
		}
	}
	return audiences
}
