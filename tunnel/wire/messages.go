package wire

import (
	"net/http"
	"net/url"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
)

// Welcome opens the relay's side of a stream. It travels as JSON.
type Welcome struct {
	// Boot differs each time the relay starts, and so do its call ids.
	Boot string
	// Pending lists the calls that the relay is about to send again.
	Pending []uint64
}

// Config is all that the relay needs in order to serve. It travels as JSON.
type Config struct {
	CertPEM, KeyPEM []byte
	// Prefix starts every path that is served. It cannot be guessed.
	Prefix string
	// Upstreams are the paths that the relay passes on within the cluster.
	// The laptop sees those calls afterwards.
	Upstreams map[string]Upstream
	// Splits are the paths of conversions that the laptop gets only a part of.
	Splits map[string]Split
	// Checks are what the relay must be able to do with the Upstreams of those paths, or refuse these settings.
	Checks map[string]Check `json:",omitempty"`
	// PublicRoots, as PEM, verify each Upstream that has no CAPEM. Empty means the system's roots.
	PublicRoots []byte `json:",omitempty"`
}

// Check is how far a trial connection must get.
type Check int

// The checks.
const (
	Connect Check = iota
	Handshake
)

// Split says who converts which objects. With neither ConversionClientConfig nor
// Unavailable, others' objects get the conversion strategy None.
type Split struct {
	// Namespaces are those whose objects go to the laptop.
	Namespaces []string
	// Installed takes the other objects, and Health is how it was before the run.
	Installed *Upstream `json:"Converter"`
	Health    Health
	// Unavailable says why nothing converts the other objects.
	Unavailable string
}

// Health is whether the API server's own calls to a conversion webhook succeed.
type Health int

// A conversion webhook that is Working must be within the relay's reach.
const (
	Unknown Health = iota
	Working
	Broken
)

// Upstream is an HTTPS server inside the cluster.
type Upstream struct {
	URL string
	// Address is dialled in place of the URL's host, if set.
	Address string
	// CAPEM verifies the server. Empty means the public roots.
	CAPEM []byte
	// ProxyPath is where the API server's proxy has the same Service, if it is one. The laptop keeps it.
	ProxyPath string `json:"-"`
}

// Request is one HTTP POST that came from the cluster.
type Request struct {
	Path, Query                    string
	ContentType, Accept, UserAgent string
	// Waited is how much of the caller's time went by before this hop.
	Waited time.Duration
	Body   []byte
}

// Timeout is how long the caller said that it would wait.
func (r Request) Timeout() time.Duration {
	query, _ := url.ParseQuery(r.Query) // what did parse is enough
	if d, err := time.ParseDuration(query.Get("timeout")); err == nil && d > 0 {
		return min(d, timeouts.MaxWebhookCall)
	}
	return timeouts.MaxWebhookCall
}

// Header holds the request's headers.
func (r Request) Header() http.Header {
	return http.Header{"Content-Type": {r.ContentType}, "Accept": {r.Accept}, "User-Agent": {r.UserAgent}}
}

// Response is the answer to a Request, with the headers that a client acts on.
type Response struct {
	Status                  int
	ContentType, RetryAfter string
	Body                    []byte
}

// NewResponse takes what matters from an HTTP response whose body has been read.
func NewResponse(from *http.Response, body []byte) Response {
	return Response{
		Status:      from.StatusCode,
		ContentType: from.Header.Get("Content-Type"),
		RetryAfter:  from.Header.Get("Retry-After"),
		Body:        body,
	}
}

// Failure is the response when there is no answer. The API server quotes a
// text/plain 502 in its own error, so kubectl shows the cause.
func Failure(cause string) Response {
	return Response{
		Status:      http.StatusBadGateway,
		ContentType: "text/plain; charset=utf-8",
		Body:        []byte("whdev: " + cause),
	}
}

// Observation is a call that the relay passed to an Upstream.
type Observation struct {
	Request  Request
	Response Response
	Took     time.Duration
	// Error says why the upstream gave no answer.
	Error string
	// Unreachable marks an Error that came before the request was sent.
	Unreachable bool
	// Dropped counts the observations before this one that could not be sent.
	Dropped uint64
}

// PassedOn counts, by path, all calls that the relay has passed to an Upstream. An Observation
// can be lost with its link, so only this tells how many the laptop has missed. It travels as JSON.
type PassedOn map[string]int
