package manifests

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// ReadText reads a text file's content as UTF-8, whatever its byte order mark.
func ReadText(from io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(asUTF8(from), MaxFile+1))
	if len(text) > MaxFile {
		return nil, errTooLarge
	}
	return text, err
}

func asUTF8(from io.Reader) io.Reader {
	return transform.NewReader(from, unicode.BOMOverride(transform.Nop))
}

// Documents splits YAML or JSON into its documents, as JSON. Empty ones are
// left out.
func Documents(text []byte) ([]json.RawMessage, error) { return documentsIn(text, &size{}) }

// documentsIn adds what the text's aliases copy to copies, which the files of
// one input share: many small files could otherwise each use up the limits.
func documentsIn(text []byte, copies *size) ([]json.RawMessage, error) {
	written := measure(text)
	if written.exceedsLimits() {
		return nil, errTooManyValues
	}
	measured := written.plus(*copies)
	defer func() { *copies = measured.minus(written) }()

	// YAML takes all three line endings, and the splitter only one.
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	reader := kubeyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))

	var documents []json.RawMessage
	for number := 1; ; number++ {
		chunk, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return nil, withoutValues(err, text)
		}

		if values, isJSON := jsonStream(chunk); isJSON {
			documents = append(documents, values...)
			if len(documents) > maxValues {
				return nil, errTooManyValues
			}
			continue
		}

		document, err := fromYAMLWithPlaceholders(chunk, &measured)
		if err != nil {
			return nil, explainDocument(err, chunk, number)
		}
		if string(document) != "null" {
			documents = append(documents, document)
		}
	}
}

func explainDocument(err error, chunk []byte, number int) error {
	switch {
	case errors.Is(err, errTooManyCopies):
		return err
	case helmAction.Match(withoutPlaceholders(chunk)):
		return errTemplate
	case number > 1:
		return fmt.Errorf("document %d, counting its lines from the ---: %w", number, err)
	}
	return err
}

var (
	helmAction   = regexp.MustCompile(`\{\{-? *[.$a-z/]`)
	duplicateKey = regexp.MustCompile(`line \d+: key "[^"/]*" already set`)
	secretKind   = regexp.MustCompile(`\bSecret\b|stringData|secretGenerator`)
	// keysMatter finds a configuration, a review or whdev.yaml. Charts repeat
	// harmless keys in other objects, and Helm lets them.
	keysMatter = regexp.MustCompile(`(?m)^kind: *["']?(\w*WebhookConfiguration|AdmissionReview)|` +
		`^(filename|mutate|validate|to):`)

	errTemplate = errors.New("it is a template that has not been rendered; " +
		"name its chart's directory with -f, and whdev runs `helm template` on that")
)

// syntaxError matches the parser's errors that quote none of the input.
var syntaxError = regexp.MustCompile(`^yaml: (line \d+: )?` +
	`(did not find|found|could not find|mapping \w+ are not|block sequence entries|control characters)` +
	`[a-zA-Z <>':,\-\]\}%]*$`)

// withoutValues withholds a parser's error that could quote a Secret in text.
func withoutValues(err error, text []byte) error {
	if !secretKind.Match(text) || syntaxError.MatchString(err.Error()) {
		return err
	}
	return errors.New("it is not valid YAML, and the parser's words are not shown for a Secret; " +
		"put quotes around values that start with *, &, !, [ or {")
}

// fromYAMLWithPlaceholders quotes them only in a text that is no YAML as it is.
func fromYAMLWithPlaceholders(chunk []byte, measured *size) ([]byte, error) {
	document, err := fromYAML(chunk, measured)
	if err == nil {
		return document, nil
	}
	if quoted := quotePlaceholders(chunk); !bytes.Equal(quoted, chunk) {
		return fromYAML(quoted, measured)
	}
	return nil, err
}

func fromYAML(chunk []byte, measured *size) ([]byte, error) {
	err := measured.addAliases(chunk)
	if errors.Is(err, errTooManyCopies) {
		return nil, err
	}
	if err != nil {
		return nil, explainSyntax(err, chunk)
	}

	document, err := yaml.YAMLToJSONStrict(chunk)
	if err == nil {
		return document, nil
	}
	if repeated := duplicateKey.FindString(err.Error()); repeated != "" && keysMatter.Match(chunk) {
		return nil, fmt.Errorf("%s; remove one, or put --- between two objects", repeated)
	}

	document, err = yaml.YAMLToJSON(chunk)
	if err != nil {
		return nil, explainSyntax(err, chunk)
	}
	return document, nil
}

// explainSyntax points to what pasting leaves behind, which the parser's own words do not.
func explainSyntax(err error, chunk []byte) error {
	err = withoutValues(err, chunk)
	text := append([]byte("\n"), chunk...) // so that the first line starts as the others do
	for _, stray := range []struct{ mark, name string }{
		{"\n```", "a Markdown fence"},
		{"\n\t", "a tab as indentation"},
		{"\u00a0", "a non-breaking space"},
	} {
		if at := bytes.Index(text, []byte(stray.mark)); at >= 0 {
			line := bytes.Count(text[:at+1], []byte("\n"))
			return fmt.Errorf("%w; line %d has %s", err, line, stray.name)
		}
	}
	return err
}

// jsonStream reads JSON values that follow one another. It stops once it is past maxValues.
func jsonStream(chunk []byte) (values []json.RawMessage, ok bool) {
	if !kubeyaml.IsJSONBuffer(chunk) && !bytes.HasPrefix(bytes.TrimSpace(chunk), []byte("[")) {
		return nil, false
	}

	decoder := json.NewDecoder(bytes.NewReader(chunk))
	for len(values) <= maxValues {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return values, errors.Is(err, io.EOF)
		}
		values = append(values, value)
	}
	return values, true
}
