package undo

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/whdev/whdev/internal/kube/rawclient"
)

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

// ClientConfig says where a conversion webhook is.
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

// hasPathOf reports whether both name Services, with the same path.
func (c ClientConfig) hasPathOf(other ClientConfig) bool {
	return c.Service != nil && other.Service != nil && reflect.DeepEqual(c.Service.Path, other.Service.Path)
}

type crdMetadata struct {
	rawclient.Metadata
	ManagedFields []ManagedFields
}

// CRD is what redirecting reads of a CustomResourceDefinition.
type CRD struct {
	Metadata crdMetadata
	Spec     struct {
		Conversion Conversion
		Versions   []struct {
			Name            string
			Served, Storage bool
		}
	}
}

// Serve returns the operations that serve the named versions or stop that,
// and the versions that they change. The storage version is never withdrawn.
func (c *CRD) Serve(names []string, served bool) (ops []rawclient.Op, changed []string) {
	for i, version := range c.Spec.Versions {
		wanted := served || version.Storage
		if slices.Contains(names, version.Name) && version.Served != wanted {
			ops = append(ops, rawclient.Set(fmt.Sprintf("/spec/versions/%d/served", i), wanted))
			changed = append(changed, version.Name)
		}
	}
	return ops, changed
}
