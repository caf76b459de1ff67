package relay

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"

	"github.com/whdev/whdev/tunnel/wire"
)

// split divides the objects of a ConversionReview by their namespaces, has
// each part converted by its own conversion webhook, and joins the answers in order.
type split struct {
	wire.Split
	converter *upstream
	// wasReached says that the conversion webhook completed a handshake at the start.
	wasReached bool
	// lost is told when the run has cut others off from a conversion webhook that worked.
	lost         func(error)
	ours, others recentObjects
}

// fields is a JSON object whose keys keep their case, and whose values are not parsed.
type fields map[string]json.RawMessage

func fieldsOf(data []byte) (object fields) {
	_ = json.Unmarshal(data, &object) // anything else has no fields
	return object
}

func textOf(data []byte) (text string) {
	_ = json.Unmarshal(data, &text) // anything else is no text
	return text
}

func listOf(data []byte) (items []json.RawMessage) {
	_ = json.Unmarshal(data, &items) // anything else has no items
	return items
}

func (f fields) text(key string) string { return textOf(f[key]) }

func (f fields) list(key string) []json.RawMessage { return listOf(f[key]) }

func encode[T any](value T) json.RawMessage {
	encoded, _ := json.Marshal(value) // it is made of valid JSON
	return encoded
}

// withObjects returns a review with another list of objects in its request or response.
func (f fields) withObjects(part, key string, objects []json.RawMessage) []byte {
	inner := fieldsOf(f[part])
	inner[key] = encode(objects)
	review := maps.Clone(f)
	review[part] = encode(inner)
	return encode(review)
}

func newSplit(spec wire.Split, lost func(error)) (*split, error) {
	s := &split{Split: spec, lost: lost}
	if spec.ConversionClientConfig == nil {
		return s, nil
	}
	var err error
	if s.converter, err = newUpstream(*spec.ConversionClientConfig); err != nil || spec.Health == wire.Broken {
		return s, err
	}
	// A conversion webhook without pods refuses connections, where a NetworkPolicy drops them.
	err = s.converter.check()
	s.wasReached = err == nil
	var network net.Error
	dropped := errors.As(err, &network) && network.Timeout()
	if spec.Health == wire.Working || dropped {
		return s, err
	}
	return s, nil
}

// isLocal reports whether an object is for the local webhook. Server-side apply
// also converts parts of an object, without a namespace, just after the whole
// of it. In doubt, such a part is someone else's.
func (s *split) isLocal(object json.RawMessage) bool {
	if namespace := namespaceOf(object); namespace != "" {
		return slices.Contains(s.Namespaces, namespace)
	}
	return s.others.isIdle() || s.ours.havePart(object) && !s.others.havePart(object)
}

func namespaceOf(object json.RawMessage) string {
	return fieldsOf(fieldsOf(object)["metadata"]).text("namespace")
}

func (s *split) serve(ctx context.Context, request wire.Request, local handler) wire.Response {
	review := fieldsOf(request.Body)
	objects := fieldsOf(review["request"]).list("objects")
	var ours, others []json.RawMessage
	isOurs := make([]bool, len(objects))
	for i, object := range objects {
		if isOurs[i] = s.isLocal(object); isOurs[i] {
			ours = append(ours, object)
		} else {
			others = append(others, object)
		}
	}
	switch {
	case len(objects) == 0:
		return wire.Failure("the request is not a ConversionReview with objects")
	case len(others) == 0:
		return s.convertOurs(ctx, request, local)
	case len(ours) == 0:
		return s.convertOthers(ctx, request)
	}
	ourRequest, otherRequest := request, request
	ourRequest.Body = review.withObjects("request", "objects", ours)
	otherRequest.Body = review.withObjects("request", "objects", others)
	otherResponse := make(chan wire.Response, 1)
	go func() { otherResponse <- s.convertOthers(ctx, otherRequest) }()
	ourResponse := s.convertOurs(ctx, ourRequest, local)
	return join(isOurs, answer{ourResponse, len(ours)}, answer{<-otherResponse, len(others)})
}

func (s *split) convertOurs(ctx context.Context, request wire.Request, local handler) wire.Response {
	response := local(ctx, request)
	s.ours.note(request, response)
	return response
}

// convertOthers answers as the cluster would without the run.
func (s *split) convertOthers(ctx context.Context, request wire.Request) wire.Response {
	const outside = "the object is outside the run's namespaces, and "
	if s.Unavailable != "" {
		return wire.Failure(outside + s.Unavailable)
	}
	var response wire.Response
	if s.converter == nil {
		response = relabel(request)
	} else {
		var err error
		if response, err = s.converter.post(ctx, request); err != nil {
			var untrusted *tls.CertificateVerificationError
			if errors.As(err, &untrusted) && s.wasReached {
				s.lost(fmt.Errorf("the installed conversion webhook has a new certificate: %w", untrusted))
			}
			return wire.Failure(outside + "the installed conversion webhook gave no answer: " + err.Error())
		}
	}
	s.others.note(request, response)
	return response
}

// relabel is the conversion strategy None, which changes only apiVersion.
func relabel(request wire.Request) wire.Response {
	review := fieldsOf(request.Body)
	asked := fieldsOf(review["request"])
	var converted []fields
	for _, object := range asked.list("objects") {
		relabelled := fields{}
		maps.Copy(relabelled, fieldsOf(object))
		relabelled["apiVersion"] = asked["desiredAPIVersion"]
		converted = append(converted, relabelled)
	}
	response := fields{"uid": asked["uid"], "result": json.RawMessage(`{"status":"Success"}`), "convertedObjects": encode(converted)}
	body := encode(fields{"apiVersion": review["apiVersion"], "kind": review["kind"], "response": encode(response)})
	return wire.Response{Status: http.StatusOK, ContentType: "application/json", Body: body}
}

// answer is a conversion webhook's response to some of a review's objects.
type answer struct {
	wire.Response
	sent int
}

// converted returns the objects, or else the response that fails the whole review.
func (a answer) converted() (objects []json.RawMessage, failure *wire.Response) {
	response := fieldsOf(fieldsOf(a.Body)["response"])
	objects = response.list("convertedObjects")
	switch {
	case a.Status > http.StatusPartialContent || fieldsOf(response["result"]).text("status") != "Success":
		return nil, &a.Response
	case len(objects) != a.sent:
		return nil, new(wire.Failure(fmt.Sprintf("a conversion webhook returned %d objects, expected %d", len(objects), a.sent)))
	}
	return objects, nil
}

// join keeps the local webhook's envelope, so that a fault in it still shows.
func join(isOurs []bool, ours, others answer) wire.Response {
	ourObjects, failure := ours.converted()
	if failure != nil {
		return *failure
	}
	otherObjects, failure := others.converted()
	if failure != nil {
		return *failure
	}
	all := make([]json.RawMessage, len(isOurs))
	for i := range all {
		if isOurs[i] {
			all[i], ourObjects = ourObjects[0], ourObjects[1:]
		} else {
			all[i], otherObjects = otherObjects[0], otherObjects[1:]
		}
	}
	joined := ours.Response
	joined.Body = fieldsOf(ours.Body).withObjects("response", "convertedObjects", all)
	return joined
}
