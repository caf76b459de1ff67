package launch

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/local/realpaths"
	"github.com/whdev/whdev/internal/workload/container"
)

// This file decides which files the process sees at the paths that they have in the pod.

// paths is that decision.
type paths struct {
	plan realpaths.Plan
	// missed has the reason for each mountPath at which the process finds nothing of its pod's.
	missed map[string]error

	// probed is the last plan that was tried, and probeErr the result.
	probed   []realpaths.Bind
	probeErr error
}

func (p paths) shows(target string) bool {
	return slices.ContainsFunc(p.plan.Binds, func(bind realpaths.Bind) bool {
		_, isWithin := container.Below(bind.Target, target)
		return isWithin
	})
}

func (p paths) hasServiceAccount() bool { return p.shows(container.ServiceAccountPath) }

func (l *Launch) privatePath(name string) string {
	return filepath.Join(l.options.Dir.PodFiles(l.options.RunID), name)
}

// planPaths needs the mounts' files to be written.
func (l *Launch) planPaths(ctx context.Context, mounts []container.Mount) error {
	p := &l.paths
	p.plan = realpaths.Plan{Stage: l.privatePath("stage")}
	p.missed = map[string]error{}
	if len(mounts) == 0 && len(l.forwards) == 0 {
		return nil
	}
	if err := private.MkdirAll(p.plan.Stage); err != nil {
		return err
	}
	for _, mount := range mounts {
		l.planMount(mount.Path)
	}
	if len(l.forwards) > 0 {
		if err := l.planHosts(); err != nil {
			return err
		}
	}
	if len(p.plan.Binds) == 0 {
		return nil
	}

	refusal := l.tryPlan(ctx)
	if refusal == nil {
		return nil
	}
	for _, mount := range mounts {
		if p.shows(mount.Path) {
			p.missed[mount.Path] = refusal
		}
	}
	p.plan.Binds = nil
	return nil
}

func (l *Launch) planMount(mountPath string) {
	p := &l.paths
	hasWhdevsPair := mountPath == l.options.CertDir
	if hasWhdevsPair || p.shows(mountPath) {
		return
	}
	objection := realpaths.Objection(mountPath)
	// What lies at a path that Kubernetes itself has fixed is left from another run, or is whdev's own pod's.
	mayCover := errors.Is(objection, realpaths.ErrOccupied) && container.IsConventional(mountPath)
	if objection != nil && !mayCover {
		p.missed[mountPath] = objection
		return
	}
	p.plan.Binds = append(p.plan.Binds, realpaths.Bind{Source: l.pod.tree.Path(mountPath), Target: mountPath})
}

func (l *Launch) planHosts() error {
	source := l.privatePath("hosts")
	if l.paths.probed == nil { // a process that runs holds on to that file
		if err := private.WriteFile(source, l.hosts()); err != nil {
			return err
		}
	}
	l.paths.plan.Binds = append(l.paths.plan.Binds, realpaths.Bind{Source: source, Target: hostsFile})
	return nil
}

// tryPlan says why the process cannot be started under the plan, or returns nil.
func (l *Launch) tryPlan(ctx context.Context) error {
	p := &l.paths
	if slices.Equal(p.plan.Binds, p.probed) {
		return p.probeErr
	}
	p.probed = p.plan.Binds
	switch {
	case len(l.options.Command) == 0:
		p.probeErr = errors.New("whdev does not start the process")
	case !l.options.RealPaths:
		p.probeErr = errors.New("--real-paths is off")
	default:
		p.probeErr = p.plan.Probe(ctx)
	}
	return p.probeErr
}

// exists is false for an empty directory that is not shared as /tmp is, since whdev leaves such mount points.
func exists(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	return info.Mode()&fs.ModeSticky != 0 || !realpaths.IsEmptyDirectory(path)
}
