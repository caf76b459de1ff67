package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// This file finds the values to learn. It is lenient: an answer that the API
// server cannot read may still have been logged.

const lastApplied = "kubectl.kubernetes.io/last-applied-configuration"

// secretsIn returns every Secret in a document, nested ones included.
func secretsIn(doc jsondoc.Value) (secrets []jsondoc.Object) {
	jsondoc.Walk(doc, func(_ jsondoc.Path, value jsondoc.Value) bool {
		object, _ := value.(jsondoc.Object)
		if isSecret(object) {
			secrets = append(secrets, object)
			return false
		}
		return true
	})
	return secrets
}

// isSecret tells a Secret from a mere reference to one, which has its kind too.
func isSecret(object jsondoc.Object) bool {
	if object["kind"] != "Secret" {
		return false
	}
	return object["data"] != nil || object["stringData"] != nil || object["metadata"] != nil
}

func valuesIn(doc jsondoc.Value) (values []string) {
	for _, secret := range secretsIn(doc) {
		values = append(values, valuesOf(secret["data"])...)
		values = append(values, valuesOf(secret["stringData"])...)
		// A tool's copy of the object holds the values that it applied last, which may be older ones.
		for key, annotation := range jsondoc.Get[jsondoc.Object](secret, "metadata", "annotations") {
			if text, ok := annotation.(string); ok && isCopyOfSecret(key, text) {
				values = append(values, valuesInPatch(jsondoc.Parse([]byte(text)))...)
			}
		}
	}
	return values
}

func isCopyOfSecret(annotation, text string) bool {
	return annotation == lastApplied || strings.Contains(text, `"data"`) || strings.Contains(text, `"stringData"`)
}

// valuesOf returns each string within data or stringData, decoded if it is base64.
func valuesOf(data jsondoc.Value) (values []string) {
	jsondoc.Walk(data, func(_ jsondoc.Path, value jsondoc.Value) bool {
		switch typed := value.(type) {
		case string:
			values = append(values, readings(typed)...)
		case json.Number:
			values = append(values, typed.String())
		case jsondoc.List:
			if decoded, ok := bytesOf(typed); ok {
				values = append(values, string(decoded))
				return false
			}
		}
		return true
	})
	return values
}

// readings are the values that a string may stand for. Base64 itself need not
// be one, since a search decodes it.
func readings(text string) []string {
	decoded, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return []string{text}
	}
	if len(text) <= maxToken && !isText(decoded) { // it may be a word that only looks like base64
		return []string{string(decoded), text}
	}
	return []string{string(decoded)}
}

// bytesOf reads a value as Go reads a []byte: from base64, or from a list of numbers.
func bytesOf(value jsondoc.Value) (decoded []byte, ok bool) {
	if value == nil {
		return nil, false
	}
	if err := json.Unmarshal(jsondoc.Encode(value), &decoded); err != nil {
		return nil, false
	}
	return decoded, true
}

func valuesInAnswer(body []byte) (values []string) {
	if !json.Valid(body) {
		values = valuesInText(body)
	}
	doc := jsondoc.Parse(body)
	if doc == nil {
		asJSON, _ := yaml.YAMLToJSON(body) // what is neither has no values to find
		doc = jsondoc.Parse(asJSON)
	}
	jsondoc.Walk(doc, func(path jsondoc.Path, value jsondoc.Value) bool {
		isPatch := strings.EqualFold(path.Last(), "patch")
		if isPatch {
			values = append(values, valuesInPatch(unwrap(value))...)
		}
		return !isPatch && path.Last() != "request"
	})
	return values
}

// unwrap takes a patch out of whichever encodings it is in, or else returns it as it is.
func unwrap(patch jsondoc.Value) jsondoc.Value {
	for range maxDepth {
		decoded, ok := bytesOf(patch)
		if text, isText := patch.(string); isText && !ok {
			decoded = decodeLeniently(text)
		}
		if len(decoded) == 0 {
			return patch
		}

		patch = string(decoded)
		if bytes.ContainsAny(decoded[:1], `[{"`) {
			if parsed := jsondoc.Parse(decoded); parsed != nil { // whatever follows it
				patch = parsed
			}
		}
	}
	return patch
}

