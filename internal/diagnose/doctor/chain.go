package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// followChain goes from a clientConfig to the certificate, as far as it holds.
func (w *world) followChain(ctx context.Context, c *caller) {
	if c.configuration != nil && (c.configuration.Generated || len(c.configuration.Problems) > 0) || w.isBundled(c) {
		return // OLM and whdev bring their own Service, and an invalid one has its finding
	}
	var served *server
	if c.to.Service == nil {
		c.note(w.urlFindings(c)...)
		served = w.localServer(ctx, c)
	} else if service := w.service(ctx, c); service != nil {
		if port, ok := w.port(c, service); ok {
			served = w.server(ctx, service, port)
		}
	}
	if served != nil {
		c.note(served.found...)
	}
	for _, link := range []func() []findings.Finding{
		func() []findings.Finding { return w.bundleFindings(ctx, c) },
		func() []findings.Finding { return w.certificateFindings(c, served) },
	} {
		if c.broken == nil {
			c.note(link()...)
		}
	}
	if served != nil && c.wh != nil {
		c.found = append(c.found, w.selfDeadlock(ctx, c, served)...)
	}
}

// isBundled reports whether a conversion webhook is one that OLM would wire up.
func (w *world) isBundled(c *caller) bool {
	return c.crd != nil && w.input != nil && slices.ContainsFunc(w.input.Objects, func(o manifests.Object) bool { return o.Kind == "ClusterServiceVersion" })
}

// patchMark stands in a fix for a patch to each clientConfig that shares the finding.
const patchMark = "\x00"

// withPatch ends a fix with a patch that sets fields of the clientConfig, or removes those that are nil.
func (w *world) withPatch(f findings.Finding, fix string, fields jsondoc.Object) findings.Finding {
	if w.client == nil {
		return f.Try("%s; on a cluster that has it already:\n%s%s", fix, patchMark, jsondoc.Encode(fields))
	}
	return f.Try("%s, here and in its manifest:\n%s%s", fix, patchMark, jsondoc.Encode(fields))
}

// kubectl starts a command for the cluster that is examined, which need not be the current context's.
func (w *world) kubectl(args ...string) string {
	command := []string{"kubectl"}
	if w.client != nil {
		command = append(command, w.client.Selection.Flags()...)
	}
	return shellquote.Join(append(command, args...)...)
}

// patchCommand first tests what it is about to change, so that it fails on any other webhook.
func (w *world) patchCommand(encodedFields string, callers []*caller) string {
	fields := jsondoc.Get[jsondoc.Object](jsondoc.Parse([]byte(encodedFields)))
	var patch jsondoc.List
	for _, c := range callers {
		if c.wh != nil {
			patch = append(patch, jsondoc.Object{"op": "test", "path": path.Dir(c.pointer) + "/name", "value": c.wh.Name})
		}
		if c.to.Service != nil {
			patch = append(patch, jsondoc.Object{"op": "test", "path": c.pointer + "/service/name", "value": c.to.Service.Name})
		}
		for _, field := range jsondoc.Keys(fields) {
			op := jsondoc.Object{"op": "add", "path": c.pointer + "/" + field, "value": fields[field]}
			if fields[field] == nil {
				op = jsondoc.Object{"op": "remove", "path": op["path"]}
			}
			patch = append(patch, op)
		}
	}
	return w.kubectl("patch", callers[0].owner) + " --type=json -p '" + strings.ReplaceAll(string(jsondoc.Encode(patch)), "'", `'\''`) + "'"
}

func (w *world) urlFindings(c *caller) []findings.Finding {
	address, err := url.Parse("https://" + webhook.Backend(c.to))
	if err != nil {
		return nil
	}
	host := address.Hostname()
	name, rest, _ := strings.Cut(host, ".")
	namespace, suffix, _ := strings.Cut(rest, ".")
	switch {
	case suffix == "svc" || strings.HasPrefix(suffix, "svc.") || strings.HasSuffix(host, ".cluster.local"):
		service := jsondoc.Object{"name": name, "namespace": namespace}
		if at := webhook.Path(c.to); at != "/" {
			service["path"] = at
		}
		if address.Port() != "" {
			service["port"] = jsondoc.Parse([]byte(address.Port()))
		}
		f := findings.New(findings.Error, findings.URLHostUnresolvable, "the url names %s, which the API server cannot usually resolve", host).
			Because("it does not use the cluster's DNS; it finds a Service only through clientConfig.service")
		fix := "use a Service reference"
		if len(c.to.CABundle) == 0 {
			fix += ", which also needs the caBundle that this webhook lacks (" + string(findings.CABundleNotInjected) + ")"
		}
		return []findings.Finding{w.withPatch(f, fix, jsondoc.Object{"url": nil, "service": service})}
	case kube.IsLoopbackHost(host) && (w.client == nil || !w.client.IsLoopback()):
		return []findings.Finding{findings.New(findings.Advice, findings.URLHostUnresolvable, "the url names %s, which is the API server's own machine", host).
			Try("to reach a webhook on your machine, use whdev up")}
	}
	return nil
}

