package launch

import (
	"context"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/workload"
)

// This file keeps a Launch current.

const (
	// pollInterval is for tokens, certificates, and the objects that the user may get and not watch.
	pollInterval = 30 * time.Second
	// followGap keeps a busy object from being read again and again.
	followGap = time.Second / 2
)

// watched is an object whose change may matter, as one client sees it.
type watched struct {
	client   *kube.Client
	resource schema.GroupVersionResource
	name     types.NamespacedName
}

func (l *Launch) follow(ctx context.Context) {
	watches := map[watched]context.CancelFunc{}
	for {
		l.updateWatches(ctx, watches)
		if timeouts.Sleep(ctx, followGap) != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-l.changed:
		case <-time.After(pollInterval):
		}
		if err := l.update(ctx); err != nil && ctx.Err() == nil {
			l.options.Console.WarnOnce("the command keeps its old settings: %v", err)
		}
	}
}

func (l *Launch) updateWatches(ctx context.Context, watches map[watched]context.CancelFunc) {
	wanted := l.toWatch()
	maps.DeleteFunc(watches, func(w watched, cancel context.CancelFunc) bool {
		isStale := !slices.Contains(wanted, w)
		if isStale {
			cancel()
		}
		return isStale
	})
	for _, w := range wanted {
		if watches[w] == nil {
			watches[w] = l.watch(ctx, w)
		}
	}
}

func (l *Launch) watch(ctx context.Context, w watched) context.CancelFunc {
	ctx, cancel := context.WithCancel(ctx)
	go w.client.WatchIn(ctx, w.resource, w.name, func(metav1.ObjectMeta, bool) { l.Refresh() })
	return cancel
}

func (l *Launch) toWatch() (all []watched) {
	add := func(resource schema.GroupVersionResource, namespace, name string) {
		object := types.NamespacedName{Namespace: namespace, Name: name}
		all = append(all, watched{client: l.options.Cluster(), resource: resource, name: object})
	}
	if !l.access.isDryRun {
		for _, w := range l.controllers {
			add(w.Kind.Resource(), w.Namespace, w.Name)
		}
	}
	if l.pod == nil {
		return all
	}
	own := l.pod.spec.Workload
	if own.Installed {
		add(own.Kind.Resource(), own.Namespace, own.Name)
	}
	for _, source := range l.pod.spec.Sources() {
		add(source.Resource(), own.Namespace, source.Name)
	}
	return all
}

// update reads everything again. It restarts the process for what a pod too would get only at a start.
func (l *Launch) update(ctx context.Context) error {
	before := l.next.Load()
	wasDryRun := l.access.isDryRun
	if project := l.saved.Swap(nil); project != nil {
		l.finder.Input.Input = project
	}
	l.followControllers(ctx)
	var leftOutBefore []string
	if l.pod != nil {
		leftOutBefore = l.pod.settings.LeftOut
		l.followWorkload(ctx)
	}
	l.supplySandbox(ctx)
	if err := l.updateAccess(); err != nil {
		return err
	}
	if err := l.compose(ctx); err != nil {
		return err
	}

	l.reportLeftOut(leftOutBefore)
	changes := l.next.Load().changesFrom(before)
	if l.access.isDryRun != wasDryRun { // the process may hold credentials that it is no longer given
		changes = append(changes, "access to the cluster")
	}
	if len(changes) > 0 {
		l.restart("the command's " + words.List(changes) + " changed")
	}
	return nil
}

// followWorkload takes the latest pod template.
func (l *Launch) followWorkload(ctx context.Context) {
	spec := &l.pod.spec
	if l.finder.Client != nil {
		l.finder.Client = l.options.Cluster()
	}
	latest, err := l.finder.Again(ctx, spec.Workload)
	if err != nil { // as a pod outlasts an outage, and its Deployment for a while
		return
	}
	if chosen, err := latest.Container(spec.Container.Name); err == nil {
		l.warnOfNewAccount(latest)
		spec.Workload = latest
		spec.Container = chosen
	}
}

func (l *Launch) warnOfNewAccount(latest workload.Workload) {
	if name := latest.ServiceAccount(); name != l.pod.spec.Workload.ServiceAccount() {
		l.options.Console.Warn("%s now has the ServiceAccount %s; start whdev again to use it", latest.Describe(), name)
	}
}

func (l *Launch) restart(why string) {
	if len(l.options.Command) == 0 {
		l.options.Console.Say("%s; start the webhook again, with %s", why, l.EnvFile())
		return
	}
	l.options.Restart(why)
}
