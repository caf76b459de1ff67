package launch

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/whdev/whdev/internal/local/realpaths"
	"github.com/whdev/whdev/internal/workload/container"
)

// start is what one start of the process gets.
type start struct {
	env  []string
	args []container.Text
	// plan has no binds if the process sees the machine as it is.
	plan realpaths.Plan
	// hints tell the cause of a death from its last words.
	hints func() []hint
}

// compose works out the next start of the process, and brings its files up to date.
func (l *Launch) compose(ctx context.Context) error {
	next := &start{}
	var err error
	if l.pod == nil {
		err = l.planPaths(ctx, nil)
		next.args = l.kubeconfigArg()
	} else {
		err = l.carryPod(ctx)
		next.args = l.pod.settings.Args
	}
	if err != nil {
		return err
	}
	next.plan = l.paths.plan
	next.env = slices.Concat(l.forwardsEnv(), l.podEnv(), l.accessEnv(), l.options.Env)
	next.hints = l.hints()
	if l.pod != nil {
		if err := l.writeEnvFile(next.env); err != nil {
			return err
		}
	}
	l.next.Store(next)
	return nil
}

func (l *Launch) kubeconfigArg() []container.Text {
	if !l.options.KubeconfigFlag || l.access.kubeconfig == nil {
		return nil
	}
	arg := "--kubeconfig=" + l.kubeconfigPath()
	return []container.Text{{Value: arg, Shown: arg}}
}

func (l *Launch) podEnv() (env []string) {
	if l.pod == nil {
		return nil
	}
	for _, variable := range l.pod.settings.Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env
}

// changesFrom names what differs between two starts.
func (s *start) changesFrom(before *start) (changes []string) {
	old, now := byName(before.env), byName(s.env)
	names := sets.KeySet(old).Union(sets.KeySet(now))
	for _, name := range sets.List(names) {
		_, wasSet := old[name]
		_, isSet := now[name]
		if wasSet != isSet || old[name] != now[name] {
			changes = append(changes, name)
		}
	}
	if !slices.Equal(before.args, s.args) {
		changes = append(changes, "arguments")
	}
	if !slices.Equal(before.plan.Binds, s.plan.Binds) {
		changes = append(changes, "volumes")
	}
	return changes
}

func byName(env []string) map[string]string {
	values := map[string]string{}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		values[name] = value
	}
	return values
}
