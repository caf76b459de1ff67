package doctor

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/inventory"
)

// Complaint is what an error from the API server tells by itself.
type Complaint struct {
	// Name is the admission webhook's, and Kind is what a conversion webhook failed on.
	Name string
	Kind schema.GroupVersionKind
	// Denied means that the webhook was reached, and said no.
	Denied bool
	// Finding has no code if the text shows no fault.
	Finding findings.Finding
}

var (
	namedWebhook   = regexp.MustCompile(`(failed calling|admission) webhook \\*"([^"\\]+)\\*"`)
	namedConverter = regexp.MustCompile(`conversion webhook for ([^/\s]+)/(\w+), Kind=(\w+)`)
)

type symptom struct {
	code       findings.Code
	text       string // alternatives, apart by |
	claim, fix string
}

// symptoms are in order: the first that fits is the most telling.
func symptoms() []symptom {
	return []symptom{
		{findings.DryRunRejected, "does not support dry run", "it declares side effects, so every dry run fails", "have it skip its side effects on a dry run, and then set sideEffects: NoneOnDryRun"},
		{findings.HandlerPanic, "[recovered]|internal error occurred during conversion", "its handler panicked", "catch the call with whdev up --tap, which shows the trace"},
		{findings.DeniedNoReason, "without explanation", "it denies without a message", "set response.status.message"},
		{findings.NilObjectOnDelete, "there is no content to decode", "it decodes the object of a DELETE, which is null", "read oldObject on DELETE"},
		{"", "denied the request", "", ""},
		{findings.PatchMissingParent, "doc is missing path", "a mutating webhook patches below a field that the object lacks", "find which one with whdev why -f OBJECT, and add the parent first"},
		{findings.OverlayAddressNotAllowed, "Address is not allowed", "the control plane has no route to the pod's address", "run the webhook with hostNetwork: true"},
		{findings.URLHostUnresolvable, "no such host|dial tcp: lookup", "the API server cannot resolve its url", "use clientConfig.service, or a name that the control plane resolves"},
		{findings.WrongServiceRef, `" not found`, "its Service does not exist", "name the right Service or install it; whdev doctor, with the cluster, tells which"},
		{findings.WrongPort, "no service port", "its Service has no such port", "set clientConfig.service.port"},
		{findings.BackendNotReady, "no endpoints available|connection refused", "nothing listens behind it", "check that its pods are ready and that targetPort is right"},
		{findings.CABundlePlaceholder, "unable to load root certificates", "its caBundle holds no certificate", "set caBundle to the CA's PEM"},
		{findings.CertLegacyFormat, "legacy Common Name|not valid for any names|insecure algorithm", "its certificate has no SAN, or is signed with SHA-1", "issue it again"},
		{findings.CertWrongName, "certificate is valid for|doesn't contain any IP SANs", "its certificate is for another name", "issue it for the name that the API server calls"},
		{findings.CertExpired, "certificate has expired", "its certificate has expired", "renew it, and have the server reload it"},
		{findings.CACertMismatch, "unknown authority", "its certificate is not signed by its caBundle", "set caBundle to the CA that signed it, or restart its pods"},
		{findings.HTTPToHTTPS, "HTTP response to HTTPS client", "it speaks plain HTTP", "turn TLS on"},
		{findings.APIServerProxyEnv, "proxyconnect|: Service Unavailable|: Gateway Timeout", "the API server sends its calls through a proxy", "add .svc to the API server's NO_PROXY"},
		{findings.UnreachableTimeout, "deadline exceeded|i/o timeout|Client.Timeout|handshake timeout|no route to host|network is unreachable", "its calls get no answer in time",
			"if it logs no call, open its targetPort to the control plane in the firewall or NetworkPolicy; if it does, it is too slow"},
		{findings.WrongPath404, "could not find the requested resource", "its server has no handler at the configured path", "make the path and the server's route agree"},
		{findings.MissingTypeMeta, "expected webhook response of", "its answer lacks apiVersion and kind", "copy both from the request"},
		{findings.UIDMismatch, "expected response.uid", "its answer lacks the request's uid", "copy request.uid on every branch"},
		{findings.PatchFieldsInvalid, "response.patch", "its answer has patch or patchType where it may not", "return both or neither, and neither when validating"},
		{findings.PatchBadEncoding, "illegal base64|undecodable patch", "its patch does not decode", "send a JSON array in standard base64, once"},
		{findings.ConversionBadResponse, "returned invalid|objects, expected|result.status was", "its converted objects are not valid", "see each answer with whdev up --intercept"},
		{findings.HTTPErrorNotReview, "an error on the server|0-length response|response was absent|json parse error|unknown reason", "it answers with something that is no review", "answer HTTP 200 with a review"},
		{findings.HandlerPanic, "EOF|connection reset|stream error", "it takes the call and closes the connection, as a panic does", "catch the call with whdev up --tap, which shows the trace"},
		{findings.ProbeFailed, "failed calling webhook|conversion webhook for", "calling it fails", "see each call with whdev up --tap or --intercept"},
	}
}

