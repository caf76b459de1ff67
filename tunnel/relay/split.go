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

// split divides the objects of a ConversionReview by their namespaces. "Ours" go to the laptop and
// "others" to whatever converted them before the run. It joins the answers in the objects' order.
type split struct {
	wire.Split
	// installed is the conversion webhook for others' objects, if there is one.
	installed *upstream
	// wasReached says that it completed a handshake at the start.
	wasReached bool
	// lost is told when the run has cut others off from a conversion webhook that worked.
	lost         func(error)
	ours, others recentObjects
}

// newSplit fails if the relay could not keep up a conversion that works without it.
func newSplit(spec wire.Split, lost func(error)) (*split, error) {
	s := &split{Split: spec, lost: lost}
	if spec.Installed == nil {
		return s, nil
	}
	installed, err := newUpstream(*spec.Installed)
	if err != nil {
		return nil, err
	}
	s.installed = installed
	if spec.Health == wire.Broken {
		return s, nil
	}

	err = installed.check(wire.Handshake)
	if err == nil {
		s.wasReached = true
		return s, nil
	}
	// A conversion webhook without pods refuses connections, where a NetworkPolicy drops them.
	var network net.Error
	isBlocked := errors.As(err, &network) && network.Timeout()
	if spec.Health == wire.Working || isBlocked {
		return nil, err
	}
	return s, nil
}

// isOurs reports whether an object is for the local webhook. Server-side apply
// also converts parts of an object, without a namespace, just after the whole
// of it. In doubt, such a part is someone else's.
func (s *split) isOurs(object json.RawMessage) bool {
	if namespace := namespaceOf(object); namespace != "" {
		return slices.Contains(s.Namespaces, namespace)
	}
	if s.others.isIdle() {
		return true
	}
	return s.ours.havePart(object) && !s.others.havePart(object)
}

func (s *split) serve(ctx context.Context, request wire.Request, local handler) wire.Response {
	review := fieldsOf(request.Body)
	objects := review.object("request").list("objects")
	var ours, others []json.RawMessage
	isOurs := make([]bool, len(objects))
	for i, object := range objects {
		isOurs[i] = s.isOurs(object)
		if isOurs[i] {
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

	requestFor := func(objects []json.RawMessage) wire.Request {
		part := request
		part.Body = review.withObjects("request", "objects", objects)
		return part
	}
	otherResponse := make(chan wire.Response, 1)
	go func() { otherResponse <- s.convertOthers(ctx, requestFor(others)) }()
	ourAnswer := answer{Response: s.convertOurs(ctx, requestFor(ours), local), sent: len(ours)}
	otherAnswer := answer{Response: <-otherResponse, sent: len(others)}
	return join(isOurs, ourAnswer, otherAnswer)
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
	if s.installed == nil {
		response := relabel(request)
		s.others.note(request, response)
		return response
	}

	response, err := s.installed.post(ctx, request)
	if err != nil {
		var untrusted *tls.CertificateVerificationError
		if errors.As(err, &untrusted) && s.wasReached {
			s.lost(fmt.Errorf("the installed conversion webhook has a new certificate: %w", untrusted))
		}
		return wire.Failure(outside + "the installed conversion webhook gave no answer: " + err.Error())
	}
	s.others.note(request, response)
	return response
}

// relabel is the conversion strategy None, which changes only apiVersion.
func relabel(request wire.Request) wire.Response {
	review := fieldsOf(request.Body)
	asked := review.object("request")
	var converted []fields
	for _, object := range asked.list("objects") {
		relabelled := fields{}
		maps.Copy(relabelled, fieldsOf(object))
		relabelled["apiVersion"] = asked["desiredAPIVersion"]
		converted = append(converted, relabelled)
	}

	response := fields{
		"uid":              asked["uid"],
		"result":           json.RawMessage(`{"status":"Success"}`),
		"convertedObjects": encode(converted),
	}
	body := encode(fields{"apiVersion": review["apiVersion"], "kind": review["kind"], "response": encode(response)})
	return wire.Response{Status: http.StatusOK, ContentType: "application/json", Body: body}
}

// answer is a conversion webhook's response to some of a review's objects.
type answer struct {
	wire.Response
	// sent is the number of those objects.
	sent int
}

// converted returns the objects, or else the response that fails the whole review.
func (a answer) converted() (objects []json.RawMessage, failure *wire.Response) {
	response := fieldsOf(a.Body).object("response")
	isHTTPError := a.Status > http.StatusPartialContent // as client-go sees it
	if isHTTPError || response.object("result").text("status") != "Success" {
		return nil, &a.Response
	}
	objects = response.list("convertedObjects")
	if len(objects) != a.sent {
		problem := fmt.Sprintf("a conversion webhook returned %d objects, expected %d", len(objects), a.sent)
		return nil, new(wire.Failure(problem))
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
			all[i] = ourObjects[0]
			ourObjects = ourObjects[1:]
		} else {
			all[i] = otherObjects[0]
			otherObjects = otherObjects[1:]
		}
	}
	joined := ours.Response
	joined.Body = fieldsOf(ours.Body).withObjects("response", "convertedObjects", all)
	return joined
}
