package harness

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/whdev/whdev/certs"
)

// Identity is a serving certificate with the CA that signed it.
type Identity struct {
	certs.Pair
	// Bundle is the CA as a manifest has it.
	Bundle string
}

// NewIdentity makes a new CA, and a certificate as it would have been issued at that time.
func (u *User) NewIdentity(issued time.Time, host string) Identity {
	u.Helper()
	ca, err := certs.LoadCA(u.TempDir(), issued)
	u.Must(err)
	pair, err := ca.Issue(issued, host)
	u.Must(err)
	return Identity{Pair: pair, Bundle: base64.StdEncoding.EncodeToString(ca.PEM)}
}

// Server is a webhook that an API server on this machine can call without whdev.
type Server struct{ URL, Bundle string }

// ClientConfig writes that field for one of its paths.
func (s Server) ClientConfig(path string) string {
	return fmt.Sprintf("clientConfig: {url: %q, caBundle: %q}", s.URL+path, s.Bundle)
}

// Trusted serves until the test ends, with a certificate for host.
func (u *User) Trusted(host string, handler http.Handler) Server {
	u.Helper()
	return u.ServeAs(u.NewIdentity(time.Now(), host), handler)
}

// ServeAs is Trusted with any certificate.
func (u *User) ServeAs(identity Identity, handler http.Handler) Server {
	u.Helper()
	certificate, err := tls.X509KeyPair(identity.CertPEM, identity.KeyPEM)
	u.Must(err)
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	u.Cleanup(server.Close)
	return Server{URL: server.URL, Bundle: identity.Bundle}
}
