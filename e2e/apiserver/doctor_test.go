package apiserver

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	f "github.com/whdev/whdev/internal/diagnose/findings"
)

func errorsOf(all []f.Finding) []f.Finding {
	return slices.DeleteFunc(slices.Clone(all), func(one f.Finding) bool { return one.Severity != f.Error })
}

func TestDoctorFindsTheRootCauseOfEach(t *testing.T) {
	u := h.NewUser(t)
	handler := h.Handler(func(e h.Exchange) {
		switch e.Path {
		case "/eof":
			panic(http.ErrAbortHandler)
		case "/404":
			e.WriteHeader(http.StatusNotFound)
		case "/slow":
			time.Sleep(1500 * time.Millisecond)
		case "/uid":
			e.UID = ""
		}
		e.Allow()
	})
	good, plain := u.Trusted("127.0.0.1", handler), httptest.NewServer(handler)
	defer plain.Close()
	u.Install("{apiVersion: v1, kind: Service, metadata: {name: shop-webhook-service}, spec: {selector: {a: b}, ports: [{port: 8443}]}}")
	service := func(name string, port int) string {
		return fmt.Sprintf("clientConfig: {caBundle: %s, service: {name: %s, namespace: %s, port: %d}}", good.Bundle, name, u.Namespace, port)
	}
	broken := map[string]struct {
		code         f.Code
		clientConfig string
	}{
		"eof":         {f.HandlerPanic, good.ClientConfig("/eof")},
		"path":        {f.WrongPath404, good.ClientConfig("/404")},
		"slow":        {f.UnreachableTimeout, good.ClientConfig("/slow")},
		"uid":         {f.UIDMismatch, good.ClientConfig("/uid")},
		"other-ca":    {f.CACertMismatch, h.Server{URL: good.URL, Bundle: u.NewIdentity(time.Now(), "a").Bundle}.ClientConfig("/")},
		"placeholder": {f.CABundlePlaceholder, h.Server{URL: good.URL, Bundle: "Cg=="}.ClientConfig("/")},
		"name":        {f.CertWrongName, u.Trusted("other.example.com", handler).ClientConfig("/")},
		"expired":     {f.CertExpired, u.ServeAs(u.NewIdentity(time.Now().AddDate(-1, 0, 0), "127.0.0.1"), handler).ClientConfig("/")},
		"plain":       {f.HTTPToHTTPS, h.Server{URL: strings.Replace(plain.URL, "http", "https", 1), Bundle: good.Bundle}.ClientConfig("/")},
		"closed":      {f.BackendNotReady, h.Server{URL: "https://127.0.0.1:" + u.FreePort(), Bundle: good.Bundle}.ClientConfig("/")},
		"svc-url":     {f.URLHostUnresolvable, "clientConfig: {url: 'https://shop.shop.svc/mutate'}"},
		"prefix":      {f.WrongServiceRef, service("webhook-service", 8443)},
		"gone":        {f.StaleConfig, "clientConfig: {service: {name: gone, namespace: gone}}"},
		"port":        {f.WrongPort, service("shop-webhook-service", 443)},
		"no-pods":     {f.BackendNotReady, service("shop-webhook-service", 8443)},
		"healthy":     {"", good.ClientConfig("/")},
	}
	for name, test := range broken {
		u.Install(h.Configuration("Validating", name, h.Hook(name, test.clientConfig, "timeoutSeconds: 1", "objectSelector: {matchLabels: {to: "+name+"}}")))
	}
	time.Sleep(time.Second / 2)
	all := errorsOf(h.Lines[f.Finding](u, u.Run(1, "doctor", "-o", "json").Stdout))
	for name, test := range broken {
		own := slices.DeleteFunc(slices.Clone(all), func(one f.Finding) bool { return !strings.Contains(one.Subject, "/"+name+" ") })
		if len(own) != min(len(test.code), 1) || test.code != "" && own[0].Code != test.code {
			t.Errorf("%s: want only %q, got %v", name, test.code, own)
		}
	}
	u.Run(0, "doctor", "healthy")
	u.Contains(u.Run(1, "doctor", "helthy").Stderr, "did you mean healthy")

	// The patch that it prints mends the reference.
	said := u.Try("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {to: prefix}}}").String()
	fix := h.Lines[f.Finding](u, u.Pipe(said, 1, "doctor", "--error", "-o", "json").Stdout)[0].Fix
	u.Contains(fix, "kubectl --context "+u.Admin.Selection.Context+" patch validatingwebhookconfiguration/prefix --type=json -p '")
	u.Must(u.Patch(h.Validating+"/prefix", strings.Split(fix[strings.Index(fix, "-p '"):], "'")[1]).Err)
	u.Contains(u.Run(1, "doctor", "--error", said).Stdout, "backend-not-ready")

	u.Install(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader}, rules: [{apiGroups: [admissionregistration.k8s.io], resources: ["*"], verbs: [list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: reader}, roleRef: {kind: ClusterRole, name: reader}, subjects: [{kind: User, name: reader}]}`)
	u.EditKubeconfig(func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.Impersonate = "reader" })
	u.Contains(u.Run(0, "doctor", "no-pods").Stdout, "not checked: the Service")
}

func TestDiagnosingWorksWhileAWebhookBlocksEverything(t *testing.T) {
	u := h.NewUser(t)
	u.Install(h.Configuration("Validating", "everything", h.Hook("all", h.Rules("*", "*", "CREATE"))))
	u.Eventually("it is in force", func() error { return h.Expect(u.Try(h.ConfigMap("a")).Err != nil, "it is not") })
	u.Contains(u.Run(1, "doctor").Stdout, "wrong-service-ref", "intercepts-control-plane")
	u.Contains(u.Pipe(h.ConfigMap("a"), 0, "why", "-f", "-").Stdout, "called")
	u.Run(0, "down")
	u.Contains(u.Run(1, "up", "--mutate", "pods=/", "--to", u.FreePort()).Stderr, "all.example.com", "whdev doctor")
	u.Must(u.Delete(h.Validating + "/everything").Err)
	u.Eventually("it is gone", func() error { return u.Try(h.ConfigMap("a")).Err })
}

func TestDoctorOnConverters(t *testing.T) {
	u := h.NewUser(t)
	const group = "doctor.example.com"
	u.Install(h.CRD(group, "{strategy: None}"))
	u.Must(u.Create(h.Thing(group, "v1", "fine")).Err)
	u.Must(u.Create(h.Thing(group, "v1", "odd")).Err)
	server := u.Trusted("127.0.0.1", h.Handler(func(e h.Exchange) {
		e.Convert(func(o jsondoc.Object) {
			if jsondoc.Get[string](o, "metadata", "name") == "odd" {
				panic(http.ErrAbortHandler)
			}
		})
	}))
	u.Must(u.Patch("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/things."+group, fmt.Sprintf(
		`{"spec":{"conversion":{"strategy":"Webhook","webhook":{"conversionReviewVersions":["v1"],"clientConfig":{"url":%q,"caBundle":%q}}}}}`, server.URL, server.Bundle)).Err)
	u.Eventually("the conversion webhook is in use", func() error { return h.Expect(u.Get(things(u, group, "v2")+"/odd").Err != nil, "it is not") })
	u.Contains(u.Run(1, "doctor", "crd/things."+group).Stdout, "conversion-fails-on-one-object", u.Namespace+"/odd")

	u.Write("next.yaml", strings.ReplaceAll(h.CRD(group, "{strategy: None}"), "name: v1", "name: v3"))
	u.Run(0, "doctor", "-f", "next.yaml")
	u.Contains(u.Run(1, "doctor", "-f", "next.yaml", "--live").Stdout, "stored-version-removed")
}
