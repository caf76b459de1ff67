package launch

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/local/forward"
)

// hostsFile is where a process looks a name up before it asks DNS.
const hostsFile = "/etc/hosts"

// homeNamespaces are where the webhook's own pod is or would be, and then the user's own.
func (l *Launch) homeNamespaces() (namespaces []string) {
	add := func(namespace string) {
		if !slices.Contains(namespaces, namespace) {
			namespaces = append(namespaces, namespace)
		}
	}
	if l.pod != nil {
		add(l.pod.spec.Workload.Namespace)
	}
	for _, backend := range l.finder.Backends {
		add(backend.Namespace)
	}
	for _, namespace := range l.finder.Namespaces {
		add(namespace)
	}
	return namespaces
}

func (l *Launch) startForwards(context.Context) error {
	for _, text := range l.options.Forwards {
		began := time.Now()
		target, err := forward.ParseTarget(text)
		if err != nil {
			return err
		}
		started, err := forward.Start(l.life, target, forward.Options{
			Cluster:    l.options.Cluster,
			Namespaces: l.homeNamespaces(),
			Warn:       l.options.Console.WarnOnce,
		})
		if err != nil {
			return err
		}
		f := started.Forward
		l.forwards = append(l.forwards, f)
		leads := fmt.Sprintf("127.0.0.1:%d leads to svc/%s/%s:%d", f.LocalPort, f.Namespace, f.Name, f.Port)
		l.options.Console.Step("forward", leads, time.Since(began))
	}
	return nil
}

// hosts is this machine's hosts file, and the names of the forwarded Services.
func (l *Launch) hosts() []byte {
	machines, _ := os.ReadFile(hostsFile) // a machine may have none
	text := string(machines)
	for _, f := range l.forwards {
		from := f.Namespace // without a pod, the short name can mean no other Service
		if l.pod != nil {
			from = l.pod.spec.Workload.Namespace
		}
		text += "\n127.0.0.1 " + strings.Join(f.Hosts(from), " ")
	}
	return []byte(text + "\n")
}

func (l *Launch) forwardsEnv() (env []string) {
	for _, f := range l.forwards {
		env = append(env, f.Env()...)
	}
	return env
}