// ParseError reads an error as kubectl or a controller printed it.
func ParseError(text string) (c Complaint) {
	text = strings.Join(strings.Fields(text), " ")
	start := 0
	if parts := namedConverter.FindStringSubmatch(text); parts != nil {
		c.Kind, start = schema.GroupVersionKind{Group: parts[1], Version: parts[2], Kind: parts[3]}, strings.Index(text, parts[0])
	} else if parts := namedWebhook.FindStringSubmatch(text); parts != nil {
		c.Name, c.Denied, start = parts[2], strings.Contains(text, "denied the request"), strings.Index(text, parts[0])
	} else if !strings.Contains(text, "doc is missing path") {
		return c
	}
	for _, s := range symptoms() {
		if slices.ContainsFunc(strings.Split(s.text, "|"), func(part string) bool { return strings.Contains(text[start:], part) }) {
			if s.code != "" {
				c.Finding = findings.New(findings.Error, s.code, "%s", s.claim).Because("the API server says: %s", words.Cut(text[start:], 400)).Try("%s", s.fix)
			}
			break
		}
	}
	return c
}

// ErrNoWebhook reports a text that doctor cannot start from.
var ErrNoWebhook = errors.New(`that text names no webhook; paste the whole error, with its part "failed calling webhook" or "conversion webhook for"`)

// Report is what the text tells without a cluster.
func (c Complaint) Report() (Report, error) {
	subject := c.Name + c.Kind.Kind
	switch {
	case c.Finding.Code != "":
		return Report{Findings: []findings.Finding{c.Finding.About(subject)}}, nil
	case c.Denied:
		return Report{Findings: []findings.Finding{findings.New(findings.Advice, findings.NotChecked, "the webhook was reached and denied the request itself; its set-up is not at fault").
			Try("read its message, or see the whole call with whdev up --tap").About(subject)}}, nil
	}
	return Report{}, ErrNoWebhook
}

// Examine checks the webhook that the complaint is about. Where its set-up
// explains nothing, the text's own evidence stands.
func (c Complaint) Examine(ctx context.Context, client *kube.Client, survey inventory.Inventory) (Report, error) {
	told, err := c.Report()
	if err != nil {
		return told, err
	}
	w, err := fromCluster(ctx, client, survey)
	if err != nil {
		return told, err
	}
	name := c.Name
	for _, crd := range w.crds {
		if crd.Spec.Group == c.Kind.Group && crd.Spec.Names.Kind == c.Kind.Kind {
			name = "crd/" + crd.Name
		}
	}
	if name == "" {
		return told, nil
	}
	report, err := w.examine(ctx, name)
	if errors.As(err, new(*NotFoundError)) {
		return told, nil
	}
	if !findings.HasError(report.Findings) {
		report.Findings = append(told.Findings, report.Findings...)
	}
	return report, err
}
