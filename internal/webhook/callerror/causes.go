package callerror

import (
	"slices"
	"strings"
)

// Cause is a reason for which a request failed at a webhook.
type Cause string

// The causes. Each value says what it means.
const (
	Unknown              Cause = ""
	SideEffects          Cause = "the webhook declares side effects, and the request is a dry run"
	RecoveredPanic       Cause = "the handler panicked, and its framework answered for it"
	DenialWithoutMessage Cause = "the webhook denied the request, and gave no message"
	NullObject           Cause = "the handler decodes the object of a DELETE"
	Denial               Cause = "the webhook denied the request; the text after that is its own"
	PatchMissingParent   Cause = "a patch adds below a field that the object lacks"
	AddressNotAllowed    Cause = "the control plane refuses to dial pod addresses"
	UnknownHost          Cause = "a host name does not resolve"
	NoService            Cause = "the Service does not exist"
	NoServicePort        Cause = "the Service lacks the port"
	NoBackend            Cause = "the Service has no endpoints, or nothing listens on them"
	BadCABundle          Cause = "the caBundle holds no certificate"
	LegacyCertificate    Cause = "the certificate has no SAN, or is signed with SHA-1"
	WrongCertificateName Cause = "the certificate is for another name"
	ExpiredCertificate   Cause = "the certificate has expired, or is not valid yet"
	UnknownAuthority     Cause = "the caBundle did not sign the certificate"
	PlainHTTP            Cause = "the server does not speak TLS"
	Proxy                Cause = "the API server sent the call to an HTTP proxy"
	NoAnswer             Cause = "the call timed out, or found no route"
	NoHandler            Cause = "the server answered HTTP 404"
	WrongTypeMeta        Cause = "the answer's apiVersion or kind is not the request's"
	WrongUID             Cause = "the answer's uid is not the request's"
	PatchFromValidator   Cause = "a validating webhook returned patch or patchType"
	PatchFields          Cause = "the answer has patch or patchType where it may not"
	UndecodablePatch     Cause = "the patch is not a JSON array in base64"
	BadConversion        Cause = "the converted objects are not valid"
	NoResponse           Cause = `the answer has no "response"`
	NoReview             Cause = "the answer is an HTTP error, or is not JSON"
	ConnectionClosed     Cause = "the server took the call, and closed the connection"
	CallFailed           Cause = "the call failed, for whatever reason"
	BadCertificate       Cause = "the certificate was refused, for whatever reason"
)

// symptom is a cause, and the phrases that each show it.
type symptom struct {
	cause   Cause
	phrases []string
}

// symptoms are in order, the most telling first. Those before Denial can be
// part of a denial's message; any later one in a denial is the webhook's own wording.
func symptoms() []symptom {
	return []symptom{
		{SideEffects, []string{"does not support dry run"}},
		{RecoveredPanic, []string{"[recovered]", "internal error occurred during conversion"}},
		{DenialWithoutMessage, []string{"without explanation"}},
		{NullObject, []string{"there is no content to decode"}},
		{Denial, []string{"denied the request"}},
		{PatchMissingParent, []string{"doc is missing path"}},
		{AddressNotAllowed, []string{"Address is not allowed"}},
		{UnknownHost, []string{"no such host", "dial tcp: lookup"}},
		{NoService, []string{`" not found`}},
		{NoServicePort, []string{"no service port"}},
		{NoBackend, []string{"no endpoints available", "connection refused"}},
		{BadCABundle, []string{"unable to load root certificates"}},
		{LegacyCertificate, []string{"legacy Common Name", "not valid for any names", "insecure algorithm"}},
		{WrongCertificateName, []string{"certificate is valid for", "doesn't contain any IP SANs"}},
		{ExpiredCertificate, []string{"certificate has expired"}},
		{UnknownAuthority, []string{"unknown authority"}},
		{PlainHTTP, []string{"HTTP response to HTTPS client"}},
		{Proxy, []string{"proxyconnect", ": Service Unavailable", ": Gateway Timeout"}},
		{NoAnswer, []string{
			"deadline exceeded", "i/o timeout", "Client.Timeout", "handshake timeout",
			"no route to host", "network is unreachable",
		}},
		{NoHandler, []string{"could not find the requested resource"}},
		{WrongTypeMeta, []string{"expected webhook response of"}},
		{WrongUID, []string{"expected response.uid"}},
		{PatchFromValidator, []string{"validating webhook may not return"}},
		{PatchFields, []string{"response.patch"}},
		{UndecodablePatch, []string{"illegal base64", "undecodable patch"}},
		{BadConversion, []string{"returned invalid", "objects, expected", "result.status was"}},
		{NoResponse, []string{"response was absent"}},
		{NoReview, []string{"an error on the server", "0-length response", "json parse error", "unknown reason"}},
		{ConnectionClosed, []string{"EOF", "connection reset", "stream error"}},
		{CallFailed, []string{"failed calling webhook", "conversion webhook for"}},
		{BadCertificate, []string{"x509"}},
	}
}

func causesIn(text string) []Cause {
	inText := func(phrase string) bool { return strings.Contains(text, phrase) }

	var causes []Cause
	for _, symptom := range symptoms() {
		if slices.ContainsFunc(symptom.phrases, inText) {
			causes = append(causes, symptom.cause)
		}
	}
	return causes
}