func (w *world) knownService(ref *admissionv1.ServiceReference) *corev1.Service {
	for i, service := range w.services {
		if ref != nil && service.Name == ref.Name && sameNamespace(service.Namespace, ref.Namespace) {
			return &w.services[i]
		}
	}
	return nil
}

// service returns the caller's Service, or notes why it cannot.
func (w *world) service(ctx context.Context, c *caller) *corev1.Service {
	ref := c.to.Service
	if service := w.knownService(ref); service != nil {
		return service
	}
	if w.client != nil && !w.servicesListed {
		service, err := w.client.CoreV1().Services(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err == nil {
			return service
		} else if !apierrors.IsNotFound(err) {
			c.note(notChecked("the Service "+ref.Namespace+"/"+ref.Name, err))
			return nil
		}
	}
	f := findings.New(findings.Error, findings.WrongServiceRef, "it names the Service %s/%s, which does not exist", ref.Namespace, ref.Name)
	if w.client == nil {
		f.Message = fmt.Sprintf("it names the Service %s/%s, which is not in the input", ref.Namespace, ref.Name)
	}
	scaffold := isScaffold(ref)
	if scaffold {
		f.Cause = "that is the scaffold's placeholder, which kustomize rewrites only when it builds config/default; this was applied apart from it"
	}
	switch meant := w.meantServices(c); {
	case len(meant) == 1:
		name, namespace := meant[0].Name, cmp.Or(meant[0].Namespace, ref.Namespace)
		fix := fmt.Sprintf("if the Service %s/%s is this project's, as it seems, name that", namespace, name)
		c.note(w.withPatch(f, fix, jsondoc.Object{"service/name": name, "service/namespace": namespace}))
	case len(meant) > 1:
		var names []string
		for _, service := range meant {
			names = append(names, webhook.QualifiedName(service.Namespace, service.Name))
		}
		c.note(f.Try("name this project's own Service; the candidates are %s", words.List(names)))
	case scaffold && (w.client != nil || c.crd != nil):
		c.note(f.Try("deploy the operator and name its Service; meanwhile whdev up serves it from your machine"))
	case scaffold:
		c.note(findings.New(findings.Warning, f.Code, "%s", f.Message).Because("that is the scaffold's placeholder").Try("check what kustomize renders: whdev doctor -f config/default"))
	case w.client != nil:
		f.Code, f.Cause = findings.StaleConfig, "its project has no Service like it, so this has most likely outlived its installation"
		if c.crd != nil {
			f.Code = findings.WrongServiceRef
			c.note(f.Try("install the conversion webhook again; strategy None is safe only once spec.versions and status.storedVersions both have just one version"))
			break
		}
		c.note(f.Try("install the webhook again; only if it was uninstalled for good, delete this configuration, after which nothing checks what it checked"))
	case len(w.services) > 0:
		f.Severity = findings.Warning
		c.note(f.Try("add the Service, unless it is installed apart"))
	}
	return nil
}

func (w *world) port(c *caller, service *corev1.Service) (corev1.ServicePort, bool) {
	wanted := webhook.ServicePort(c.to.Service)
	var has []string
	for _, port := range service.Spec.Ports {
		if port.Port == wanted {
			return port, true
		}
		has = append(has, fmt.Sprint(port.Port))
	}
	if len(has) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
		return corev1.ServicePort{}, false
	}
	f := findings.New(findings.Error, findings.WrongPort, "it calls port %d, and the Service %s has only %s", wanted, service.Name, words.List(has))
	if c.to.Service.Port == nil || wanted == 443 {
		f.Cause = "clientConfig.service.port is 443 unless it is set"
	}
	if len(has) > 1 { // the first may be for metrics
		c.note(f.Try("set clientConfig.service.port to the one that leads to the webhook"))
	} else {
		c.note(w.withPatch(f, "set the port", jsondoc.Object{"service/port": service.Spec.Ports[0].Port}))
	}
	return corev1.ServicePort{}, false
}
