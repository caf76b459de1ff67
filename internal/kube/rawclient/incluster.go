package rawclient

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

const (
	serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount/"
	idleTimeout       = 5 * time.Second
)

// InCluster returns the API as a pod's service account sees it.
func InCluster() (API, error) {
	ca, err := os.ReadFile(serviceAccountDir + "ca.crt")
	if err != nil {
		return API{}, fmt.Errorf("reading the service account: %w", err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		IdleConnTimeout: idleTimeout,
	}
	address := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	return API{
		Base:   "https://" + address,
		Client: &http.Client{Transport: tokenFile{path: serviceAccountDir + "token", next: transport}},
	}, nil
}

// tokenFile reads the token for each request, because the kubelet rotates it.
type tokenFile struct {
	path string
	next http.RoundTripper
}

func (t tokenFile) RoundTrip(r *http.Request) (*http.Response, error) {
	token, err := os.ReadFile(t.path)
	if err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	return t.next.RoundTrip(r)
}
