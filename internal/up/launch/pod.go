package launch

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/local/volumes"
	"github.com/whdev/whdev/internal/workload"
	"github.com/whdev/whdev/internal/workload/container"
)

// pod is what --workload has carried so far.
type pod struct {
	spec      container.Spec
	store     workload.Store
	installer workload.Installer
	tree      volumes.Tree
	settings  container.Settings
	// tokens are the last good ones, which outlast an outage as they do in a pod.
	tokens map[string]container.Token
	// envFile is the text that was last written.
	envFile string
}

func newPod(spec container.Spec, options Options) *pod {
	// A sandbox has the input's objects installed, and the user may edit them there.
	prefersInput := !spec.Workload.Installed && !options.Sandbox
	return &pod{
		spec:   spec,
		store:  workload.Store{Namespace: spec.Workload.Namespace, InputFirst: prefersInput},
		tree:   volumes.Tree{Root: filepath.Join(options.Dir.PodFiles(options.RunID), "files")},
		tokens: map[string]container.Token{},
	}
}

// supplySandbox installs what the pod would find in a cluster.
func (l *Launch) supplySandbox(ctx context.Context) {
	if l.pod == nil || !l.options.Sandbox {
		return
	}
	changed, err := l.pod.installer.Apply(ctx, l.options.Cluster(), l.finder.Input.Input, l.pod.spec.Workload)
	if err != nil && ctx.Err() == nil {
		l.options.Console.WarnOnce("the sandbox lacks part of the input: %v", err)
	}
	if changed > 0 && l.IsPrepared() {
		l.options.Console.Say("the sandbox's RBAC, ConfigMaps and Secrets follow the input: %s changed",
			words.Count(changed, "object"))
	}
}

// carryPod translates twice: the files decide which real paths there are, and those decide some arguments.
func (l *Launch) carryPod(ctx context.Context) error {
	p := l.pod
	data := l.readData(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	local := l.local()
	first := container.Translate(p.spec, data, local)
	if !slices.Equal(first.Secrets, p.settings.Secrets) {
		l.options.Redactor.Keep(first.Secrets...) // before the process can read them, and print them
	}
	mounts := first.Mounts
	if err := private.MkdirAll(p.tree.Root); err != nil {
		return err
	}
	changed, err := p.tree.Write(mounts)
	if err != nil {
		return err
	}
	if err := l.planPaths(ctx, mounts); err != nil {
		return err
	}

	local.HasRealToken = l.paths.hasServiceAccount()
	local.ResolvesServices = l.paths.shows(hostsFile)
	p.settings = container.Translate(p.spec, data, local)
	l.reportChangedFiles(changed)
	return nil
}

// readData reads all that the pod refers to.
func (l *Launch) readData(ctx context.Context) container.Data {
	p := l.pod
	w := p.spec.Workload
	if w.HasReadyPods && !l.IsPrepared() { // without a pod, its fields get stand-ins
		p.spec.Pod, _ = workload.ReadyPod(ctx, l.options.Cluster(), w.Namespace, w.Template.Labels)
	}
	for _, audience := range p.spec.Audiences() {
		token := l.token(ctx, audience)
		if token.Err == nil || p.tokens[audience].Value == "" {
			p.tokens[audience] = token
		}
	}
	contents := p.store.Read(ctx, l.options.Cluster(), l.finder.Input.Input, p.spec.Sources())
	return container.Data{Contents: contents, Tokens: p.tokens}
}

func (l *Launch) local() container.Local {
	o := l.options
	port, _ := strconv.ParseInt(o.Target.Port, 10, 32) // ParseTarget has checked it
	own := byName(slices.Concat(reload.Environment(o.CertDir, o.Target), gateway.Environment(l.kubeconfigPath())))
	users := byName(os.Environ())
	maps.DeleteFunc(users, func(name, _ string) bool { return own[name] != "" })
	maps.Copy(users, byName(o.Env))

	args := slices.Clone(o.Args)
	if o.KubeconfigFlag {
		args = append(args, "--kubeconfig=$(KUBECONFIG)")
	}
	return container.Local{
		Root:         l.pod.tree.Root,
		Port:         int32(port),
		Serving:      l.servingPair(),
		APIServerCA:  o.CA.PEM,
		Forwards:     l.forwards,
		Users:        users,
		Own:          own,
		Args:         args,
		TakesPodArgs: takesPodArgs(o.Command),
		IsDryRun:     l.access.isDryRun,
		Exists:       exists,
	}
}

func (l *Launch) servingPair() container.Pair {
	read := func(name string) []byte {
		data, _ := os.ReadFile(filepath.Join(l.options.CertDir, name)) // the process tells if it misses one
		return data
	}
	return container.Pair{Cert: read(certs.CertFile), Key: read(certs.KeyFile), CA: l.options.CA.PEM}
}
