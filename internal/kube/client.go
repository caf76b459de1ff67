// Package kube connects to an API server and answers general questions
// about it: who the user is, what they may do and what it serves.
package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubeconfigs with an auth-provider
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
)

// ErrNoCluster reports that no kubeconfig names a cluster.
var ErrNoCluster = errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")

// ErrBlocked reports a cluster that is there, and where a webhook for
// everything stops even the question who the user is. Diagnosing must go on then.
var ErrBlocked = errors.New("an installed webhook stops whdev's requests")

// Selection picks a cluster as kubectl's flags do.
type Selection struct {
	Kubeconfig string
	Context    string
}

// Loader reads the selected kubeconfig.
func (s Selection) Loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = s.Kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: s.Context})
}

// Files are the selected kubeconfig's, as far as they exist, by their absolute paths.
func (s Selection) Files() (files []string) {
	for _, file := range s.Loader().ConfigAccess().GetLoadingPrecedence() {
		if path, err := filepath.Abs(file); err == nil {
			if _, err := os.Stat(path); err == nil {
				files = append(files, path)
			}
		}
	}
	return files
}

// Flags are those that give kubectl or whdev the same selection.
func (s Selection) Flags() (flags []string) {
	if s.Kubeconfig != "" {
		flags = append(flags, "--kubeconfig", s.Kubeconfig)
	}
	if s.Context != "" {
		flags = append(flags, "--context", s.Context)
	}
	return flags
}

// Client is a connection to one cluster.
type Client struct {
	kubernetes.Interface
	Config *rest.Config
	// Selection always names the context.
	Selection Selection
	// Namespace is the context's.
	Namespace string
	// Kubeconfig has this context alone. It is nil for a pod's own credentials.
	Kubeconfig []byte
	API        rawclient.API
}

// Connect reads the kubeconfig. It sends no request, and shares no connection
// with an earlier Client.
func Connect(selection Selection) (*Client, error) { return connect(selection, selection.Loader()) }

func connect(selection Selection, loader clientcmd.ClientConfig) (*Client, error) {
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, ErrNoCluster
	}
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	raw, rawErr := loader.RawConfig()
	namespace, _, namespaceErr := loader.Namespace()
	if err := errors.Join(rawErr, namespaceErr); err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	selection.Context = cmp.Or(selection.Context, raw.CurrentContext)
	config.QPS, config.UserAgent, config.WarningHandler = -1, "whdev", rest.NoWarnings{}
	client := &Client{Config: config, Selection: selection, Namespace: namespace, Kubeconfig: minify(raw, selection.Context)}
	return client.Fresh()
}

// Fresh returns a client with the same credentials and connections of its own.
func (c *Client) Fresh() (*Client, error) {
	fresh := *c
	fresh.Config = rest.CopyConfig(c.Config)
	// client-go shares a transport among configurations unless they have a dialer.
	fresh.Config.Dial = (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 15 * time.Second}).DialContext
	httpClient, err := rest.HTTPClientFor(fresh.Config)
	if err != nil {
		return nil, fmt.Errorf("using the credentials of context %q: %w", c.Selection.Context, err)
	}
	base, _, err := rest.DefaultServerUrlFor(fresh.Config)
	if err != nil {
		return nil, err
	}
	fresh.API = rawclient.API{Base: base.String(), Client: httpClient}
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
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	review, err := c.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err == nil {
		return review.Status.UserInfo, nil
	}
	if strings.Contains(err.Error(), `webhook "`) {
		return authenticationv1.UserInfo{Username: "an unknown user"}, fmt.Errorf("%w: %w; whdev doctor can tell why", ErrBlocked, err)
	}
	return authenticationv1.UserInfo{}, c.explainContact(err)
}

// Ping checks the connection and the credentials with a request that meets no webhook.
func (c *Client) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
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
	}
	return fmt.Errorf("contacting %s (context %q): %w; %s", c.Config.Host, c.Selection.Context, err, advice)
}

// Request starts a JSON request for any path.
func (c *Client) Request(method, path string) *rest.Request {
	request := c.Discovery().RESTClient().Verb(method).AbsPath(path).SetHeader("Accept", "application/json")
	if method == http.MethodPost || method == http.MethodPut {
		request.SetHeader("Content-Type", "application/json").Param("fieldManager", names.FieldManager)
	}
	return request
}

// Into sends a request and decodes its reply.
func Into[T any](ctx context.Context, request *rest.Request) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	reply, _ := result.Raw() // its error was checked above
	var into T
	return &into, json.Unmarshal(reply, &into)
}

// Get reads the object or list at path.
func Get[T any](ctx context.Context, c *Client, path string) (*T, error) {
	return Into[T](ctx, c.Request(http.MethodGet, path))
}

// Send writes an object with POST or PUT, and returns it as it was stored.
func Send[T any](ctx context.Context, request *rest.Request, object *T) (*T, error) {
	body, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	return Into[T](ctx, request.Body(body))
}

// ListMetadata lists only the metadata of the objects that request names.
func ListMetadata(ctx context.Context, request *rest.Request) (*metav1.PartialObjectMetadataList, error) {
	return Into[metav1.PartialObjectMetadataList](ctx,
		request.SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"))
}
