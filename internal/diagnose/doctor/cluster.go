package doctor

import (
	"context"
	"slices"
	"sync"

	"github.com/kballard/go-shellquote"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
)

// Installed is what a cluster holds that an input would replace.
type Installed struct {
	Configurations []webhook.Configuration
	CRDs           []webhook.CRD
}

// ReadInstalled lists a cluster's webhook configurations and CRDs.
func ReadInstalled(ctx context.Context, client *kube.Client) (*Installed, error) {
	configurations, err := inventory.Configurations(ctx, client)
	if err != nil {
		return nil, err
	}
	crds, err := listCRDs(ctx, client)
	if err != nil {
		return nil, err
	}
	return &Installed{Configurations: configurations, CRDs: crds}, nil
}

func listCRDs(ctx context.Context, client *kube.Client) ([]webhook.CRD, error) {
	list, err := kube.Get[struct{ Items []webhook.CRD }](ctx, client, names.CRDsPath)
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// clusterSnapshot is a snapshot of a cluster. Its checks ask the cluster for
// more, but the user may lack permission for any of that.
type clusterSnapshot struct {
	*snapshot
	client *kube.Client
	// servicesListed is false where each Service must be asked for by name.
	servicesListed bool
	nodes          func() kube.Nodes
	// dryRuns has the result of each, which the webhooks that it reaches share.
	dryRuns memo[error]
}

func newClusterSnapshot(
	ctx context.Context, client *kube.Client, installed inventory.Inventory,
) (*clusterSnapshot, error) {
	c := &clusterSnapshot{client: client}
	c.snapshot = newSnapshot(c)
	c.exactDiscovery = true
	c.nodes = sync.OnceValue(func() kube.Nodes { return client.SampleNodes(ctx) })
	if err := c.read(ctx); err != nil {
		return nil, err
	}

	// A run's own objects are judged by the run.
	c.configurations = installed.Installed()
	c.crds = keep(c.crds, func(crd webhook.CRD) bool { return crd.Annotations[names.RedirectAnnotation] == "" })

	for _, run := range installed.Runs {
		if !run.Alive {
			f := findings.New(findings.Error, findings.StaleConfig,
				"this run of whdev is dead, and its webhooks are still registered")
			c.general = append(c.general, f.Try("whdev down").About("run "+run.ID()))
		}
	}
	return c, nil
}

// read lists the objects around the webhooks. Only discovery has to succeed.
func (c *clusterSnapshot) read(ctx context.Context) error {
	var discoveryErr, crdsErr error
	var reads sync.WaitGroup
	reads.Go(func() { c.discovery, discoveryErr = c.client.Discover(ctx) })
	reads.Go(func() { c.crds, crdsErr = listCRDs(ctx, c.client) })
	reads.Go(func() {
		if services, err := c.client.CoreV1().Services("").List(ctx, metav1.ListOptions{}); err == nil {
			c.services = services.Items
			c.servicesListed = true
		}
	})
	reads.Go(func() {
		if namespaces, err := c.client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{}); err == nil {
			c.namespaces = namespaces.Items
		}
	})
	reads.Wait()

	if crdsErr != nil {
		c.general = append(c.general, notChecked("the CRDs' conversion webhooks", crdsErr))
	}
	return discoveryErr
}

func notChecked(what string, cause error) findings.Finding {
	return findings.New(findings.Advice, findings.NotChecked, "not checked: %s", what).Because("%v", cause).
		Try("run whdev doctor as a user who may do that")
}

func (c *clusterSnapshot) checkCalls(ctx context.Context, all, chosen []*examinedWebhook) {
	forEach(chosen, func(w *examinedWebhook) { c.followChain(ctx, w) })
	c.tryCalls(ctx, all, chosen)

	for _, w := range chosen {
		if w.isBroken() && w.admission != nil && !w.failsClosed() {
			w.remark(findings.New(findings.Warning, findings.IgnoreHidesFailure,
				"failurePolicy is Ignore, so requests go on without it and nobody sees an error").
				Try("fix the %s", w.rootCause.Code))
		}
	}
}

// leftoverFindings finds a configuration that repeats an earlier one.
func (c *clusterSnapshot) leftoverFindings(configuration *webhook.Configuration) []findings.Finding {
	for _, other := range c.configurationsBefore(configuration) {
		if repeats(configuration, &other) {
			return one(findings.New(findings.Warning, findings.StaleConfig,
				"it has the same webhooks as %s, so each request meets them twice", other.Name).
				Try("see which of the two the current installation manages; the other may be left from an earlier one"))
		}
	}
	return nil
}

func (c *clusterSnapshot) selectorFindings(w *examinedWebhook) []findings.Finding {
	if f, found := c.unmatchedSelector(w); found {
		return one(f)
	}
	return nil
}

func (c *clusterSnapshot) withPatchCommand(fix, owner string, patch []byte) string {
	return fix + ", here and in its manifest:\n" + c.kubectl() + " " + patchArguments(owner, patch)
}

// kubectl writes a command for the cluster that is examined, which need not be the current context's.
func (c *clusterSnapshot) kubectl(args ...string) string {
	return shellquote.Join(slices.Concat([]string{"kubectl"}, c.client.Selection.Flags(), args)...)
}
