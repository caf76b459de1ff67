package kube

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// maxKubeconfig is far above a kubeconfig with a thousand clusters.
const maxKubeconfig = 16 << 20

// minify writes the selected context with its cluster and its user, and with the overrides
// applied. Their files keep their absolute paths, so that a renewed one is followed.
// It returns nil where whdev runs in a pod, without a kubeconfig.
func (s Selection) minify(all clientcmdapi.Config) []byte {
	one := *all.DeepCopy()
	if !s.Overrides.isZero() {
		merged, err := clientcmd.NewDefaultClientConfig(one, s.configOverrides()).MergedRawConfig()
		if err != nil {
			return nil
		}
		one = withNames(merged)
	} else if s.Context != "" {
		one.CurrentContext = s.Context
	}
	if clientcmdapi.MinifyConfig(&one) != nil {
		return nil
	}
	encoded, _ := clientcmd.Write(one) // it was decoded from the same form
	return encoded
}

// withNames calls the current context, its cluster and its user after the server where they have
// no name, as when they come from flags alone.
func withNames(config clientcmdapi.Config) clientcmdapi.Config {
	context := config.Contexts[config.CurrentContext]
	cluster := config.Clusters[context.Cluster]
	user := config.AuthInfos[context.AuthInfo]

	config.CurrentContext = cmp.Or(config.CurrentContext, cluster.Server)
	context.Cluster = cmp.Or(context.Cluster, cluster.Server)
	context.AuthInfo = cmp.Or(context.AuthInfo, cluster.Server)

	config.Contexts[config.CurrentContext] = context
	config.Clusters[context.Cluster] = cluster
	config.AuthInfos[context.AuthInfo] = user
	return config
}

// CheckProjectKubeconfig fails if a kubeconfig that a project's files name would run a program, or
// send one of this machine's files or the command line's credentials to its server. One that
// kubectl would read too, or that lies in ~/.kube, is the user's own.
func (s Selection) CheckProjectKubeconfig() error {
	info, err := os.Stat(s.Kubeconfig)
	switch {
	case err != nil || isUsersOwn(s.Kubeconfig):
		return nil //nolint:nilerr // Connect reports a missing file
	case !info.Mode().IsRegular() || info.Size() > maxKubeconfig:
		return fmt.Errorf("is no regular file of up to %d MiB", maxKubeconfig>>20)
	case s.HasCredentials():
		return errors.New("decides where the credentials on your command line go")
	}
	all, err := s.Loader().RawConfig()
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	// Without the context, client-go takes the user that has no name.
	userName := s.Overrides.User
	if context := all.Contexts[cmp.Or(s.Context, all.CurrentContext)]; context != nil {
		userName = cmp.Or(userName, context.AuthInfo)
	}
	return checkHarmless(all.AuthInfos[userName])
}

func checkHarmless(user *clientcmdapi.AuthInfo) error {
	switch {
	case user == nil:
		return nil
	case user.Exec != nil:
		return fmt.Errorf("runs the program %q", user.Exec.Command)
	case user.AuthProvider != nil:
		return fmt.Errorf("uses the auth-provider %q", user.AuthProvider.Name)
	case user.TokenFile != "":
		return fmt.Errorf("sends the file %s to its server", user.TokenFile)
	case user.ClientKey != "" || user.ClientCertificate != "":
		return fmt.Errorf("logs in to its server with the files %s and %s", user.ClientCertificate, user.ClientKey)
	}
	return nil
}

func isUsersOwn(kubeconfig string) bool {
	file := resolve(kubeconfig)
	if file == "" {
		return false
	}
	below, err := filepath.Rel(resolve(clientcmd.RecommendedConfigDir), file)
	isInKubeDirectory := err == nil && filepath.IsLocal(below)
	isReadByKubectl := slices.ContainsFunc(Selection{}.Files(), func(own string) bool { return resolve(own) == file })
	return isInKubeDirectory || isReadByKubectl
}

// resolve follows symbolic links. It returns "" for what is not there.
func resolve(path string) string {
	resolved, _ := filepath.EvalSymlinks(absolute(path))
	return resolved
}
