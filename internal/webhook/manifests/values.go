package manifests

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// readValues merges the values files as helm does: mappings key by key, and otherwise the later one wins.
func (r Reader) readValues() (jsondoc.Object, error) {
	merged := jsondoc.Object{}
	for _, path := range r.helm.Values {
		if err := r.mergeValuesFile(merged, path); err != nil {
			return nil, fmt.Errorf("--values %s: %w", path, err)
		}
	}
	return merged, nil
}

var errorLine = regexp.MustCompile(`line \d+`)

func (r Reader) mergeValuesFile(into jsondoc.Object, path string) error {
	text, err := r.readFile(path)
	if err != nil {
		return err
	}
	documents, err := documentsIn(text, r.copies)
	if errors.Is(err, errTooManyValues) || errors.Is(err, errTooManyCopies) {
		return err
	}
	if err != nil { // the parser's words could quote a secret
		place := cmp.Or(errorLine.FindString(err.Error()), "a value")
		return fmt.Errorf("it is not valid YAML at %s; check the indentation, "+
			"and put quotes around values that start with *, &, !, [ or {", place)
	}

	for _, document := range documents {
		values, isMapping := jsondoc.Parse(document).(jsondoc.Object)
		if !isMapping {
			return errors.New("it must be a mapping, as the chart's values.yaml is")
		}
		mergeValues(into, values)
	}
	return nil
}

func mergeValues(into, from jsondoc.Object) {
	for key, value := range from {
		earlier, wasMapping := into[key].(jsondoc.Object)
		later, isMapping := value.(jsondoc.Object)
		if wasMapping && isMapping {
			mergeValues(earlier, later)
		} else {
			into[key] = value
		}
	}
}

var (
	secretKey = regexp.MustCompile(`(?i)pass|secret|token|key|credential|auth`)
	valueWord = regexp.MustCompile(`[\pL\pN]+`)
)

// maskValues takes the user's values out of helm's words. It leaves short ones, such as true or 443,
// unless their key sounds secret.
func maskValues(text string, values jsondoc.Value, sets []string) string {
	const (
		shortest       = 8
		shortestSecret = 3
	)
	var masked []string
	consider := func(key, value string) {
		soundsSecret := secretKey.MatchString(key) && len(value) >= shortestSecret
		if soundsSecret || len(value) >= shortest {
			quoted := strconv.Quote(value)
			masked = append(masked, value, quoted[1:len(quoted)-1], base64.StdEncoding.EncodeToString([]byte(value)))
		}
		// A YAML parser quotes what follows an indicator such as * or {.
		for _, word := range valueWord.FindAllString(value, -1) {
			isSecrets := soundsSecret && len(word) > shortestSecret
			if isSecrets || len(word) >= shortest {
				masked = append(masked, word)
			}
		}
	}
	jsondoc.Walk(values, func(path jsondoc.Path, value jsondoc.Value) bool {
		switch value.(type) {
		case jsondoc.Object, jsondoc.List, bool, nil:
		default:
			for line := range strings.Lines(fmt.Sprint(value)) {
				consider(strings.Join(path, "."), strings.TrimSpace(line))
			}
		}
		return true
	})
	for _, set := range sets {
		key, whole, _ := strings.Cut(set, "=")
		consider(key, whole)
		// Helm splits at these, and quotes the part that it cannot read.
		for part := range strings.FieldsFuncSeq(whole, func(c rune) bool { return strings.ContainsRune(",={}", c) }) {
			consider(set, part)
		}
	}

	slices.SortFunc(masked, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, value := range masked {
		pairs = append(pairs, value, "<value>")
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
