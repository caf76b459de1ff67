package analyze

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"mime"
	"slices"
	"strings"
	"unicode"

	admissionv1 "k8s.io/api/admission/v1"
	admissionv1beta1 "k8s.io/api/admission/v1beta1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/request"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook/callerror"
	"github.com/whdev/whdev/proxy"
)

// reviewDecoder is the codec that an API server reads answers with.
func reviewDecoder() runtime.Decoder {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(admissionv1.SchemeGroupVersion, &admissionv1.AdmissionReview{})
	scheme.AddKnownTypes(admissionv1beta1.SchemeGroupVersion, &admissionv1beta1.AdmissionReview{})
	scheme.AddKnownTypes(apiextensionsv1.SchemeGroupVersion, &apiextensionsv1.ConversionReview{})
	scheme.AddKnownTypes(apiextensionsv1beta1.SchemeGroupVersion, &apiextensionsv1beta1.ConversionReview{})
	return serializer.NewCodecFactory(scheme).LegacyCodec(scheme.PrioritizedVersionsAllGroups()...)
}

func (c *call) isBeta() bool { return strings.HasSuffix(c.Review.APIVersion, "/v1beta1") }

// decodeReply reads the body into a review, or fails the call.
func (c *call) decodeReply(into runtime.Object) bool {
	if _, _, err := mime.ParseMediaType(cmp.Or(c.Response.ContentType, "application/json")); err != nil {
		c.fail(findings.New(findings.Error, findings.HTTPErrorNotReview,
			"the answer's Content-Type %q is malformed", c.Response.ContentType).
			Try("send application/json"))
		return false
	}
	if len(c.Response.Body) == 0 {
		f := findings.New(findings.Error, findings.HTTPErrorNotReview,
			"the webhook answered HTTP %d with an empty body", c.Response.Status).
			Try("write a review on every path through the handler, early returns included")
		c.fail(withTrace(c.Exchange, f))
		return false
	}
	if _, _, err := c.reviews.Decode(c.Response.Body, nil, into); err != nil {
		c.fail(c.undecodableReply(err))
		return false
	}
	return true
}

func (c *call) undecodableReply(err error) findings.Finding {
	reply := jsondoc.Parse(c.Response.Body)
	patch, _ := jsondoc.Lookup(reply, "response", "patch")
	patchText, patchIsText := patch.(string)
	// The codec has no error type for a kind that it knows, and did not expect.
	isOtherKind := runtime.IsNotRegisteredError(err) || strings.Contains(err.Error(), "unknown conversion")

	switch {
	case patchIsText && errors.As(err, new(base64.CorruptInputError)):
		return badBase64(patchText)
	case patch != nil && !patchIsText:
		return findings.New(findings.Error, findings.PatchBadEncoding, "response.patch is JSON, and must be a string").
			Try("serialize the patch, and encode that with standard base64")
	case isOtherKind:
		return c.wrongTypeMeta(reply)
	}
	return findings.New(findings.Error, findings.HTTPErrorNotReview,
		"the answer is not a valid %s: %s", cmp.Or(c.Review.Kind, "review"), c.quote([]byte(err.Error()))).
		Because("its body: %s", c.quote(c.Response.Body)).
		Try("answer with one JSON review, and log elsewhere")
}

func (c *call) wrongTypeMeta(reply jsondoc.Value) findings.Finding {
	version := jsondoc.Get[string](reply, "apiVersion")
	kind := jsondoc.Get[string](reply, "kind")
	has := "has no apiVersion or kind"
	if version != "" || kind != "" {
		has = fmt.Sprintf("has apiVersion %q and kind %q", version, kind)
	}
	return findings.New(findings.Error, findings.MissingTypeMeta, "the answer %s", has).
		Try(`copy them from the request: "apiVersion": %q, "kind": %q`, c.Review.APIVersion, c.Review.Kind)
}

