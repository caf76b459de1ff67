package doctor

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook/callerror"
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

// ParseError reads an error as kubectl or a controller printed it.
func ParseError(text string) Complaint { return complaintOf(callerror.Parse(text)) }

func complaintOf(parsed callerror.Parsed) Complaint {
	// The error about a patch that does not apply is the only one that names no webhook.
	if !parsed.NamesWebhook() && !parsed.Has(callerror.PatchMissingParent) {
		return Complaint{}
	}

	const maxQuoted = 400
	c := Complaint{Name: parsed.Webhook, Kind: parsed.Kind, Denied: parsed.Denied()}
	if explained, isFault := explanations()[parsed.Cause()]; isFault {
		c.Finding = findings.New(findings.Error, explained.code, "%s", explained.message).
			Because("the API server says: %s", words.Cut(parsed.Text, maxQuoted)).
			Try("%s", explained.fix)
	}
	return c
}

func (c Complaint) showsFault() bool { return c.Finding.Code != "" }

// ErrNoWebhook reports a text that doctor cannot start from.
var ErrNoWebhook = errors.New(`that text names no webhook; paste the whole error, ` +
	`with its part "failed calling webhook" or "conversion webhook for"`)

// Report is what the text tells without a cluster.
func (c Complaint) Report() (Report, error) {
	subject := c.Name + c.Kind.Kind // only one of them is set
	switch {
	case c.showsFault():
		return Report{Findings: one(c.Finding.About(subject))}, nil
	case c.Denied:
		f := findings.New(findings.Advice, findings.NotChecked,
			"the webhook was reached and denied the request itself; its set-up is not at fault").
			Try("read its message, or see the whole call with whdev up --tap")
		return Report{Findings: one(f.About(subject))}, nil
	}
	return Report{}, ErrNoWebhook
}

// Examine checks the webhook that the complaint is about. Where its set-up
// explains nothing, the text's own evidence stands.
func (c Complaint) Examine(ctx context.Context, client *kube.Client, installed inventory.Inventory) (Report, error) {
	fromText, err := c.Report()
	if err != nil {
		return fromText, err
	}
	cluster, err := newClusterSnapshot(ctx, client, installed)
	if err != nil {
		return fromText, err
	}

	name := c.Name
	for _, crd := range cluster.crds {
		if crd.Spec.Group == c.Kind.Group && crd.Spec.Names.Kind == c.Kind.Kind {
			name = "crd/" + crd.Name
		}
	}
	if name == "" {
		return fromText, nil
	}

	report, err := cluster.examine(ctx, name)
	if errors.As(err, new(*NotFoundError)) {
		return fromText, nil
	}
	if !findings.HasError(report.Findings) {
		report.Findings = append(fromText.Findings, report.Findings...)
	}
	return report, err
}
