// Package kube connects to an API server and answers general questions about it: who the user
// is, what they may do and what it serves. Start with Connect.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubeconfigs with an auth-provider
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/webhook/callerror"
)

const (
	dialTimeout = 10 * time.Second
	keepAlive   = 15 * time.Second
	// contactTimeout bounds the first request, after which a user wants to know what is wrong.
	contactTimeout = 15 * time.Second
)

// ErrNoCluster reports that no kubeconfig names a cluster.
var ErrNoCluster = errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")

// ErrBlocked reports a cluster in which a webhook for all resources fails even the request that
// asks who the user is. Commands that diagnose go on after it.
var ErrBlocked = errors.New("an installed webhook stops whdev's requests")

// Client is a connection to one cluster.
type Client struct {
	kubernetes.Interface
	Config *rest.Config
	// Selection names the context, even if the user left it to the kubeconfig.
	Selection Selection
	// Namespace is the context's.
	Namespace string
	// Kubeconfig has this context alone. It is nil for a pod's own credentials.
	Kubeconfig []byte
	API        rawclient.API

	metadata metadata.Interface
}

// Connect reads the kubeconfig. It sends no request, and shares no connection with an earlier Client.
func Connect(selection Selection) (*Client, error) {
	return connect(selection, selection.Loader())
}

func connect(selection Selection, loader clientcmd.ClientConfig) (*Client, error) {
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, ErrNoCluster
	}
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config.QPS = -1 // no client-side rate limit
	config.UserAgent = "whdev"
	config.WarningHandler = rest.NoWarnings{}

	raw, rawErr := loader.RawConfig()
	namespace, _, namespaceErr := loader.Namespace()
	if err := errors.Join(rawErr, namespaceErr); err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	client := &Client{Config: config, Selection: selection, Namespace: namespace, Kubeconfig: selection.minify(raw)}
	if client.Kubeconfig == nil && !selection.Overrides.isZero() {
		// client-go has fallen back on the pod's service account, and would ignore most of them.
		return nil, fmt.Errorf("with a pod's own credentials, whdev cannot use %s; add --kubeconfig or --server",
			words.List(selection.FlagNames()))
	}
	if raw.CurrentContext != config.Host { // that name is withNames' own, and in none of the user's files
		client.Selection.Context = cmp.Or(selection.Context, raw.CurrentContext)
	}
	return client.Fresh()
}

// IsAsInContext reports whether the selected context, as the user's files have it, leads to this cluster.
func (c *Client) IsAsInContext() bool {
	return c.Selection.Overrides.Server == "" && c.Selection.Overrides.Cluster == ""
}

// ContextName names the cluster in a message: by its context, or else by its address.
func (c *Client) ContextName() string {
	if c.Selection.Context == "" || !c.IsAsInContext() {
		return c.Address()
	}
	return c.Selection.Context
}

// Address is the API server's, for a message.
func (c *Client) Address() string { return withoutPassword(c.Config.Host) }

func withoutPassword(address string) string {
	if parsed, err := url.Parse(address); err == nil && parsed.User != nil {
		return parsed.Redacted()
	}
	return address
}

// Fresh returns a client with the same credentials and connections of its own.
func (c *Client) Fresh() (*Client, error) {
	fresh := *c
	fresh.Config = rest.CopyConfig(c.Config)
	// client-go shares a transport among configurations unless they have a dialer.
	fresh.Config.Dial = (&net.Dialer{Timeout: dialTimeout, KeepAlive: keepAlive}).DialContext
	httpClient, err := rest.HTTPClientFor(fresh.Config)
	if err != nil {
		return nil, fmt.Errorf("using the credentials of context %q: %w", c.ContextName(), err)
	}
	base, _, err := rest.DefaultServerUrlFor(fresh.Config)
	if err != nil {
		return nil, err
	}
	fresh.API = rawclient.API{Base: base.String(), Client: httpClient}
	fresh.metadata, err = metadata.NewForConfigAndClient(fresh.Config, httpClient)
	if err != nil {
		return nil, err
	}
	fresh.Interface, err = kubernetes.NewForConfigAndClient(fresh.Config, httpClient)
	return &fresh, err
}

// Close drops the client's idle connections.
func (c *Client) Close() { utilnet.CloseIdleConnectionsFor(c.API.Client.Transport) }

// IsLoopback reports whether the API server's address is this machine's.
func (c *Client) IsLoopback() bool {
	server, err := url.Parse(c.API.Base)
	return err == nil && IsLoopbackHost(server.Hostname())
}

// IsLoopbackHost reports whether host is localhost or a loopback address.
func IsLoopbackHost(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// WhoAmI returns the user as admission requests name them.
func (c *Client) WhoAmI(ctx context.Context) (authenticationv1.UserInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	reviews := c.AuthenticationV1().SelfSubjectReviews()
	review, err := reviews.Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err == nil {
		return review.Status.UserInfo, nil
	}
	if callerror.Of(err).Webhook != "" {
		unknown := authenticationv1.UserInfo{Username: "an unknown user"}
		return unknown, fmt.Errorf("%w: %w; whdev doctor can tell why", ErrBlocked, err)
	}
	return authenticationv1.UserInfo{}, c.explainContact(err)
}

// Ping checks the connection and the credentials with a request that meets no webhook.
func (c *Client) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	if err := c.Request(http.MethodGet, "/api").Do(ctx).Error(); err != nil {
		return c.explainContact(err)
	}
	return nil
}

func (c *Client) explainContact(err error) error {
	advice := "check that the cluster is up and that kubectl reaches it"
	switch {
	case apierrors.IsUnauthorized(err):
		advice = "the credentials were refused; log in again"
	case apierrors.IsNotFound(err):
		advice = "whdev needs Kubernetes 1.30 or later"
	case apierrors.IsForbidden(err) && c.Config.Impersonate.UserName != "":
		advice = "check that you may impersonate " + c.Config.Impersonate.UserName
	}
	return fmt.Errorf("contacting %s (context %q): %w; %s", c.Address(), c.ContextName(), err, advice)
}
