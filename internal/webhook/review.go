package webhook

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// Review is the request of an AdmissionReview or a ConversionReview.
type Review struct {
	// TypeMeta is the envelope's, and Raw is the request as it came.
	metav1.TypeMeta `json:"-"`
	Raw             json.RawMessage `json:"-"`

	UID string `json:"uid"`

	ObjectKind  metav1.GroupVersionKind     `json:"kind"`
	RequestKind *metav1.GroupVersionKind    `json:"requestKind"`
	Resource    metav1.GroupVersionResource `json:"resource"`
	SubResource string                      `json:"subResource"`
	Name        string                      `json:"name"`
	Namespace   string                      `json:"namespace"`
	Operation   string                      `json:"operation"`
	UserInfo    struct {
		Username string `json:"username"`
	} `json:"userInfo"`
	DryRun    bool            `json:"dryRun"`
	Object    json.RawMessage `json:"object"`
	OldObject json.RawMessage `json:"oldObject"`

	DesiredAPIVersion string            `json:"desiredAPIVersion"`
	Objects           []json.RawMessage `json:"objects"`
}

// ParseReview reads the body of a call.
func ParseReview(body []byte) (*Review, error) {
	var envelope struct {
		metav1.TypeMeta
		Request json.RawMessage `json:"request"`
	}
	if err := jsondoc.Decode(body, &envelope); err != nil {
		return nil, fmt.Errorf("it is not a review: %w", err)
	}
	if jsondoc.IsNull(envelope.Request) {
		return nil, errors.New("it is not a review: it has no request")
	}
	review := &Review{TypeMeta: envelope.TypeMeta, Raw: envelope.Request}
	if err := jsondoc.Decode(envelope.Request, review); err != nil {
		return nil, fmt.Errorf("its request is malformed: %w", err)
	}
	return review, nil
}

// IsSecret reports whether the request is for a Secret.
func (r *Review) IsSecret() bool { return r.ObjectKind.Kind == "Secret" && r.ObjectKind.Group == "" }

// Envelope wraps a request for sending.
func Envelope(apiVersion, kind string, request json.RawMessage) []byte {
	head, _ := json.Marshal(metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}) // plain data
	return fmt.Appendf(nil, `%s,"request":%s}`, head[:len(head)-1], request)
}

// Head is what identifies an object.
type Head struct {
	metav1.TypeMeta
	Metadata struct{ Name, GenerateName, Namespace, UID string }
}

// HeadOf reads an object's identity, as far as it has one.
func HeadOf(object json.RawMessage) (head Head) {
	_ = json.Unmarshal(object, &head) // fields of another type stay empty
	return head
}

// String names the object in a message.
func (h Head) String() string {
	name := cmp.Or(h.Metadata.Name, h.Metadata.GenerateName+"*")
	if h.Metadata.Namespace != "" {
		name = h.Metadata.Namespace + "/" + name
	}
	return h.Kind + " " + name
}
