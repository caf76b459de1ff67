package apiserver

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	f "github.com/whdev/whdev/internal/diagnose/findings"
)

// errorCodes lists the codes of the errors about one configuration.
func errorCodes(all []f.Finding, configuration string) string {
	var codes []string
	for _, finding := range all {
		if finding.Severity == f.Error && strings.Contains(finding.Subject, "/"+configuration+" ") {
			codes = append(codes, string(finding.Code))
		}
	}
	return strings.Join(codes, " ")
}

func TestDoctorFindsTheRootCauseOfEach(t *testing.T) {
	t.Parallel()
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
	good := u.Trusted("127.0.0.1", handler)
	plain := httptest.NewServer(handler)
	defer plain.Close()
	u.Install(h.Service("shop-webhook-service", "selector: {a: b}, ports: [{port: 8443}]"))
	at := func(url, bundle string) string { return h.Server{URL: url, Bundle: bundle}.ClientConfig("/") }
	lastYear := u.NewIdentity(time.Now().AddDate(-1, 0, 0), "127.0.0.1")
	service := func(name string, port int) string {
		const form = "clientConfig: {caBundle: %s, service: {name: %s, namespace: %s, port: %d}}"
		return fmt.Sprintf(form, good.Bundle, name, u.Namespace, port)
	}
	broken := map[string]struct {
		code         f.Code
		clientConfig string
	}{
		"eof":         {f.HandlerPanic, good.ClientConfig("/eof")},
		"path":        {f.WrongPath404, good.ClientConfig("/404")},
		"slow":        {f.UnreachableTimeout, good.ClientConfig("/slow")},
		"uid":         {f.UIDMismatch, good.ClientConfig("/uid")},
		"other-ca":    {f.CACertMismatch, at(good.URL, u.NewIdentity(time.Now(), "a").Bundle)},
		"placeholder": {f.CABundlePlaceholder, at(good.URL, "Cg==")},
		"name":        {f.CertWrongName, u.Trusted("other.example.com", handler).ClientConfig("/")},
		"expired":     {f.CertExpired, u.ServeAs(lastYear, handler).ClientConfig("/")},
		"plain":       {f.HTTPToHTTPS, at(strings.Replace(plain.URL, "http", "https", 1), good.Bundle)},
		"closed":      {f.BackendNotReady, at("https://127.0.0.1:"+u.FreePort(), good.Bundle)},
		"svc-url":     {f.URLHostUnresolvable, "clientConfig: {url: 'https://shop.shop.svc/mutate'}"},
		"prefix":      {f.WrongServiceRef, service("webhook-service", 8443)},
		"gone":        {f.StaleConfig, "clientConfig: {service: {name: gone, namespace: gone}}"},
		"port":        {f.WrongPort, service("shop-webhook-service", 443)},
		"no-pods":     {f.BackendNotReady, service("shop-webhook-service", 8443)},
		"healthy":     {"", good.ClientConfig("/")},
	}
	for name, test := range broken {
		hook := h.Hook(name, test.clientConfig, "timeoutSeconds: 1", objectsSentTo(name))
		u.Install(h.Configuration("Validating", name, hook))
	}
	// The API server loads configurations in the order of their creation.
	u.Install(h.Configuration("Validating", "last", h.Hook("last", good.ClientConfig("/404"), objectsSentTo("last"))))
	u.Eventually("the configurations are loaded", func() error {
		return u.Try(configMapSentTo("last", "a")).Has("last.example.com")
	})

	all := h.Lines[f.Finding](u, u.Run(1, "doctor", "-o", "json").Stdout)
	for name, test := range broken {
		if got := errorCodes(all, name); got != string(test.code) {
			t.Errorf("%s: want only %q, got %q", name, test.code, got)
		}
	}
	u.Run(0, "doctor", "healthy")
	u.Contains(u.Run(1, "doctor", "helthy").Stderr, "did you mean healthy")

	// The patch that it prints mends the reference.
	said := u.Try(configMapSentTo("prefix", "a")).String()
	fix := h.Lines[f.Finding](u, u.Pipe(said, 1, "doctor", "--error", "-o", "json").Stdout)[0].Fix
	kubectl := "kubectl --context " + u.Admin.Selection.Context
	u.Contains(fix, kubectl+" patch validatingwebhookconfiguration/prefix --type=json -p '")
	u.Must(u.Patch(h.Validating+"/prefix", strings.Split(fix[strings.Index(fix, "-p '"):], "'")[1]).Err)
	u.Contains(u.Run(1, "doctor", "--error", said).Stdout, "backend-not-ready")

	u.Install(h.Permit("reader", `apiGroups: [admissionregistration.k8s.io], resources: ["*"], verbs: [list]`))
	u.Impersonate("reader")
	u.Contains(u.Run(0, "doctor", "no-pods").Stdout, "not checked: the Service")
}

func TestDiagnosingWorksWhileAWebhookBlocksEverything(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Install(h.Configuration("Validating", "everything", h.Hook("all", h.Rules("*", "*", "CREATE"))))
	u.Eventually("it is in force", func() error {
		return u.Try(h.ConfigMap("a")).Has("all.example.com")
	})
	u.Contains(u.Run(1, "doctor").Stdout, "wrong-service-ref", "intercepts-control-plane")
	u.Contains(u.Pipe(h.ConfigMap("a"), 0, "why", "-f", "-").Stdout, "called")
	u.Run(0, "down")
	u.Contains(u.UpFails("--mutate", "pods=/", "--to", u.FreePort()), "all.example.com", "whdev doctor")
	u.Must(u.Delete(h.Validating + "/everything").Err)
	u.Eventually("it is gone", func() error { return u.Try(h.ConfigMap("a")).Err })
}

func TestDoctorOnConversionWebhooks(t *testing.T) {
	t.Parallel()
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
	clientConfig := fmt.Sprintf(`{"url":%q,"caBundle":%q}`, server.URL, server.Bundle)
	webhook := `{"conversionReviewVersions":["v1"],"clientConfig":` + clientConfig + `}`
	u.Must(u.Patch(h.CRDPath(group), h.Add("/spec/conversion", `{"strategy":"Webhook","webhook":`+webhook+`}`)).Err)
	u.Eventually("the conversion webhook is in use", func() error {
		return u.Get(u.Things(group, "v2") + "/odd").Has("conversion webhook for")
	})
	u.Contains(u.Run(1, "doctor", "crd/things."+group).Stdout, "conversion-fails-on-one-object", u.Namespace+"/odd")

	u.Write("next.yaml", strings.ReplaceAll(h.CRD(group, "{strategy: None}"), "name: v1", "name: v3"))
	u.Lacks(u.Run(1, "doctor", "-f", "next.yaml").All(), "stored-version-removed") // it fails for having no webhook
	u.Contains(u.Run(1, "doctor", "-f", "next.yaml", "--live").Stdout, "stored-version-removed")
}
