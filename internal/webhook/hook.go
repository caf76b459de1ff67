package webhook

import (
	"cmp"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/proxy"
)

// HookOf describes one webhook of a configuration.
func HookOf(c *Configuration, w *Webhook) proxy.Hook {
	hook := proxy.Hook{
		Type: proxy.Validating, Configuration: c.Name, Name: w.Name, Path: Path(w.ClientConfig),
		FailurePolicy: string(*cmp.Or(w.FailurePolicy, new(admissionv1.Fail))),
	}
	if c.Mutating() {
		hook.Type = proxy.Mutating
	}
	for _, rule := range w.Rules {
		for _, operation := range rule.Operations {
			hook.Operations = append(hook.Operations, string(operation))
		}
	}
	hook.Operations = slices.Compact(slices.Sorted(slices.Values(hook.Operations)))
	return hook
}

// ConversionHook describes the conversion webhook of the named CRD, which listens on path.
func ConversionHook(crd, path string) proxy.Hook {
	return proxy.Hook{Type: proxy.Conversion, Configuration: crd, Name: crd, Path: path}
}
