package up

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/cluster"
	"github.com/whdev/whdev/internal/manifests"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/runs"
)

// facts are what a session needs to know of its cluster.
type facts struct {
	user    string
	catalog *cluster.Catalog
	survey  runs.Survey
	route   string
	// architecture is that of one node, which the relay's is likely to share.
	architecture string
}

// preflight asks everything at once, and changes nothing.
func (r *run) preflight(ctx context.Context, client *cluster.Client, options Registered, input *manifests.Input) (facts, error) {
	var f facts
	var missing []cluster.Right
	var userErr, rightsErr, catalogErr, surveyErr error
	var all sync.WaitGroup
	all.Go(func() {
		user, err := client.WhoAmI(ctx)
		f.user, userErr = user.Username, err
	})
	all.Go(func() { f.catalog, catalogErr = client.Discover(ctx) })
	all.Go(func() { f.survey, surveyErr = runs.Take(ctx, client, r.dir, runs.WithoutCRDs) })
	all.Go(func() {
		if f.route, f.architecture, rightsErr = r.chooseRoute(ctx, client); rightsErr != nil {
			return
		}
		rights := needs(options, input, r.Sandbox).Rights()
		if f.route == Relay {
			rights = append(rights, r.Relay.Rights(client.Namespace)...)
		}
		missing, rightsErr = client.Missing(ctx, rights)
	})
	all.Wait()
	switch {
	case userErr != nil:
		return f, userErr
	case len(missing) > 0:
		return f, missingRights(f.user, missing)
	}
	return f, errors.Join(rightsErr, catalogErr, surveyErr)
}

func (r *run) chooseRoute(ctx context.Context, client *cluster.Client) (route, architecture string, err error) {
	route = r.Route
	if r.Sandbox || r.Advertise != "" {
		return Direct, "", nil
	}
	if route == Direct && !client.IsLoopback() {
		return "", "", fmt.Errorf("the API server at %s is not on this machine; say where it reaches this one with --advertise HOST, or use --route relay", client.Config.Host)
	}
	if route != Direct {
		nodes, err := cluster.ListMetadata(ctx, client.Request(http.MethodGet, "/api/v1/nodes").Param("limit", "1"))
		if err == nil && len(nodes.Items) > 0 {
			architecture = nodes.Items[0].Labels[corev1.LabelArchStable]
		}
		// kcp has no such resource at all.
		if route = Relay; r.Route == Auto && client.IsLoopback() && (err == nil && len(nodes.Items) == 0 || apierrors.IsNotFound(err)) {
			route = Direct
		}
	}
	if route == Direct && len(r.Tap) > 0 {
		err = errTapNeedsRelay
	}
	return route, architecture, err
}

func needs(options Registered, input *manifests.Input, sandbox bool) registration.Needs {
	isCRD := func(name string) bool { return strings.HasPrefix(name, "crd/") }
	selection, _ := input.Select(options.Only) // its errors are reported where the input is read
	return registration.Needs{
		Intercepts:   slices.ContainsFunc(options.Intercept, func(name string) bool { return !isCRD(name) }),
		Taps:         len(options.Tap) > 0,
		Conversions:  len(selection.Converted) > 0 || slices.ContainsFunc(options.Intercept, isCRD),
		InstallsCRDs: (options.InstallCRDs || sandbox) && len(input.CRDs) > 0,
	}
}

func missingRights(user string, missing []cluster.Right) error {
	var list strings.Builder
	for _, right := range missing {
		fmt.Fprintf(&list, "\n  %s %s", strings.Join(right.Verbs, ", "), strings.TrimSuffix(right.Resource+"."+right.Group, "."))
		if right.Namespace != metav1.NamespaceAll {
			list.WriteString(" in " + right.Namespace)
		}
	}
	return fmt.Errorf("%s lacks these rights, so nothing was created:%s\nTry --sandbox, or ask an administrator to apply this:\n\n%s",
		user, &list, cluster.RoleFor(user, missing))
}

// sweep removes dead runs, and what this run could not remove earlier.
func (r *run) sweep(ctx context.Context, client *cluster.Client, f *facts, ownTag string) (err error) {
	swept := false
	for _, other := range f.survey.Runs {
		if other.Tag == ownTag || other.Alive && other.ID() != r.id {
			continue
		}
		other.Alive = false
		if err := other.Remove(ctx, client, f.user); err != nil {
			r.warnOnce("%v; try whdev down", err)
		} else if swept = true; other.ID() != r.id {
			r.console.Say("removed the dead run %s", other.ID())
		}
	}
	if swept {
		f.survey, err = runs.Take(ctx, client, r.dir, runs.WithoutCRDs)
	}
	return err
}
