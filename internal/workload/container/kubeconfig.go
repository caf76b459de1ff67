package container

import (
	"bytes"
	"maps"
	"slices"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/whdev/whdev/internal/workload"
)

// withoutKubeconfigs keeps the pod's own ways to a cluster from a process that may write nothing.
func (t *translation) withoutKubeconfigs(data Data) Data {
	if !t.local.IsDryRun {
		return data
	}
	contents := maps.Clone(data.Contents)
	for _, source := range t.spec.Sources() {
		content := contents[source]
		for _, key := range slices.Sorted(maps.Keys(content.Data)) {
			if !hasCredentials(content.Data[key]) {
				continue
			}
			content.Data = maps.Clone(content.Data)
			delete(content.Data, key)
			contents[source] = workload.Content{Data: content.Data}
			t.leaveOut(key+" in the "+source.String(),
				"it is a kubeconfig, and writes through it would be no dry runs; --writes allow carries it")
		}
	}
	return Data{Contents: contents, Tokens: data.Tokens}
}

func hasCredentials(file []byte) bool {
	if !bytes.Contains(file, []byte("clusters")) { // which spares parsing every other file
		return false
	}
	config, err := clientcmd.Load(file)
	return err == nil && len(config.Clusters) > 0 && len(config.AuthInfos) > 0
}

// KubeconfigIn returns the file that arguments name with --kubeconfig, or "".
func KubeconfigIn(args []string) string {
	for _, o := range optionsIn(args) {
		if o.name == "kubeconfig" && o.value != nil {
			return *o.value
		}
	}
	return ""
}
