package manifests

import (
	"encoding/base64"
	"regexp"
	"strconv"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// A run replaces a webhook's host, port and caBundle, so those may hold what a script fills in later.

const (
	placeholder = `(?:\{\{[^{}\n]*\}\}|\$\{[^{}\n]*\})`
	// plainCharacter can stand in an unquoted value, in either style of YAML.
	plainCharacter = `[^\s,{}\[\]"']`
)

var (
	hasClientConfig     = regexp.MustCompile(`\bclientConfig\b`)
	unquotedPlaceholder = regexp.MustCompile(
		`([\s{,](?:caBundle|url|name|namespace|port|[\w.-]+/inject-[\w-]+):[ \t]+)` +
			`(` + plainCharacter + `*` + placeholder + `(?:` + placeholder + `|` + plainCharacter + `)*)`)
	// urlHost is a url's start, as far as it is replaced.
	urlHost = regexp.MustCompile(`^(?:\w+://)?(?:` + placeholder + `|[^/])*`)
)

// quotePlaceholders makes YAML of a configuration or a CRD with such a field as caBundle: {{ca}}.
func quotePlaceholders(chunk []byte) []byte {
	if !hasClientConfig.Match(chunk) {
		return chunk
	}
	return unquotedPlaceholder.ReplaceAllFunc(chunk, func(field []byte) []byte {
		parts := unquotedPlaceholder.FindStringSubmatch(string(field))
		return []byte(parts[1] + strconv.Quote(parts[2]))
	})
}

// withoutPlaceholders leaves out what quotePlaceholders would quote.
func withoutPlaceholders(chunk []byte) []byte {
	if !hasClientConfig.Match(chunk) {
		return chunk
	}
	return unquotedPlaceholder.ReplaceAll(chunk, nil)
}

var looksLikePlaceholder = regexp.MustCompile(`^\D`)

// keepPlaceholders lets a clientConfig decode: a caBundle such as ${CA} as that very text, and a port
// such as ${PORT} as the default.
func keepPlaceholders(clientConfig jsondoc.Object) {
	if text, ok := clientConfig["caBundle"].(string); ok {
		if _, err := base64.StdEncoding.DecodeString(text); err != nil {
			clientConfig["caBundle"] = base64.StdEncoding.EncodeToString([]byte(text))
		}
	}
	if looksLikePlaceholder.MatchString(jsondoc.Get[string](clientConfig, "service", "port")) {
		jsondoc.Delete(clientConfig, "service", "port")
	}
}

// pathOf is the part of a clientConfig that a run keeps.
func pathOf(clientConfig jsondoc.Object) string {
	afterHost := urlHost.ReplaceAllString(jsondoc.Get[string](clientConfig, "url"), "")
	return afterHost + jsondoc.Get[string](clientConfig, "service", "path")
}

// isTemplate finds an action in what a run keeps of a configuration, apart from the free text of its CEL.
// It changes the document.
func isTemplate(configuration jsondoc.Value) bool {
	webhooks := jsondoc.Get[jsondoc.List](configuration, "webhooks")
	for _, hook := range webhooks {
		if fields, ok := hook.(jsondoc.Object); ok {
			delete(fields, "matchConditions")
			fields["clientConfig"] = pathOf(jsondoc.Get[jsondoc.Object](fields, "clientConfig"))
		}
	}
	name := jsondoc.Get[string](configuration, "metadata", "name")
	return helmAction.MatchString(name) || helmAction.Match(jsondoc.Encode(webhooks))
}
