// Package inspector serves the page on which calls are browsed, replayed and held.
//
// Start serves the files in page/ and the JSON API in api.go, under a secret path on loopback.
// The API reads a run's records from disk, so it serves an ended run as it does a live one.
package inspector

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/mux"

	"github.com/whdev/whdev/internal/calls/intervene"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/proxy"
)

//go:embed page
var page embed.FS

const (
	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
		"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
		"require-trusted-types-for 'script'; trusted-types 'none'"

	readHeaderTimeout = 10 * time.Second
	idleTimeout       = time.Minute
)

// Options say what to show.
type Options struct {
	Dir state.Dir
	// Run is the one that the page opens on.
	Run string
	// Target takes the replays. Without it each run's own does.
	Target *proxy.Target
	// Live is set where the page belongs to a run in progress.
	Live *Live
}

// Live is what only a run in progress has.
type Live struct {
	Status   func() Status
	Controls *intervene.Controls
	Redactor *redact.Redactor
	// Consult is nil unless the run has the webhook's process.
	Consult func(*proxy.Exchange)
}

// Status is the state of a run in progress.
type Status struct {
	Link  string `json:"link"`
	Build string `json:"build"`
	// Try is a command that should cause a call.
	Try string `json:"try"`
}

// Server is a running inspector.
type Server struct {
	// URL has the token in it.
	URL string

	options Options
	http    *http.Server
	token   string
}

// ParseAddress reads a port or host:port, which must be on loopback.
func ParseAddress(address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		port = cmp.Or(address, "0")
	}
	host = cmp.Or(host, "127.0.0.1")
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || !kube.IsLoopbackHost(host) {
		return "", fmt.Errorf("--ui %q: write off, a port, or a loopback address such as 127.0.0.1:4040; "+
			"the page shows cluster data, so it is served nowhere else", address)
	}
	return net.JoinHostPort(host, port), nil
}

// Start serves the page. An empty address takes a free port.
func Start(address string, options Options) (*Server, error) {
	address, err := ParseAddress(address)
	if err != nil {
		return nil, err
	}
	assets, err := fs.Sub(page, "page")
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("serving the inspector: %w; choose another port with --ui, or pass --ui off", err)
	}

	s := &Server{options: options, token: strings.ToLower(rand.Text())}
	s.URL = "http://" + listener.Addr().String() + "/" + s.token + "/"
	router := mux.NewRouter()
	s.routes(router.PathPrefix("/api").Subrouter())
	router.PathPrefix("/").Methods(http.MethodGet).Handler(http.FileServerFS(assets))
	s.http = &http.Server{
		Handler:           s.onlyOwnPage(http.StripPrefix("/"+s.token, router)),
		ReadHeaderTimeout: readHeaderTimeout,
		IdleTimeout:       idleTimeout,
	}
	go func() { _ = s.http.Serve(listener) }() // it ends with Close
	return s, nil
}

// Close stops at once.
func (s *Server) Close() { _ = s.http.Close() }

// onlyOwnPage lets in only the page itself: no other user, no other site, and no
// name that has been rebound to loopback.
func (s *Server) onlyOwnPage(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		setSecurityHeaders(w.Header())
		host, _, _ := net.SplitHostPort(r.Host) // without a port it is not ours
		origin := r.Header.Get("Origin")
		isFromAnotherSite := origin != "" && origin != "http://"+r.Host
		token, _, hasSlash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")

		switch {
		case !kube.IsLoopbackHost(host) || isFromAnotherSite:
			http.Error(w, "whdev's inspector answers its own page only", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(token), []byte(s.token)) != 1:
			http.Error(w, "open the whole address that whdev printed, with its token", http.StatusForbidden)
		case !hasSlash:
			http.Redirect(w, r, "/"+s.token+"/", http.StatusFound)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func setSecurityHeaders(header http.Header) {
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
}
