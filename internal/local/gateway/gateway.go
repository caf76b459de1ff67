// Package gateway stands in for the API server on loopback, for a local process. It can turn each
// write into a dry run, and send each request as a ServiceAccount.
// Start returns the Gateway, with a kubeconfig for that process.
package gateway

import (
	"cmp"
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
	"strings"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/workload"
)

const readHeaderTimeout = 10 * time.Second

// Options say how a gateway passes requests on.
type Options struct {
	CA *certs.CA
	// Cluster is asked for the user's client at each request, since a run may replace it.
	Cluster func() *kube.Client
	// Namespace is the kubeconfig's, if it is not to be the user's.
	Namespace string
	// Writes is DryRun unless it is Allow.
	Writes Writes
	// Account, if it is set, takes the user's place.
	Account *workload.Account
	// Forbidden is told of a permission that a request needed, and that Account lacks.
	Forbidden func(kube.Permission)
}

// Gateway is a running server.
type Gateway struct {
	// Kubeconfig leads to the gateway, and has none of the user's credentials.
	Kubeconfig []byte
	// Address is on loopback, and Token lets a process in. So does each token of the Account.
	Address *net.TCPAddr
	Token   string

	options      Options
	allowsWrites atomic.Bool
	isPaused     atomic.Bool
	upstreams    upstreams
	refusals     refusals
	server       *http.Server
}

// Start serves until Close.
func Start(ctx context.Context, options Options) (*Gateway, error) {
	pair, err := options.CA.Issue(time.Now(), "127.0.0.1")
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

	g := &Gateway{options: options, Token: rand.Text()}
	g.Address, _ = listener.Addr().(*net.TCPAddr)
	g.allowsWrites.Store(options.Writes == Allow)
	g.Kubeconfig, err = g.kubeconfig()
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

func (g *Gateway) kubeconfig() ([]byte, error) {
	const name = "whdev-gateway"
	server := "https://" + g.Address.String()
	namespace := cmp.Or(g.options.Namespace, g.options.Cluster().Namespace)
	config := clientcmdapi.NewConfig()
	config.CurrentContext = name
	config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name, Namespace: namespace}
	config.Clusters[name] = &clientcmdapi.Cluster{Server: server, CertificateAuthorityData: g.options.CA.PEM}
	config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: g.Token}
	return clientcmd.Write(*config)
}

// Close ends the gateway with its watches.
func (g *Gateway) Close() { _ = g.server.Close() }

// StopWrites makes each later write a dry run.
func (g *Gateway) StopWrites() { g.allowsWrites.Store(false) }

// PauseWrites makes writes dry runs until resume. A Lease is still renewed, since a leader ends without it.
func (g *Gateway) PauseWrites() (resume func()) {
	g.isPaused.Store(true)
	return func() { g.isPaused.Store(false) }
}

func (g *Gateway) mayWrite(r *http.Request) bool {
	if !g.isPaused.Load() {
		return g.allowsWrites.Load()
	}
	info, err := parseRequest(r)
	return g.allowsWrites.Load() && err == nil && info.APIGroup == coordinationv1.GroupName
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !g.admits(r) {
		writeStatus(w, apierrors.NewUnauthorized("whdev: this is not the gateway's token").Status())
		return
	}
	user := g.options.Cluster()
	isAggregated := func(resource schema.GroupVersionResource) bool {
		return mayBeAggregated(r.Context(), user, resource)
	}
	if !g.mayWrite(r) {
		if err := makeHarmless(r, isAggregated); err != nil {
			writeStatus(w, metav1.Status{
				Code:    http.StatusForbidden,
				Reason:  metav1.StatusReasonForbidden,
				Message: fmt.Sprintf("whdev lets this process write nothing (--writes dry-run), and %v", err),
			})
			return
		}
	}

	to, err := g.upstreams.of(user, g.options.Account)
	if err != nil {
		writeStatus(w, apierrors.NewServiceUnavailable("whdev: "+err.Error()).Status())
		return
	}
	if to.client.Config.Impersonate.UserName != "" {
		dropImpersonation(r.Header)
	}
	g.forwarder(to, r).ServeHTTP(w, r)
}

func (g *Gateway) admits(r *http.Request) bool {
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if subtle.ConstantTimeCompare([]byte(token), []byte(g.Token)) == 1 {
		return true
	}
	return g.options.Account != nil && g.options.Account.HasIssued(token)
}

// dropImpersonation keeps a process to the user that whdev impersonates. With headers of
// the process's own, client-go would leave that user out.
func dropImpersonation(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Impersonate-") })
}

func (g *Gateway) forwarder(to *upstream, r *http.Request) http.Handler {
	return &httputil.ReverseProxy{
		Transport:     to.transportFor(r),
		FlushInterval: -1, // each event of a watch goes on at once
		ErrorLog:      g.server.ErrorLog,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.SetURL(to.server)
			p.Out.Header.Del("Authorization") // the transport adds the real one
		},
		ModifyResponse: func(response *http.Response) error {
			g.noteStatus(to, r, response.StatusCode)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			problem := fmt.Sprintf("whdev: contacting %s: %v", to.server.Host, err)
			writeStatus(w, apierrors.NewServiceUnavailable(problem).Status())
		},
	}
}

func (g *Gateway) noteStatus(to *upstream, r *http.Request, status int) {
	switch {
	case g.options.Account == nil:
	case status == http.StatusUnauthorized: // the ServiceAccount was made anew
		g.options.Account.Forget()
	case status == http.StatusForbidden:
		g.refusals.explain(to.client, r, g.options.Forbidden)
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
