// Package replay sends calls to the local webhook with no cluster, and
// compares the answers with their recordings. FromCall and Project.Read make
// items, and Player.Play sends one.
package replay

import (
	"context"
	"encoding/json"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

// Request is a call that whdev makes by itself.
type Request struct {
	Hook proxy.Hook
	// Review is the apiVersion of the review, and Body its request.
	Review string
	Body   json.RawMessage
}

// pathTrialTimeout is short because several paths are tried, and the call's record waits for them.
const pathTrialTimeout = 500 * time.Millisecond

// Again is the request of an earlier call.
func Again(hook proxy.Hook, review *webhook.Review) Request {
	hook.Tapped = false
	return Request{Hook: hook, Review: review.APIVersion, Body: review.Raw}
}

// With returns the request with one field replaced.
func (r Request) With(key string, value jsondoc.Value) Request {
	encoded, _ := value.(json.RawMessage)
	if encoded == nil {
		encoded = jsondoc.Encode(value)
	}

	fields := jsondoc.Fields{}
	maps.Copy(fields, jsondoc.FieldsOf(r.Body))
	fields[key] = encoded
	r.Body = fields.Encode()
	return r
}

// Without returns the request with one field left out.
func (r Request) Without(key string) Request {
	fields := jsondoc.FieldsOf(r.Body)
	delete(fields, key)
	r.Body = fields.Encode()
	return r
}

// DryRun marks an admission request so that the webhook has no side effects.
func (r Request) DryRun() Request {
	if r.Hook.Type == proxy.Conversion {
		return r
	}
	fields := jsondoc.Fields{}
	maps.Copy(fields, jsondoc.FieldsOf(r.Body))
	if options, ok := jsondoc.Parse(fields["options"]).(jsondoc.Object); ok {
		options["dryRun"] = jsondoc.List{"All"}
		fields["options"] = jsondoc.Encode(options)
	}
	fields["dryRun"] = []byte("true")
	r.Body = fields.Encode()
	return r
}

// Envelope is the request as a webhook gets it.
func (r Request) Envelope() []byte {
	if r.Hook.Type == proxy.Conversion {
		return webhook.Envelope(r.Review, "ConversionReview", r.Body)
	}
	return webhook.Envelope(r.Review, "AdmissionReview", r.Body)
}

// Send makes the call once, under a new uid. Only ctx limits it.
func (r Request) Send(ctx context.Context, target *proxy.Target) *proxy.Exchange {
	r.Hook.FailurePolicy = "" // with no API server, nothing ignores a failure
	ex := &proxy.Exchange{Hook: r.Hook, Start: time.Now(), Request: wire.Request{
		Path: r.Hook.Path, ContentType: "application/json", Accept: "application/json, */*", UserAgent: "whdev",
		Body: r.With("uid", string(uuid.NewUUID())).Envelope(),
	}}
	target.Post(ctx, ex)
	return ex
}

// SendWithin is Send with a time limit.
func (r Request) SendWithin(ctx context.Context, target *proxy.Target, limit time.Duration) *proxy.Exchange {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return r.Send(ctx, target)
}

// FindPath tries the usual paths, as dry runs, for a webhook that has no
// handler at its own. It returns the first that answers with a review, or "".
func FindPath(ctx context.Context, target *proxy.Target, ex *proxy.Exchange) string {
	review, err := webhook.ParseReview(ex.Request.Body)
	if err != nil {
		return ""
	}

	trial := Again(ex.Hook, review).DryRun()
	for _, path := range analyze.LikelyPaths(ex.Hook, review) {
		trial.Hook.Path = path
		tried := trial.SendWithin(ctx, target, pathTrialTimeout)
		if _, isReview := jsondoc.Lookup(jsondoc.Parse(tried.Response.Body), "response", "uid"); isReview {
			return path
		}
	}
	return ""
}

// Conversion asks the conversion webhook of a CRD for one object at another apiVersion.
func Conversion(crd *webhook.CRD, apiVersion string, object json.RawMessage) Request {
	clientConfig, _ := webhook.ConversionClientConfig(crd)
	return Request{
		Hook:   webhook.ConversionHook(crd.Name, webhook.Path(clientConfig)),
		Review: conversionReview,
		Body:   jsondoc.Encode(jsondoc.Object{"desiredAPIVersion": apiVersion, "objects": jsondoc.List{object}}),
	}
}