func badBase64(patch string) findings.Finding {
	f := findings.New(findings.Error, findings.PatchBadEncoding, "response.patch is not standard base64")
	switch {
	case strings.HasPrefix(strings.TrimSpace(patch), "["):
		f.Cause = "it is the patch's plain text"
	case strings.HasPrefix(patch, "b'"):
		f.Cause = "it is Python's str() of bytes; call .decode() on them"
	case strings.ContainsAny(patch, "-_"):
		f.Cause = "it uses the URL-safe alphabet, which differs only for some contents"
	case len(patch)%4 != 0:
		f.Cause = "its = padding is missing"
	}
	return f.Try("encode the patch with standard, padded base64")
}

// judgeAdmission verifies the answer with the API server's own code.
func (c *call) judgeAdmission() {
	var reply runtime.Object = &admissionv1.AdmissionReview{}
	if c.isBeta() {
		reply = &admissionv1beta1.AdmissionReview{}
	}
	if !c.decodeReply(reply) {
		return
	}
	answer, err := request.VerifyAdmissionResponse(types.UID(c.Review.UID), c.Hook.Type == proxy.Mutating, reply)
	if err != nil {
		c.fail(c.invalidReply(err))
		return
	}

	c.Warnings = answer.Warnings
	c.checkWarnings()
	if !answer.Allowed {
		c.Verdict = Denied
		c.Outcome = Deny
		if answer.Result != nil {
			c.Message = cmp.Or(answer.Result.Message, string(answer.Result.Reason))
		}
		return
	}

	c.Verdict = Allowed
	c.Outcome = Accept
	if len(answer.Patch) > 0 {
		c.applyPatch(answer.Patch, answer.PatchType)
	} else {
		c.checkIgnoredPatch()
	}
}

func (c *call) checkIgnoredPatch() {
	if !c.isBeta() || c.Hook.Type != proxy.Validating {
		return
	}
	if jsondoc.Get[string](jsondoc.Parse(c.Response.Body), "response", "patch") != "" {
		c.add(findings.New(findings.Warning, findings.PatchFieldsInvalid,
			"a validating webhook returned a patch, which v1beta1 ignores and v1 refuses").
			Try("register it as a mutating webhook"))
	}
}

// invalidReply explains an error of the API server's own verification.
func (c *call) invalidReply(err error) findings.Finding {
	reply := jsondoc.Parse(c.Response.Body)
	problem := callerror.Of(err)
	switch {
	case problem.Has(callerror.NoResponse):
		f := findings.New(findings.Error, findings.HTTPErrorNotReview, `the answer has no "response"`).
			Try(`answer {"apiVersion": …, "kind": …, "response": {"uid": …, "allowed": …}}`)
		if top := jsondoc.Get[jsondoc.Object](reply); len(top) > 0 {
			f.Cause = "its keys are " + words.List(jsondoc.Keys(top)) + ", and case matters"
		}
		return f
	case problem.Has(callerror.WrongUID):
		return c.wrongUID(reply)
	case problem.Has(callerror.WrongTypeMeta):
		return c.wrongTypeMeta(reply)
	}

	f := findings.New(findings.Error, findings.PatchFieldsInvalid, "%s", err)
	if problem.Has(callerror.PatchFromValidator) {
		return f.Try("leave out patch and patchType, or register the webhook as mutating")
	}
	return f.Try(`set "patch" and "patchType": "JSONPatch" together, and neither when nothing changes`)
}

func (c *call) wrongUID(reply jsondoc.Value) findings.Finding {
	f := findings.New(findings.Error, findings.UIDMismatch,
		"response.uid is %q, and the request's is %q", jsondoc.Get[string](reply, "response", "uid"), c.Review.UID).
		Try("copy request.uid into the response on every branch")
	if hidden := jsondoc.Get[string](reply, "response", "status", "message"); hidden != "" {
		f.Cause = "the API server throws away the answer's message, which is: " + hidden
	}
	return f
}

func (c *call) checkWarnings() {
	hasControl := func(warning string) bool { return strings.ContainsFunc(warning, unicode.IsControl) }
	if at := slices.IndexFunc(c.Warnings, hasControl); at >= 0 {
		c.add(findings.New(findings.Warning, findings.WarningDropped,
			"the API server silently drops the warning %q, because it holds a control character",
			words.Cut(c.Warnings[at], 80)).
			Try("send each line as a warning of its own"))
	}
}
