package undo

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
)

// RedirectAnnotation holds a Redirect on the CRD that it describes.
const RedirectAnnotation = "whdev.dev/conversion"

// Redirect records how a run changed a CRD's conversion. It is written in the
// same patch as the change.
type Redirect struct {
	Version int    `json:"version"`
	Tag     string `json:"tag"`
	// Original is spec.conversion as it was.
	Original Conversion `json:"original"`
	// Ours is the clientConfig that the run put there.
	Ours ClientConfig `json:"ours"`
	// Annotations asked an injector to overwrite the caBundle, and are set aside.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Conversion is a CRD's spec.conversion.
type Conversion struct {
	Strategy string             `json:"strategy"`
	Webhook  *ConversionWebhook `json:"webhook,omitempty"`
}

// ConversionWebhook is a CRD's spec.conversion.webhook.
type ConversionWebhook struct {
	ClientConfig             ClientConfig `json:"clientConfig"`
	ConversionReviewVersions []string     `json:"conversionReviewVersions"`
}

// ClientConfig says where a converter is.
type ClientConfig struct {
	URL      *string  `json:"url,omitempty"`
	Service  *Service `json:"service,omitempty"`
	CABundle []byte   `json:"caBundle,omitempty"`
}

// Service is a reference to a Service.
type Service struct {
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Path      *string `json:"path,omitempty"`
	Port      *int32  `json:"port,omitempty"`
}

// SameTarget reports whether both lead to the same place.
func (c ClientConfig) SameTarget(other ClientConfig) bool {
	return reflect.DeepEqual(c.URL, other.URL) && reflect.DeepEqual(c.Service, other.Service)
}

// CRD is what redirecting reads of a CustomResourceDefinition.
type CRD struct {
	Metadata metadata
	Spec     struct{ Conversion Conversion }
}

// ParseRedirect reads a stored Redirect.
func ParseRedirect(stored string) (Redirect, error) {
	var redirect Redirect
	if err := json.Unmarshal([]byte(stored), &redirect); err != nil {
		return Redirect{}, fmt.Errorf("the %s annotation is damaged: %w", RedirectAnnotation, err)
	}
	return redirect, checkVersion(redirect.Version)
}

func restoreCRD(ctx context.Context, api API, name, tag string) error {
	restore := func(keepBundle bool) error {
		return Edit(ctx, api, CRDsPath+"/"+name, func(crd *CRD) ([]Op, error) {
			stored, ok := crd.Metadata.Annotations[RedirectAnnotation]
			if !ok {
				return nil, nil
			}
			redirect, err := ParseRedirect(stored)
			if err != nil || redirect.Tag != tag {
				return nil, err
			}
			conversion := redirect.reverse(crd.Spec.Conversion)
			if !keepBundle && conversion.Webhook != nil {
				conversion.Webhook.ClientConfig.CABundle = nil
			}
			ops := []Op{Set("/spec/conversion", conversion), Remove(AnnotationPath(RedirectAnnotation))}
			for key, value := range redirect.Annotations {
				if _, rewritten := crd.Metadata.Annotations[key]; !rewritten {
					ops = append(ops, Set(AnnotationPath(key), value))
				}
			}
			return ops, nil
		})
	}
	err := restore(true)
	if HasCode(err, http.StatusUnprocessableEntity) {
		// The original was a placeholder, which may not replace a valid bundle.
		err = restore(false)
	}
	if err != nil && !HasCode(err, http.StatusNotFound) {
		return fmt.Errorf("restoring the conversion of %s: %w", name, err)
	}
	return nil
}

// reverse takes back each part of the change that is still as the run left it.
func (r Redirect) reverse(current Conversion) Conversion {
	if current.Webhook == nil {
		return current
	}
	now := &current.Webhook.ClientConfig
	var was ClientConfig
	if r.Original.Webhook != nil {
		was = r.Original.Webhook.ClientConfig
	}
	if now.SameTarget(r.Ours) {
		if r.Original.Webhook == nil {
			return r.Original
		}
		now.URL, now.Service = was.URL, was.Service
	}
	if bytes.Equal(now.CABundle, r.Ours.CABundle) {
		now.CABundle = was.CABundle
	}
	return current
}
