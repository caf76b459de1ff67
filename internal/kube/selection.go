package kube

import (
	"cmp"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Selection picks a cluster and a user, as kubectl's flags do.
type Selection struct {
	Kubeconfig string
	Context    string
	Overrides  Overrides
}

// Overrides replace parts of the selected context. Each is kubectl's flag of that name.
type Overrides struct {
	Cluster               string
	Server                string
	TLSServerName         string
	CertificateAuthority  string
	InsecureSkipTLSVerify bool

	User              string
	Token             string
	ClientCertificate string
	ClientKey         string

	As       string
	AsUID    string
	AsGroups []string
}

// IsZero reports whether no flag was given.
func (s Selection) IsZero() bool {
	return s.Kubeconfig == "" && s.Context == "" && s.Overrides.isZero()
}

func (o Overrides) isZero() bool { return reflect.ValueOf(o).IsZero() }

// HasCredentials reports whether the command line holds or names something secret.
func (s Selection) HasCredentials() bool {
	return s.Overrides.Token != "" || s.Overrides.ClientKey != ""
}

// FlagSet returns kubectl's flags, which write to the selection.
func (s *Selection) FlagSet() *pflag.FlagSet {
	o := &s.Overrides
	kubectl := genericclioptions.ConfigFlags{
		KubeConfig:       &s.Kubeconfig,
		Context:          &s.Context,
		ClusterName:      &o.Cluster,
		APIServer:        &o.Server,
		TLSServerName:    &o.TLSServerName,
		CAFile:           &o.CertificateAuthority,
		Insecure:         &o.InsecureSkipTLSVerify,
		AuthInfoName:     &o.User,
		BearerToken:      &o.Token,
		CertFile:         &o.ClientCertificate,
		KeyFile:          &o.ClientKey,
		Impersonate:      &o.As,
		ImpersonateUID:   &o.AsUID,
		ImpersonateGroup: &o.AsGroups,
	}
	flags := pflag.NewFlagSet("cluster", pflag.ContinueOnError)
	flags.SortFlags = false
	kubectl.AddFlags(flags)
	return flags
}

// given returns the flags that have a value.
func (s Selection) given() (given []*pflag.Flag) {
	unset := new(Selection).FlagSet()
	s.FlagSet().VisitAll(func(flag *pflag.Flag) {
		if flag.Value.String() != unset.Lookup(flag.Name).Value.String() {
			given = append(given, flag)
		}
	})
	return given
}

// FlagNames names the flags that were given, as in "--context".
func (s Selection) FlagNames() (names []string) {
	for _, flag := range s.given() {
		names = append(names, "--"+flag.Name)
	}
	return names
}

// Flags are the arguments that give kubectl or whdev the same selection. They are for printing,
// so a placeholder stands for the token: a pasted command then fails, and does not act as another user.
func (s Selection) Flags() (arguments []string) {
	if s.Overrides.Token != "" {
		s.Overrides.Token = "TOKEN"
	}
	s.Overrides.Server = withoutPassword(s.Overrides.Server)
	for _, flag := range s.given() {
		name := "--" + flag.Name
		if flag.Value.Type() == "bool" {
			arguments = append(arguments, name)
			continue
		}
		values := []string{flag.Value.String()}
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			values = list.GetSlice()
		}
		for _, value := range values {
			arguments = append(arguments, name, value)
		}
	}
	return arguments
}

// Loader reads the selected kubeconfig. Unlike kubectl's own loader, it does not fall
// back on a server at localhost:8080.
func (s Selection) Loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = s.Kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, s.configOverrides())
}

func (s Selection) configOverrides() *clientcmd.ConfigOverrides {
	o := s.Overrides
	return &clientcmd.ConfigOverrides{
		CurrentContext: s.Context,
		Context:        clientcmdapi.Context{Cluster: o.Cluster, AuthInfo: o.User},
		ClusterInfo: clientcmdapi.Cluster{
			Server:                o.Server,
			TLSServerName:         o.TLSServerName,
			CertificateAuthority:  absolute(o.CertificateAuthority),
			InsecureSkipTLSVerify: o.InsecureSkipTLSVerify,
		},
		AuthInfo: clientcmdapi.AuthInfo{
			Token:             o.Token,
			ClientCertificate: absolute(o.ClientCertificate),
			ClientKey:         absolute(o.ClientKey),
			Impersonate:       o.As,
			ImpersonateUID:    o.AsUID,
			ImpersonateGroups: o.AsGroups,
		},
	}
}

// absolute makes a path hold in a kubeconfig that is written to another directory.
func absolute(path string) string {
	if path == "" {
		return ""
	}
	resolved, _ := filepath.Abs(path) // empty without a working directory
	return cmp.Or(resolved, path)
}

// Files are the selected kubeconfig's, as far as they exist, by their absolute paths.
func (s Selection) Files() []string {
	var files []string
	for _, file := range s.Loader().ConfigAccess().GetLoadingPrecedence() {
		files = append(files, absolute(file))
	}
	return slices.DeleteFunc(files, func(file string) bool {
		_, err := os.Stat(file)
		return err != nil
	})
}
