// Package gateway lets a local process read a cluster and not change it. It
// stands in for the API server on loopback, and turns each write into a dry run.
// Start returns the Gateway, with a kubeconfig for that process.
package gateway

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
)

const readHeaderTimeout = 10 * time.Second

// Gateway is a running server.
type Gateway struct {
	// Kubeconfig leads to the gateway, and has none of the user's credentials.
	Kubeconfig []byte

	client func() *kube.Client
	token  string
	server *http.Server
}

// Start serves until Close. It asks for the client at each request, since a run may replace it.
func Start(ctx context.Context, ca *certs.CA, client func() *kube.Client) (*Gateway, error) {
	pair, err := ca.Issue(time.Now(), "127.0.0.1")
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(pair.CertPEM, pair.KeyPEM)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("starting the API gateway: %w", err)
	}

	g := &Gateway{client: client, token: rand.Text()}
	g.Kubeconfig, err = g.kubeconfigFor("https://"+listener.Addr().String(), ca.PEM)
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	g.server = &http.Server{
		Handler:           g,
		ReadHeaderTimeout: readHeaderTimeout,
		ErrorLog:          log.New(io.Discard, "", 0),
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12},
	}
	go func() { _ = g.server.ServeTLS(listener, "", "") }() // it ends with Close
	return g, nil
}

func (g *Gateway) kubeconfigFor(server string, caPEM []byte) ([]byte, error) {
	const name = "whdev-dry-run"
	config := clientcmdapi.NewConfig()
	config.CurrentContext = name
	config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name, Namespace: g.client().Namespace}
	config.Clusters[name] = &clientcmdapi.Cluster{Server: server, CertificateAuthorityData: caPEM}
	config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: g.token}
	return clientcmd.Write(*config)
}

// Close ends the gateway with its watches.
func (g *Gateway) Close() { _ = g.server.Close() }

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+g.token)) != 1 {
		writeStatus(w, apierrors.NewUnauthorized("whdev: this is not the gateway's token").Status())
		return
	}

	client := g.client()
	server, err := url.Parse(client.API.Base)
	if err == nil {
		err = makeHarmless(r, func(resource schema.GroupVersionResource) bool {
			return mayBeAggregated(r.Context(), client, resource)
		})
	}
	if err != nil {
		writeStatus(w, metav1.Status{
			Code:    http.StatusForbidden,
			Reason:  metav1.StatusReasonForbidden,
			Message: fmt.Sprintf("whdev lets this process write nothing (--writes dry-run), and %v", err),
		})
		return
	}
	if client.Config.Impersonate.UserName != "" {
		dropImpersonation(r.Header)
	}
	g.forwarder(server, client.API.Client.Transport).ServeHTTP(w, r)
}

// dropImpersonation keeps a process to the user that whdev impersonates. With headers of
// the process's own, client-go would leave that user out.
func dropImpersonation(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Impersonate-") })
}

func (g *Gateway) forwarder(server *url.URL, asTheUser http.RoundTripper) http.Handler {
	return &httputil.ReverseProxy{
		Transport:     asTheUser,
		FlushInterval: -1, // each event of a watch goes on at once
		ErrorLog:      g.server.ErrorLog,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.SetURL(server)
			p.Out.Header.Del("Authorization") // the transport adds the user's own
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			problem := fmt.Sprintf("whdev: contacting %s: %v", server.Host, err)
			writeStatus(w, apierrors.NewServiceUnavailable(problem).Status())
		},
	}
}

// mayBeAggregated is false for a resource that the API server is known to serve itself.
func mayBeAggregated(ctx context.Context, client *kube.Client, resource schema.GroupVersionResource) bool {
	type apiService struct{ Spec struct{ Service *struct{} } }
	path := "/apis/apiregistration.k8s.io/v1/apiservices/" + resource.Version + "." + resource.Group
	if found, err := kube.Get[apiService](ctx, client, path); err == nil {
		return found.Spec.Service != nil
	}

	// The user may not read APIServices, but built-in groups and custom resources are never aggregated.
	if scheme.Scheme.IsGroupRegistered(resource.Group) {
		return false
	}
	_, err := kube.Get[metav1.PartialObjectMetadata](ctx, client, names.CRDPath(resource.GroupResource().String()))
	return err != nil
}

func writeStatus(w http.ResponseWriter, status metav1.Status) {
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	status.Status = metav1.StatusFailure
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // the caller has gone if this fails
}
