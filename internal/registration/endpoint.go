package registration

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

// Endpoint is where the API server sends a run's calls.
type Endpoint struct {
	// Service is the relay's. Without it, URL is the laptop's, with no path.
	Service *admissionv1.ServiceReference
	URL     string
	// Prefix starts each path. See NewPrefix.
	Prefix string
	CA     []byte
}

// NewPrefix returns a path prefix with 130 random bits, so that only those who may read the webhook
// configurations can call the run. It is in lower case, as a Service reference requires.
func NewPrefix() string { return "/" + strings.ToLower(rand.Text()) + "/" }

func (e Endpoint) clientConfig(path string) admissionv1.WebhookClientConfig {
	if e.Service == nil {
		return admissionv1.WebhookClientConfig{URL: new(e.URL + path), CABundle: e.CA}
	}
	service := *e.Service
	service.Path = &path
	service.Port = new(int32(webhook.DefaultPort))
	return admissionv1.WebhookClientConfig{Service: &service, CABundle: e.CA}
}

// pathOf is the path on which the API server calls the run for a hook. It is a hash, since
// a Service reference may reject the hook's own path.
func (e Endpoint) pathOf(hook proxy.Hook) string {
	identity := string(hook.Type) + "/" + hook.Configuration + "/" + hook.Name
	return fmt.Sprintf("%s%.6x", e.Prefix, sha256.Sum256([]byte(identity)))
}

// pathOfWebhook is pathOf for one webhook of a configuration.
func (e Endpoint) pathOfWebhook(c *webhook.Configuration, w *webhook.Webhook) string {
	return e.pathOf(webhook.HookOf(c, w))
}

// withoutPrefix makes an error's text fit to show.
func (e Endpoint) withoutPrefix(text string) string {
	return strings.ReplaceAll(text, e.Prefix, "/.../")
}

func (e Endpoint) isLoopback() bool {
	address, err := url.Parse(e.URL)
	return err == nil && kube.IsLoopbackHost(address.Hostname())
}
