package kube

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// maxKubeconfig is far above a kubeconfig with a thousand clusters.
const maxKubeconfig = 16 << 20

// minify writes one context with its cluster and its user. Their files keep
// their paths, which the loader has made absolute, so that a renewed one is followed.
func minify(all clientcmdapi.Config, context string) []byte {
	one := all.DeepCopy()
	one.CurrentContext = context
	if clientcmdapi.MinifyConfig(one) != nil { // whdev runs in a pod, without a kubeconfig
		return nil
	}
	encoded, _ := clientcmd.Write(*one) // it was decoded from the same form
	return encoded
}

// CheckProjectKubeconfig fails if a kubeconfig that a project's files name
// would run a program, or send one of this machine's files to its server. One
// that kubectl would read too, or that lies in ~/.kube, is the user's own.
func (s Selection) CheckProjectKubeconfig() error {
	info, err := os.Stat(s.Kubeconfig)
	switch {
	case err != nil || isUsersOwn(s.Kubeconfig):
		return nil //nolint:nilerr // Connect reports a missing file
	case !info.Mode().IsRegular() || info.Size() > maxKubeconfig:
		return fmt.Errorf("is no regular file of up to %d MiB", maxKubeconfig>>20)
	}
	all, err := s.Loader().RawConfig()
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	// Without the context, client-go takes the user that has no name.
	context := cmp.Or(all.Contexts[cmp.Or(s.Context, all.CurrentContext)], &clientcmdapi.Context{})
	switch user := all.AuthInfos[context.AuthInfo]; {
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
	resolve := func(path string) string {
		absolute, _ := filepath.Abs(path)              // empty without a working directory
		resolved, _ := filepath.EvalSymlinks(absolute) // empty for what is not there
		return resolved
	}
	file := resolve(kubeconfig)
	isFile := func(own string) bool { return resolve(own) == file }
	below, err := filepath.Rel(resolve(clientcmd.RecommendedConfigDir), file)
	inKubeFolder := err == nil && filepath.IsLocal(below)
	return file != "" && (inKubeFolder || slices.ContainsFunc(Selection{}.Files(), isFile))
}
