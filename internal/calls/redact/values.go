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
		isSecret := object["kind"] == "Secret" && (object["data"] != nil || object["stringData"] != nil || object["metadata"] != nil)
		if isSecret {
			secrets = append(secrets, object)
		}
		return !isSecret
	})
	return secrets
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
			decoded, err := base64.StdEncoding.DecodeString(typed)
			if err == nil {
				values = append(values, string(decoded))
			}
			// Otherwise it is found by decoding. It may also be a word that only looks like base64.
			if err != nil || len(typed) <= maxToken && !isText(decoded) {
				values = append(values, typed)
			}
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
			text = strings.TrimSuffix(strings.TrimPrefix(text, "b'"), "'")
			standard := strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(text)
			var err error
			if decoded, err = base64.RawStdEncoding.DecodeString(standard); err != nil {
				decoded = []byte(text)
			}
		}
		switch {
		case len(decoded) == 0:
			return patch
		case jsondoc.Parse(decoded) != nil && bytes.ContainsAny(decoded[:1], `[{"`): // whatever follows it
			patch = jsondoc.Parse(decoded)
		default:
			patch = string(decoded)
		}
	}
	return patch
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
	dataOperation = regexp.MustCompile(`(?i)/(?:string)?data\b[^{}]{0,400}?\bvalue["']?\s*[:=]\s*(\{[^{}]*|b?"[^"]*|b?'[^']*|[\w+/=]+)`)
	mapValue      = regexp.MustCompile(`:\s*(b?"[^"]*|b?'[^']*|[\w+/=]+)`)
	openingQuote  = regexp.MustCompile(`^b?["']`)
)

// valuesInText finds patches in what does not parse: a log, or an answer that is cut short.
func valuesInText(text []byte) (values []string) {
	search(text, func(view []byte) []span {
		if !bytes.Contains(view, []byte("/data")) && !bytes.Contains(view, []byte("/stringData")) {
			return nil
		}
		for _, operation := range dataOperation.FindAllSubmatch(view, -1) {
			found := [][][]byte{operation}
			if operation[1][0] == '{' {
				found = mapValue.FindAllSubmatch(operation[1], -1)
			}
			for _, match := range found {
				values = append(values, valuesOfCut(string(openingQuote.ReplaceAll(match[1], nil)))...)
			}
		}
		return nil
	}, 0)
	return values
}

// valuesOfCut is valuesOf for a string that may lack its end.
func valuesOfCut(text string) []string {
	if len(text) < window || strings.HasPrefix(text, Marker) {
		return nil
	}
	return append(valuesOf(text), valuesOf(text[:len(text)/4*4])...)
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
