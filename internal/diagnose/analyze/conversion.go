package analyze

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
)

// judgeConversion makes the API server's checks, in its order.
func (c *call) judgeConversion() {
	response, ok := c.conversionResponse()
	if !ok || !c.checkConversionResult(response) {
		return
	}

	c.Verdict = Converted
	c.Outcome = Accept
	for i, converted := range response.ConvertedObjects {
		c.ConvertedObjects = append(c.ConvertedObjects, converted.Raw)
		if c.Verdict == Converted { // the API server stops at the first bad object
			c.judgeConverted(c.Review.Objects[i], converted.Raw)
		}
	}
}

func badConversion(format string, args ...any) findings.Finding {
	return findings.New(findings.Error, findings.ConversionBadResponse, format, args...)
}

// checkConversionResult fails the call unless the response is a success, with one object for each that was sent.
func (c *call) checkConversionResult(response *apiextensionsv1.ConversionResponse) bool {
	if response == nil {
		c.fail(badConversion(`the answer has no "response"`).
			Try("answer with response.uid, result and convertedObjects"))
		return false
	}

	result := response.Result
	succeeded := result.Status == metav1.StatusSuccess
	sent := len(c.Review.Objects)
	returned := len(response.ConvertedObjects)
	switch {
	case !c.isBeta() && string(response.UID) != c.Review.UID:
		c.fail(c.wrongUID(jsondoc.Parse(c.Response.Body)))
	case recoveredPanic.MatchString(result.Message):
		c.Message = result.Message
		f := findings.New(findings.Error, findings.HandlerPanic,
			"the conversion webhook panicked and its framework recovered")
		c.fail(withTrace(c.Exchange, f))
	case !succeeded && result.Message != "":
		c.Message = result.Message
		c.fail(findings.New(findings.Error, findings.ConversionFailsOnOneObject,
			"the conversion webhook refused %s: %s", c.describeObjects(), c.Message).
			Try("convert every object that can be stored: one failure fails each list and watch that includes it"))
	case !succeeded:
		c.fail(badConversion("result.status is %q", result.Status).Try(`set "result": {"status": "Success"}`))
	case returned != sent:
		c.fail(badConversion("%s came back for %d sent", words.Count(returned, "object"), sent).
			Try("return each object, in the order sent"))
	default:
		return true
	}
	return false
}

func (c *call) conversionResponse() (*apiextensionsv1.ConversionResponse, bool) {
	if c.isBeta() {
		var reply apiextensionsv1beta1.ConversionReview
		ok := c.decodeReply(&reply)
		return (*apiextensionsv1.ConversionResponse)(reply.Response), ok
	}
	var reply apiextensionsv1.ConversionReview
	if !c.decodeReply(&reply) {
		return nil, false
	}
	if reply.GroupVersionKind() != apiextensionsv1.SchemeGroupVersion.WithKind("ConversionReview") {
		c.fail(c.wrongTypeMeta(jsondoc.Parse(c.Response.Body)))
		return nil, false
	}
	return reply.Response, true
}

func (c *call) describeObjects() string {
	if len(c.Review.Objects) == 1 {
		return webhook.HeadOf(c.Review.Objects[0]).String()
	}
	return "a list of " + words.Count(len(c.Review.Objects), "object")
}

func (c *call) judgeConverted(sent, converted json.RawMessage) {
	was := jsondoc.Parse(sent)
	is := jsondoc.Parse(converted)
	if version := jsondoc.Get[string](is, "apiVersion"); version != c.Review.DesiredAPIVersion {
		c.fail(badConversion("%s came back with apiVersion %q, not %q",
			webhook.HeadOf(sent), version, c.Review.DesiredAPIVersion).
			Try("set apiVersion to request.desiredAPIVersion"))
		return
	}

	identity := []jsondoc.Path{{"kind"}, {"metadata", "name"}, {"metadata", "namespace"}, {"metadata", "uid"}}
	for _, path := range identity {
		want := jsondoc.Get[string](was, path...)
		if got := jsondoc.Get[string](is, path...); got != want {
			c.fail(badConversion("%s came back with %s %q, not %q", webhook.HeadOf(sent), path, got, want).
				Try("copy kind and metadata from the source, and keep the objects in order"))
			return
		}
	}

	for _, key := range []string{"labels", "annotations"} {
		before, _ := jsondoc.Lookup(was, "metadata", key)
		after, _ := jsondoc.Lookup(is, "metadata", key)
		if problem := invalidStringMap(key, after); problem != nil && !reflect.DeepEqual(before, after) {
			c.fail(badConversion("%s came back with invalid metadata: %v", webhook.HeadOf(sent), problem).
				Try("keep labels and annotations valid maps of strings"))
			return
		}
	}

	// A conversion webhook may consume annotations, where it keeps fields, but not labels.
	hadLabels := len(jsondoc.Get[jsondoc.Object](was, "metadata", "labels")) > 0
	if hadLabels && jsondoc.Get[jsondoc.Object](is, "metadata", "labels") == nil {
		c.add(findings.New(findings.Warning, findings.ConversionLossy,
			"%s came back without its labels, which deletes them", webhook.HeadOf(sent)).
			Try("copy the whole of metadata"))
	}
}

func invalidStringMap(key string, value jsondoc.Value) error {
	var entries map[string]string
	if json.Unmarshal(jsondoc.Encode(value), &entries) != nil {
		return fmt.Errorf("metadata.%s is not a map of strings", key)
	}
	if key == "labels" {
		return metavalidation.ValidateLabels(entries, field.NewPath("metadata", key)).ToAggregate()
	}
	return apivalidation.ValidateAnnotations(entries, field.NewPath("metadata", key)).ToAggregate()
}

// explainConversion looks at the objects of a conversion that failed.
func (c *call) explainConversion() {
	if len(c.Review.Objects) == 0 {
		return
	}
	head := webhook.HeadOf(c.Review.Objects[0])
	direction := head.Kind + " " + head.APIVersion + " " + c.Review.DesiredAPIVersion

	c.mu.Lock()
	othersConvert := c.converts[direction]
	if c.Verdict == Converted {
		c.converts[direction] = true
	}
	c.mu.Unlock()
	if c.Verdict == Converted {
		return
	}

	isCrash := c.crashed() || c.Response.Status >= http.StatusInternalServerError
	reachedHandler := isCrash || c.Failure == nil
	isPartial := head.Metadata.Name == "" && head.Metadata.GenerateName == ""
	switch {
	case isPartial && reachedHandler:
		c.add(findings.New(findings.Advice, findings.ConversionSSANoMetadata,
			"the API server sent a partial object without a name, as it does for server-side apply; "+
				"the stored object is not at fault").
			Try("convert whatever fields are there, and expect no metadata"))
	case isCrash && othersConvert && len(c.Review.Objects) == 1:
		c.add(FailsAlone(c.Review.Objects[0]))
	}
}

// FailsAlone is the finding for the one object that a conversion webhook fails on.
func FailsAlone(object json.RawMessage) findings.Finding {
	return findings.New(findings.Error, findings.ConversionFailsOnOneObject,
		"the conversion webhook fails on %s, and converts others", webhook.HeadOf(object)).
		Try("look for an optional field that this object lacks: it fails every list and watch that includes it")
}
