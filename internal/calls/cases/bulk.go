package cases

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

// Exported is a case that is not saved yet.
type Exported struct {
	// Name has no directory, and tells the case from others by its content.
	Name string
	Text []byte
}

// Exporter makes one case for each request to the API server, of calls in the order in which they were made.
type Exporter struct {
	// open are the recent requests, by what all their calls have in common.
	open map[requestKey][]*openRequest
	// names are those of the cases so far.
	names map[string]bool
}

type requestKey struct{ run, operation, kind, subresource, namespace, name, user string }

type openRequest struct {
	started  time.Time
	webhooks []string
	// isValidated says that the mutating webhooks have had their turn.
	isValidated bool
}

// NewExporter returns one that has seen no call.
func NewExporter() *Exporter {
	return &Exporter{open: map[requestKey][]*openRequest{}, names: map[string]bool{}}
}

// Add returns nil for a call that an earlier one's case stands for. The first call of a request has the
// object as it was sent, and the others have it with the mutating webhooks' changes.
func (e *Exporter) Add(call *records.Call) (*Exported, error) {
	if call.Type != proxy.Conversion && e.continuesRequest(call) {
		return nil, nil
	}
	text, err := Export(call)
	if err != nil {
		return nil, err
	}
	name := FileName(call, text)
	if e.names[name] {
		return nil, nil
	}
	e.names[name] = true
	return &Exported{Name: name, Text: text}, nil
}

func (e *Exporter) continuesRequest(call *records.Call) bool {
	key := requestKey{
		run:         call.Run,
		operation:   call.Operation,
		kind:        call.Kind,
		subresource: call.Subresource,
		namespace:   call.Namespace,
		name:        nameOrPrefix(call),
		user:        call.User,
	}
	hook := string(call.Type) + " " + call.Configuration + " " + call.Hook.Name
	e.open[key] = slices.DeleteFunc(e.open[key], func(r *openRequest) bool {
		return call.Time.Sub(r.started) > timeouts.MaxWebhookCall
	})
	isValidation := call.Type == proxy.Validating
	for _, request := range slices.Backward(e.open[key]) {
		isTooLate := request.isValidated && !isValidation
		if !isTooLate && !slices.Contains(request.webhooks, hook) {
			request.webhooks = append(request.webhooks, hook)
			request.isValidated = isValidation
			return true
		}
	}

	const maxOpen = 64 // more than a controller has in progress for one prefix
	request := &openRequest{started: call.Time, webhooks: []string{hook}, isValidated: isValidation}
	recent := e.open[key]
	e.open[key] = append(recent[max(0, len(recent)-maxOpen):], request)
	return false
}

// nameOrPrefix is the same for a mutating and a validating call, between which a name is generated.
func nameOrPrefix(call *records.Call) string {
	if call.Operation != "CREATE" {
		return call.Name
	}
	review, err := webhook.ParseReview(webhook.Envelope(call.Review, "AdmissionReview", call.Request))
	if err != nil {
		return call.Name
	}
	return cmp.Or(webhook.HeadOf(review.Object).Metadata.GenerateName, call.Name)
}

var notInFileName = regexp.MustCompile(`[^a-z0-9]+`)

// FileName names the case that Export has made of a call. The same case always gets the same name.
func FileName(call *records.Call, text []byte) string {
	const maxWords = 80
	about := strings.Join([]string{call.Operation, call.Kind, call.Subresource, nameOrPrefix(call)}, " ")
	plain := notInFileName.ReplaceAllString(strings.ToLower(words.Cut(about, maxWords)), "-")
	return fmt.Sprintf("%s-%.4x.yaml", strings.Trim(plain, "-"), sha256.Sum256(text))
}
