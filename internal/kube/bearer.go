package kube

import (
	"context"
	"net/http"

	"k8s.io/client-go/rest"
)

// As returns a client for the same cluster that has none of the user's credentials, and
// asks for a bearer token at each request.
func (c *Client) As(token func(context.Context) (string, error)) (*Client, error) {
	other := *c
	other.Kubeconfig = nil
	other.Config = rest.AnonymousClientConfig(c.Config)
	other.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return bearer{token: token, next: next} })
	return other.Fresh()
}

type bearer struct {
	token func(context.Context) (string, error)
	next  http.RoundTripper
}

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	token, err := b.token(request.Context())
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+token)
	return b.next.RoundTrip(request)
}

// WrappedRoundTripper lets Close reach the connections.
func (b bearer) WrappedRoundTripper() http.RoundTripper { return b.next }

// UpgradableTransport has the credentials of config, and speaks HTTP/1.1 so that it can carry exec.
func UpgradableTransport(config *rest.Config) (http.RoundTripper, error) {
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"}
	return rest.TransportFor(config)
}
