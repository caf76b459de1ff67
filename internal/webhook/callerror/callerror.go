// Package callerror reads the API server's errors about webhooks. They exist
// only as text, so this is the one place that knows their wording: call Parse,
// and branch on the typed result.
package callerror

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Parsed is what an error's text tells by itself.
type Parsed struct {
	// Webhook is the admission webhook that the text names, if it names one.
	Webhook string
	// Kind is what a conversion webhook failed on, if the text is about one.
	Kind schema.GroupVersionKind
	// Text is the error on one line, from where it names the webhook.
	Text string
	// Causes are all that the text shows signs of, the most telling first.
	Causes []Cause
}

// Logs escape the quotes around the name, sometimes more than once.
var (
	admissionWebhook  = regexp.MustCompile(`(?:failed calling|admission) webhook \\*"([^"\\]+)\\*"`)
	conversionWebhook = regexp.MustCompile(`conversion webhook for ([^/\s]+)/(\w+), Kind=(\w+)`)
)

// Parse reads an error as client-go returned it, or as kubectl or a controller printed it.
func Parse(text string) Parsed {
	text = strings.Join(strings.Fields(text), " ")
	parsed := Parsed{Text: text}

	if parts := conversionWebhook.FindStringSubmatch(text); parts != nil {
		parsed.Kind = schema.GroupVersionKind{Group: parts[1], Version: parts[2], Kind: parts[3]}
		parsed.Text = text[strings.Index(text, parts[0]):]
	} else if parts := admissionWebhook.FindStringSubmatch(text); parts != nil {
		parsed.Webhook = parts[1]
		parsed.Text = text[strings.Index(text, parts[0]):]
	}

	parsed.Causes = causesIn(parsed.Text)
	return parsed
}

// Of is Parse for an error, which may be nil.
func Of(err error) Parsed {
	if err == nil {
		return Parsed{}
	}
	return Parse(err.Error())
}

// NamesWebhook reports whether the text says which admission or conversion webhook it is about.
func (p Parsed) NamesWebhook() bool { return p.Webhook != "" || !p.Kind.Empty() }

// Denied reports whether an admission webhook was reached, and denied the request.
func (p Parsed) Denied() bool { return p.Webhook != "" && p.Has(Denial) }

// Cause is the most telling of the causes, or Unknown.
func (p Parsed) Cause() Cause {
	if len(p.Causes) == 0 {
		return Unknown
	}
	return p.Causes[0]
}

// Has reports whether the text shows signs of any of the causes.
func (p Parsed) Has(causes ...Cause) bool {
	return slices.ContainsFunc(causes, func(cause Cause) bool { return slices.Contains(p.Causes, cause) })
}