// decodeLeniently reads base64 in either alphabet, padded or not, and within
// Python's b'...'. Other text is returned as it is.
func decodeLeniently(text string) []byte {
	text = strings.TrimSuffix(strings.TrimPrefix(text, "b'"), "'")
	standard := strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(text)
	decoded, err := base64.RawStdEncoding.DecodeString(standard)
	if err != nil {
		return []byte(text)
	}
	return decoded
}

// valuesInPatch reads a JSON patch, a merge patch or a whole Secret, with keys in any case.
func valuesInPatch(patch jsondoc.Value) (values []string) {
	if text, unparsed := patch.(string); unparsed {
		return append(valuesInText([]byte(text)), text)
	}
	jsondoc.Walk(patch, func(_ jsondoc.Path, value jsondoc.Value) bool {
		fields := jsondoc.Object{}
		for key, field := range jsondoc.Get[jsondoc.Object](value) {
			fields[strings.ToLower(key)] = field
		}
		target := strings.ToLower(strings.TrimLeft(jsondoc.Get[string](fields, "path"), "/."))
		if strings.HasPrefix(target, "data") || strings.HasPrefix(target, "stringdata") {
			values = append(values, valuesOf(fields["value"])...)
		}
		values = append(values, valuesOf(fields["data"])...)
		values = append(values, valuesOf(fields["stringdata"])...)
		return true
	})
	return values
}

var (
	// dataOperation finds the value of an operation on a Secret's data, as JSON and most languages print it.
	dataOperation = regexp.MustCompile(`(?i)/(?:string)?data\b[^{}]{0,400}?\bvalue["']?\s*[:=]\s*` +
		`(\{[^{}]*|b?"[^"]*|b?'[^']*|[\w+/=]+)`)
	mapValue     = regexp.MustCompile(`:\s*(b?"[^"]*|b?'[^']*|[\w+/=]+)`)
	openingQuote = regexp.MustCompile(`^b?["']`)
)

// valuesInText finds patches in what does not parse: a log, or an answer that is cut short.
func valuesInText(text []byte) (values []string) {
	collect := func(view []byte) []span {
		for _, printed := range printedValues(view) {
			values = append(values, valuesOfCut(string(openingQuote.ReplaceAll(printed, nil)))...)
		}
		return nil
	}
	search(text, collect, 0)
	return values
}

// printedValues returns what the operations in a text put in a Secret's data, each with its opening quote.
func printedValues(text []byte) (printed [][]byte) {
	if !bytes.Contains(text, []byte("/data")) && !bytes.Contains(text, []byte("/stringData")) {
		return nil
	}
	for _, operation := range dataOperation.FindAllSubmatch(text, -1) {
		value := operation[1]
		if value[0] != '{' {
			printed = append(printed, value)
			continue
		}
		for _, entry := range mapValue.FindAllSubmatch(value, -1) {
			printed = append(printed, entry[1])
		}
	}
	return printed
}

// valuesOfCut is valuesOf for a string that may lack its end.
func valuesOfCut(text string) []string {
	if len(text) < window || strings.HasPrefix(text, Marker) {
		return nil
	}
	wholeBase64 := text[:len(text)/4*4]
	return append(readings(text), readings(wholeBase64)...)
}

// registriesIn returns the addresses in the configuration of a pull Secret.
func registriesIn(value string) (addresses []string) {
	if !strings.HasPrefix(value, "{") {
		return nil
	}
	config := jsondoc.Get[jsondoc.Object](jsondoc.Parse([]byte(value)))
	if auths, isCurrentFormat := config["auths"].(jsondoc.Object); isCurrentFormat {
		return jsondoc.Keys(auths)
	}
	for address, entry := range config {
		if jsondoc.Get[string](entry, "auth") != "" {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
